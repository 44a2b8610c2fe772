package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/core"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	trialPrincipal = "system:init"
	// trialTimeMS is the wall and CPU time that a trial asks for, so that a busy machine passes.
	trialTimeMS = 30_000
	// exitNotFound is the exit code of a command that the image does not have.
	exitNotFound = 127
)

// errUntried means that the folder, and not the back end, kept a trial from running.
var errUntried = errors.New("no trial run was possible")

// checkTier returns the cause and the cure if the back end knows that it cannot run a tier.
func (a *Admin) checkTier(ctx context.Context, tier string) error {
	backend, err := a.OpenBackend()
	if err != nil {
		return err
	}
	defer backend.Close()
	_, diagnoses := backend.Diagnose(ctx, tier)
	for _, d := range diagnoses {
		if d.Fix != "" && !d.Warning {
			return fmt.Errorf("%s; %s", d.Detail, d.Fix)
		}
	}
	return nil
}

// runTrials runs small programs in a tier. An interpreter asks far more of a runtime than the first does.
func (a *Admin) runTrials(ctx context.Context, tier string) error {
	prints := func(want string) func(sandboxes.Result) bool {
		return func(result sandboxes.Result) bool { return string(result.Stdout) == want }
	}
	return a.tryPrograms(ctx, tier, trial{client.Request{Command: []string{"true"}}, prints("")}, trial{client.Request{Language: "python", Code: "print(6 * 7)"}, prints("42\n")})
}

// trial is a program, and a check of its result once it has exited with 0.
type trial struct {
	client.Request
	passed func(sandboxes.Result) bool
}

// tryPrograms sends trials through the gate, like any other requests.
func (a *Admin) tryPrograms(ctx context.Context, tier string, trials ...trial) error {
	// The tier is tried as the default, since policy denies one that is weaker than the default.
	defer func(configured string) { a.Config.Isolation.Default = configured }(a.Config.Isolation.Default)
	a.Config.Isolation.Default = tier
	c, err := core.Open(ctx, a.Folder, 0)
	if err != nil {
		return errors.Join(ctx.Err(), fmt.Errorf("%w, and serve would not start: %w", errUntried, err))
	}
	defer c.Close()
	caller := admission.Caller{Principal: auth.Principal{Name: trialPrincipal, Role: auth.RoleAgent}, Door: admission.DoorInternal}
	allowed, err := c.Gate.Allowance(ctx, caller.Principal)
	if err != nil {
		return trialError(tier, err)
	}
	limits := client.Limits{Timeout: fmt.Sprint(min(trialTimeMS, allowed.Ceilings.TimeoutMS), "ms"), CPUTime: fmt.Sprint(min(trialTimeMS, allowed.Ceilings.CPUTimeMS), "ms")}
	for _, trial := range trials {
		trial.Image, trial.Container.Isolation, trial.Limits = c.Trust.SandboxImage(), &tier, limits
		result, err := c.Service.Run(ctx, caller, trial.Request, sandboxes.Observer{})
		if err == nil {
			err = checkTrial(result, trial.passed)
		}
		if err != nil {
			return trialError(tier, err)
		}
	}
	return nil
}

// checkTrial accepts a program that is missing, since a base need not have it.
func checkTrial(result sandboxes.Result, passed func(sandboxes.Result) bool) error {
	ended := strings.TrimSpace(fmt.Sprint(result.Status, " ", result.Detail))
	if result.Status == runner.StatusExited {
		if result.ExitCode == exitNotFound || (result.ExitCode == 0 && passed(result)) {
			return nil
		}
		ended = fmt.Sprintf("exited with %d and the output %.100q", result.ExitCode, result.Stdout)
	}
	return fmt.Errorf("the program ended as %s, with the error output %.300q", ended, result.Stderr)
}

// trialError gives the operator the cause, which an agent would not be told.
func trialError(tier string, err error) error {
	if refusal, ok := errors.AsType[*problem.Error](err); ok {
		if refusal.Code == client.CodeDenied {
			hint := fmt.Sprintf("let the principal %s run the sandbox image, in the policy's data", trialPrincipal)
			if found := refusal.Decision.Violations; len(found) == 1 && found[0].Rule == "isolation.enforced" {
				hint = found[0].Hint
			}
			return fmt.Errorf("%w: %w; %s", errUntried, err, hint)
		}
		if cause := errors.Unwrap(refusal); cause != nil {
			err = cause
		}
	}
	return trialFailure{tier, err}
}

// trialFailure is a trial that was allowed, and did not run as it should.
type trialFailure struct {
	tier  string
	cause error
}

func (e trialFailure) Error() string {
	return fmt.Sprintf("a trial run in the %s tier failed: %v; fix that, or choose another --isolation, --backend or --base", e.tier, e.cause)
}

func (e trialFailure) Unwrap() error { return e.cause }
