package sandboxes

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// The exit codes of a program that did not exit by itself, by the conventions of shells and timeout(1).
const (
	exitLimit    = 124
	exitFailed   = 125
	exitRefused  = 126
	exitSignaled = 128
	exitKilled   = exitSignaled + SIGKILL
)

// Exit is how a program ended.
type Exit struct {
	Code        int
	OutOfMemory bool
	// Reason is set when the gateway ended the program, and Refusal when it did not start it.
	Reason  string
	Refusal *problem.Error
}

// Process is one run of a container's main program, or an exec. It exists
// before it starts, because clients attach and wait first.
type Process struct {
	Input *InputBuffer
	// ctx ends when the process is to be killed, or has ended.
	ctx      context.Context
	kill     context.CancelFunc
	controls chan runner.Control
	started  chan struct{}
	// done is closed once exit is set.
	done chan struct{}
	exit Exit

	mu       sync.Mutex
	deadline *time.Timer
	killAt   time.Time
}

func (t *Tenant) newProcess(parent context.Context) *Process {
	p := &Process{controls: make(chan runner.Control, 32), started: make(chan struct{}), done: make(chan struct{})}
	p.ctx, p.kill = context.WithCancel(parent)
	p.Input = newInputBuffer(&t.input)
	return p
}

// run consumes the grant. Whenever the gateway ends the program, the output says why.
// With an error, the program may not have started.
func (p *Process) run(grant *admission.Grant, output *outputBuffer) (Exit, error) {
	result, err := grant.Run(p.ctx, p.connect(grant, admission.Streams{Stdout: output.writer(Stdout), Stderr: output.writer(Stderr), Followed: true}))
	ended := exitOf(result.Result)
	switch {
	case p.ctx.Err() != nil && (result.Status == runner.StatusCancelled || errors.Is(err, context.Canceled)):
		return Exit{Code: exitKilled}, nil // as the client asked
	case err != nil:
		ended = Exit{Code: exitFailed, Reason: problem.From(err).Text()}
	}
	if ended.Reason != "" {
		output.write(Stderr, Note(ended.Reason))
	} else if result.Status == runner.StatusExited && result.Detail != "" {
		output.write(Stderr, Note(result.Detail))
	}
	// The line in the stream may have gone to a file, where nobody would see it.
	if cut := result.StdoutCut; cut != nil && !grant.Spec().Program.TTY {
		output.write(Stderr, Note(fmt.Sprintf(`stdout was cut: %d of its %d bytes were left out; write it to a file, and use "docker cp"`, cut.OmittedBytes, cut.SizeBytes)))
	}
	return ended, err
}

// connect adds the process's input and controls to streams.
func (p *Process) connect(grant *admission.Grant, streams admission.Streams) admission.Streams {
	streams.Controls, streams.Started = p.controls, func() { close(p.started) }
	if grant.Spec().Program.StdinStreamed {
		streams.Stdin = p.Input
	}
	return streams
}

func exitOf(result runner.Result) Exit {
	switch result.Status {
	case runner.StatusExited:
		return Exit{Code: result.ExitCode}
	case runner.StatusSignaled:
		number, _ := ParseSignal("", result.Signal, SIGKILL) // the back end names only real signals
		return Exit{Code: exitSignaled + number}
	case runner.StatusTimeout, runner.StatusOutputLimit:
		return Exit{Code: exitLimit, Reason: result.Detail}
	case runner.StatusOutOfMemory:
		return Exit{Code: exitKilled, Reason: result.Detail, OutOfMemory: true}
	case runner.StatusCPULimit, runner.StatusCancelled:
		return Exit{Code: exitKilled, Reason: result.Detail}
	}
	return Exit{Code: exitFailed, Reason: result.Detail}
}

// finish is called exactly once, whether or not the process ran.
func (p *Process) finish(ended Exit) {
	p.exit = ended
	p.kill()
	p.Input.discard()
	close(p.done)
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// control passes on a signal or a size. SIGKILL does not depend on the guest.
func (p *Process) control(c runner.Control) error {
	if c.Signal == SIGKILL {
		p.kill()
		return nil
	}
	select {
	case p.controls <- c:
		return nil
	default:
		return problem.New(http.StatusTooManyRequests, "sandbox_busy", "earlier signals are still on their way; try again").Retry(1)
	}
}

// killAfter keeps the earliest time that it is given.
func (p *Process) killAfter(grace time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch at := time.Now().Add(grace); {
	case p.deadline == nil:
		p.deadline, p.killAt = time.AfterFunc(grace, p.kill), at
		timer := p.deadline
		context.AfterFunc(p.ctx, func() { timer.Stop() })
	case at.Before(p.killAt):
		p.killAt = at
		p.deadline.Reset(grace)
	}
}

// TerminalSize is rows and columns.
type TerminalSize [2]uint16

// setSize gives a terminal its first size, if the client sent one.
func (p *Process) setSize(size TerminalSize) {
	if size[0] > 0 && size[1] > 0 {
		_ = p.Resize(size) // a full queue holds a later size
	}
}

// Resize sets the size of the terminal. It does nothing to a process that has ended.
func (p *Process) Resize(size TerminalSize) error {
	if closed(p.done) {
		return nil
	}
	return p.control(runner.Control{Rows: size[0], Cols: size[1]})
}

// Done is closed when the process has ended.
func (p *Process) Done() <-chan struct{} { return p.done }

// ExitCode is nil until the process has ended.
func (p *Process) ExitCode() *int {
	if !closed(p.done) {
		return nil
	}
	return &p.exit.Code
}

// wait returns when the process has ended, or the caller has left.
func (p *Process) wait(ctx context.Context) error {
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
