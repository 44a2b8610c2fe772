package rest

import (
	"context"
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/jobs"
)

func agents() []string { return []string{auth.RoleAgent} }

func caller(who auth.Principal) jobs.Caller {
	return jobs.Caller{Principal: who, Door: admission.DoorREST}
}

// job is the work behind a route that starts something.
type job func(ctx context.Context, caller jobs.Caller, body client.Request, stream client.Stream) (client.Response, error)

func (s *Server) runRoutes() []Route {
	desk := s.options.Desk
	return []Route{
		s.jobRoute(Route{
			Path: "/v1/runs", Summary: "Decide a request and run it in a fresh container", Status: http.StatusOK, Streams: true,
		}, func(echo.Context) job { return desk.Run }),
		{
			Method: http.MethodPost, Path: "/v1/decisions", Summary: "Decide and record a request, and run nothing",
			Roles: agents(), Body: client.Request{}, Reply: client.Response{},
			Handle: func(c echo.Context, who auth.Principal) error {
				var body client.Request
				if _, err := ReadJSON(c, &body); err != nil {
					return err
				}
				decision, err := desk.Check(c.Request().Context(), caller(who), body)
				if err != nil {
					return err
				}
				return Reply(c, http.StatusOK, client.Response{Decision: decision})
			},
		},
		{
			Method: http.MethodGet, Path: "/v1/me", Summary: "Say who the caller is and what it may ask for", Reply: jobs.Abilities{},
			Handle: func(c echo.Context, who auth.Principal) error {
				abilities, err := desk.Describe(c.Request().Context(), caller(who))
				if err != nil {
					return err
				}
				return Reply(c, http.StatusOK, abilities)
			},
		},
	}
}

// jobRoute completes the route of a job, which takes an idempotency key and may stream.
func (s *Server) jobRoute(route Route, choose func(echo.Context) job) Route {
	route.Method, route.Roles, route.Body, route.Reply = http.MethodPost, agents(), client.Request{}, client.Response{}
	route.Headers = map[string]string{idempotencyHeader: "Makes a retry safe: the work is done at most once in 24 hours."}
	route.Handle = func(c echo.Context, who auth.Principal) error {
		var body client.Request
		raw, err := ReadJSON(c, &body)
		if err != nil {
			return err
		}
		var events *eventStream
		var stream client.Stream
		if route.Streams && wantsEvents(c.Request()) {
			events = newEventStream(c.Response())
			defer events.close()
			stream = events.stream()
		}
		response, err := s.replies.once(c, caller(who), raw, func(ctx context.Context, caller jobs.Caller) (client.Response, error) {
			return choose(c)(ctx, caller, body, stream)
		})
		if done, err := s.options.Router.toFirstAttempt(c, raw, err); done {
			return err
		}
		switch {
		case err != nil && events != nil && events.begun():
			events.send(client.EventError, s.refuse(c, who, route, err).Problem)
		case err != nil:
			return err
		case events != nil:
			events.finish(response)
		default:
			return Reply(c, route.Status, response)
		}
		return nil
	}
	return route
}
