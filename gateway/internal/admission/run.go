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
	Pulling        func(client.Progress)
	// Collecting is [runner.IO.Collecting].
	Collecting func(size int64) error
}

// Run runs the admitted program: in a fresh container for a run, and in the
// request's container for a start or an exec. The output goes to streams, not
// into the result.
func (g *Grant) Run(ctx context.Context, streams Streams) (client.Result, error) {
	if err := g.use(policies.ActionRun, policies.ActionStart, policies.ActionExec); err != nil {
		return client.Result{}, err
	}
	if streams.Stdin != nil && !g.Spec().Program.StdinStreamed {
		return client.Result{}, g.conclude(errors.New("policy was not told that standard input is streamed"), outcome{})
	}
	secrets, err := g.secrets(ctx)
	if err != nil {
		return client.Result{}, g.conclude(err, outcome{})
	}
	c, fresh := g.ruling.req.In, g.ruling.req.In == nil
	if fresh {
		if c, err = g.launch(ctx, milliseconds(g.Spec().Program.Limits.TimeoutMS), streams.Pulling); err != nil {
			return client.Result{}, g.conclude(err, outcome{})
		}
		defer c.discard()
	}
	// A program whose input cannot be recorded is stopped.
	recorded, fail := context.WithCancelCause(context.Background())
	defer fail(nil)
	ctx, cancel := until(ctx, recorded)
	defer cancel()
	stdout := g.recordOutput(audit.PayloadStdout, streams.Stdout, secrets)
	stderr := g.recordOutput(audit.PayloadStderr, streams.Stderr, secrets)
	collect := &collectTurn{gate: g.gate, principal: g.ruling.who.Name}
	defer collect.release()
	programIO := runner.IO{
		Script: g.ruling.req.Script, Env: g.ruling.env, Files: g.ruling.req.Files,
		Stdout: stdout, Stderr: stderr, Controls: streams.Controls, Started: streams.Started,
		Last: fresh, Main: g.ruling.req.Facts.Main,
		Collecting: func(size int64) error {
			if collect.add(ctx, size); streams.Collecting == nil {
				return nil
			}
			return streams.Collecting(size)
		},
	}
	stdin := &chunkWriter{}
	if streams.Stdin != nil {
		programIO.Stdin, stdin = g.recordInput(streams.Stdin, fail)
	} else if len(g.ruling.req.Stdin) > 0 {
		programIO.Stdin = bytes.NewReader(g.ruling.req.Stdin)
	}
	ended, err := c.run(ctx, g.Spec().Program, programIO)
	input := stdin.close()
	if err != nil {
		return client.Result{}, g.conclude(problem.FromFile(err), outcome{})
	}
	// Input that comes after the program's end is turned away with Canceled, and changes nothing.
	if cause := context.Cause(recorded); cause != nil && !errors.Is(cause, context.Canceled) && ended.Status != runner.StatusExited {
		ended.Status, ended.Detail = runner.StatusFailed, "the program was stopped: "+problem.From(cause).Detail
	}
	result := g.result(ended)
	output := Output{Result: result}
	if streams.Stdin != nil {
		output.Stdin, output.StdinEncoding, output.StdinBytes = input.preview, input.encoding, input.size
	}
	if fresh {
		output.Warm = c.warm
	}
	if err := g.finish(result.Status, g.programOutcome(output, ended.Files, stdout, stderr)); err != nil {
		return client.Result{}, err
	}
	return result, nil
}

func (c *Container) run(ctx context.Context, program runner.Program, programIO runner.IO) (runner.Result, error) {
	defer c.gate.options.Metrics.Stage(metrics.StageRun, time.Now())
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	// A container that died has its own story to tell, such as running out of memory.
	defer context.AfterFunc(c.life, func() {
		if !c.Ended().fromBackend() {
			cancel()
		}
	})()
	result, err := c.sandbox.Run(ctx, program, programIO)
	interrupted := result.Status == runner.StatusCancelled || result.Status == runner.StatusFailed
	if reason := c.Ended(); interrupted && reason != "" && !reason.fromBackend() {
		result.Status, result.Detail = runner.StatusCancelled, fmt.Sprintf("the sandbox ended, because %v", reason)
	}
	return result, err
}

func (g *Grant) result(ended runner.Result) client.Result {
	spec := g.Spec()
	result := client.Result{
		Status: string(ended.Status), Detail: ended.Detail, DurationMS: ended.Duration.Milliseconds(),
		StdoutEncoding: client.EncodingUTF8, StderrEncoding: client.EncodingUTF8,
		Files: convert(ended.Files, func(file runner.Collected) client.File { return wireFile(file.Path, file.Content) }),
		Usage: client.Usage{
			PeakMemoryBytes: ended.PeakMemoryBytes, MemoryLimitBytes: spec.Container.Limits.MemoryBytes + spec.Container.Overhead.MemoryBytes,
			CPUTimeMS: ended.CPUTime.Milliseconds(), CPUTimeLimitMS: spec.Program.Limits.CPUTimeMS,
		},
	}
	if ended.Status == runner.StatusExited {
		result.ExitCode = &ended.ExitCode
	}
	if ended.Signal != "" {
		result.Signal = &ended.Signal
	}
	if use := result.Usage; use.PeakMemoryBytes > 0 && use.MemoryLimitBytes > 0 {
		g.gate.options.Metrics.MemoryUse.Observe(float64(use.PeakMemoryBytes) / float64(use.MemoryLimitBytes))
	}
	if use := result.Usage; use.CPUTimeLimitMS > 0 {
		g.gate.options.Metrics.CPUUse.Observe(float64(use.CPUTimeMS) / float64(use.CPUTimeLimitMS))
	}
	return result
}

// Output is the "output" payload of an outcome: the result with the start of each
// stream, and the collected files by digest. What it does not hold whole is in chunks.
type Output struct {
	client.Result
	StdoutBytes int64 `json:"stdout_bytes"`
	StderrBytes int64 `json:"stderr_bytes"`
	// Collected lists the first of CollectedCount files, and DownloadBytes is the size of the archive that has them all.
	Collected      []FileDigest `json:"collected,omitempty"`
	CollectedCount int          `json:"collected_count,omitempty"`
	DownloadBytes  int64        `json:"download_bytes,omitempty"`
	// Stdin is the start of an input that was streamed, and so is not in the decision.
	Stdin         string `json:"stdin,omitempty"`
	StdinEncoding string `json:"stdin_encoding,omitempty"`
	StdinBytes    int64  `json:"stdin_bytes,omitempty"`
	// Warm is the decision that started the container ahead of time, if one did.
	Warm string `json:"warm,omitempty"`
}

// programOutcome completes the record of all that a program's caller is given.
func (g *Grant) programOutcome(output Output, files []runner.Collected, stdout, stderr *outputRecorder) outcome {
	out, errs := stdout.close(), stderr.close()
	output.Files = nil
	output.Stdout, output.StdoutEncoding, output.StdoutBytes = out.preview, out.encoding, out.size
	output.Stderr, output.StderrEncoding, output.StderrBytes = errs.preview, errs.encoding, errs.size
	o := outcome{output: &output, chunks: append(out.last, errs.last...)}
	o.leaveOut(audit.PartialMasked, stdout.mask.masked || stderr.mask.masked)
	if len(files) == 0 {
		return o
	}
	allowance, _ := g.gate.Allowance(context.Background(), g.ruling.who) // it answered for the decision
	download := g.recordDownload(stdout.mask.matcher, allowance.Uploads == policies.UploadsDigest)
	for _, file := range files {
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
