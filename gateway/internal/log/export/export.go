// Package export writes the log in formats for other tools. Every format streams.
package export

import (
	"bufio"
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/sent"
)

// The formats.
const (
	OPA      = "opa"
	OCSF     = "ocsf"
	CSV      = "csv"
	Evidence = "evidence"
)

// LinesMediaType is the media type of JSON lines.
const LinesMediaType = "application/x-ndjson"

// ErrFormat means that there is no such format.
var ErrFormat = errors.New("the format must be opa, ocsf, csv or evidence")

// Job is an export whose format and filter have been checked.
type Job struct {
	Format    string
	MediaType string
	// Extension is the usual end of such a file's name.
	Extension string
	filter    audit.Filter
}

// Plan checks a format, and the filter for it. Records are exported oldest first.
func Plan(format string, f audit.Filter) (Job, error) {
	job := Job{Format: strings.ToLower(format), MediaType: LinesMediaType, Extension: ".jsonl", filter: f}
	job.filter.Oldest, job.filter.Summaries = true, false
	if f.Limit != 0 {
		return Job{}, fmt.Errorf("%w: an export has no limit; narrow it by time", audit.ErrBadFilter)
	}
	switch job.Format {
	case OPA:
		if f.Kind != "" && f.Kind != audit.KindDecision {
			return Job{}, fmt.Errorf("%w: the opa format holds decisions only", audit.ErrBadFilter)
		}
		job.filter.Kind = audit.KindDecision
	case OCSF:
	case CSV:
		job.MediaType, job.Extension = "text/csv; charset=utf-8", ".csv"
	case Evidence:
		job.MediaType, job.Extension = "application/gzip", ".jsonl.gz"
	default:
		return Job{}, ErrFormat
	}
	return job, nil
}

// Write writes the export. After an error, what was written is incomplete.
func (j Job) Write(ctx context.Context, w io.Writer, log *ledger.Reader, progress audit.Progress) error {
	head, err := log.Checkpoint(ctx)
	if err != nil {
		return err
	}
	out := bufio.NewWriterSize(w, 64<<10)
	if j.Format == Evidence {
		err = j.writeEvidence(ctx, out, log, head.Size, progress)
	} else {
		err = j.writeLines(ctx, out, log, head, progress)
	}
	if err != nil {
		return err
	}
	if j.Format != Evidence {
		progress.Report(head.Size, head.Size)
	}
	return out.Flush()
}

func (j Job) writeLines(ctx context.Context, out *bufio.Writer, log *ledger.Reader, head audit.Checkpoint, progress audit.Progress) error {
	lines := json.NewEncoder(escaper{out})
	write := func(r audit.Record) error { return lines.Encode(newActivity(r, head.Origin)) }
	switch j.Format {
	case OPA:
		predicates := predicate.NewCache(log.Predicate)
		write = func(r audit.Record) (err error) {
			event := newDecisionLog(r, head.Origin)
			var missing []string
			if event.Input, missing, err = sent.RestoreJSON(ctx, r, log.WritePayload); err != nil {
				return err
			}
			for _, pointer := range missing {
				event.Erased = append(event.Erased, "/input"+pointer)
			}
			if event.Input, err = predicates.RestoreJSON(ctx, event.Input); err != nil {
				return err
			}
			return lines.Encode(event)
		}
	case CSV:
		if err := writeRow(out, strings.Fields(columns)); err != nil {
			return err
		}
		write = func(r audit.Record) error { return writeRow(out, cells(r)) }
	}
	return log.Scan(ctx, j.filter, j.Format == OPA, func(r audit.Record) error {
		progress.Report(r.Index, head.Size)
		if r.Leaf.Kind == audit.KindChunk && j.filter.Kind != audit.KindChunk {
			return nil // a piece of a payload is not an event
		}
		return write(r)
	})
}

// escaper takes whole lines of JSON, and escapes the characters that JSON allows and a terminal might act on.
type escaper struct{ out io.Writer }

func (e escaper) Write(line []byte) (int, error) {
	var safe []byte
	for rest := line; ; {
		i := bytes.IndexFunc(rest, func(r rune) bool { return r > '~' && !unicode.IsGraphic(r) })
		if i < 0 {
			_, err := e.out.Write(append(safe, rest...))
			return len(line), err
		}
		r, size := utf8.DecodeRune(rest[i:])
		safe, rest = append(safe, rest[:i]...), rest[i+size:]
		for _, unit := range utf16.AppendRune(nil, r) {
			safe = fmt.Appendf(safe, `\u%04x`, unit)
		}
	}
}
