package policies

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// evaluationTimeout is the CPU time after which a rule counts as a runaway. It covers both steps of a decision.
	evaluationTimeout = 2 * time.Second
	// maxEvaluationWait is the wall time after which an evaluation that is still within its CPU time gives up.
	maxEvaluationWait = 20 * time.Second
	// timeSlice is the CPU time that an evaluation may use before it lets other long ones have a turn.
	timeSlice = 10 * time.Millisecond
)

// ErrOverloaded says that an evaluation got too little CPU time to finish. It is no verdict on the request.
var ErrOverloaded = errors.New("the gateway is too busy to evaluate policy in time")

// cpuBudget stops an evaluation by the CPU time of its own thread, so that a busy host does not change a verdict.
//
// An evaluation's first time slice starts at once. Each later one needs one of the engine's slots, which
// cover half the processors, so long evaluations take turns and never keep a short one waiting.
// OPA polls Cancelled between steps, on the evaluating goroutine.
type cpuBudget struct {
	ctx    context.Context
	engine *engine

	deadline, nextCheck time.Time
	// used is the CPU time of the finished slices, and sliceStart is the thread's clock when the current one began.
	used, sliceStart time.Duration
	hasSlot          bool
	err              error
}

func newCPUBudget(ctx context.Context, e *engine) *cpuBudget {
	b := &cpuBudget{ctx: ctx, engine: e, deadline: time.Now().Add(e.maxWait)}
	b.startSlice()
	return b
}

func (b *cpuBudget) startSlice() {
	runtime.LockOSThread()
	b.sliceStart, b.nextCheck = b.threadTime(), time.Now().Add(timeSlice)
}

// endSlice must follow each startSlice, on the same goroutine.
func (b *cpuBudget) endSlice() {
	runtime.UnlockOSThread()
	if b.hasSlot {
		<-b.engine.slots
		b.hasSlot = false
	}
}

func (b *cpuBudget) threadTime() time.Duration {
	var now unix.Timespec
	if err := unix.ClockGettime(unix.CLOCK_THREAD_CPUTIME_ID, &now); err != nil {
		b.err = fmt.Errorf("reading the CPU clock: %w", err)
	}
	return time.Duration(now.Nano())
}

// Cancel implements OPA's topdown.Cancel.
func (b *cpuBudget) Cancel() { b.err = context.Canceled }

// Cancelled implements OPA's topdown.Cancel. It blocks while the evaluation waits for its turn.
func (b *cpuBudget) Cancelled() bool {
	if b.err != nil || time.Until(b.nextCheck) > 0 {
		return b.err != nil
	}
	switch slice := b.threadTime() - b.sliceStart; {
	case b.used+slice > b.engine.timeout:
		b.err = fmt.Errorf("it took longer than %v of CPU time; look for a runaway rule", b.engine.timeout)
	case time.Until(b.deadline) <= 0:
		b.err = ErrOverloaded
	case slice < timeSlice:
		b.nextCheck = time.Now().Add(timeSlice - slice)
	default:
		b.used += slice
		b.endSlice()
		b.err = b.takeSlot()
		b.startSlice()
	}
	return b.err != nil
}

func (b *cpuBudget) takeSlot() error {
	select {
	case b.engine.slots <- struct{}{}:
		b.hasSlot = true
		return b.ctx.Err()
	case <-b.ctx.Done():
		return b.ctx.Err()
	case <-time.After(time.Until(b.deadline)):
		return ErrOverloaded
	}
}
