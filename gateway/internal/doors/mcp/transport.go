package mcp

import (
	"bytes"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// serve runs the SDK's handler, and turns its plain-text refusals into problems, which are recorded.
func serve(handler http.Handler, w http.ResponseWriter, r *http.Request) error {
	if r.Method != http.MethodPost {
		// Clients ask for a stream of notifications routinely. There is none, and the 405 is not recorded as a refusal.
		w.Header().Set("Allow", http.MethodPost)
		w.WriteHeader(http.StatusMethodNotAllowed)
		return nil
	}
	watched := &refusalWatcher{ResponseWriter: w}
	handler.ServeHTTP(watched, r)
	switch watched.status {
	case 0:
		return nil
	case http.StatusRequestEntityTooLarge:
		return request.TooLarge()
	}
	// The SDK's text for a body that it cannot parse may quote the body, and so a secret.
	cause, _, _ := bytes.Cut(bytes.TrimSpace(watched.text), []byte(":"))
	return problem.New(watched.status, "invalid_mcp_request", "this is not a valid MCP request: %.200s", cause)
}

// refusalWatcher holds back an error that is not in JSON-RPC.
type refusalWatcher struct {
	http.ResponseWriter
	status int
	text   []byte
}

func (w *refusalWatcher) WriteHeader(status int) {
	if status >= http.StatusBadRequest && w.Header().Get("Content-Type") != "application/json" {
		w.status = status
		return
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *refusalWatcher) Write(p []byte) (int, error) {
	if w.status == 0 {
		return w.ResponseWriter.Write(p)
	}
	w.text = append(w.text, p...)
	return len(p), nil
}

func (w *refusalWatcher) Unwrap() http.ResponseWriter { return w.ResponseWriter }
