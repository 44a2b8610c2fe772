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
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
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

	// admitted is called with a process, before it starts.
	admitted func(*Exec)
}

// Result is how a program ended, with all its output, whether or not it was observed too.
type Result struct {
	admission.Result
	Decision       decision.Decision
	Spec           runner.Spec
	Stdout, Stderr []byte
	// Process is set for an exec in the background, which has no result yet.
	Process *client.Process
	Resumed *client.Resumed
}

// Response is the result as REST and MCP send it.
func (r Result) Response() client.Response {
	response := client.Response{Decision: wire.Decision(r.Decision), Process: r.Process, Resumed: r.Resumed}
	if r.Process == nil {
		response.Result = new(r.Wire(r.Spec, r.Stdout, r.Stderr))
		response.Result.Files = wire.Files(r.Files)
	}
	return response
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
	return s.exec(ctx, who, id, policies.ActionExec, body, observer)
}

// Cell is [Service.Exec] in the sandbox's lasting Python interpreter. It waits for the cells before it.
func (s *Service) Cell(ctx context.Context, who admission.Caller, id string, body client.Request, observer Observer) (Result, error) {
	return s.exec(ctx, who, id, request.Cell, body, observer)
}

func (s *Service) exec(ctx context.Context, who admission.Caller, id, kind string, body client.Request, observer Observer) (result Result, err error) {
	sb, err := s.Sandbox(ctx, who.Name, id)
	if err != nil {
		return Result{}, err
	}
	parsed, err := s.parseBody(ctx, kind, body)
	if err != nil {
		return Result{}, err
	}
	program := parsed.Facts.Program
	if program.Cell {
		release, err := acquire(ctx, sb.cells)
		if err != nil {
			return Result{}, err
		}
		defer release()
	}
	in, err := sb.resumed(ctx, who)
	if err != nil {
		return Result{}, err
	}
	if parsed.Facts.Background || program.TTY || program.StdinStreamed {
		result, err = sb.runProcess(ctx, who, in, parsed, observer)
	} else {
		result, err = s.run(ctx, who, admission.NewExec(in, parsed), observer)
	}
	if err == nil {
		result.Resumed = sb.notice(true)
	}
	return result, err
}

func (s *Service) run(ctx context.Context, who admission.Caller, req admission.Request, observer Observer) (Result, error) {
	grant, err := s.Gate.Require(ctx, who, req)
	if err != nil {
		return Result{}, err
	}
	return await(ctx, who, grant, admission.Streams{}, observer)
}

// await consumes a grant for a caller who waits. It adds the outputs to streams.
func await(ctx context.Context, who admission.Caller, grant *admission.Grant, streams admission.Streams, observer Observer) (Result, error) {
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
	streams.Stdout, streams.Stderr = keep(&stdout, observer.Stdout), keep(&stderr, observer.Stderr)
	streams.Pulling, streams.Collecting = observer.Pulling, reserve
	ended, err := grant.Run(ctx, streams)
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
