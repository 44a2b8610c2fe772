package mcp

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// readBody reads a call within its principal's share, for the SDK to read again, and passes
// it on if it is about a sandbox that another replica runs.
func (d *door) readBody(c echo.Context, who auth.Principal) (bool, error) {
	r := c.Request()
	if r.Method != http.MethodPost {
		return false, nil
	}
	body, err := rest.ReadBody(r, request.MaxBodyBytes+envelopeBytes)
	if err != nil {
		return true, err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	var sandbox inSandbox
	err = admission.ShareOf(r.Context()).Compute(r.Context(), func() error {
		arguments, err := toolArguments(body)
		if d.Router.CanForward(c) {
			_ = json.Unmarshal(arguments, &sandbox) // a call that names no sandbox is handled on this replica
		}
		return err
	})
	if err != nil {
		return true, err
	}
	return d.Router.ToSandbox(c, who, sandbox.SandboxID)
}

// maxBatch bounds a JSON-RPC batch, which old versions of the protocol allow. The SDK builds all its responses in memory.
const maxBatch = 8

// toolArguments returns the arguments of the body's tool call, if it has one, and refuses
// what would cost the SDK far more memory than its size. It reads loosely; the SDK reads strictly.
func toolArguments(body []byte) (json.RawMessage, error) {
	invalid := func(format string, args ...any) error {
		return problem.New(http.StatusBadRequest, "invalid_mcp_request", format, args...)
	}
	if !json.Valid(body) {
		return nil, invalid("this is not a valid MCP request: the body must be one JSON value")
	}
	var batch [maxBatch + 1]json.RawMessage
	if json.Unmarshal(body, &batch) != nil {
		batch[0] = body
	}
	if batch[maxBatch] != nil {
		return nil, invalid("a batch may hold %d messages; send them one by one", maxBatch)
	}
	var arguments json.RawMessage
	calls := 0
	for _, raw := range batch {
		var message struct {
			Method string `json:"method"`
			Params struct {
				Arguments json.RawMessage `json:"arguments"`
			} `json:"params"`
		}
		// Names match by exact case, as they do for the SDK.
		_ = jsonv2.Unmarshal(raw, &message, jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))
		if message.Method == "tools/call" {
			arguments = message.Params.Arguments
			calls++
		}
	}
	switch {
	case calls > 1:
		return nil, invalid("a batch may hold one tool call; send them one by one")
	case calls == 1 && len(body)-len(arguments) > envelopeBytes:
		return nil, invalid("a tool call may have %d KiB besides its arguments", envelopeBytes>>10)
	}
	return arguments, nil
}
