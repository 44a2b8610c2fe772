// Package rest is the REST door, and the echo server on which every door is mounted.
//
// A route is declared once, as a [Route]; that declaration gives it its
// authentication, its place in /openapi.json, and errors that are recorded and
// sent as RFC 9457 problems.
package rest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"slices"
	"strconv"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/contracts"
	"github.com/sallyport-dev/sallyport/gateway/internal/idempotency"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// Options configures the server.
type Options struct {
	Service     *sandboxes.Service
	Validator   *contracts.Validator
	Idempotency *idempotency.Store
	Router      Router
	Tokens      *auth.Tokens
	Approvals   *approvals.Service
	Audit       access.Log
	Metrics     http.Handler
	// Ready returns nil when the gateway can run code.
	Ready   func(context.Context) error
	Version string
	Logger  *slog.Logger
}

// Route is one route, and what /openapi.json says of it.
type Route struct {
	// ID is the operationId, which names the method of a generated client. If it is empty,
	// as it must be for a route that takes every method, one is made of the method and the path.
	ID string
	// Method "" takes every method.
	Method string
	// Path is in OpenAPI's form. A last parameter named {path} takes the rest of the URL, slashes included.
	Path    string
	Summary string
	// Roles may call it, and so may an admin. Nil admits every known caller but a monitor.
	Roles []string
	// Public routes get no principal: they need none, or authenticate for themselves.
	Public bool
	// Door names the door in the record of a refusal; "" is REST.
	Door string
	// Body and Reply are values of the request's and the response's types: nil for none, or a [Raw].
	Body, Reply  any
	OptionalBody bool
	// Status is that of success; 0 is 200. With Accepts it is 202 for work that goes on in the background.
	Status  int
	Accepts bool
	// Query and Headers map the name of each optional parameter to its description.
	Query, Headers map[string]string
	// Streams says that it responds with server-sent events when asked to.
	Streams bool
	// ResourceMetadata is the path of the OAuth metadata to which a 401 points, if there is any.
	ResourceMetadata string
	Handle           func(c echo.Context, who auth.Principal) error
}

// Raw is the media type of a body that is not JSON.
type Raw string

// Server is the gateway's HTTP handler.
type Server struct {
	options Options
	echo    *echo.Echo
	routes  []Route
}

// New returns a server with the REST routes.
func New(options Options) *Server {
	s := &Server{options: options, echo: echo.New()}
	s.echo.HTTPErrorHandler = s.unrouted
	s.Add(slices.Concat(s.runRoutes(), s.sandboxRoutes(), s.approvalRoutes(), s.tokenRoutes(), s.adminRoutes(), s.auditRoutes(), s.statusRoutes())...)
	return s
}

// Add adds routes. It must not be called once the server is serving.
func (s *Server) Add(routes ...Route) {
	for _, route := range routes {
		path := strings.NewReplacer("{path}", "*", "{", ":", "}", "").Replace(route.Path)
		handler := func(c echo.Context) error {
			s.serve(c, route)
			return nil
		}
		if route.Method == "" {
			s.echo.Any(path, handler)
		} else {
			s.echo.Add(route.Method, path, handler)
		}
		s.routes = append(s.routes, route)
	}
}

func (s *Server) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	if forwarded(r) {
		// This TLS is the forwarding replica's. A header says whether the caller used TLS.
		r = r.WithContext(r.Context())
		r.TLS = nil
	}
	writer := &deadlineWriter{ResponseWriter: w, control: http.NewResponseController(w)}
	defer writer.finish()
	ctx, cutOff := newCutOff(r.Context(), s.options.Service.Gate)
	defer cutOff.finish()
	withLinger(s.echo, writer, r.WithContext(ctx))
}

func (s *Server) serve(c echo.Context, route Route) {
	var who auth.Principal
	var err error
	if !route.Public {
		who, err = Authenticate(c.Request(), s.options.Tokens)
		caller, badTags := Caller(c.Request(), who, cmp.Or(route.Door, admission.DoorREST))
		c.Set(callerKey, caller)
		err = cmp.Or(err, badTags)
	}
	if err == nil {
		err = authorize(who, route)
	}
	if err == nil && !route.Public {
		ctx, share := s.options.Service.Gate.OpenShare(c.Request().Context(), who)
		defer share.Close()
		c.SetRequest(c.Request().WithContext(ctx))
	}
	if err == nil {
		err = s.handle(c, who, route)
	}
	if err == nil {
		return
	}
	p := s.refuse(c, who, route, err)
	if c.Response().Committed {
		// Part of the response has been sent, so only breaking the connection can show that it is incomplete.
		panic(http.ErrAbortHandler)
	}
	header := c.Response().Header()
	if SetErrorHeaders(header, p); p.Status == http.StatusUnauthorized && route.ResourceMetadata != "" {
		header.Set("WWW-Authenticate", fmt.Sprintf("%s, resource_metadata=%q", challenge, BaseURL(c)+route.ResourceMetadata))
	}
	_ = writeJSON(c, p.Status, "application/problem+json", wire.Problem(p)) // only encoding fails, and a problem encodes
}

func (s *Server) handle(c echo.Context, who auth.Principal, route Route) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			if abort, ok := cause.(error); ok && errors.Is(abort, http.ErrAbortHandler) {
				panic(cause)
			}
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return route.Handle(c, who)
}

// refuse records a known caller's failed request. Unknown callers can write nothing to the log.
func (s *Server) refuse(c echo.Context, who auth.Principal, route Route, err error) *problem.Error {
	if who.Name != "" {
		return s.options.Service.Gate.Refuse(c.Request().Context(), CallerOf(c), strings.TrimSpace(route.Method+" "+route.Path), err)
	}
	p := problem.From(err)
	if p.Cause != nil {
		s.options.Logger.Error("request failed", "route", route.Path, "code", p.Code, "error", p.Cause)
	}
	return p
}

// unrouted responds to a request that matches no route.
func (s *Server) unrouted(err error, c echo.Context) {
	p := problem.New(http.StatusNotFound, "route_not_found", "there is no such route; GET /openapi.json lists them")
	if errors.Is(err, echo.ErrMethodNotAllowed) {
		p = problem.New(http.StatusMethodNotAllowed, "method_not_allowed", "this route does not take that method; see the Allow header")
	}
	s.serve(c, Route{Path: "(no route)", Handle: func(echo.Context, auth.Principal) error { return p }})
}

// BaseURL is the gateway's address as the caller knows it. A reverse proxy must keep Host, and set X-Forwarded-Proto.
func BaseURL(c echo.Context) string {
	if c.Scheme() == "https" {
		return "https://" + c.Request().Host
	}
	return "http://" + c.Request().Host
}

const challenge = `Bearer realm="sallyport"`

// SetErrorHeaders replaces the headers of a response that was never sent with those of a problem.
func SetErrorHeaders(header http.Header, p *problem.Error) {
	header.Del("Content-Length")
	header.Del("Content-Disposition")
	if p.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	if p.Status == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", challenge)
	}
}
