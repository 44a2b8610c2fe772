package guest

import (
	"context"
	"errors"
	"net"

	"github.com/sallyport-dev/sallyport/runner"
)

func (c *client) Move(context.Context, string, string) error { return errors.ErrUnsupported }
func (c *client) Remove(context.Context, string) error       { return errors.ErrUnsupported }
func (c *client) Processes(context.Context) ([]runner.Process, error) {
	return nil, errors.ErrUnsupported
}
func (c *client) Stats(context.Context) (runner.Stats, error) {
	return runner.Stats{}, errors.ErrUnsupported
}
func (c *client) Dial(context.Context, int) (net.Conn, error) { return nil, errors.ErrUnsupported }
