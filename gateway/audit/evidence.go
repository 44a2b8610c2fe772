package audit

import (
	"bufio"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"github.com/go-json-experiment/json"
	"github.com/klauspost/compress/gzip"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const (
	evidenceFormat = "sallyport-evidence"
	// A selection has a version of its own, so that no older program takes it for a whole log.
	wholeVersion, selectionVersion = 1, 2
	// maxCosigned bounds the checkpoints in a header.
	maxCosigned = 256
	// maxEvidenceLine is above the largest record in base64.
	maxEvidenceLine = 48 << 20
)

// ErrNotEvidence means that a file does not begin with an evidence header.
var ErrNotEvidence = errors.New(`this is not evidence; "sallyport audit export --format evidence" makes some`)

// Progress is called with the number of records done, and the total. It may be nil.
type Progress func(done, total int64)

// Report calls p, unless it is nil.
func (p Progress) Report(done, total int64) {
	if p != nil {
		p(done, max(done, total))
	}
}

type evidenceHeader struct {
	Format  string `json:"format"`
	Version int    `json:"version"`
	// About is roughly the number of records. It is not signed, and serves to show progress.
	About int64 `json:"about"`
	// Cosigned are checkpoints with the cosignatures of witnesses.
	Cosigned  []string   `json:"cosigned,omitempty"`
	Selection *Selection `json:"selection,omitempty"`
}

// evidenceLine is a record, the hashes that stand for the records before SkipTo, or the checkpoint that ends the file.
type evidenceLine struct {
	Index      int64             `json:"index,omitzero"`
	Leaf       string            `json:"leaf,omitzero"`
	Payloads   map[string][]byte `json:"payloads,omitzero"`
	Salts      map[string][]byte `json:"salts,omitzero"`
	SkipTo     int64             `json:"skip_to,omitzero"`
	Hashes     [][]byte          `json:"hashes,omitzero"`
	Checkpoint string            `json:"checkpoint,omitzero"`
}

// EvidenceWriter writes a log, or a selection from it, as gzipped JSON lines: a header, each
// record with its payloads, and the checkpoint. The verifier must get the key elsewhere.
type EvidenceWriter struct{ zip *gzip.Writer }

// NewEvidenceWriter writes the header of a whole log. About is the approximate number of records.
func NewEvidenceWriter(w io.Writer, about int64, cosigned ...Checkpoint) (*EvidenceWriter, error) {
	return newEvidenceWriter(w, evidenceHeader{Version: wholeVersion, About: about}, cosigned)
}

// NewSelectionWriter is [NewEvidenceWriter] for the records that match a filter.
func NewSelectionWriter(w io.Writer, f Filter, about int64, cosigned ...Checkpoint) (*EvidenceWriter, error) {
	return newEvidenceWriter(w, evidenceHeader{Version: selectionVersion, About: about, Selection: &Selection{Filter: f.Query().Encode()}}, cosigned)
}

func newEvidenceWriter(w io.Writer, header evidenceHeader, cosigned []Checkpoint) (*EvidenceWriter, error) {
	header.Format = evidenceFormat
	for _, c := range cosigned {
		header.Cosigned = append(header.Cosigned, string(c.Note))
	}
	zip, _ := gzip.NewWriterLevel(w, 3) // fails only for an unknown level
	e := &EvidenceWriter{zip: zip}
	return e, e.line(header)
}

func (e *EvidenceWriter) line(v any) error {
	data, err := json.Marshal(v)
	if err == nil {
		_, err = e.zip.Write(append(data, '\n'))
	}
	return err
}

// Add writes the next record.
func (e *EvidenceWriter) Add(r Record) error {
	return e.line(evidenceLine{Index: r.Index, Leaf: string(r.Bytes), Payloads: r.Payloads, Salts: r.Salts})
}

// Skip writes, in a selection, the hashes of the largest complete subtrees that cover the records from the last one written up to end.
func (e *EvidenceWriter) Skip(end int64, hashes [][]byte) error {
	return e.line(evidenceLine{SkipTo: end, Hashes: hashes})
}

// Finish writes the checkpoint of the records added. Evidence without it does not verify.
func (e *EvidenceWriter) Finish(checkpoint []byte) error {
	if err := e.line(evidenceLine{Checkpoint: string(checkpoint)}); err != nil {
		return err
	}
	return e.zip.Close()
}

// VerifyEvidence checks what an [EvidenceWriter] wrote, gzipped or unpacked, as a stream.
func VerifyEvidence(r io.Reader, trust Trust, progress Progress) (Report, error) {
	return ReadEvidence(r, trust, progress, func(Record) error { return nil })
}

// ReadEvidence is [VerifyEvidence], and calls each for every record. None of them is proved until it returns without an error.
func ReadEvidence(r io.Reader, trust Trust, progress Progress, each func(Record) error) (Report, error) {
	lines, header, err := openEvidence(r)
	if err != nil {
		return Report{}, err
	}
	v, err := header.verifier(trust)
	if err != nil {
		return Report{}, err
	}
	for nextLine(lines) {
		var line evidenceLine
		if err := json.Unmarshal(lines.Bytes(), &line, json.RejectUnknownMembers(true)); err != nil {
			return Report{}, invalid("the evidence is damaged or cut short at record %d: %v", v.edge.Size(), cmp.Or(lines.Err(), err))
		}
		hasRecord := line.Leaf != "" || line.Payloads != nil
		switch record := (Record{Index: line.Index, Bytes: []byte(line.Leaf), Payloads: line.Payloads, Salts: line.Salts}); {
		case line.Checkpoint != "" && (hasRecord || nextLine(lines) || lines.Err() != nil):
			return Report{}, invalid("the evidence does not end cleanly with its checkpoint")
		case line.Checkpoint != "":
			return v.Finish([]byte(line.Checkpoint))
		case line.SkipTo != 0 && !hasRecord:
			err = v.skip(line.SkipTo, line.Hashes)
		default:
			if err = v.add(&record); err == nil {
				err = each(record)
			}
			progress.Report(v.report.Records, header.About)
		}
		if err != nil {
			return Report{}, err
		}
	}
	return Report{}, invalid("the evidence ends before its checkpoint: %v", cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
}

func (h evidenceHeader) verifier(trust Trust) (*Verifier, error) {
	if len(h.Cosigned) > maxCosigned || (h.Selection != nil) != (h.Version == selectionVersion) {
		return nil, invalid("the evidence's header is damaged")
	}
	cosigned := make([]Checkpoint, len(h.Cosigned))
	for i, text := range h.Cosigned {
		var err error
		if cosigned[i], err = ParseCheckpoint([]byte(text)); err != nil {
			return nil, invalid("a cosigned checkpoint is damaged")
		}
	}
	v, err := NewVerifier(trust, cosigned...)
	if err == nil {
		v.report.Selection = h.Selection
	}
	return v, err
}

// nextLine advances to the next line that is not blank.
func nextLine(lines *bufio.Scanner) bool {
	for lines.Scan() {
		if len(bytes.TrimSpace(lines.Bytes())) > 0 {
			return true
		}
	}
	return false
}

func openEvidence(r io.Reader) (lines *bufio.Scanner, header evidenceHeader, err error) {
	buffered := bufio.NewReader(r)
	r = buffered
	if start, err := buffered.Peek(3); err != nil && !errors.Is(err, io.EOF) {
		return nil, header, err
	} else if string(start) == "\x1f\x8b\x08" {
		if r, err = gzip.NewReader(r); err != nil {
			return nil, header, ErrNotEvidence
		}
	}
	lines = bufio.NewScanner(r)
	lines.Buffer(make([]byte, 64<<10), maxEvidenceLine)
	if !nextLine(lines) || json.Unmarshal(textfile.Decode(lines.Bytes()), &header) != nil || header.Format != evidenceFormat {
		return nil, header, ErrNotEvidence
	}
	if header.Version != wholeVersion && header.Version != selectionVersion {
		return nil, header, fmt.Errorf("the evidence has format version %d, and this program reads up to version %d; use a newer sallyport", header.Version, selectionVersion)
	}
	return lines, header, nil
}
