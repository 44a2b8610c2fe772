// Package e2b is the door that speaks the protocol of E2B's SDKs.
//
// It only translates. Nothing of E2B's runs in a sandbox: the calls that its SDKs address to a
// program in there end here, and become calls of package sandboxes. What a client leaves unset
// comes from a profile; what it sets is shown to policy, or refused.
package e2b

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"regexp"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// Options configures a door.
type Options struct {
	Service  *sandboxes.Service
	Router   rest.Router
	Tokens   *auth.Tokens
	Settings config.E2B
	Logger   *slog.Logger
}

type door struct {
	Options
	mux *http.ServeMux
}

// New returns the door, as [rest.Server.Claim] takes it.
func New(options Options) (matches func(*http.Request) bool, handle func(echo.Context)) {
	d := &door{Options: options, mux: http.NewServeMux()}
	roots := map[string]bool{}
	for _, r := range d.routes() {
		roots[firstSegment(r.pattern)] = true
		d.mux.HandleFunc(r.pattern, func(_ http.ResponseWriter, request *http.Request) {
			c := request.Context().Value(echoKey{}).(echo.Context)
			c.SetRequest(request)
			d.serve(c, r)
		})
	}
	delete(roots, "")
	matches = func(r *http.Request) bool {
		// A proxy's own X-API-KEY must not take a request from another door.
		root := firstSegment(r.URL.Path)
		return roots[root] || targetOf(r) != target{} || root != "v1" && strings.HasPrefix(r.Header.Get("X-Api-Key"), "sp_")
	}
	return matches, func(c echo.Context) {
		d.mux.ServeHTTP(c.Response(), c.Request().WithContext(context.WithValue(c.Request().Context(), echoKey{}, c)))
	}
}

type echoKey struct{}

func firstSegment(path string) string {
	_, rest, _ := strings.Cut(path, "/")
	first, _, _ := strings.Cut(rest, "/")
	return first
}

// The ports at which the SDKs expect E2B's own programs.
const (
	daemonPort      = "49983"
	interpreterPort = "49999"
)

// target is the sandbox and the port that a request names. Either may be empty.
type target struct{ sandbox, port string }

// idPattern matches the id of a sandbox or a snapshot.
const idPattern = `[0-9a-z]{28}`

var sandboxHost = regexp.MustCompile(`^([0-9]{1,5})-(` + idPattern + `)\.`)

func targetOf(r *http.Request) target {
	named := target{r.Header.Get("E2b-Sandbox-Id"), r.Header.Get("E2b-Sandbox-Port")}
	if host := sandboxHost.FindStringSubmatch(r.Host); host != nil {
		return target{cmp.Or(named.sandbox, host[2]), cmp.Or(named.port, host[1])}
	}
	return named
}

// call is one request.
type call struct {
	echo.Context
	ctx   context.Context
	who   admission.Caller
	share *admission.Share
	// route names it in the log, and holds nothing that the caller wrote.
	route string
	// id is that of the sandbox or the snapshot that it is about, if any.
	id string
	// These two are set for a call to a sandbox.
	sandbox     *sandboxes.Sandbox
	description client.Sandbox
}

func (d *door) serve(c echo.Context, r route) {
	if port := targetOf(c.Request()).port; port != "" && port != daemonPort && port != interpreterPort {
		r = portRoute()
	}
	k := &call{Context: c, ctx: c.Request().Context(), route: r.pattern, id: c.Request().PathValue("id")}
	err := d.authenticate(k, r.kind)
	switch {
	case err == nil:
		err = d.dispatch(k, r)
	case r.kind == unserved && problem.Is(err, "token_missing"):
		err = r.handle(k)
	}
	if err == nil {
		return
	}
	p := d.refuse(k, err)
	if c.Response().Committed {
		// Breaking the connection is the only way left to say that the response is incomplete.
		panic(http.ErrAbortHandler)
	}
	writeError(k, r.kind, p)
}

// refuse records a known caller's failed request. Unknown callers can write nothing to the log.
func (d *door) refuse(k *call, err error) *problem.Error {
	if k.who.Name != "" {
		return d.Service.Gate.Refuse(k.ctx, k.who, k.route, err)
	}
	p := problem.From(err)
	if p.Cause != nil {
		d.Logger.Error("request failed", "route", k.route, "code", p.Code, "error", p.Cause)
	}
	return p
}

func (d *door) dispatch(k *call, r route) error {
	if r.kind == unserved {
		return r.handle(k)
	}
	if done, err := d.Router.ToSandbox(k.Context, k.who.Principal, k.id); done {
		return err
	}
	tenant, err := d.Service.Enter(k.who.Name)
	if err != nil {
		return err
	}
	defer tenant.Leave()
	k.ctx, k.share = d.Service.Gate.OpenShare(k.ctx, k.who.Principal)
	defer k.share.Close()
	k.SetRequest(k.Request().WithContext(k.ctx))
	if r.kind != control && r.kind != health {
		if err := d.findSandbox(k); err != nil {
			return err
		}
	}
	return r.handle(k)
}

// findSandbox leaves a paused sandbox paused, as the SDKs expect, unless it was made to resume by itself.
func (d *door) findSandbox(k *call) (err error) {
	if k.description, err = d.Service.Inspect(k.ctx, k.who.Name, k.id); err != nil {
		return err
	}
	if isPaused(k.description) && !k.description.AutoResume {
		return problem.New(http.StatusConflict, "sandbox_paused", "the sandbox is paused; Sandbox.connect resumes it")
	}
	k.sandbox, err = d.Service.Sandbox(k.ctx, k.who.Name, k.id)
	return err
}

func isPaused(sandbox client.Sandbox) bool { return sandbox.EndReason == string(admission.EndPaused) }
