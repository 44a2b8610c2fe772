package contracts

import (
	"cmp"
	"context"
	"fmt"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// maxTimeouts is how often a run must time out, on a host that is not busy, before that counts against the module.
	maxTimeouts = 2
	// controlSteps is how many steps of the control loop take about a twentieth of a millisecond.
	controlSteps = 2000
)

// runConclusively returns a result only if the program, and not the sandbox or a busy host, brought it about.
func (t *trial) runConclusively(ctx context.Context, request client.Request) (result client.Result, err error) {
	for range maxTimeouts {
		if result, err = t.runPython(ctx, request); err != nil {
			return result, err
		}
		switch runner.Status(result.Status) {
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

func (t *trial) runPython(ctx context.Context, request client.Request) (client.Result, error) {
	request.Language, request.Image, request.Profile = "python", t.contract.image, t.contract.profile
	response, err := t.desk.Run(ctx, t.caller, request, client.Stream{})
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return client.Result{}, err
	}
	result := *response.Result
	if result.Status == string(runner.StatusFailed) || result.Status == string(runner.StatusCancelled) {
		return client.Result{}, errNoVerdict(result.Detail).Under(response.Decision)
	}
	t.verdict.Decisions = append(t.verdict.Decisions, response.Decision.ID)
	return result, nil
}

// runControl runs a loop that needs about a twentieth of the given time.
func (t *trial) runControl(ctx context.Context, milliseconds int64) (client.Result, error) {
	return t.runPython(ctx, client.Request{Code: fmt.Sprintf("sum(range(%d))", controlSteps*milliseconds)})
}

// checkWallTime tells a slow module from a slow host, after a time-out.
func (t *trial) checkWallTime(ctx context.Context, stopped client.Result) error {
	// The loop must also stay well within the CPU limit.
	control, err := t.runControl(ctx, min(stopped.DurationMS, 4*stopped.Usage.CPUTimeLimitMS))
	if err == nil && (control.ExitCode == nil || control.DurationMS > stopped.DurationMS/4) {
		return errNoVerdict("a run timed out while the host was too busy to tell whether the module is at fault")
	}
	return err
}

// checkCPUTime finds out a sandbox that counts waiting for a busy host as CPU time, as gVisor does on Kubernetes.
func (t *trial) checkCPUTime(ctx context.Context, stopped client.Result) error {
	limit := stopped.Usage.CPUTimeLimitMS
	control, err := t.runControl(ctx, limit)
	if err == nil && (control.ExitCode == nil || control.Usage.CPUTimeMS > limit/2) {
		return errNoVerdict("a run met its CPU limit while the host was too busy to tell whether the module is at fault")
	}
	return err
}

func errNoVerdict(cause string) *problem.Error {
	return problem.New(http.StatusServiceUnavailable, "validation_inconclusive", "there is no verdict, because %s", cause).Retry(5)
}
