package rest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// Router passes a request on to the replica that must answer it. Each method
// reports whether the request is dealt with, which an error also means.
type Router struct {
	// Replica is nil for a gateway that stands alone.
	Replica   *replica.Replica
	Sandboxes *sandboxes.Registry
}

type forwardedKey struct{}

// FromReplicas marks the context of requests that another replica has passed on. They go no further.
func FromReplicas(ctx context.Context) context.Context {
	return context.WithValue(ctx, forwardedKey{}, true)
}

func forwarded(r *http.Request) bool { return r.Context().Value(forwardedKey{}) != nil }

// Routes reports whether this request could be passed on.
func (r Router) Routes(c echo.Context) bool { return r.Replica != nil && !forwarded(c.Request()) }

// ToSandbox passes on a request about a sandbox that runs elsewhere.
func (r Router) ToSandbox(c echo.Context, who auth.Principal, id string) (bool, error) {
	if !r.Routes(c) || id == "" || r.Sandboxes.Holds(id) {
		return false, nil
	}
	owner, err := r.Replica.SandboxOwner(c.Request().Context(), who.Name, id)
	return r.pass(c, owner, err)
}

// ToDuty passes on a request whose state one replica keeps in memory, under this name.
func (r Router) ToDuty(c echo.Context, duty string) (bool, error) {
	if !r.Routes(c) {
		return false, nil
	}
	holder, err := r.Replica.DutyHolder(c.Request().Context(), duty)
	return r.pass(c, holder, err)
}

// toFirstAttempt passes on a retry, whose body has been read, to the replica that may have kept its answer.
func (r Router) toFirstAttempt(c echo.Context, body []byte, refusal error) (bool, error) {
	done, ok := errors.AsType[*doneError](refusal)
	if !ok || !r.Routes(c) {
		return false, nil
	}
	c.Request().Body = io.NopCloser(bytes.NewReader(body))
	marker, err := r.Replica.Marker(c.Request().Context(), done.mark[:])
	return r.pass(c, marker, err)
}

func (r Router) pass(c echo.Context, to *replica.Peer, err error) (bool, error) {
	if to == nil || err != nil {
		return err != nil, err
	}
	request, body := *c.Request(), &passedBody{Upload: NewUpload(c)}
	request.Body = body
	defer body.Close()
	if err = r.Replica.Forward(c.Response(), &request, c.Scheme(), to); err != nil && body.Broken() != nil {
		err = body.Broken()
	}
	return true, err
}

// passedBody leaves the caller's connection alone once it has ended or is closed,
// since the transport may read on while the answer is being written.
type passedBody struct {
	*Upload
	ended, closed atomic.Bool
}

func (b *passedBody) Read(p []byte) (int, error) {
	switch {
	case b.ended.Load():
		return 0, io.EOF
	case b.closed.Load():
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.Upload.Read(p)
	b.ended.Store(errors.Is(err, io.EOF))
	return n, err
}

func (b *passedBody) Close() error {
	b.closed.Store(true)
	return nil
}

// Before returns the route with a step that may deal with a request in its place.
func (route Route) Before(step func(echo.Context, auth.Principal) (bool, error)) Route {
	handle := route.Handle
	route.Handle = func(c echo.Context, who auth.Principal) error {
		if done, err := step(c, who); done {
			return err
		}
		return handle(c, who)
	}
	return route
}
