package egress

import (
	"context"
	"crypto/tls"
	"errors"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// A request that is over its principal's rate is tried again at an interval, for a time. Few package managers would do so themselves.
const (
	rateRetryInterval = 100 * time.Millisecond
	rateRetries       = 300
)

// containerGate asks the gate as a container's owner.
type containerGate struct {
	gate      *admission.Gate
	container *admission.Container
}

// GateOf returns the gate for one container's connections.
func GateOf(gate *admission.Gate, container *admission.Container) Gate {
	return containerGate{gate, container}
}

func (g containerGate) admit(ctx context.Context, req admission.Request) (*admission.Grant, error) {
	return g.gate.Require(ctx, admission.Caller{Principal: g.container.Owner, Door: admission.DoorInternal}, req)
}

func (g containerGate) Preview(ctx context.Context, connection policies.Connection) error {
	_, err := g.admit(ctx, admission.NewConnect(g.container, connection).Preview())
	return err
}

func (g containerGate) Connect(ctx context.Context, connection policies.Connection, relay Relay) error {
	grant, err := g.admit(ctx, admission.NewConnect(g.container, connection))
	if err != nil {
		return err
	}
	return grant.Connect(ctx, relay)
}

func (g containerGate) Spend(n int) (int, error) { return g.container.SpendEgress(n) }

func (g containerGate) Refuse(ctx context.Context, refusal *problem.Error) {
	_ = g.gate.RefuseIn(ctx, g.container, "egress of "+g.container.ID, refusal) // the program gets its response separately
}

func (g containerGate) Request(ctx context.Context, connection policies.Connection, sent policies.HTTP, relay Relay) error {
	req := admission.NewHTTPRequest(g.container, connection, sent)
	grant, err := g.admit(ctx, req)
	for i := 0; i < rateRetries && problem.Is(err, "rate_limited"); i++ {
		select {
		case <-ctx.Done():
			return err
		case <-time.After(rateRetryInterval):
			grant, err = g.admit(ctx, req)
		}
	}
	if err != nil {
		return err
	}
	return grant.Connect(ctx, relay)
}

func (g containerGate) MustOpen(ctx context.Context, destination string) (bool, error) {
	return g.container.MustOpen(ctx, destination)
}

func (g containerGate) Leaf(host string) (*tls.Certificate, error) {
	authority := g.container.Authority()
	if authority == nil {
		return nil, errors.New("the container has no certificate authority")
	}
	return authority.Leaf(host)
}

func (g containerGate) Container() Container {
	return Container{Egress: g.container.Spec.Program.Egress, Opened: g.container.Opened, Placeholders: g.container.Placeholders}
}
