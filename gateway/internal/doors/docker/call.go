package docker

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// call is one request of a known caller.
type call struct {
	echo.Context
	ctx    context.Context
	who    admission.Caller
	tenant *sandboxes.Tenant
	share  *admission.Share
	body   []byte
	// name is the container, exec or image in the path. The first two are looked up before the handler runs.
	name    string
	sandbox *sandboxes.Sandbox
	exec    *sandboxes.Exec
}

// releaseBody frees the call's share of memory, before it waits for something else.
func (k *call) releaseBody() {
	k.body = nil
	k.share.Close()
}

// compute parses in the principal's turn. The work must not block, nor call the gate.
func (k *call) compute(work func() error) error { return k.share.Compute(k.ctx, work) }

// empty responds with a status and no body, unless err is set.
func (k *call) empty(status int, err error) error {
	if err != nil {
		return err
	}
	return k.NoContent(status)
}

// openStream begins a call that lasts as long as a program does.
func (k *call) openStream(ctx context.Context, terminal bool) (context.Context, *sandboxes.Stream, error) {
	k.releaseBody()
	return k.sandbox.OpenStream(ctx, k.who.Principal, terminal)
}

// beginResponse sends the headers of a long response, and returns a writer that flushes each write.
func (k *call) beginResponse(mediaType string) io.Writer {
	response := k.Response()
	control := http.NewResponseController(response.Writer)
	response.Header().Set("Content-Type", mediaType)
	response.WriteHeader(http.StatusOK)
	_ = control.Flush() // the next write fails too
	return iofunc.Writer(func(p []byte) (int, error) {
		n, err := response.Write(p)
		return n, errors.Join(err, control.Flush())
	})
}

// readBody reads a small body in full. It skips one that may never end:
// dockerode announces chunks that way before it takes a connection over.
func readBody(r *http.Request) ([]byte, error) {
	if r.ContentLength == 0 || r.ContentLength < 0 && strings.HasSuffix(r.URL.Path, "/attach") {
		return nil, nil
	}
	body, err := rest.ReadBody(r, request.MaxBodyBytes)
	switch {
	case problem.Is(err, "request_too_large"):
		return nil, problem.New(http.StatusRequestEntityTooLarge, "request_too_large", `the request is larger than 1 MiB; send large data with "docker cp" or on stdin`)
	case err != nil:
		return nil, err
	case len(body) > 0 && strings.HasPrefix(strings.ToLower(r.Header.Get("Content-Type")), "application/x-www-form-urlencoded"):
		return nil, problem.New(http.StatusBadRequest, "form_body", "parameters go in the query, not in a form; send JSON as application/json")
	}
	return body, nil
}

// flag reads a boolean of the query as Docker does.
func (k *call) flag(name string) bool {
	return !slices.Contains([]string{"", "0", "no", "false", "none"}, strings.ToLower(strings.TrimSpace(k.QueryParam(name))))
}

// number reads a whole number of the query.
func (k *call) number(name string, otherwise int) (int, error) {
	text := k.QueryParam(name)
	if text == "" {
		return otherwise, nil
	}
	n, err := strconv.ParseInt(text, 10, 32)
	if err != nil {
		return 0, problem.Invalid(name, "want a whole number")
	}
	return int(n), nil
}
