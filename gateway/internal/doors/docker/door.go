// Package docker is the door that speaks Docker's Engine API.
//
// It translates and never forwards: no byte of a request reaches the engine. A
// container is a long-lived sandbox, and its creation, each start, each exec and
// each file transfer pass the gate. What a client leaves unset comes from a
// profile; what it sets is shown to policy, or refused. A caller can name only its
// own containers, and all that the door keeps about them is bounded.
package docker

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

const (
	// prefix is where the door stands in the gateway.
	prefix = "/docker"
	// maxCalls bounds one principal's calls in progress. Its streams leave room for those that end them.
	maxCalls = 2 * maxStreams
)

// Options is what a door is made of.
type Options struct {
	Gate    *admission.Gate
	Router  rest.Router
	Parser  request.Parser
	Tokens  *auth.Tokens
	Version string
	// Arch returns the engine's processor, as an image's platform spells it.
	Arch func() string
	// Running ends when the gateway stops.
	Running context.Context
	Logger  *slog.Logger
	Now     func() time.Time
}

// Door serves the Engine API. [Door.Tend] must be called while it does.
type Door struct {
	Options
	endpoints  []endpoint
	workspaces *workspaces

	mu     sync.Mutex
	spaces map[string]*space
}

// New returns a door with no containers.
func New(options Options) *Door {
	d := &Door{Options: options, spaces: map[string]*space{}, workspaces: newWorkspaces(options.Running)}
	d.endpoints = d.listEndpoints()
	return d
}

// Route mounts the door. It authenticates for itself, so that every error has Docker's form.
func (d *Door) Route() rest.Route {
	return rest.Route{
		Path: prefix + "/{path}", Public: true, Door: admission.DoorDocker,
		Summary: `Docker's Engine API, for the holder of an agent's bearer token; "sallyport docker-proxy" offers it as a socket`,
		Handle:  func(c echo.Context, _ auth.Principal) error { d.serve(c); return nil },
	}
}

// call is one request of a known caller.
type call struct {
	echo.Context
	ctx   context.Context
	who   auth.Principal
	space *space
	// share is the memory and the turns on a core that the call takes of its principal's.
	share *admission.Share
	// name is the container, exec or image in the path, and container is the first of those.
	name      string
	container *container
	body      []byte
	// stream is set for a long call.
	stream *stream
	// hijacked says that the connection no longer speaks HTTP.
	hijacked bool
}

func (d *Door) serve(c echo.Context) {
	r, header := c.Request(), c.Response().Header()
	header.Set("Api-Version", apiVersion)
	header.Set("Ostype", "linux")
	who, err := rest.Authenticate(r, d.Tokens)
	if err != nil {
		p := problem.From(err)
		if p.Cause != nil {
			d.Logger.Error("request failed", "route", prefix, "code", p.Code, "error", p.Cause)
		}
		writeError(c, p)
		return
	}
	d.answer(c, who)
}

func (d *Door) answer(c echo.Context, who auth.Principal) {
	k := &call{Context: c, ctx: c.Request().Context(), who: who}
	route, err := d.dispatch(k)
	if err == nil {
		return
	}
	switch p := d.refuse(k, route, err); {
	case k.hijacked:
	case c.Response().Committed:
		// Breaking the connection is the only way left to say that the answer is not whole.
		panic(http.ErrAbortHandler)
	default:
		writeError(c, p)
	}
}

// dispatch also returns the route's name for the log, which holds nothing that the caller wrote.
func (d *Door) dispatch(k *call) (route string, err error) {
	e, name, err := d.find(k.Request())
	route = e.method + " " + prefix + e.pattern
	if k.who.Role != auth.RoleAgent && k.who.Role != auth.RoleAdmin {
		err = problem.New(http.StatusForbidden, "role_forbidden", "the %s role may not use Docker; use an agent's token", k.who.Role)
	}
	if err != nil {
		return route, err
	}
	// Containers are named and tracked in memory, so one replica has all of a principal's.
	if done, err := d.Router.ToDuty(k.Context, "docker "+k.who.Name); done {
		return route, err
	}
	tenant, calls := d.enter(k.who.Name)
	defer d.leave(tenant)
	if k.name, k.space = name, tenant; calls > maxCalls {
		return route, problem.New(http.StatusTooManyRequests, "too_many_calls", "you have %d calls in progress; wait for some to end", maxCalls).Retry(1)
	}
	k.openShare(d.Gate)
	defer func() { k.share.Close() }()
	if e.method != http.MethodPut {
		if k.body, err = readBody(k.Request()); err != nil {
			return route, err
		}
	}
	if e.aboutContainer() {
		if k.container, err = k.space.find(name); err != nil {
			return route, err
		}
	}
	return route, e.handle(k)
}

func (k *call) openShare(gate *admission.Gate) {
	k.ctx, k.share = gate.OpenShare(k.ctx, k.who)
	k.SetRequest(k.Request().WithContext(k.ctx))
}

// releaseBody gives back what the call holds, before it waits for something else.
func (k *call) releaseBody() {
	k.body = nil
	k.share.Close()
}

// reserveStored takes room to decide a request that was sent earlier, in place of the call's own body.
func (d *Door) reserveStored(k *call, bodyBytes int) error {
	k.releaseBody()
	k.openShare(d.Gate)
	return k.share.ReserveRequest(k.ctx, int64(bodyBytes))
}

// compute parses in the principal's turn. The work must not wait, nor call the gate.
func (k *call) compute(work func() error) error { return k.share.Compute(k.ctx, work) }

func (d *Door) refuse(k *call, route string, err error) *problem.Error {
	return d.Gate.Refuse(k.ctx, k.who, admission.DoorDocker, route, err)
}

// admit returns a denial as an error. A dry run that is allowed has no grant.
func (d *Door) admit(ctx context.Context, who auth.Principal, req admission.Request) (client.Decision, *admission.Grant, error) {
	req.Door = admission.DoorDocker
	decision, grant, err := d.Gate.Admit(ctx, who, req)
	if err == nil && !decision.Allow {
		err = denied(decision, req)
	}
	return decision, grant, err
}

// writeError answers in Docker's form. Clients show the message and nothing else.
func writeError(c echo.Context, p *problem.Error) {
	status, header := p.Status, c.Response().Header()
	if status == http.StatusGone {
		status = http.StatusConflict // Docker's status for a container that is not running
	}
	if p.RetryAfter > 0 {
		header.Set("Retry-After", strconv.Itoa(p.RetryAfter))
	}
	if status == http.StatusUnauthorized {
		header.Set("WWW-Authenticate", `Bearer realm="sallyport"`)
	}
	_ = rest.Reply(c, status, object{"message": message(p)}) // only encoding fails, and text encodes
}

func message(p *problem.Error) string {
	if p.Decision == nil || p.Code == client.CodeDenied {
		return printable(p.Detail)
	}
	return printable(p.Detail) + " (decision " + p.Decision.ID + ")"
}

// object is a JSON object in an answer.
type object = map[string]any

func hasCode(err error, code string) bool {
	p, ok := errors.AsType[*problem.Error](err)
	return ok && p.Code == code
}
