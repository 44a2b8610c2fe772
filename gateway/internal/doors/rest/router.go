package rest

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/idempotency"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// Router forwards a request to the replica that must handle it. Each method
// reports whether the request has been handled, which an error also means.
type Router struct {
	// Replica is nil for a gateway without replicas.
	Replica   *replica.Replica
	Sandboxes *sandboxes.Service
}

type forwardedKey struct{}

// FromReplicas marks the context of requests that another replica has forwarded. They go no further.
func FromReplicas(ctx context.Context) context.Context {
	return context.WithValue(ctx, forwardedKey{}, true)
}

func forwarded(r *http.Request) bool { return r.Context().Value(forwardedKey{}) != nil }

// CanForward reports whether this request could be forwarded.
func (r Router) CanForward(c echo.Context) bool { return r.Replica != nil && !forwarded(c.Request()) }

// ToSandbox forwards a request about a sandbox or a snapshot that another replica has.
func (r Router) ToSandbox(c echo.Context, who auth.Principal, id string) (bool, error) {
	if !r.CanForward(c) || id == "" || r.Sandboxes.IsLocal(who.Name, id) {
		return false, nil
	}
	owner, err := r.Replica.SandboxOwner(c.Request().Context(), who.Name, id)
	return r.forward(c, owner, err)
}

// toSnapshot forwards a request, whose body has been read, that starts from another replica's snapshot.
func (r Router) toSnapshot(c echo.Context, who auth.Principal, body any, raw []byte) (bool, error) {
	request, ok := body.(client.Request)
	if !ok || request.Snapshot == "" || c.Param("id") != "" {
		return false, nil
	}
	c.Request().Body = io.NopCloser(bytes.NewReader(raw))
	return r.ToSandbox(c, who, request.Snapshot)
}

// ToDuty forwards a request whose state one replica keeps in memory, under this name.
func (r Router) ToDuty(c echo.Context, duty string) (bool, error) {
	if !r.CanForward(c) {
		return false, nil
	}
	holder, err := r.Replica.DutyHolder(c.Request().Context(), duty)
	return r.forward(c, holder, err)
}

// toFirstAttempt forwards a retry, whose body has been read, to the replica that may have kept its response.
func (r Router) toFirstAttempt(c echo.Context, body []byte, refusal error) (bool, error) {
	done, ok := errors.AsType[*idempotency.DoneError](refusal)
	if !ok || !r.CanForward(c) {
		return false, nil
	}
	c.Request().Body = io.NopCloser(bytes.NewReader(body))
	owner, err := r.Replica.IdempotencyKeyOwner(c.Request().Context(), done.Key[:])
	return r.forward(c, owner, err)
}

func (r Router) forward(c echo.Context, to *replica.Peer, err error) (bool, error) {
	if to == nil || err != nil {
		return err != nil, err
	}
	request, body := *c.Request(), &forwardedBody{Upload: NewUpload(c)}
	request.Body = body
	defer body.Close()
	return true, body.explain(r.Replica.Forward(forwardedResponse{c.Response()}, &request, c.Scheme(), to))
}

// forwardedResponse keeps what a caller sent right behind its request for an upgrade, which the proxy would drop.
type forwardedResponse struct{ *echo.Response }

func (w forwardedResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	conn, buffered, err := w.Response.Hijack()
	if err != nil {
		return nil, nil, err
	}
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	return portConn{conn, io.MultiReader(bytes.NewReader(early), conn)}, buffered, nil
}

// forwardedBody leaves the caller's connection alone once it has ended or is closed,
// since the transport may read on while the response is being written.
type forwardedBody struct {
	*Upload
	ended, closed atomic.Bool
}

func (b *forwardedBody) Read(p []byte) (int, error) {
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

func (b *forwardedBody) Close() error {
	b.closed.Store(true)
	return nil
}

// Before returns the route with a step that may handle a request instead.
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

// Claim gives the requests that match to a handler, ahead of every route. It is for a door that is known by more than
// its paths, and that authenticates and records for itself. It must not be called once the server is serving.
func (s *Server) Claim(matches func(*http.Request) bool, handle func(echo.Context)) {
	s.echo.Pre(func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c echo.Context) error {
			if !matches(c.Request()) {
				return next(c)
			}
			s.serve(c, Route{Path: "(claimed)", Public: true, Handle: func(c echo.Context, _ auth.Principal) error { handle(c); return nil }})
			return nil
		}
	})
}
