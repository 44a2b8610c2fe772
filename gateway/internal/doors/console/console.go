// Package console shows the audit log in a browser, and lets approvers answer. It is rendered
// on the server, and has no script: its content security policy allows none. It goes through
// [access.View] and [approvals.Service], so each role sees and does what it would over REST.
package console

import (
	"bytes"
	"embed"
	"errors"
	"html/template"
	"log/slog"
	"net/http"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/export"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
)

//go:embed pages
var pages embed.FS

const (
	root = "/console"
	door = "console"

	contentSecurityPolicy = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
)

// Options has the console's dependencies.
type Options struct {
	Log       access.Log
	Approvals *approvals.Service
	// Authenticate returns the holder of a token. It is asked again for every page.
	Authenticate func(r *http.Request, token string) (auth.Principal, error)
	Logger       *slog.Logger
	Now          func() time.Time
}

type console struct {
	Options
	templates *template.Template
	sessions  *lru.Cache[string, session]
	// rules has those of the revisions that were shown last, by digest.
	rules *lru.Cache[string, map[string]policies.Rule]
}

// page is what every template gets.
type page struct {
	Template, Title, Section string
	Who                      auth.Principal
	Data                     any
}

// pageRequest is a signed-in request.
type pageRequest struct {
	echo.Context
	who  auth.Principal
	view access.View
}

// Routes returns the console's routes.
func Routes(options Options) []rest.Route {
	sessions, _ := lru.New[string, session](maxSessions) // fails only for a size below 1
	rules, _ := lru.New[string, map[string]policies.Rule](revisionsPerPage + 2)
	c := &console{
		Options:   options,
		templates: template.Must(template.New("").Funcs(formats()).ParseFS(pages, "pages/*.html")),
		sessions:  sessions,
		rules:     rules,
	}
	forms := http.NewCrossOriginProtection()
	route := func(method, path, summary, mediaType string, handle func(echo.Context) error) rest.Route {
		return rest.Route{
			Method: method, Path: root + path, Summary: "Console: " + summary, Public: true, Door: door, Reply: rest.Raw(mediaType),
			Handle: func(e echo.Context, _ auth.Principal) error {
				header := e.Response().Header()
				header.Set("Content-Security-Policy", contentSecurityPolicy)
				header.Set("Referrer-Policy", "same-origin")
				header.Set("Cross-Origin-Opener-Policy", "same-origin")
				if forms.Check(e.Request()) != nil {
					return c.fail(e, auth.Principal{}, problem.New(http.StatusForbidden, "cross_origin", "this form was sent from another site"))
				}
				return handle(e)
			},
		}
	}
	const html = "text/html"
	return []rest.Route{
		route(http.MethodGet, "", "the overview", html, c.signedIn(c.home)),
		route(http.MethodGet, "/", "leads to the overview", html, func(e echo.Context) error { return e.Redirect(http.StatusSeeOther, root) }),
		route(http.MethodGet, "/records", "the list of records", html, c.signedIn(c.list)),
		route(http.MethodGet, "/records/{id}", "one record", html, c.signedIn(c.record)),
		route(http.MethodGet, "/records/{id}/receipt", "a record's receipt", "text/plain", c.signedIn(c.receipt)),
		route(http.MethodGet, "/records/{id}/payloads/{name}", "a payload's raw bytes", "application/octet-stream", c.signedIn(c.payload)),
		route(http.MethodGet, "/timeline", "what was done in a sandbox or under a tag", html, c.signedIn(c.timeline)),
		route(http.MethodGet, "/export", "an export of the records that match", "*/*", c.signedIn(c.export)),
		route(http.MethodGet, "/policies", "the policy revisions", html, c.signedIn(c.revisions)),
		route(http.MethodGet, "/policies/{digest}", "one revision, and what it changed", html, c.signedIn(c.revision)),
		route(http.MethodGet, "/approvals", "the approvals", html, c.signedIn(c.approvalList)),
		route(http.MethodGet, "/approvals/{id}", "one approval, with its request", html, c.signedIn(c.approval)),
		route(http.MethodPost, "/approvals/{id}", "approve or reject", html, c.signedIn(c.answer)),
		route(http.MethodGet, "/sign-in", "the sign-in form", html, func(e echo.Context) error {
			return c.signInForm(e, http.StatusOK, e.QueryParam("next"), whySignedOut(e.QueryParam("ended")))
		}),
		route(http.MethodPost, "/sign-in", "sign in with a token", html, c.signIn),
		route(http.MethodPost, "/sign-out", "sign out", html, c.signOut),
		route(http.MethodGet, "/style.css", "its style sheet", "text/css", echo.StaticFileHandler("pages/style.css", pages)),
		route(http.MethodGet, "/icon.svg", "its icon", "image/svg+xml", echo.StaticFileHandler("pages/icon.svg", pages)),
		route(http.MethodGet, "/{path}", "says that there is no such page", html, c.noSuchPage),
	}
}

func (c *console) noSuchPage(e echo.Context) error {
	who, err := c.authorize(e.Request(), c.session(e.Request()).token)
	if err != nil {
		who = auth.Principal{}
	}
	return c.fail(e, who, problem.New(http.StatusNotFound, "no_such_page", "the console has no page at %s; check the address", problem.Shorten(e.Request().URL.Path)))
}

// signedIn serves a page to those who have a session, and the sign-in form to others.
// A handler that has written its own response returns a page with no template.
func (c *console) signedIn(show func(pageRequest) (page, error)) func(echo.Context) error {
	return func(e echo.Context) error {
		who, err := c.authorize(e.Request(), c.session(e.Request()).token)
		if err != nil && problem.From(err).Status < http.StatusInternalServerError {
			return e.Redirect(http.StatusSeeOther, signInURL(e.Request(), err))
		}
		var p page
		var end func()
		if err == nil {
			end, err = c.Log.Limits.BeginRead(e.Request().Context(), who)
		}
		if err == nil {
			defer end()
			p, err = show(pageRequest{e, who, c.Log.As(who, door)})
		}
		if err != nil {
			return c.fail(e, who, err)
		}
		if p.Who = who; p.Template == "" {
			return nil
		}
		return c.render(e, http.StatusOK, p)
	}
}

func (c *console) render(e echo.Context, status int, p page) error {
	var body bytes.Buffer
	if err := c.templates.ExecuteTemplate(&body, p.Template+".html", p); err != nil {
		return err
	}
	return e.HTMLBlob(status, body.Bytes())
}

func (c *console) fail(e echo.Context, who auth.Principal, err error) error {
	var p *problem.Error
	switch {
	case e.Response().Committed:
		return err // the server breaks the connection, so that a partial download does not look complete
	case errors.Is(err, audit.ErrInvalid):
		p = problem.New(http.StatusInternalServerError, "log_does_not_verify",
			`what the log stores does not match its signed checkpoint, so this page is not shown; run "sallyport audit verify" (%v)`, err)
	case errors.Is(err, ledger.ErrUnavailable):
		p = problem.New(http.StatusServiceUnavailable, "log_cannot_be_written",
			"opening this would be recorded, and the log cannot be written now; lists still work, and nothing is admitted until it is mended")
	case errors.Is(err, ledger.ErrNoPayload), errors.Is(err, ledger.ErrErased), errors.Is(err, ledger.ErrNothingSelected):
		p = problem.New(http.StatusNotFound, "not_found", "%v", err)
	case errors.Is(err, ledger.ErrNotFound):
		p = problem.New(http.StatusNotFound, "not_found", "the log has no such record, or your role may not see it")
	case errors.Is(err, access.ErrForbidden):
		p = problem.New(http.StatusForbidden, "not_allowed", "%v", err)
	case errors.Is(err, audit.ErrBadFilter), errors.Is(err, export.ErrFormat):
		p = problem.New(http.StatusBadRequest, "bad_filter", "%v", err)
	default:
		if p = problem.From(err); p.Cause != nil {
			c.Logger.Error("a console page failed", "route", e.Path(), "error", p.Cause)
		}
	}
	return c.render(e, p.Status, page{Template: "error", Title: wire.Problem(p).Title, Who: who, Data: p.Detail})
}
