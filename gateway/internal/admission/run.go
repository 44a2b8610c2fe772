package admission

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// Streams connects a program to its caller. Any field may be nil.
type Streams struct {
	// Stdin replaces the request's own, which must have said that it is streamed.
	// Each read of it is recorded before the program gets it.
	Stdin          io.Reader
	Stdout, Stderr io.Writer
	Controls       <-chan runner.Control
	Started        func()
	Pulling        Progress
	// Collecting is [runner.IO.Collecting]. It is also told of a cell's results.
	Collecting func(size int64) error
	// Followed says that the output is buffered for readers who come and go, and may be written from another goroutine.
	// If it is cut, its limit is then renewed from time to time.
	Followed bool
}

// Result is how a program ended. Its output went to [Streams].
type Result struct {
	runner.Result
	// StdoutCut and StderrCut are nil unless a part of that stream was left out.
	StdoutCut, StderrCut *client.Cut
	// Displays is what a cell showed, and nil for any other program.
	Displays []map[string]string
}

// Wire is the result as REST and MCP send it, with the output and without the collected files.
func (r Result) Wire(spec runner.Spec, stdout, stderr []byte) client.Result {
	result := wire.Result(r.Result, spec, stdout, stderr)
	result.StdoutCut, result.StderrCut, result.Results = r.StdoutCut, r.StderrCut, r.Displays
	return result
}

// Run runs the admitted program: in a fresh container for a run, and in the
// request's container for a start or an exec. The output goes to streams, not
// into the result.
func (g *Grant) Run(ctx context.Context, streams Streams) (Result, error) {
	if err := g.use(policies.ActionRun, policies.ActionStart, policies.ActionExec); err != nil {
		return Result{}, err
	}
	if streams.Stdin != nil && !g.Spec().Program.StdinStreamed {
		return Result{}, g.finishWith(errors.New("policy was not told that standard input is streamed"), outcome{})
	}
	secrets, err := g.secrets(ctx)
	if err != nil {
		return Result{}, g.finishWith(err, outcome{})
	}
	c, fresh := g.eval.req.in, g.eval.req.in == nil
	if fresh {
		if c, err = g.launch(ctx, milliseconds(g.Spec().Program.Limits.TimeoutMS), streams.Pulling); err != nil {
			return Result{}, g.finishWith(err, outcome{})
		}
		defer c.discard()
	}
	// A program whose input cannot be recorded is stopped.
	recorded, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	ctx, cancel := cancelWith(ctx, recorded)
	defer cancel()
	stdout := g.recordOutput(audit.PayloadStdout, streams.Stdout, secrets, streams.Followed)
	stderr := g.recordOutput(audit.PayloadStderr, streams.Stderr, secrets, streams.Followed)
	collect := &collectTurn{gate: g.gate, principal: g.eval.who.Name}
	defer collect.release()
	programIO := runner.IO{
		Script: g.eval.req.Script, Env: c.withPlaceholders(g.eval.env), Files: g.eval.req.Files,
		Stdout: stdout, Stderr: stderr, Controls: streams.Controls, Started: streams.Started,
		Last: fresh, Main: g.eval.req.Facts.Main,
		Collecting: func(size int64) error {
			if collect.add(ctx, size); streams.Collecting == nil {
				return nil
			}
			return streams.Collecting(size)
		},
	}
	displays := &displayBuffer{reserve: streams.Collecting}
	programIO.Displays = displays
	stdin := &chunkWriter{}
	if streams.Stdin != nil {
		programIO.Stdin, stdin = g.recordInput(streams.Stdin, fail)
	} else if len(g.eval.req.Stdin) > 0 {
		programIO.Stdin = bytes.NewReader(g.eval.req.Stdin)
	}
	ended, err := c.run(ctx, g.Spec().Program, programIO)
	input := stdin.close()
	if err != nil {
		return Result{}, g.finishWith(problem.FromFile(err), outcome{})
	}
	// Input that arrives after the program's end is refused with Canceled, which changes nothing.
	if cause := context.Cause(recorded); cause != nil && !errors.Is(cause, context.Canceled) && ended.Status != runner.StatusExited {
		ended.Status, ended.Detail = runner.StatusFailed, "the program was stopped: "+problem.From(cause).Detail
	}
	result := Result{Result: ended}
	if g.Spec().Program.Cell {
		var dropped bool
		if result.Displays, dropped = parseDisplays(displays.lines.Bytes()); dropped {
			result.addDetail(fmt.Sprintf("some of the cell's results were left out: they were incomplete, or there were more than %d", maxDisplays))
		}
	}
	o := g.programOutcome(&result, stdout, stderr)
	if streams.Stdin != nil {
		o.output.SetStdin(input.preview, input.size)
	}
	if fresh {
		o.output.Warm = c.warm
	}
	g.observeUsage(o.output)
	if err := g.finish(string(ended.Status), o); err != nil {
		return Result{}, err
	}
	return result, nil
}

func (r *Result) addDetail(text string) {
	if r.Detail != "" && text != "" {
		r.Detail += "; "
	}
	r.Detail += text
}

func (c *Container) run(ctx context.Context, program runner.Program, programIO runner.IO) (runner.Result, error) {
	defer c.gate.options.Metrics.Stage(metrics.StageRun, time.Now())
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	c.startMeter(false)
	defer c.countCPU(readingTimeout, programIO.Last)
	defer c.meter.track(cancel)()
	// When a container dies, the back end reports the cause, such as running out of memory, so do not cancel.
	defer context.AfterFunc(c.ctx, func() {
		if !c.Ended().fromBackend() {
			cancel(nil)
		}
	})()
	result, err := c.sandbox.Run(ctx, program, programIO)
	interrupted := result.Status == runner.StatusCancelled || result.Status == runner.StatusFailed
	if reason := c.Ended(); interrupted && reason != "" && !reason.fromBackend() {
		result.Status, result.Detail = runner.StatusCancelled, fmt.Sprintf("the sandbox ended, because %v", reason)
	} else if spent, stopped := errors.AsType[overBudgetError](context.Cause(ctx)); stopped && result.Status == runner.StatusCancelled {
		result.Status, result.Detail = runner.StatusCPULimit, "the program was stopped by "+spent.Error()
	}
	return result, err
}

func (g *Grant) observeUsage(output *wire.Output) {
	use, m := output.Usage, g.gate.options.Metrics
	if use.PeakMemoryBytes > 0 && use.MemoryLimitBytes > 0 {
		m.MemoryUse.Observe(float64(use.PeakMemoryBytes) / float64(use.MemoryLimitBytes))
	}
	if use.CPUTimeLimitMS > 0 {
		m.CPUUse.Observe(float64(use.CPUTimeMS) / float64(use.CPUTimeLimitMS))
	}
}

// programOutcome builds the outcome of a program, with everything that its caller receives.
func (g *Grant) programOutcome(ended *Result, stdout, stderr *outputRecorder) outcome {
	var out, errs recordedStream
	var logged Result
	out, ended.StdoutCut, logged.StdoutCut = stdout.close()
	errs, ended.StderrCut, logged.StderrCut = stderr.close()
	if g.Spec().Program.TTY {
		ended.addDetail(g.noexecHint(ended.Result, out.preview))
	} else {
		ended.addDetail(g.noexecHint(ended.Result, errs.preview))
	}
	logged.Result = ended.Result
	output := &wire.Output{Result: logged.Wire(g.Spec(), out.preview, errs.preview), StdoutBytes: out.size, StderrBytes: errs.size}
	o := outcome{output: output, chunks: append(out.last, errs.last...)}
	o.leaveOut(audit.PartialCut, logged.StdoutCut != nil || logged.StderrCut != nil)
	if len(ended.Displays) > 0 {
		g.recordDisplays(ended.Displays, stdout.mask.matcher, &o)
	}
	o.leaveOut(audit.PartialMasked, stdout.mask.masked || stderr.mask.masked)
	if len(ended.Files) == 0 {
		return o
	}
	allowance, _ := g.gate.Allowance(context.Background(), g.eval.who.Principal) // it succeeded when the request was decided
	download := g.recordDownload(stdout.mask.matcher, allowance.Uploads == policies.UploadsDigest)
	for _, file := range ended.Files {
		// The log takes what it could not commit here together with the outcome.
		_ = download.begin(runner.Entry{Path: runner.Workspace + "/" + file.Path, Size: int64(len(file.Content))})
		_, _ = download.Write(file.Content)
		_ = download.end()
	}
	output.DownloadBytes, output.CollectedCount = download.close(&o), download.count
	for _, digest := range download.digests {
		digest.Path = digest.Path[len(runner.Workspace+"/"):]
		output.Collected = append(output.Collected, digest)
	}
	return o
}
