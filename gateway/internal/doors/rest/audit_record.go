package rest

import (
	"bufio"
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"maps"
	"mime"
	"slices"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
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

// payloadBuffer holds more than a version 1 record kept of a stream, so that a header can still say that it was cut.
const payloadBuffer = 256 << 10

// SendPayload responds with the raw bytes of the payload that the route's {id} and {name} give.
// After an error, part of the response may be out; the server then breaks the connection.
func SendPayload(c echo.Context, view access.View) error {
	id, name, header := c.Param("id"), c.Param("name"), c.Response().Header()
	header.Set("Content-Type", bytesMediaType)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": id + "." + name}))
	out := bufio.NewWriterSize(c.Response(), payloadBuffer)
	err := view.WritePayload(c.Request().Context(), out, id, name)
	if errors.Is(err, ledger.ErrPayloadCut) && !c.Response().Committed {
		header.Set(client.PayloadCutHeader, err.Error())
		err = nil
	}
	if err != nil {
		header.Del("Content-Type")
		header.Del("Content-Disposition")
		return err
	}
	return out.Flush()
}
