package guest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/stopwatch"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// minTimer keeps a clock that is paused just short of its limit from being polled in a tight loop.
const minTimer = 20 * time.Millisecond

// run is one program. The caller's goroutine receives output, and another enforces the wall
// time, so that a blocked writer delays neither a kill nor its confirmation.
type run struct {
	client  *client
	stream  *wire.Stream
	program runner.Program
	io      runner.IO
	began   time.Time
	clock   *stopwatch.Stopwatch
	// hostCPU is nil where the guest enforces the CPU limit.
	hostCPU *cpuMeter
	// metering is nil where only the guest can say what a program used.
	metering *metering
	// stopped is closed when there is a reason to kill the program.
	stopped chan struct{}

	mu         sync.Mutex
	status     runner.Status // the first such reason
	detail     string
	reportLate bool // the reason is that the guest did not report the end of the wall time
	ended      time.Time
	// Once the program has ended, all waits for the guest share one time budget.
	waiting     time.Time
	writing     bool
	waitBudget  time.Duration
	budgetTimer *time.Timer
}

func (c *client) Run(ctx context.Context, program runner.Program, streams runner.IO) (runner.Result, error) {
	request, contents, err := c.encodeRun(program, streams)
	if err = cmp.Or(err, ctx.Err()); err != nil {
		return runner.Result{}, err
	}
	select {
	case c.runs <- struct{}{}:
		defer func() { <-c.runs }()
	default:
		return runner.Result{}, runner.ErrTooManyExecs
	}
	if program.Cell {
		streams.Stdin = nil
	}
	stream, err := c.session.Open()
	if err != nil {
		return runner.Result{}, c.abandon(err)
	}
	defer stream.Close()
	r := &run{
		client: c, stream: stream, program: program, io: streams,
		began: time.Now(), stopped: make(chan struct{}), waitBudget: responseTimeout,
		clock: stopwatch.Start(0, runner.MaxOutputWait), metering: c.startMetering(),
	}
	if counter := c.cpuCounter(); counter != nil {
		r.hostCPU = &cpuMeter{counter: counter}
	}
	go r.watch(ctx)
	r.send(request, contents)
	return r.receive()
}

// send ignores errors: if the guest refuses the run, its answer says why.
func (r *run) send(request []byte, contents [][]byte) {
	defer r.stream.Flush()
	_ = r.stream.QueueRequest(wire.KindRun, request)
	for _, content := range contents {
		if len(content) > 0 {
			_ = r.stream.Queue(wire.KindData, content)
		}
		_ = r.stream.Queue(wire.KindEnd, nil)
	}
	// A small input that is already in memory goes in the same write. It cannot fill the window.
	if small, ok := r.io.Stdin.(*bytes.Reader); ok && small.Len() <= wire.MaxPayload {
		if input, _ := io.ReadAll(small); len(input) > 0 {
			_ = r.stream.Queue(wire.KindData, input)
		}
		_ = r.stream.Queue(wire.KindEnd, nil)
	} else if r.io.Stdin != nil {
		go r.sendStdin()
	}
}

// sendStdin sends the end of input only if the reader reached it. A failure that wraps [io.EOF] is no clean end.
func (r *run) sendStdin() {
	// The wrapper hides a WriteTo method, so that the frames are the same for every kind of reader.
	if _, err := io.Copy(r.stream, struct{ io.Reader }{r.io.Stdin}); err == nil {
		_ = r.stream.Send(wire.KindEnd, nil)
		return
	}
	select {
	case <-r.stream.Flagged(): // it ended without the rest
	case <-r.stream.Done():
	default:
		r.stop(runner.StatusFailed, "the program's input could not be delivered in full")
	}
}

// stop asks for the program to be killed.
func (r *run) stop(status runner.Status, detail string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.status == "" {
		r.status, r.detail = status, detail
		close(r.stopped)
	}
}

// timeOut stops a program whose wall time is over by the client's clock. A guest that has
// a clock of its own should have said so long ago, so the fault may not be the program's.
func (r *run) timeOut() {
	if r.client.legacy {
		r.stop(runner.StatusTimeout, r.timeoutDetail())
		return
	}
	r.mu.Lock()
	r.reportLate = r.status == ""
	r.mu.Unlock()
	r.stop(runner.StatusFailed, "the sandbox did not report the program's end in time")
}

func (r *run) timeoutDetail() string {
	return fmt.Sprintf("the program ran for longer than its limit of %v", wire.Milliseconds(r.program.Limits.TimeoutMS))
}

// watch passes controls on until the program ends or must be killed.
func (r *run) watch(ctx context.Context) {
	defer r.markEnded()
	limit := wire.Milliseconds(r.program.Limits.TimeoutMS)
	if !r.client.legacy {
		limit += reportTimeout
	}
	if r.hostCPU != nil {
		measuring, cancel := context.WithCancel(context.WithoutCancel(ctx))
		defer cancel()
		go r.watchCPU(measuring)
	}
	timeout := time.NewTimer(limit)
	defer timeout.Stop()
	for controls := r.io.Controls; ; {
		select {
		case <-r.stream.Flagged():
			return
		case <-r.stream.Done():
			return
		case control, ok := <-controls:
			if !ok {
				controls = nil
				continue
			}
			r.stream.Note(wire.Encode(wireControl(control)))
			continue
		case <-timeout.C:
			if left := limit - r.clock.Elapsed(); left > 0 {
				timeout.Reset(max(left, minTimer))
				continue
			}
			r.timeOut()
		case <-ctx.Done():
			r.stop(runner.StatusCancelled, "the run was cancelled")
		case <-r.stopped:
		}
		r.kill()
		return
	}
}

func (r *run) kill() {
	r.stream.Flag()
	r.stream.Flush()
	timeout := responseTimeout
	if r.io.Last {
		timeout = finalKillTimeout
	}
	select {
	case <-r.stream.Flagged():
	case <-r.stream.Done():
	case <-time.After(timeout):
		r.client.session.End(errKillUnconfirmed)
	}
}

// markEnded starts the budget's timer. That also covers a guest that sends its
// flag while the request is still being sent, and then stops reading.
func (r *run) markEnded() {
	r.mu.Lock()
	r.ended = time.Now()
	r.budgetTimer = time.AfterFunc(r.waitBudget, func() { r.client.session.End(errNoResponse) })
	if r.waiting = r.ended; r.writing {
		r.budgetTimer.Stop()
	}
	r.mu.Unlock()
	<-r.stream.Done()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.budgetTimer.Stop()
	r.budgetTimer = nil
}

// callUntimed runs the caller's code with the timers paused, since its slowness is not the guest's fault.
func (r *run) callUntimed(f func()) {
	r.mu.Lock()
	if r.writing = true; r.budgetTimer != nil {
		r.budgetTimer.Stop()
		r.waitBudget -= time.Since(r.waiting)
	}
	r.mu.Unlock()
	if r.io.Last {
		defer time.AfterFunc(runner.MaxOutputWait, func() { r.client.session.End(errOutputUnread) }).Stop()
	}
	r.clock.Exclude(f)
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.writing = false; r.budgetTimer != nil {
		r.waiting = time.Now()
		r.budgetTimer.Reset(r.waitBudget)
	}
}
