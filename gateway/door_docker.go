package gateway

import (
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/docker"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
)

func (c *core) dockerRoutes() []rest.Route {
	door := docker.New(docker.Options{
		Gate: c.gate, Router: c.router(), Parser: c.parser(), Tokens: c.tokens, Version: Version(), Logger: c.logger,
		Arch: func() string { return c.host.facts().Arch }, Running: c.running, Now: time.Now,
	})
	c.every(docker.TendInterval, door.Tend)
	return []rest.Route{door.Route()}
}
