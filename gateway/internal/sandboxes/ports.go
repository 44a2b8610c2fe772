package sandboxes

import (
	"context"
	"math"
	"strconv"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// Forward connects the caller to a port in the sandbox, and returns when that connection has ended.
// It calls accept for the caller's side only once the port has answered.
func (sb *Sandbox) Forward(ctx context.Context, who admission.Caller, portText string, accept func() (admission.Conn, error)) error {
	port, err := strconv.ParseUint(portText, 10, 16)
	if err != nil || port == 0 {
		return problem.Invalid("port", "want a number from 1 to %d", math.MaxUint16)
	}
	in, err := sb.live(ctx, who)
	if err != nil {
		return err
	}
	// A half-close must not cancel anything.
	ctx, stream, err := sb.OpenStream(context.WithoutCancel(ctx), who.Principal, false)
	if err != nil {
		return err
	}
	defer stream.Close()
	grant, err := sb.tenant.service.Gate.Require(ctx, who, admission.NewForward(in, int(port)))
	if err != nil {
		return err
	}
	return grant.Forward(ctx, accept)
}
