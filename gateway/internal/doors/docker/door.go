// Package docker is the door that speaks Docker's Engine API.
//
// It translates and never forwards: no byte of a request reaches the engine. A Docker
// container is a sandbox with a main program, which package sandboxes owns. What a
// client leaves unset comes from a profile; what it sets is shown to policy, or refused.
package docker

import (
	"cmp"
	"log/slog"
	"net/http"
	"strings"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// prefix is the path under which the door is served.
const prefix = "/docker"

// Options configures a door.
type Options struct {
	Service *sandboxes.Service
	Router  rest.Router
	// Authenticate returns the principal of a request, or a problem.
	Authenticate func(*http.Request) (auth.Principal, error)
	Version      string
	// Arch returns the engine's processor architecture, as an image's platform spells it.
	Arch   func() string
	Logger *slog.Logger
}

// door serves the Engine API.
type door struct {
	Options
	endpoints []endpoint
}

// Route returns the door's one route. It authenticates for itself, so that every error has Docker's form.
func Route(options Options) rest.Route {
	d := &door{Options: options}
	d.endpoints = d.listEndpoints()
	return rest.Route{
		Path: prefix + "/{path}", Public: true, Door: admission.DoorDocker,
		Summary: `Docker's Engine API, for the holder of an agent's bearer token; "sallyport docker-proxy" offers it as a socket`,
		Handle:  func(c echo.Context, _ auth.Principal) error { d.serve(c); return nil },
	}
}

func (d *door) serve(c echo.Context) {
	r, header := c.Request(), c.Response().Header()
	header.Set("Api-Version", apiVersion)
	header.Set("Ostype", "linux")
	who, err := d.Authenticate(r)
	if err != nil && who.Name == "" {
		p := problem.From(err)
		if p.Cause != nil {
			d.Logger.Error("request failed", "route", prefix, "code", p.Code, "error", p.Cause)
		}
		writeError(c, p)
		return
	}
	caller, badTags := rest.Caller(r, who, admission.DoorDocker)
	k, route := &call{Context: c, ctx: r.Context(), who: caller}, prefix
	if err = cmp.Or(err, badTags); err == nil {
		route, err = d.dispatch(k)
	}
	if err == nil {
		return
	}
	p := d.Service.Gate.Refuse(k.ctx, k.who, route, err)
	if c.Response().Committed {
		// Breaking the connection is the only way left to say that the response is incomplete.
		panic(http.ErrAbortHandler)
	}
	writeError(c, p)
}

// dispatch also returns the route's name for the log, which contains nothing that the caller wrote.
func (d *door) dispatch(k *call) (route string, err error) {
	e, name, err := d.find(k.Request())
	route = e.method + " " + prefix + e.pattern
	if k.who.Role != auth.RoleAgent && k.who.Role != auth.RoleAdmin {
		err = problem.New(http.StatusForbidden, "role_forbidden", "the %s role may not use Docker; use an agent's token", k.who.Role)
	}
	if err != nil {
		return route, err
	}
	// Containers are named and tracked in memory, so one replica has all of a principal's.
	if done, err := d.Router.ToDuty(k.Context, replica.DockerDuty(k.who.Name)); done {
		return route, err
	}
	if k.tenant, err = d.Service.Enter(k.who.Name); err != nil {
		return route, err
	}
	defer k.tenant.Leave()
	k.ctx, k.share = d.Service.Gate.OpenShare(k.ctx, k.who.Principal)
	defer k.share.Close()
	k.SetRequest(k.Request().WithContext(k.ctx))
	if e.method != http.MethodPut {
		if k.body, err = readBody(k.Request()); err != nil {
			return route, err
		}
	}
	if k.name = name; strings.HasPrefix(e.pattern, "/containers/{id}") {
		k.sandbox, err = k.tenant.Find(name)
	} else if strings.HasPrefix(e.pattern, "/exec/{id}") {
		if k.exec, err = k.tenant.FindExec(name); err == nil {
			k.sandbox = k.exec.Sandbox
		}
	}
	if err != nil {
		return route, err
	}
	return route, e.handle(k)
}

// writeError responds in Docker's form. Clients show the message and nothing else.
func writeError(c echo.Context, p *problem.Error) {
	status := p.Status
	if status == http.StatusGone {
		status = http.StatusConflict // Docker's status for a container that is not running
	}
	rest.SetErrorHeaders(c.Response().Header(), p)
	_ = rest.Reply(c, status, object{"message": message(p)}) // only encoding fails, and text encodes
}

// object is a JSON object in a response.
type object = map[string]any
