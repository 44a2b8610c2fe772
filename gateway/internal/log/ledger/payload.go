package ledger

import (
	"context"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// The reasons for which [Reader.WritePayload] fails on a sound log.
var (
	ErrNoPayload = errors.New("no such payload")
	ErrErased    = errors.New("its payloads were erased")
	// ErrPayloadCut comes after all that the log holds has been written.
	ErrPayloadCut = errors.New("the log holds only the start of this payload")
)

// Chunk returns the record of the piece of a decision's payload that begins at offset.
func Chunk(decision audit.Leaf, name string, offset int64, data []byte) Entry {
	return Entry{
		Leaf:     audit.Leaf{Kind: audit.KindChunk, Parent: decision.ID, Principal: decision.Principal, Offset: offset},
		Payloads: map[string][]byte{name: data},
	}
}

// WritePayload writes the raw bytes of a record's payload, in constant memory, and checks each chunk against its commitment
// first. id may name a decision or its outcome. For a run in progress it writes what has been recorded so far.
func (r *Reader) WritePayload(ctx context.Context, w io.Writer, id, name string) error {
	record, err := r.Get(ctx, id)
	if err != nil {
		return err
	}
	if payload, ok := record.Payloads[name]; ok {
		_, err := w.Write(payload)
		return err
	}
	if record.Leaf.Kind == audit.KindOutcome {
		if record, err = r.Get(ctx, record.Leaf.Parent); err != nil {
			return err
		}
	}
	if record.Erased {
		return fmt.Errorf("record %s: %w", id, ErrErased)
	}
	// The outcome is looked for first: if it is there, so is every chunk.
	outcome, err := r.outcomeWithPayloads(ctx, record.Leaf)
	if err != nil {
		return err
	}
	written, err := r.writeChunks(ctx, w, record.Leaf.ID, name)
	if err != nil {
		return err
	}
	data, size, found, err := inlinePayload(record, outcome, name)
	switch {
	case err != nil:
		return damaged(record.Index, err)
	case written > 0:
	case outcome.Erased:
		return fmt.Errorf("record %s: %w", id, ErrErased)
	case !found:
		return fmt.Errorf("%w: record %s has none named %.32q", ErrNoPayload, id, name)
	default:
		if _, err := w.Write(data); err != nil {
			return err
		}
		written = int64(len(data))
	}
	if written < size {
		return fmt.Errorf("%w: %d of %d bytes", ErrPayloadCut, written, size)
	}
	return nil
}

// StreamNames returns those of the payloads that can be split into chunks for which a decision has any bytes.
func (r *Reader) StreamNames(ctx context.Context, id string) (names []string, err error) {
	decision, err := r.Get(ctx, id)
	if err != nil || decision.Erased {
		return nil, err
	}
	outcome, err := r.outcomeWithPayloads(ctx, decision.Leaf)
	if err != nil {
		return nil, err
	}
	chunked := map[string]string{}
	err = r.Scan(ctx, audit.Filter{Kind: audit.KindChunk, Parent: id}, false, func(chunk audit.Record) error {
		maps.Copy(chunked, chunk.Leaf.Payloads)
		return nil
	})
	for _, name := range audit.ChunkedPayloads() {
		if data, _, _, _ := inlinePayload(decision, outcome, name); len(data) > 0 || chunked[name] != "" {
			names = append(names, name)
		}
	}
	return names, err
}

// outcomeWithPayloads returns the zero record if there is none.
func (r *Reader) outcomeWithPayloads(ctx context.Context, decision audit.Leaf) (outcome audit.Record, err error) {
	if decision.Executes {
		outcome, _, err = r.first(ctx, audit.Filter{Kind: audit.KindOutcome, Parent: decision.ID}, true)
	}
	return outcome, err
}

func (r *Reader) writeChunks(ctx context.Context, w io.Writer, decision, name string) (written int64, err error) {
	err = r.Scan(ctx, audit.Filter{Kind: audit.KindChunk, Parent: decision, Oldest: true}, false, func(bare audit.Record) error {
		if _, has := bare.Leaf.Payloads[name]; !has {
			return nil
		}
		chunk, err := r.Get(ctx, bare.Leaf.ID)
		// Chunks overlap where a commit was repeated that had persisted despite its error.
		data, overlap := chunk.Payloads[name], written-chunk.Leaf.Offset
		switch {
		case err != nil:
			return err
		case chunk.Erased:
			return fmt.Errorf("record %s: %w", decision, ErrErased)
		case overlap < 0:
			return damaged(chunk.Index, fmt.Errorf("the %d bytes of %q before it are missing", -overlap, name))
		case overlap >= int64(len(data)):
			return nil
		}
		n, err := w.Write(data[overlap:])
		written += int64(n)
		return err
	})
	return written, err
}

// inlinePayload returns what a decision and its outcome hold of a payload themselves, and the size of the whole.
func inlinePayload(decision, outcome audit.Record, name string) (data []byte, size int64, found bool, err error) {
	var holders [][]byte
	switch name {
	case audit.PayloadStdin:
		holders = [][]byte{decision.Payloads[audit.PayloadFiles], outcome.Payloads[audit.PayloadOutput]}
	case audit.PayloadStdout, audit.PayloadStderr:
		holders = [][]byte{outcome.Payloads[audit.PayloadOutput]}
	case audit.PayloadUpload, audit.PayloadDownload:
		holders = [][]byte{outcome.Payloads[audit.PayloadDetail], outcome.Payloads[audit.PayloadOutput]}
	default:
		if data, found = decision.Payloads[name]; !found {
			data, found = outcome.Payloads[name]
		}
	}
	for _, holder := range holders {
		if holder == nil || len(data) > 0 {
			continue
		}
		var has bool
		if data, size, has, err = parseInlineStream(holder, name); err != nil {
			return nil, 0, false, err
		}
		if found = found || has; size > 0 {
			break
		}
	}
	return data, size, found, nil
}

// parseInlineStream reads the members NAME, NAME_encoding and NAME_bytes of a JSON object.
func parseInlineStream(object []byte, name string) (data []byte, size int64, found bool, err error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(object, &members); err != nil {
		return nil, 0, false, err
	}
	var text, encoding string
	for suffix, into := range map[string]any{"": &text, "_encoding": &encoding, "_bytes": &size} {
		if member, ok := members[name+suffix]; ok {
			found, err = true, errors.Join(err, json.Unmarshal(member, into))
		}
	}
	if data = []byte(text); err == nil && encoding == "base64" {
		data, err = base64.StdEncoding.DecodeString(text)
	}
	return data, size, found, err
}
