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
	// calibrationSteps is how many steps of the calibration loop take about a twentieth of a millisecond.
	calibrationSteps = 2000
)

// runConclusively returns a result only if the program, and not the sandbox or a busy host, brought it about.
func (t *validation) runConclusively(ctx context.Context, request client.Request) (result sandboxes.Result, err error) {
	for range maxTimeouts {
		if result, err = t.runPython(ctx, request); err != nil {
			return result, err
		}
		wallMS, cpuLimitMS := result.Duration.Milliseconds(), result.Spec.Program.Limits.CPUTimeMS
		switch result.Status {
		case runner.StatusTimeout:
			// The calibration loop must also stay well within the CPU limit.
			slow := func(loop sandboxes.Result) bool { return loop.Duration.Milliseconds() > wallMS/4 }
			if err := t.calibrate(ctx, "timed out", min(wallMS, 4*cpuLimitMS), slow); err != nil {
				return result, err
			}
		case runner.StatusCPULimit:
			// A sandbox may count waiting for a busy host as CPU time, as gVisor does on Kubernetes.
			slow := func(loop sandboxes.Result) bool { return loop.CPUTime.Milliseconds() > cpuLimitMS/2 }
			return result, t.calibrate(ctx, "met its CPU limit", cpuLimitMS, slow)
		default:
			return result, nil
		}
	}
	return result, nil
}

func (t *validation) runPython(ctx context.Context, request client.Request) (sandboxes.Result, error) {
	request.Language, request.Image, request.Profile = "python", t.contract.Image, t.contract.Profile
	// Rules about content see the caller's module among the files, and not the code that loads it.
	caller := t.caller
	caller.GatewayCode = true
	result, err := t.runs.Run(ctx, caller, request, sandboxes.Observer{})
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return sandboxes.Result{}, err
	}
	if result.Status == runner.StatusFailed || result.Status == runner.StatusCancelled {
		return sandboxes.Result{}, errNoVerdict(result.Detail).Under(result.Decision)
	}
	t.verdict.Decisions = append(t.verdict.Decisions, result.Decision.ID)
	return result, nil
}

// calibrate tells a slow module from a slow host, after a run was stopped. It runs a loop that needs about a
// twentieth of the given time, and returns an error if that loop is slow too.
func (t *validation) calibrate(ctx context.Context, stopped string, milliseconds int64, slow func(sandboxes.Result) bool) error {
	loop, err := t.runPython(ctx, client.Request{Code: fmt.Sprintf("sum(range(%d))", calibrationSteps*milliseconds)})
	if err == nil && (loop.Status != runner.StatusExited || slow(loop)) {
		return errNoVerdict("a run " + stopped + " while the host was too busy to tell whether the module is at fault")
	}
	return err
}

func errNoVerdict(cause string) *problem.Error {
	return problem.New(http.StatusServiceUnavailable, "validation_inconclusive", "there is no verdict, because %s", cause).Retry(5)
}
