// Package rest is the REST door, and the echo server on which every door stands.
//
// A route is declared once, as a [Route]; that declaration gives it its
// authentication, its place in /openapi.json, and errors that are recorded and
// answered as RFC 9457 problems.
package rest

import (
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
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
	"github.com/sallyport-dev/sallyport/gateway/internal/jobs"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// Options is what the server is made of.
type Options struct {
	Desk    *jobs.Desk
	Router  Router
	Tokens  *auth.Tokens
	Ledger  *ledger.Ledger
	Audit   access.Log
	Metrics http.Handler
	// Ready returns nil when the gateway can run code.
	Ready   func(context.Context) error
	Version string
	Logger  *slog.Logger
}

// Route is one route, and what /openapi.json says of it.
type Route struct {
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
	// Body and Reply are values of the types sent and answered: nil for none, or a [Raw].
	Body, Reply any
	// Status is that of success; 0 is 200.
	Status int
	// Query and Headers map the name of each optional parameter to its description.
	Query, Headers map[string]string
	// Streams says that it answers with server-sent events when asked to.
	Streams bool
	Handle  func(c echo.Context, who auth.Principal) error
}

// Raw is the media type of a body that is not JSON.
type Raw string

// Server is the gateway's HTTP handler.
type Server struct {
	options Options
	echo    *echo.Echo
	routes  []Route
	replies *replies
}

// New returns a server with the REST routes.
func New(options Options) *Server {
	s := &Server{options: options, echo: echo.New(), replies: newReplies(options.Ledger)}
	s.echo.HTTPErrorHandler = s.unrouted
	s.Add(slices.Concat(s.runRoutes(), s.sandboxRoutes(), s.tokenRoutes(), s.auditRoutes(), s.statusRoutes())...)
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
		// The replica's TLS says nothing of the caller's, which a header tells.
		r = r.WithContext(r.Context())
		r.TLS = nil
	}
	paced := &pacedWriter{ResponseWriter: w, control: http.NewResponseController(w)}
	defer paced.finish()
	s.echo.ServeHTTP(paced, r)
}

func (s *Server) serve(c echo.Context, route Route) {
	var who auth.Principal
	var err error
	if !route.Public {
		who, err = Authenticate(c.Request(), s.options.Tokens)
	}
	if err == nil {
		err = authorize(who, route)
	}
	if err == nil && !route.Public {
		ctx, share := s.options.Desk.Gate.OpenShare(c.Request().Context(), who)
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
		// Half an answer is out. Breaking the connection is the only way left to say that it is not whole.
		panic(http.ErrAbortHandler)
	}
	writeProblem(c, p)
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
		door := route.Door
		if door == "" {
			door = admission.DoorREST
		}
		return s.options.Desk.Gate.Refuse(c.Request().Context(), who, door, strings.TrimSpace(route.Method+" "+route.Path), err)
	}
	p := problem.From(err)
	if p.Cause != nil {
		s.options.Logger.Error("request failed", "route", route.Path, "code", p.Code, "error", p.Cause)
	}
	return p
}

// unrouted answers what echo's router could not place.
func (s *Server) unrouted(err error, c echo.Context) {
	p := problem.New(http.StatusNotFound, "route_not_found", "there is no such route; GET /openapi.json lists them")
	if errors.Is(err, echo.ErrMethodNotAllowed) {
		p = problem.New(http.StatusMethodNotAllowed, "method_not_allowed", "this route does not take that method; see the Allow header")
	}
	s.serve(c, Route{Path: "(no route)", Handle: func(echo.Context, auth.Principal) error { return p }})
}

// Authenticate returns the holder of a request's bearer token. Its error is a problem.
func Authenticate(r *http.Request, tokens *auth.Tokens) (auth.Principal, error) {
	scheme, secret, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if secret = strings.TrimSpace(secret); !strings.EqualFold(scheme, "Bearer") || secret == "" {
		return auth.Principal{}, problem.New(http.StatusUnauthorized, "token_missing", `send "Authorization: Bearer TOKEN"; "sallyport token create" makes one`)
	}
	who, err := tokens.Authenticate(r.Context(), secret)
	switch {
	case err == nil:
		if err = connlimit.Identify(r.Context(), who.Name); err == nil {
			return who, nil
		}
	case errors.Is(err, auth.ErrUnknown):
		err = problem.New(http.StatusUnauthorized, "token_unknown", "this gateway does not know that token")
	case errors.Is(err, auth.ErrExpired):
		err = problem.New(http.StatusUnauthorized, "token_expired", "the token has expired; ask for a new one")
	case errors.Is(err, auth.ErrRevoked):
		err = problem.New(http.StatusUnauthorized, "token_revoked", "the token was revoked")
	case errors.Is(err, auth.ErrRejected):
		err = problem.New(http.StatusUnauthorized, "token_invalid", "%v", err)
	case errors.Is(err, auth.ErrNoRole):
		err = problem.New(http.StatusForbidden, "role_forbidden", "%v", err)
	case errors.Is(err, auth.ErrIssuer):
		err = problem.New(http.StatusServiceUnavailable, "issuer_unavailable", "%v; the operator's log has the cause", err).Retry(10)
	case r.Context().Err() == nil:
		// Tokens live in the log's database.
		err = errors.Join(ledger.ErrUnavailable, err)
	}
	return auth.Principal{}, err
}

func authorize(who auth.Principal, route Route) error {
	if route.Roles == nil && who.Role == auth.RoleMonitor {
		return problem.New(http.StatusForbidden, "role_forbidden", "the monitor role reads only /metrics")
	}
	if route.Roles == nil || who.Role == auth.RoleAdmin || slices.Contains(route.Roles, who.Role) {
		return nil
	}
	return problem.New(http.StatusForbidden, "role_forbidden", "this route is for the %s role, and the token's is %s", strings.Join(route.Roles, " or "), who.Role)
}

func writeProblem(c echo.Context, p *problem.Error) {
	header := c.Response().Header()
	header.Del("Content-Length")
	header.Del("Content-Disposition")
	if p.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	if p.Status == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", `Bearer realm="sallyport"`)
	}
	_ = writeJSON(c, p.Status, "application/problem+json", p.Problem) // only encoding fails, and a problem encodes
}
