package contracts

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// maxTimeouts is how often a run must time out, on a host that is not busy, before that counts against the module.
	maxTimeouts = 2
	// controlSteps is how many steps of the control loop take about a twentieth of a millisecond.
	controlSteps = 2000
)

// runConclusively returns a result only if the program, and not the sandbox or a busy host, brought it about.
func (t *validation) runConclusively(ctx context.Context, request client.Request) (result sandboxes.Result, err error) {
	for range maxTimeouts {
		if result, err = t.runPython(ctx, request); err != nil {
			return result, err
		}
		switch result.Status {
		case runner.StatusTimeout:
			if err := t.checkWallTime(ctx, result); err != nil {
				return result, err
			}
		case runner.StatusCPULimit:
			return result, t.checkCPUTime(ctx, result)
		default:
			return result, nil
		}
	}
	return result, nil
}

func (t *validation) runPython(ctx context.Context, request client.Request) (sandboxes.Result, error) {
	request.Language, request.Image, request.Profile = "python", t.contract.Image, t.contract.Profile
	result, err := t.runs.Run(ctx, t.caller, request, sandboxes.Observer{})
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return sandboxes.Result{}, err
	}
	if result.Status == runner.StatusFailed || result.Status == runner.StatusCancelled {
		return sandboxes.Result{}, errNoVerdict(result.Detail).Under(result.Decision)
	}
	t.verdict.Decisions = append(t.verdict.Decisions, result.Decision.ID)
	return result, nil
}

// runControl runs a loop that needs about a twentieth of the given time.
func (t *validation) runControl(ctx context.Context, milliseconds int64) (sandboxes.Result, error) {
	return t.runPython(ctx, client.Request{Code: fmt.Sprintf("sum(range(%d))", controlSteps*milliseconds)})
}

// checkWallTime tells a slow module from a slow host, after a time-out.
func (t *validation) checkWallTime(ctx context.Context, stopped sandboxes.Result) error {
	// The loop must also stay well within the CPU limit.
	control, err := t.runControl(ctx, min(stopped.Duration.Milliseconds(), 4*stopped.Spec.Program.Limits.CPUTimeMS))
	if err == nil && (control.Status != runner.StatusExited || control.Duration.Milliseconds() > stopped.Duration.Milliseconds()/4) {
		return errNoVerdict("a run timed out while the host was too busy to tell whether the module is at fault")
	}
	return err
}

// checkCPUTime finds out a sandbox that counts waiting for a busy host as CPU time, as gVisor does on Kubernetes.
func (t *validation) checkCPUTime(ctx context.Context, stopped sandboxes.Result) error {
	limit := stopped.Spec.Program.Limits.CPUTimeMS
	control, err := t.runControl(ctx, limit)
	if err == nil && (control.Status != runner.StatusExited || control.CPUTime.Milliseconds() > limit/2) {
		return errNoVerdict("a run met its CPU limit while the host was too busy to tell whether the module is at fault")
	}
	return err
}

func errNoVerdict(cause string) *problem.Error {
	return problem.New(http.StatusServiceUnavailable, "validation_inconclusive", "there is no verdict, because %s", cause).Retry(5)
}
