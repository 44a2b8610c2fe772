package gateway

import (
	"context"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/contracts"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/mcp"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
)

func (c *core) mcpRoutes(validator *contracts.Validator) ([]rest.Route, error) {
	return mcp.Routes(mcp.Options{Desk: c.desk, Router: c.router(), Validator: validator, Version: Version()})
}

// BridgeMCP speaks the Model Context Protocol on a pair of streams, and passes each
// call on to the client's gateway. It returns when in ends.
func BridgeMCP(ctx context.Context, gateway *client.Client, in io.ReadCloser, out io.WriteCloser) error {
	return mcp.Bridge(ctx, gateway, Version(), in, out)
}
