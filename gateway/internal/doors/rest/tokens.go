package rest

import (
	"net/http"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/jobs"
)

func (s *Server) tokenRoutes() []Route {
	route := func(r Route, answer func(echo.Context, jobs.Tokens) (any, error)) Route {
		r.Roles = []string{auth.RoleAdmin}
		r.Handle = func(c echo.Context, who auth.Principal) error {
			reply, err := answer(c, jobs.Tokens{Store: s.options.Tokens, By: who.Name})
			if err != nil {
				return err
			}
			return Reply(c, r.Status, reply)
		}
		return r
	}
	return []Route{
		route(Route{Method: http.MethodPost, Path: "/v1/tokens", Summary: "Make a token", Status: http.StatusCreated, Body: client.TokenRequest{}, Reply: client.Token{}},
			func(c echo.Context, tokens jobs.Tokens) (any, error) {
				var body client.TokenRequest
				if _, err := ReadJSON(c, &body); err != nil {
					return nil, err
				}
				return tokens.Create(c.Request().Context(), body)
			}),
		route(Route{Method: http.MethodGet, Path: "/v1/tokens", Summary: "List the tokens", Status: http.StatusOK, Reply: client.TokenList{}},
			func(c echo.Context, tokens jobs.Tokens) (any, error) { return tokens.List(c.Request().Context()) }),
		route(Route{Method: http.MethodDelete, Path: "/v1/tokens/{id}", Summary: "Revoke a token by its id, or all that have a name", Status: http.StatusOK, Reply: client.TokenList{}},
			func(c echo.Context, tokens jobs.Tokens) (any, error) {
				return tokens.Revoke(c.Request().Context(), c.Param("id"))
			}),
	}
}
