package rest

import (
	"context"
	"net/http"
	"slices"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

const oneSandbox = "/v1/sandboxes/{id}"

func (s *Server) sandboxRoutes() []Route {
	service := s.options.Service
	program := func(run func(context.Context, admission.Caller, string, client.Request, sandboxes.Observer) (sandboxes.Result, error)) starter[client.Request] {
		return func(ctx context.Context, who admission.Caller, id string, body client.Request, observer sandboxes.Observer) (client.Response, error) {
			result, err := run(ctx, who, id, body, observer)
			return result.Response(), err
		}
	}
	routes := slices.Concat([]Route{
		startRoute(s, Route{ID: "createSandbox", Path: "/v1/sandboxes", Summary: "Start a long-lived sandbox", Status: http.StatusCreated},
			func(ctx context.Context, who admission.Caller, _ string, body client.Request, _ sandboxes.Observer) (client.Response, error) {
				return service.Create(ctx, who, body)
			}),
		startRoute(s, Route{ID: "exec", Path: oneSandbox + "/exec", Summary: "Run a program in a sandbox", Status: http.StatusOK, Streams: true, Accepts: true}, program(service.Exec)),
		startRoute(s, Route{ID: "runCell", Path: oneSandbox + "/cells", Summary: "Run Python in the sandbox's interpreter, which keeps its variables", Status: http.StatusOK, Streams: true}, program(service.Cell)),
		{ID: "listSandboxes", Method: http.MethodGet, Path: "/v1/sandboxes", Summary: "List the caller's running and suspended sandboxes", Reply: client.SandboxList{}, Handle: handleJSON(http.StatusOK, s.listSandboxes)},
		{ID: "getSandbox", Method: http.MethodGet, Path: oneSandbox, Summary: "Describe a sandbox", Reply: client.SandboxReply{}, Handle: handleJSON(http.StatusOK, s.inspectSandbox)},
		{ID: "deleteSandbox", Method: http.MethodDelete, Path: oneSandbox, Summary: "End a sandbox", Status: http.StatusNoContent, Handle: handleEmpty(s.deleteSandbox)},
		{
			ID: "connectPort", Method: http.MethodPost, Path: oneSandbox + "/ports/{port}", Summary: "Upgrade the connection to one with a port in the sandbox",
			Headers: map[string]string{"Upgrade": "Must be " + client.PortProtocol + "."}, Status: http.StatusSwitchingProtocols, Handle: s.connectPort,
		},
	}, s.fileRoutes(), s.processRoutes(), s.diskRoutes())
	for i, route := range routes {
		route.Roles = agents()
		routes[i] = route.Before(s.beforeSandbox)
	}
	return routes
}

// beforeSandbox forwards a request to the replica that has its sandbox, or else has the response say if that was resumed.
func (s *Server) beforeSandbox(c echo.Context, who auth.Principal) (bool, error) {
	id := c.Param("id")
	if done, err := s.options.Router.ToSandbox(c, who, id); done || id == "" {
		return done, err
	}
	c.Response().Before(func() {
		if notice := s.options.Service.Resumed(who.Name, id, false); notice != nil {
			c.Response().Header().Set(client.ResumedHeader, notice.Decision)
		}
	})
	return false, nil
}

// sandbox returns the one that the request's path names.
func (s *Server) sandbox(c echo.Context, who auth.Principal) (*sandboxes.Sandbox, error) {
	return s.options.Service.Sandbox(c.Request().Context(), who.Name, c.Param("id"))
}

func (s *Server) listSandboxes(c echo.Context, who admission.Caller) (client.SandboxList, error) {
	return s.options.Service.List(c.Request().Context(), who.Name)
}

func (s *Server) inspectSandbox(c echo.Context, who admission.Caller) (client.SandboxReply, error) {
	sandbox, err := s.options.Service.Inspect(c.Request().Context(), who.Name, c.Param("id"))
	return client.SandboxReply{Sandbox: sandbox}, err
}

func (s *Server) deleteSandbox(c echo.Context, who admission.Caller) error {
	return s.options.Service.Delete(c.Request().Context(), who.Name, c.Param("id"))
}

func (s *Server) connectPort(c echo.Context, who auth.Principal) error {
	sandbox, err := s.sandbox(c, who)
	if err != nil {
		return err
	}
	return ForwardPort(c, CallerOf(c), sandbox, c.Param("port"))
}
