package gateway

import (
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/console"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
)

func (c *core) consoleRoutes() []rest.Route {
	routes := console.Routes(console.Options{
		Log: c.audit, Logger: c.logger, Now: time.Now,
		Authenticate: func(r *http.Request, token string) (auth.Principal, error) {
			asBearer := &http.Request{Header: http.Header{"Authorization": {"Bearer " + token}}}
			return rest.Authenticate(asBearer.WithContext(r.Context()), c.tokens)
		},
	})
	// Sessions are kept in memory, so one replica has them all.
	for i, route := range routes {
		routes[i] = route.Before(func(e echo.Context, _ auth.Principal) (bool, error) { return c.router().ToDuty(e, "console") })
	}
	return routes
}
