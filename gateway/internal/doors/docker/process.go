package docker

import (
	"context"
	"errors"
	"math"
	"net/http"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// The exit codes of a program that did not exit by itself.
const (
	exitLimit    = 124
	exitFailed   = 125
	exitRefused  = 126
	exitSignaled = 128
	exitKilled   = exitSignaled + sigKill
)

// exit is how a program ended.
type exit struct {
	code        int
	outOfMemory bool
	// reason is set when the gateway ended the program, or could not start it.
	reason string
}

// process is one run of a container's main program, or an exec. It exists
// before it starts, because clients attach and wait first.
type process struct {
	// ctx ends when the process is to be killed, or has ended.
	ctx      context.Context
	kill     context.CancelFunc
	input    *inputBuffer
	controls chan runner.Control
	started  chan struct{}
	// done is closed once exit is set.
	done chan struct{}
	exit exit

	mu       sync.Mutex
	deadline *time.Timer
	killAt   time.Time
}

func (s *space) newProcess(parent context.Context) *process {
	p := &process{controls: make(chan runner.Control, 32), started: make(chan struct{}), done: make(chan struct{})}
	p.ctx, p.kill = context.WithCancel(parent)
	p.input = newInputBuffer(&s.input)
	return p
}

// run spends the grant. Whenever the gateway ends the program, the output says why.
// With an error, the program may not have started.
func (p *process) run(grant *admission.Grant, output *outputBuffer) (exit, error) {
	streams := admission.Streams{
		Stdout: output.writer(stdout), Stderr: output.writer(stderr),
		Controls: p.controls, Started: func() { close(p.started) },
	}
	if grant.Spec().Program.StdinStreamed {
		streams.Stdin = p.input
	}
	result, err := grant.Run(p.ctx, streams)
	ended := exitOf(result)
	switch {
	case p.ctx.Err() != nil && (result.Status == string(runner.StatusCancelled) || errors.Is(err, context.Canceled)):
		return exit{code: exitKilled}, nil // as the client asked
	case err != nil:
		ended = exit{code: exitFailed, reason: message(problem.From(err))}
	}
	if ended.reason != "" {
		output.write(stderr, note(ended.reason))
	}
	return ended, err
}

func exitOf(result client.Result) exit {
	switch runner.Status(result.Status) {
	case runner.StatusExited:
		return exit{code: *result.ExitCode}
	case runner.StatusSignaled:
		number, _ := parseSignal("", *result.Signal, sigKill) // the back end names only real signals
		return exit{code: exitSignaled + number}
	case runner.StatusTimeout, runner.StatusOutputLimit:
		return exit{code: exitLimit, reason: result.Detail}
	case runner.StatusOutOfMemory:
		return exit{code: exitKilled, reason: result.Detail, outOfMemory: true}
	case runner.StatusCPULimit, runner.StatusCancelled:
		return exit{code: exitKilled, reason: result.Detail}
	}
	return exit{code: exitFailed, reason: result.Detail}
}

// finish is called exactly once, whether or not the process ran.
func (p *process) finish(ended exit) {
	p.exit = ended
	p.kill()
	p.input.discard()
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
func (p *process) control(c runner.Control) error {
	if c.Signal == sigKill {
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
func (p *process) killAfter(grace time.Duration) {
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

// setSize gives a terminal its first size, if the client sent one.
func (p *process) setSize(size [2]uint16) {
	if size[0] > 0 && size[1] > 0 {
		_ = p.control(runner.Control{Rows: size[0], Cols: size[1]}) // a full queue holds a later size
	}
}

func (p *process) resize(k *call) error {
	rows, rowsErr := k.number("h", -1)
	cols, colsErr := k.number("w", -1)
	if rowsErr != nil || colsErr != nil || min(rows, cols) < 0 || max(rows, cols) > math.MaxUint16 {
		return problem.Invalid("h and w", "want whole numbers from 0 to %d", math.MaxUint16)
	}
	if !closed(p.done) {
		if err := p.control(runner.Control{Rows: uint16(rows), Cols: uint16(cols)}); err != nil {
			return err
		}
	}
	return k.NoContent(http.StatusOK)
}

// await returns when the process has ended, or the caller has left.
func (p *process) await(ctx context.Context) error {
	select {
	case <-p.done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
