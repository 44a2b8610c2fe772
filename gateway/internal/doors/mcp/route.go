package mcp

import (
	"bytes"
	"cmp"
	"encoding/json"
	"io"
	"net/http"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// toolCall is what the door needs to know of a call before the SDK reads it.
type toolCall struct {
	Arguments json.RawMessage `json:"arguments"`
	Meta      json.RawMessage `json:"_meta"`
}

func (c toolCall) wantsProgress() bool {
	var meta struct {
		ProgressToken *json.RawMessage `json:"progressToken"`
	}
	return jsonv2.Unmarshal(c.Meta, &meta) == nil && meta.ProgressToken != nil
}

// readBody reads a message within its principal's share, for the SDK to read again.
// It returns the id of the call's sandbox or snapshot only if another replica could have it.
func (d *door) readBody(c echo.Context) (called toolCall, sandboxID string, err error) {
	r := c.Request()
	if r.Method != http.MethodPost {
		return toolCall{}, "", nil
	}
	body, err := rest.ReadBody(r, request.MaxBodyBytes+envelopeBytes)
	if err != nil {
		return toolCall{}, "", err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	var named struct {
		inSandbox
		snapshotID
	}
	err = admission.ShareOf(r.Context()).Compute(r.Context(), func() (err error) {
		if called, err = findToolCall(body); d.Router.CanForward(c) {
			_ = json.Unmarshal(called.Arguments, &named) // a call that names neither is handled on this replica
		}
		return err
	})
	return called, cmp.Or(named.SandboxID, named.Snapshot), err
}

// maxBatch bounds a JSON-RPC batch, which old versions of the protocol allow. The SDK builds all its responses in memory.
const maxBatch = 8

// findToolCall returns the body's tool call, if it has one, and refuses
// what would cost the SDK far more memory than its size. It reads loosely; the SDK reads strictly.
func findToolCall(body []byte) (toolCall, error) {
	invalid := func(format string, args ...any) error {
		return problem.New(http.StatusBadRequest, "invalid_mcp_request", format, args...)
	}
	if !json.Valid(body) {
		return toolCall{}, invalid("this is not a valid MCP request: the body must be one JSON value")
	}
	var batch [maxBatch + 1]json.RawMessage
	if json.Unmarshal(body, &batch) != nil {
		batch[0] = body
	}
	if batch[maxBatch] != nil {
		return toolCall{}, invalid("a batch may hold %d messages; send them one by one", maxBatch)
	}
	var called toolCall
	calls := 0
	for _, raw := range batch {
		var message struct {
			Method string   `json:"method"`
			Params toolCall `json:"params"`
		}
		// Names match by exact case, as they do for the SDK.
		_ = jsonv2.Unmarshal(raw, &message, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		if message.Method == "tools/call" {
			called = message.Params
			calls++
		}
	}
	switch {
	case calls > 1:
		return toolCall{}, invalid("a batch may hold one tool call; send them one by one")
	case calls == 1 && len(body)-len(called.Arguments) > envelopeBytes:
		return toolCall{}, invalid("a tool call may have %d KiB besides its arguments", envelopeBytes>>10)
	}
	return called, nil
}
