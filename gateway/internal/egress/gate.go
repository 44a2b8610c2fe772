package egress

import (
	"context"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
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

func (g containerGate) Refuse(ctx context.Context, refusal *problem.Error) {
	_ = g.gate.RefuseIn(ctx, g.container, "egress of "+g.container.ID, refusal) // the program has its answer
}
