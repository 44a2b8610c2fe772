package contracts

import (
	"cmp"
	"context"
	_ "embed" // for the programs
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

// The stages, in their order.
const (
	stageSyntax     = "syntax"
	stageStatic     = "static"
	stageSignatures = "signatures"
	stageBehaviour  = "behaviour"
)

// The checks that a module loaded and answered every call within its limits.
const (
	checkCandidateRuns = "candidate_runs"
	checkStableRuns    = "stable_runs"
)

// maxReplyBytes bounds a reply, whatever output its profile allows.
const maxReplyBytes = 1 << 20

// A shell's exit codes for a command that does not start.
const (
	exitCannotRun = 126
	exitNotFound  = 127
)

// The programs that run in the containers. Both read the module from moduleFile.
var (
	//go:embed facts.py
	factsProgram string
	//go:embed calls.py
	callsProgram string
)

const moduleFile = "candidate.py"

// validation is one request on its way through the stages.
type validation struct {
	runs              Runner
	caller            admission.Caller
	contract          *contract
	plan              plan
	candidate, stable string
	verdict           client.Validation
}

// run fills in the verdict, and stops after the first stage that fails.
func (t *validation) run(ctx context.Context) error {
	var found facts
	failure, err := t.runProgram(ctx, factsProgram, t.candidate, "", &found)
	if err != nil {
		return err
	}
	if !t.passes(stageSyntax, checkResult(stageSyntax, "syntax", cmp.Or(failure, found.syntaxFailure()))) ||
		!t.passes(stageStatic, t.contract.staticChecks(found)...) ||
		!t.passes(stageSignatures, t.contract.signatureChecks(found)...) {
		return nil
	}
	return t.behaviour(ctx)
}

// passes adds checks to the verdict, and reports whether it is still a pass.
func (t *validation) passes(stage string, checks ...client.ValidationCheck) bool {
	v := &t.verdict
	v.Stage, v.Checks = stage, append(v.Checks, checks...)
	v.Pass = !slices.ContainsFunc(v.Checks, func(c client.ValidationCheck) bool { return c.Status == client.CheckFailed })
	return v.Pass
}

func (t *validation) behaviour(ctx context.Context) error {
	c := t.contract
	if len(c.Checks)+len(c.Metrics) == 0 {
		return nil
	}
	candidate, err := t.answers(ctx, checkCandidateRuns, t.candidate, c.callsOf(t.plan, false))
	if candidate == nil {
		return err
	}
	var stable answers
	if t.stable != "" {
		if stable, err = t.answers(ctx, checkStableRuns, t.stable, c.callsOf(t.plan, true)); err != nil {
			return err
		}
	}
	for i, k := range c.Checks {
		switch {
		case !k.ofStable():
			t.passes(stageBehaviour, k.evaluate(t.plan.checks[i], candidate))
		case t.stable != "":
			t.passes(stageBehaviour, k.evaluate(t.plan.checks[i], stable))
		default:
			t.passes(stageBehaviour, client.ValidationCheck{Stage: stageBehaviour, Name: k.Name, Status: client.CheckSkipped, Detail: "no stable module was given"})
		}
	}
	for i, m := range c.Metrics {
		cases := t.plan.metrics[i]
		t.verdict.Metrics = append(t.verdict.Metrics, client.ValidationMetric{Name: m.Name, Candidate: m.compute(cases, candidate), Stable: m.compute(cases, stable)})
	}
	return nil
}

// answers makes the calls on a module, and adds a check of whether it ran. The result is nil if it did not.
func (t *validation) answers(ctx context.Context, check, source string, calls []string) (answers, error) {
	var reply callsReply
	failure, err := t.runProgram(ctx, callsProgram, source, "["+strings.Join(calls, ",")+"]", &reply)
	if err != nil {
		return nil, err
	}
	var given answers
	if failure == "" {
		if given, err = reply.match(calls); err != nil {
			failure = err.Error()
		}
	}
	t.passes(stageBehaviour, checkResult(stageBehaviour, check, failure))
	return given, nil
}

// runProgram runs a program beside a module, in a container of its own, and decodes its reply.
// A failure counts against the module; an error means that there can be no verdict.
func (t *validation) runProgram(ctx context.Context, program, source, stdin string, reply any) (failure string, err error) {
	result, err := t.runConclusively(ctx, client.Request{Code: program, Stdin: stdin, Files: []client.File{{Path: moduleFile, Content: source}}})
	if err != nil {
		return "", err
	}
	// Only this program never runs the module, which could exit with any code.
	if code := result.ExitCode; program == factsProgram && result.Status == runner.StatusExited && (code == exitCannotRun || code == exitNotFound) {
		return "", errNoVerdict("Python does not start in the contract's image")
	}
	err = admission.ShareOf(ctx).Compute(ctx, func() error {
		failure = readReply(result, reply)
		return nil
	})
	return failure, err
}

func readReply(result sandboxes.Result, reply any) (failure string) {
	switch {
	case result.Status != runner.StatusExited:
		return strings.TrimSuffix(fmt.Sprintf("its run ended as %s: %s", result.Status, result.Detail), ": ")
	case result.ExitCode != 0:
		return fmt.Sprintf("its run exited with the code %d", result.ExitCode)
	case !utf8.Valid(result.Stdout):
		return "its reply is not UTF-8"
	case len(result.Stdout) > maxReplyBytes:
		return fmt.Sprintf("its reply is larger than %d MiB", maxReplyBytes>>20)
	case json.Unmarshal(result.Stdout, reply, json.RejectUnknownMembers(true)) != nil:
		return "its reply is not strict JSON of the form that was asked for"
	}
	return ""
}
