package sandboxes

import (
	"context"
	"io"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/runner"
)

// followedExec is what is kept of an exec that further calls can reach: one in the background, with a terminal, or with streamed input.
type followedExec struct {
	// number stands for it where a protocol wants a process id.
	number     uint32
	workDir    string
	command    []string
	tty, stdin bool
	started    time.Time
	output     *outputBuffer
	// result is set before the process is done.
	result client.Result
}

// runProcess lists an exec as a process, under its decision's id. It returns when that has ended, or in the background when it has started.
func (sb *Sandbox) runProcess(ctx context.Context, who admission.Caller, in *admission.Container, parsed request.Parsed, observer Observer) (Result, error) {
	var firstInput []byte
	if parsed.Facts.Program.StdinStreamed {
		firstInput, parsed.Stdin = parsed.Stdin, nil
	}
	e, grant, err := sb.admitProcess(ctx, who, admission.NewExec(in, parsed))
	if err != nil {
		return Result{}, err
	}
	if observer.admitted != nil {
		observer.admitted(e)
	}
	e.setSize(TerminalSize{parsed.TTYSize.Rows, parsed.TTYSize.Cols})
	if len(firstInput) > 0 {
		_ = e.Input.Write(ctx, firstInput) // an empty buffer takes any one write
	}
	stdout, stderr := e.followed.writer(Stdout), e.followed.writer(Stderr)
	end := func(result admission.Result, err error) {
		stdout.Flush()
		stderr.Flush()
		if err != nil {
			result.Status, result.Detail = runner.StatusFailed, problem.From(err).Detail
		}
		if e.ctx.Err() != nil && result.Status == runner.StatusCancelled && in.Ended() == "" {
			result.Status, result.Signal, result.Detail = runner.StatusSignaled, "SIGKILL", "the program was ended by SIGKILL"
		}
		e.followed.result = result.Wire(grant.Spec(), nil, nil)
		e.end(exitOf(result.Result), e.followed.output)
	}
	if !parsed.Facts.Background {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(e.ctx, cancel)()
		observer.Stdout, observer.Stderr = tee(stdout, observer.Stdout), tee(stderr, observer.Stderr)
		result, err := await(ctx, who, grant, e.connect(grant, admission.Streams{}), observer)
		end(result.Result, err)
		return result, err
	}
	failed := make(chan error, 1)
	go func() {
		result, err := grant.Run(e.ctx, e.connect(grant, admission.Streams{Stdout: stdout, Stderr: stderr, Followed: true}))
		end(result, err)
		failed <- err
	}()
	select {
	case <-e.started:
	case err = <-failed:
	}
	return Result{Decision: grant.Decision(), Process: new(e.Describe())}, err
}

func tee(kept, observed io.Writer) io.Writer {
	if observed == nil {
		return kept
	}
	return io.MultiWriter(kept, observed)
}

// writer keeps each chunk to whole characters, so that text is text from any offset that a reader was given.
func (f *followedExec) writer(stream byte) *wire.TextWriter {
	return &wire.TextWriter{PieceBytes: ChunkBytes, Deliver: func(piece []byte) { f.output.write(stream, piece) }}
}

func (sb *Sandbox) admitProcess(ctx context.Context, who admission.Caller, req admission.Request) (*Exec, *admission.Grant, error) {
	t := sb.tenant
	if err := t.countExec(); err != nil {
		return nil, nil, err
	}
	// The request outlives the caller's share of memory.
	cost := execCost + int(req.Size())
	var grant *admission.Grant
	err := t.charge(cost)
	if err == nil {
		if grant, err = t.service.Gate.Require(ctx, who, req); err != nil {
			t.refund(cost)
		}
	}
	if err != nil {
		t.execs.Add(-1)
		return nil, nil, err
	}
	program, now := grant.Spec().Program, t.service.Now()
	e := &Exec{Process: t.newProcess(context.Background()), ID: grant.Decision().ID, Sandbox: sb, cost: cost, lastUsed: now, followed: &followedExec{
		number: sb.nextNumber(), workDir: program.WorkDir,
		command: program.Args, tty: program.TTY, stdin: program.StdinStreamed, started: now, output: t.output.newBuffer(logBytes, t.service.Now),
	}}
	e.claimed.Store(true)
	if oldest := sb.addExec(e); oldest != nil {
		sb.dropExec(oldest)
	}
	return e, grant, nil
}
