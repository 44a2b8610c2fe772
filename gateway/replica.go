package gateway

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
)

// join makes the core a replica if its log is shared. Init and doctor join too, so that nobody closes their work.
func (c *core) join() (err error) {
	if c.ledger.Shared() {
		c.replica, err = replica.Join(replica.Options{Ledger: c.ledger, Lease: time.Duration(c.config.Replica.Lease), Logger: c.logger})
	}
	return err
}

// listenForReplicas returns nil for a gateway that stands alone.
func (c *core) listenForReplicas() (net.Listener, error) {
	if c.replica == nil {
		return nil, nil
	}
	settings := c.config.Replica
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
	listener, err := c.replica.Listen(connlimit.NewListener(tcp, connlimit.DefaultLimits()), net.JoinHostPort(host, port))
	if err != nil {
		_ = tcp.Close()
	}
	return listener, err
}

func (c *core) router() rest.Router {
	return rest.Router{Replica: c.replica, Sandboxes: c.desk.Sandboxes}
}

// onOneReplica runs a task until the core closes. Among replicas one runs it, and another takes over when that one goes.
func (c *core) onOneReplica(duty string, task func(context.Context)) {
	c.background.Go(func() {
		if c.replica == nil || c.replica.AwaitDuty(c.running, duty) {
			task(c.running)
		}
	})
}

// givenUp is closed when the other replicas have closed this one's work.
func (c *core) givenUp() <-chan struct{} {
	if c.replica == nil {
		return nil
	}
	return c.replica.Done()
}
