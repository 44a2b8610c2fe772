package guest

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

const (
	// cpuBaselineDelay keeps a short program from causing any read of the host's counter.
	cpuBaselineDelay = 100 * time.Millisecond
	cpuPollInterval  = 250 * time.Millisecond
	cpuReadTimeout   = 10 * time.Second
	// maxCPUFailures is how many readings in a row may fail before the program is stopped.
	maxCPUFailures = 3
)

// CPUCounter is a [Host] whose guest cannot measure CPU time. gVisor charges a task for
// every tick in which it wants to run, whether or not the host lets it.
//
// The guest's count is then too high by the waiting, and the host's by whatever else
// the container does. A program has passed its limit only when both say so.
type CPUCounter interface {
	// CPUTime returns what the host's kernel has charged the container so far.
	CPUTime(ctx context.Context) (time.Duration, error)
}

// cpuCounter returns nil if the guest enforces the CPU limit itself.
func (c *client) cpuCounter() CPUCounter {
	if counter, ok := c.host.(CPUCounter); ok && !c.legacy {
		return counter
	}
	return nil
}

// cpuMeter counts from its first reading, which leaves out the sandbox's start-up.
type cpuMeter struct {
	counter CPUCounter

	mu             sync.Mutex
	started        bool
	baseline, used time.Duration
}

// read returns the last known figure also with an error.
func (m *cpuMeter) read(ctx context.Context) (time.Duration, error) {
	ctx, cancel := context.WithTimeout(ctx, cpuReadTimeout)
	defer cancel()
	total, err := m.counter.CPUTime(ctx)
	m.mu.Lock()
	defer m.mu.Unlock()
	if err == nil {
		if !m.started {
			m.started, m.baseline = true, total
		}
		m.used = max(m.used, total-m.baseline)
	}
	return m.used, err
}

// watchCPU takes a baseline, and polls once the guest says that its own count has reached the limit.
func (r *run) watchCPU(ctx context.Context) {
	if !sleep(ctx, cpuBaselineDelay) {
		return
	}
	_, _ = r.hostCPU.read(ctx) // after a failure, the next reading is the baseline
	select {
	case <-r.stream.Notes():
	case <-ctx.Done():
		return
	}
	for failures := 0; failures < maxCPUFailures; {
		used, err := r.hostCPU.read(ctx)
		if failures++; err == nil {
			failures = 0
		}
		if used >= wire.Milliseconds(r.program.Limits.CPUTimeMS) {
			r.stop(runner.StatusCPULimit, r.cpuLimitDetail())
			return
		}
		if !sleep(ctx, cpuPollInterval) {
			return
		}
	}
	r.stop(runner.StatusFailed, "the program's CPU time could not be measured")
}

// correctCPU checks the guest's count against the host's, if the guest's has reached the limit.
func (r *run) correctCPU(exit *wire.Exit) {
	limit := wire.Milliseconds(r.program.Limits.CPUTimeMS)
	if exit.CPUMicros < limit.Microseconds() {
		return
	}
	r.hostCPU.mu.Lock()
	used := r.hostCPU.used
	r.hostCPU.mu.Unlock()
	if r.clientResult().Status == "" {
		used, _ = r.hostCPU.read(context.Background()) // the last known figure will do
	}
	exit.CPUMicros, exit.CPULimit = min(exit.CPUMicros, used.Microseconds()), used >= limit
}

func (r *run) cpuLimitDetail() string {
	return fmt.Sprintf("the program used up its %v of CPU time", wire.Milliseconds(r.program.Limits.CPUTimeMS))
}

// sleep returns false if ctx ends before the pause does.
func sleep(ctx context.Context, pause time.Duration) bool {
	select {
	case <-time.After(pause):
		return ctx.Err() == nil
	case <-ctx.Done():
		return false
	}
}
