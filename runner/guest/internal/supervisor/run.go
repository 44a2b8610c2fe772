//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/stopwatch"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// flagDelay is how long the flag that a program has ended may wait, so that it shares a write with the result.
const flagDelay = 10 * time.Millisecond

// minReaderWait is the shortest wait to send output that is attributed to its reader, and not to the connection.
const minReaderWait = 20 * time.Millisecond

// execution is a program that has been started.
type execution struct {
	*supervisor
	stream  *wire.Stream
	program *wire.Program
	job     *job
	stdio   *stdio
}

func (s *supervisor) run(stream *wire.Stream, p *wire.Program) error {
	if len(p.Args) == 0 {
		return wire.FailedInvalid
	}
	e := &execution{supervisor: s, stream: stream, program: p}
	exit, err := e.execute()
	if p.Main {
		s.takePrimed(nil)
		s.processes.drain(anyJob)
	}
	if p.Last && e.job != nil {
		// The container's removal may be queued, so kill the job now. The pause lets the result be sent first.
		time.AfterFunc(10*time.Millisecond, func() { s.processes.kill(e.job) })
	}
	if fault, ok := errors.AsType[*notRunnable](err); ok {
		exit, err = wire.Exit{Code: fault.code}, e.reportNotRunnable(fault)
	}
	if err != nil {
		return err
	}
	if err := stream.Queue(wire.KindExit, wire.Encode(&exit)); err != nil {
		return err
	}
	if err := s.disk.collect(stream, runner.Workspace, p); err != nil {
		return err
	}
	return stream.Queue(wire.KindOK, nil)
}

// execute places the files, runs the program, and removes its script.
func (e *execution) execute() (wire.Exit, error) {
	p := e.program
	for _, name := range p.Files {
		if _, err := e.disk.receive(e.stream, &wire.Entry{Path: name, KeepMode: true}); err != nil {
			return wire.Exit{}, err
		}
	}
	if p.Script != "" {
		made, err := e.disk.receive(e.stream, &wire.Entry{Path: p.Script})
		if err != nil {
			return wire.Exit{}, err
		}
		defer e.disk.remove(p.Script, made)
	}
	oomKills := e.cgroup.oomKills.read()
	if err := e.start(); err != nil {
		return wire.Exit{}, err
	}
	exit := e.supervise()
	// A shell reports the kill of its child as 128 plus the signal.
	killed := exit.Signal == int64(unix.SIGKILL) || exit.Code == 128+int64(unix.SIGKILL)
	if !exit.CPULimit && !exit.TimedOut && (exit.Code != 0 || exit.Signal != 0) {
		exit.OutOfMemory = killed && e.cgroup.oomKills.read() > oomKills || e.gvisor.overMemory(exit.PeakBytes)
	}
	return exit, nil
}

func (e *execution) start() (err error) {
	if warm := e.takePrimed(e.program); warm != nil {
		e.job, e.stdio = warm.job, warm.stdio
		return nil
	}
	if e.stdio, err = newStdio(e.program.TTY); err != nil {
		return err
	}
	if first := e.program.First; e.program.TTY && (first.Rows > 0 || first.Cols > 0) {
		e.stdio.resize(uint16(first.Rows), uint16(first.Cols))
	}
	if e.job, err = e.processes.start(e.program, e.stdio); err == nil {
		// Should another program stop the child before its exec, the gateway's
		// kill goes unconfirmed and ends the sandbox.
		if err = e.job.awaitExec(e.program); err != nil {
			e.processes.forget(e.job)
		}
	}
	if err != nil {
		e.stdio.close()
	}
	return err
}

func (e *execution) announce() {
	if e.program.Announce {
		_ = e.stream.Send(wire.KindStarted, nil) // a closed stream is noticed later
	}
}

// reportNotRunnable reports a command that cannot run, as a shell would.
func (e *execution) reportNotRunnable(fault *notRunnable) error {
	e.announce()
	e.stream.Flag()
	if e.program.TTY {
		return e.stream.Queue(wire.KindStdout, []byte("sallyport: "+fault.message+"\r\n"))
	}
	return e.stream.Queue(wire.KindStderr, []byte("sallyport: "+fault.message+"\n"))
}

// supervise returns when the program has ended and its output has been queued.
func (e *execution) supervise() wire.Exit {
	e.announce()
	e.control(wire.Control{Signal: e.program.First.Signal})
	if e.program.Stdin {
		go e.stdio.feed(e.stream)
	} else {
		e.stdio.endInput()
	}
	started, clock := time.Now(), stopwatch.Start(minReaderWait, wire.Milliseconds(e.program.OutputWaitMS))
	finishOutput := e.stdio.relay(e.stream, clock)
	limit := wire.Milliseconds(e.program.CPUTimeMS) + e.job.startupCPU
	m := &cpuMeter{processes: e.processes, job: e.job, container: e.cgroup.cpu}

	exited := e.wait(clock, m, limit)
	// This counts every wait: the gateway has its own timer, which also kills a program that floods a slow connection with output.
	timedOut := !exited && e.program.TimeoutMS > 0 && time.Since(started) >= wire.Milliseconds(e.program.TimeoutMS)
	e.processes.mu.Lock()
	overLimit := !e.program.HostCPU && max(m.used, e.job.cpu) >= limit
	e.processes.mu.Unlock()
	if !exited || overLimit {
		e.processes.kill(e.job)
		e.stream.Flag()
		e.stream.Flush()
		<-e.job.exited
		e.processes.drain(e.job.owns)
	} else {
		e.stream.Flag()
		defer time.AfterFunc(flagDelay, e.stream.Flush).Stop() // the output ahead of the result may be waiting for its reader
		if e.program.HostCPU && !e.program.Last {
			// The gateway stops measuring here, so what is left in the background needs the kernel's limit.
			e.processes.setLimit(e.job, unix.RLIMIT_CPU, cpuRlimit(limit))
		}
	}
	e.processes.forget(e.job)
	e.stdio.endInput()
	finishOutput()

	used := max(max(m.used, e.job.cpu)-e.job.startupCPU, 0)
	exit := wire.Exit{CPUMicros: used.Microseconds(), PeakBytes: e.job.peakBytes, CPULimit: overLimit, TimedOut: timedOut}
	if status := e.job.status; status.Signaled() {
		exit.Signal = int64(status.Signal())
	} else {
		exit.Code = int64(status.ExitStatus())
	}
	return exit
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
	for {
		select {
		case <-e.job.exited:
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
	if c.Signal > 0 && c.Signal <= lastSignal {
		e.processes.signal(e.job, unix.Signal(c.Signal))
	}
}
