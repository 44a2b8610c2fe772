package admission

import (
	"context"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// NewProcesses asks what runs in a container. Its programs choose those words, so they are decided on and recorded as a file is.
func NewProcesses(in *Container) Request {
	return Request{action: policies.ActionGet, in: in, transfer: &policies.Transfer{Operation: policies.OperationProcesses, Path: "/proc"}}
}

// Processes returns the admitted list, once it is recorded.
func (g *Grant) Processes(ctx context.Context) ([]runner.Process, error) {
	if err := g.useFor(policies.OperationProcesses); err != nil {
		return nil, err
	}
	secrets, err := g.secrets(ctx)
	if err != nil {
		return nil, g.finishWith(err, outcome{})
	}
	processes, err := g.eval.req.in.sandbox.Processes(ctx)
	o, commands := outcome{}, map[int64]string{}
	for _, p := range processes {
		commands[p.PID] = secrets.mask(p.Command)
		o.leaveOut(audit.PartialMasked, commands[p.PID] != p.Command)
	}
	o.set("processes", commands)
	return processes, g.finishWith(err, o)
}

// Stats says what the container is using. It holds only the kernel's counts, and so needs no decision.
func (c *Container) Stats(ctx context.Context) (runner.Stats, error) {
	if err := c.usableBy(c.Owner); err != nil {
		return runner.Stats{}, err
	}
	return c.sandbox.Stats(ctx)
}
