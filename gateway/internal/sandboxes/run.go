package sandboxes

import (
	"bytes"
	"context"
	"io"
	"sync/atomic"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// Observer follows a run as it happens. Any field may be nil.
type Observer struct {
	Stdout, Stderr io.Writer
	// Decided is called once the decision is recorded, before anything runs.
	Decided func(decision.Decision)
	Pulling admission.Progress
}

// Result is how a program ended, with all its output, whether or not it was observed too.
type Result struct {
	runner.Result
	Decision       decision.Decision
	Spec           runner.Spec
	Stdout, Stderr []byte
}

// Response is the result as REST and MCP send it.
func (r Result) Response() client.Response {
	result := wire.Result(r.Result, r.Spec, r.Stdout, r.Stderr)
	result.Files = wire.Files(r.Files)
	return client.Response{Decision: wire.Decision(r.Decision), Result: &result}
}

// Check decides and records a run, and runs nothing. Here a denial is not an error.
func (s *Service) Check(ctx context.Context, who admission.Caller, body client.Request) (decision.Decision, error) {
	parsed, err := s.parseBody(ctx, policies.ActionRun, body)
	if err != nil {
		return decision.Decision{}, err
	}
	decided, _, err := s.Gate.Admit(ctx, who, admission.NewRun(parsed).DryRun())
	return decided, err
}

// Run runs a program in a fresh container, and waits for its end.
func (s *Service) Run(ctx context.Context, who admission.Caller, body client.Request, observer Observer) (Result, error) {
	parsed, err := s.parseBody(ctx, policies.ActionRun, body)
	if err != nil {
		return Result{}, err
	}
	return s.run(ctx, who, admission.NewRun(parsed), observer)
}

// Exec is [Service.Run] in one of the caller's sandboxes.
func (s *Service) Exec(ctx context.Context, who admission.Caller, id string, body client.Request, observer Observer) (Result, error) {
	in, err := s.container(ctx, who.Name, id)
	if err != nil {
		return Result{}, err
	}
	parsed, err := s.parseBody(ctx, policies.ActionExec, body)
	if err != nil {
		return Result{}, err
	}
	return s.run(ctx, who, admission.NewExec(in, parsed), observer)
}

func (s *Service) run(ctx context.Context, who admission.Caller, req admission.Request, observer Observer) (Result, error) {
	grant, err := s.Gate.Require(ctx, who, req)
	if err != nil {
		return Result{}, err
	}
	if observer.Decided != nil {
		observer.Decided(grant.Decision())
	}
	// Output and collected files count against the caller's share as they arrive. A refusal cancels the program.
	var refusal atomic.Pointer[problem.Error]
	reserve := func(bytes int64) error {
		err := ReserveResponse(ctx, who, bytes)
		if err != nil && ctx.Err() == nil {
			refusal.Store(problem.From(err))
		}
		return err
	}
	var stdout, stderr bytes.Buffer
	keep := func(kept *bytes.Buffer, observed io.Writer) iofunc.Writer {
		return func(p []byte) (int, error) {
			if err := reserve(int64(len(p))); err != nil {
				return 0, err
			}
			kept.Write(p)
			if observed == nil {
				return len(p), nil
			}
			return observed.Write(p)
		}
	}
	ended, err := grant.Run(ctx, admission.Streams{
		Stdout: keep(&stdout, observer.Stdout), Stderr: keep(&stderr, observer.Stderr), Pulling: observer.Pulling, Collecting: reserve,
	})
	if refused := refusal.Load(); refused != nil {
		ended.Detail += ": " + refused.Detail
	}
	return Result{Result: ended, Decision: grant.Decision(), Spec: grant.Spec(), Stdout: stdout.Bytes(), Stderr: stderr.Bytes()}, err
}

// mcpCopies is how many times a byte of an MCP response counts. Output is in both
// its text and its structured part, and the SDK encodes each level again.
const mcpCopies = 3

// ReserveResponse waits until the caller's share has room for that many more bytes of its response.
func ReserveResponse(ctx context.Context, who admission.Caller, bytes int64) error {
	if who.Door == admission.DoorMCP {
		bytes *= mcpCopies
	}
	return admission.ShareOf(ctx).ReserveResponse(ctx, bytes)
}
