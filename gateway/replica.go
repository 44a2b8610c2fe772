package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net"

	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
)

// listenForReplicas returns nil for a gateway without replicas.
func (c *server) listenForReplicas() (net.Listener, error) {
	if c.Replica == nil {
		return nil, nil
	}
	settings := c.Config.Replica
	address, err := net.ResolveTCPAddr("tcp", cmp.Or(settings.Listen, settings.Address))
	if err != nil {
		return nil, fmt.Errorf("replica.address: %w", err)
	}
	tcp, err := net.ListenTCP("tcp", address)
	if err != nil {
		return nil, fmt.Errorf("replica.address: %w", err)
	}
	host, port, _ := net.SplitHostPort(settings.Address) // it was validated
	if port == "0" {
		_, port, _ = net.SplitHostPort(tcp.Addr().String())
	}
	listener, err := c.Replica.Listen(connlimit.NewListener(tcp, connlimit.DefaultLimits()), net.JoinHostPort(host, port))
	if err != nil {
		_ = tcp.Close()
	}
	return listener, err
}

// onOneReplica runs a task until the core closes. Among replicas one runs it, and another takes over when that one goes.
func (c *server) onOneReplica(duty string, task func(context.Context)) {
	c.Go(func(ctx context.Context) {
		if c.Replica == nil || c.Replica.AwaitDuty(ctx, duty) {
			task(ctx)
		}
	})
}

// declaredLost is closed when the other replicas have declared this one lost, and recorded outcomes for its work.
func (c *server) declaredLost() <-chan struct{} {
	if c.Replica == nil {
		return nil
	}
	return c.Replica.Done()
}
