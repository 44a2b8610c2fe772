package rest

import (
	"context"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/idempotency"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

func agents() []string { return []string{auth.RoleAgent} }

func (s *Server) runRoutes() []Route {
	service := s.options.Service
	return []Route{
		startRoute(s, Route{ID: "run", Path: "/v1/runs", Summary: "Decide a request and run it in a fresh container", Status: http.StatusOK, Streams: true},
			func(ctx context.Context, who admission.Caller, _ string, body client.Request, observer sandboxes.Observer) (client.Response, error) {
				result, err := service.Run(ctx, who, body, observer)
				return result.Response(), err
			}),
		{
			ID: "check", Method: http.MethodPost, Path: "/v1/decisions", Summary: "Decide and record a request, and run nothing",
			Roles: agents(), Body: client.Request{}, Reply: client.Response{},
			Handle: handleBody(http.StatusOK, func(ctx context.Context, who admission.Caller, body client.Request) (client.Response, error) {
				decided, err := service.Check(ctx, who, body)
				return client.Response{Decision: wire.Decision(decided)}, err
			}),
		},
		{
			ID: "getMe", Method: http.MethodGet, Path: "/v1/me", Summary: "Say who the caller is and what it may ask for", Reply: sandboxes.Abilities{},
			Handle: handleJSON(http.StatusOK, func(c echo.Context, who admission.Caller) (sandboxes.Abilities, error) {
				return service.Abilities(c.Request().Context(), who)
			}),
		},
		{
			ID: "validate", Method: http.MethodPost, Path: "/v1/validations", Summary: "Check a Python module against a contract, and record the verdict",
			Roles: agents(), Body: client.ValidationRequest{}, Reply: client.Validation{}, Handle: handleBody(http.StatusOK, s.options.Validator.Validate),
		},
		{
			ID: "listContracts", Method: http.MethodGet, Path: "/v1/contracts", Summary: "List the contracts, with the functions that each requires", Reply: client.ContractList{},
			Handle: func(c echo.Context, _ auth.Principal) error {
				return Reply(c, http.StatusOK, client.ContractList{Contracts: s.options.Validator.Contracts()})
			},
		},
	}
}

// starter is the work of a route that starts something. The id is that of the sandbox in its path, if any.
type starter[Body any] func(ctx context.Context, who admission.Caller, id string, body Body, observer sandboxes.Observer) (client.Response, error)

// startRoute completes such a route, which takes an idempotency key and may stream.
func startRoute[Body any](s *Server, route Route, start starter[Body]) Route {
	route.Method, route.Roles, route.Body, route.Reply = http.MethodPost, agents(), *new(Body), client.Response{}
	route.Headers = map[string]string{idempotency.Header: "Makes a retry safe: the work is done at most once in 24 hours.", client.TagsHeader: "Tags, written as in a URL's query."}
	route.Handle = func(c echo.Context, who auth.Principal) error {
		var body Body
		raw, err := readJSONOr(c, &body, route.OptionalBody)
		if err != nil {
			return err
		}
		if done, err := s.options.Router.toSnapshot(c, who, body, raw); done {
			return err
		}
		r := c.Request()
		var events *eventStream
		var observer sandboxes.Observer
		if route.Streams && wantsEvents(r) {
			events = newEventStream(c.Response())
			defer events.close()
			observer = events.observer()
		}
		response, replayed, err := s.options.Idempotency.Do(r.Context(), CallerOf(c), r.Header.Get(idempotency.Header), r.URL.Path, raw,
			func(ctx context.Context, who admission.Caller) (client.Response, error) {
				return start(ctx, who, c.Param("id"), body, observer)
			})
		if replayed {
			c.Response().Header().Set("Idempotent-Replayed", "true")
		}
		if done, err := s.options.Router.toFirstAttempt(c, raw, err); done {
			return err
		}
		switch {
		case err != nil && events != nil && events.begun():
			events.send(client.EventError, wire.Problem(s.refuse(c, who, route, err)))
		case err != nil:
			return err
		case response.Process != nil:
			return Reply(c, http.StatusAccepted, response)
		case events != nil:
			events.finish(response)
		default:
			return Reply(c, route.Status, response)
		}
		return nil
	}
	return route
}
