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
	evidenceFormat  = "sallyport-evidence"
	evidenceVersion = 1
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
}

// evidenceLine is a record, or the checkpoint that ends the file.
type evidenceLine struct {
	Index      int64             `json:"index,omitzero"`
	Leaf       string            `json:"leaf,omitzero"`
	Payloads   map[string][]byte `json:"payloads,omitzero"`
	Salts      map[string][]byte `json:"salts,omitzero"`
	Checkpoint string            `json:"checkpoint,omitzero"`
}

// EvidenceWriter writes a whole log as gzipped JSON lines: a header, every
// record with its payloads, and the checkpoint. The verifier must get the key elsewhere.
type EvidenceWriter struct{ zip *gzip.Writer }

// NewEvidenceWriter writes the header. About is the approximate number of records.
func NewEvidenceWriter(w io.Writer, about int64) (*EvidenceWriter, error) {
	zip, _ := gzip.NewWriterLevel(w, 3) // fails only for an unknown level
	e := &EvidenceWriter{zip: zip}
	return e, e.line(evidenceHeader{Format: evidenceFormat, Version: evidenceVersion, About: about})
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

// Finish writes the checkpoint of the records added. Evidence without it does not verify.
func (e *EvidenceWriter) Finish(checkpoint []byte) error {
	if err := e.line(evidenceLine{Checkpoint: string(checkpoint)}); err != nil {
		return err
	}
	return e.zip.Close()
}

// VerifyEvidence checks what an [EvidenceWriter] wrote, gzipped or unpacked, as a stream.
func VerifyEvidence(r io.Reader, trust Trust, progress Progress) (Report, error) {
	lines, header, err := openEvidence(r)
	if err != nil {
		return Report{}, err
	}
	v, err := NewVerifier(trust)
	if err != nil {
		return Report{}, err
	}
	for n := int64(0); nextLine(lines); n++ {
		var line evidenceLine
		if err := json.Unmarshal(lines.Bytes(), &line, json.RejectUnknownMembers(true)); err != nil {
			return Report{}, invalid("the evidence is damaged or cut short at record %d: %v", n, cmp.Or(lines.Err(), err))
		}
		if line.Checkpoint != "" {
			if line.Leaf != "" || line.Payloads != nil || nextLine(lines) || lines.Err() != nil {
				return Report{}, invalid("the evidence does not end cleanly with its checkpoint")
			}
			return v.Finish([]byte(line.Checkpoint))
		}
		if err := v.Add(Record{Index: line.Index, Bytes: []byte(line.Leaf), Payloads: line.Payloads, Salts: line.Salts}); err != nil {
			return Report{}, err
		}
		progress.Report(n+1, header.About)
	}
	return Report{}, invalid("the evidence ends before its checkpoint: %v", cmp.Or(lines.Err(), io.ErrUnexpectedEOF))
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
	if header.Version != evidenceVersion {
		return nil, header, fmt.Errorf("the evidence has format version %d, and this program reads version %d; use a newer sallyport", header.Version, evidenceVersion)
	}
	return lines, header, nil
}
