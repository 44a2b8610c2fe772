package rest

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"io"
	"maps"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// writeRecord writes a record as one line of JSON. It escapes the payloads a piece at
// a time, since a marshaller would hold copies up to six times their size.
func writeRecord(w io.Writer, record audit.Record) error {
	payloads := record.Payloads
	record.Payloads = nil
	head, err := wire.Marshal(record)
	if err != nil {
		return err
	}
	// A bufio.Writer keeps its first error for Flush.
	out := bufio.NewWriterSize(w, 32<<10)
	_, _ = out.Write(bytes.TrimSuffix(head, []byte("}")))
	before := `,"payloads":{"`
	for _, name := range slices.Sorted(maps.Keys(payloads)) {
		_, _ = out.WriteString(before)
		writeEscaped(out, []byte(name))
		if payload := payloads[name]; utf8.Valid(payload) {
			_, _ = out.WriteString(`":{"encoding":"utf-8","content":"`)
			writeEscaped(out, payload)
		} else {
			_, _ = out.WriteString(`":{"encoding":"base64","content":"`)
			encoder := base64.NewEncoder(base64.StdEncoding, out)
			_, _ = encoder.Write(payload)
			_ = encoder.Close()
		}
		before = `"},"`
	}
	if len(payloads) > 0 {
		_, _ = out.WriteString(`"}}`)
	}
	_, _ = out.WriteString("}\n")
	return out.Flush()
}

// writeEscaped writes valid UTF-8 as the inside of a JSON string.
func writeEscaped(out *bufio.Writer, text []byte) {
	var quoted []byte
	for len(text) > 0 {
		n := min(len(text), 4<<10)
		for n < len(text) && !utf8.RuneStart(text[n]) {
			n++
		}
		quoted, _ = jsontext.AppendQuote(quoted[:0], text[:n]) // it fails only on invalid UTF-8
		_, _ = out.Write(quoted[1 : len(quoted)-1])
		text = text[n:]
	}
}
