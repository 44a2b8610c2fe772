package rest

import (
	"cmp"
	"context"
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

func (s *Server) processRoutes() []Route {
	const one = oneSandbox + "/processes/{process}"
	return []Route{
		{
			ID: "listProcesses", Method: http.MethodGet, Path: oneSandbox + "/processes", Summary: "List the execs that run in the background, or take further input", Reply: client.ProcessList{},
			Handle: handleJSON(http.StatusOK, func(c echo.Context, who admission.Caller) (client.ProcessList, error) {
				return s.options.Service.Processes(c.Request().Context(), who, c.Param("id"))
			}),
		},
		processRoute(s, Route{ID: "getProcess", Method: http.MethodGet, Path: one, Summary: "Describe a process"},
			func(_ echo.Context, _ admission.Caller, e *sandboxes.Exec) (client.ProcessReply, error) {
				return client.ProcessReply{Process: e.Describe()}, nil
			}),
		processRoute(s, Route{ID: "readOutput", Method: http.MethodGet, Path: one + "/output", Summary: "Read a process's output", Query: map[string]string{
			"offset": "Where to begin: 0, or an earlier answer's next_offset.", "wait": "How long to wait if there is no output yet, such as 10s.",
		}}, readOutput),
		processRoute(s, Route{ID: "waitProcess", Method: http.MethodPost, Path: one + "/wait", Summary: "Wait for a process to end", Query: map[string]string{
			"timeout": "Answer after this long, such as 30s, even if it still runs.",
		}}, waitProcess),
		controlRoute(s, Route{ID: "sendInput", Path: one + "/input", Summary: "Add to a process's standard input, or close it"}, (*sandboxes.Exec).Send),
		controlRoute(s, Route{ID: "signalProcess", Path: one + "/signal", Summary: "Send a signal to a process", OptionalBody: true}, (*sandboxes.Exec).Signal),
		controlRoute(s, Route{ID: "resizeProcess", Path: one + "/resize", Summary: "Set the size of a process's terminal"},
			func(e *sandboxes.Exec, _ context.Context, size client.TerminalSize) error { return e.SetTerminal(size) }),
	}
}

func (s *Server) process(c echo.Context) (*sandboxes.Exec, error) {
	return s.options.Service.Process(c.Request().Context(), CallerOf(c), c.Param("id"), c.Param("process"))
}

// processRoute completes a route that answers about the process in its path.
func processRoute[T any](s *Server, route Route, answer func(echo.Context, admission.Caller, *sandboxes.Exec) (T, error)) Route {
	route.Reply, route.Handle = *new(T), handleJSON(http.StatusOK, func(c echo.Context, who admission.Caller) (value T, err error) {
		e, err := s.process(c)
		if err != nil {
			return value, err
		}
		return answer(c, who, e)
	})
	return route
}

// controlRoute completes a route that passes its body to the process in its path.
func controlRoute[Body any](s *Server, route Route, send func(*sandboxes.Exec, context.Context, Body) error) Route {
	route.Method, route.Body, route.Status = http.MethodPost, *new(Body), http.StatusNoContent
	route.Handle = handleEmpty(func(c echo.Context, _ admission.Caller) error {
		var body Body
		if _, err := readJSONOr(c, &body, route.OptionalBody); err != nil {
			return err
		}
		e, err := s.process(c)
		if err != nil {
			return err
		}
		return send(e, c.Request().Context(), body)
	})
	return route
}

func readOutput(c echo.Context, who admission.Caller, e *sandboxes.Exec) (client.ProcessOutput, error) {
	offset, err := strconv.ParseInt(cmp.Or(c.QueryParam("offset"), "0"), 10, 64)
	if err != nil {
		return client.ProcessOutput{}, problem.Invalid("offset", "want a whole number")
	}
	wait, err := request.ParseWait("wait", c.QueryParam("wait"))
	if err != nil {
		return client.ProcessOutput{}, err
	}
	return e.Output(c.Request().Context(), who, sandboxes.OutputQuery{Offset: offset, Wait: wait})
}

func waitProcess(c echo.Context, who admission.Caller, e *sandboxes.Exec) (reply client.ProcessReply, err error) {
	timeout, err := request.ParseWait("timeout", c.QueryParam("timeout"))
	if err == nil {
		reply.Process, err = e.Wait(c.Request().Context(), who, timeout)
	}
	return reply, err
}
