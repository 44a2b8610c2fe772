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

// GateOf returns the gate as one container's connections meet it.
func GateOf(gate *admission.Gate, container *admission.Container) Gate {
	return containerGate{gate, container}
}

func (g containerGate) admit(ctx context.Context, connection policies.Connection, preview bool) (*admission.Grant, error) {
	decision, grant, err := g.gate.Admit(ctx, g.container.Owner, admission.Request{
		Action: policies.ActionConnect, Door: admission.DoorInternal, In: g.container, Connection: &connection,
		DryRun: preview, Preview: preview,
	})
	if err == nil && !decision.Allow {
		err = problem.Denied(decision)
	}
	return grant, err
}

func (g containerGate) Preview(ctx context.Context, connection policies.Connection) error {
	_, err := g.admit(ctx, connection, true)
	return err
}

func (g containerGate) Connect(ctx context.Context, connection policies.Connection, relay Relay) error {
	grant, err := g.admit(ctx, connection, false)
	if err != nil {
		return err
	}
	return grant.Connect(ctx, relay)
}

func (g containerGate) Refuse(ctx context.Context, refusal *problem.Error) {
	_ = g.gate.RefuseIn(ctx, g.container, "egress of "+g.container.ID, refusal) // the program has its answer
}
