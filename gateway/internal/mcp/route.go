package mcp

import (
	"bytes"
	"encoding/json"
	"io"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/api"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// readBody reads a call within its principal's share, for the SDK to read again, and passes
// it on if it is about a sandbox that another replica runs.
func (d *door) readBody(c echo.Context, who auth.Principal) (bool, error) {
	r := c.Request()
	if r.Method != http.MethodPost {
		return false, nil
	}
	body, err := api.ReadBody(r, request.MaxBodyBytes+envelopeBytes)
	if err != nil {
		return true, err
	}
	r.Body = io.NopCloser(bytes.NewReader(body))
	if !d.Router.Routes(c) {
		return false, nil
	}
	// This loose reading only chooses who reads it strictly.
	var message struct {
		Params struct {
			Arguments inSandbox `json:"arguments"`
		} `json:"params"`
	}
	_ = json.Unmarshal(body, &message) // what names no sandbox is answered here
	return d.Router.ToSandbox(c, who, message.Params.Arguments.SandboxID)
}
