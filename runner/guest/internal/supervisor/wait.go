//go:build linux && (amd64 || arm64)

package supervisor

import (
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/stopwatch"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// pastTimeout counts every wait: the gateway has its own timer, which also kills a program that floods a slow connection with output.
func (e *execution) pastTimeout(started time.Time) bool {
	return e.program.TimeoutMS > 0 && time.Since(started) >= wire.Milliseconds(e.program.TimeoutMS)
}

func (e *execution) timeLeft(clock *stopwatch.Stopwatch) time.Duration {
	if e.program.TimeoutMS == 0 {
		return maxSampleInterval // an older gateway enforces the limit alone
	}
	return wire.Milliseconds(e.program.TimeoutMS) - clock.Elapsed()
}

// wait reports whether the program ended by itself, rather than having to be killed.
func (e *execution) wait(clock *stopwatch.Stopwatch, m *cpuMeter, cpuLimit time.Duration) bool {
	sample, timeout := time.NewTimer(firstSampleDelay), time.NewTimer(e.timeLeft(clock))
	defer sample.Stop()
	defer timeout.Stop()
	reportCPU := sync.OnceFunc(func() { e.stream.Note(nil) })
	var cellDone chan struct{}
	if e.cell != nil {
		cellDone = e.cell.done
	}
	for {
		select {
		case <-e.job.exited:
			return true
		case <-cellDone:
			return true
		case <-e.stream.Flagged():
			return false
		case <-e.stream.Done():
			return false
		case note := <-e.stream.Notes():
			var c wire.Control
			if wire.Decode(note, &c) == nil {
				e.control(c)
			}
		case <-timeout.C:
			left := e.timeLeft(clock)
			if left <= 0 {
				return false
			}
			timeout.Reset(max(left, minSampleInterval))
		case <-sample.C:
			switch {
			case m.sample() < cpuLimit:
				sample.Reset(m.pause(cpuLimit))
			case e.program.HostCPU:
				reportCPU()
				sample.Reset(maxSampleInterval)
			default:
				return false
			}
		}
	}
}

func (e *execution) control(c wire.Control) {
	if e.program.TTY && (c.Rows > 0 || c.Cols > 0) {
		e.stdio.resize(uint16(c.Rows), uint16(c.Cols))
		e.gvisor.resized(e.stdio.out, e.job.pid)
	}
	switch {
	case c.Signal <= 0 || c.Signal > lastSignal:
	case e.cell != nil:
		go e.signalCell(unix.Signal(c.Signal))
	default:
		e.processes.signal(e.job, unix.Signal(c.Signal))
	}
}
