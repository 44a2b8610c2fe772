//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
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
	user    *account
	// cells and cell are nil for any other program.
	cells *cells
	cell  *cell
}

func (s *supervisor) run(stream *wire.Stream, p *wire.Program) error {
	if len(p.Args) == 0 || (len(p.Modes) > 0 && len(p.Modes) != len(p.Files)) {
		return wire.FailedInvalid
	}
	who, err := s.disk.userOf(p)
	if err != nil {
		return err
	}
	e := &execution{supervisor: s, stream: stream, program: p, user: who}
	exit, err := e.execute()
	if p.Main {
		s.discardPrimed()
		s.processes.drain(anyJob)
	}
	if p.Last && e.job != nil {
		// The container's removal may be queued, so kill the job now. The pause lets the result be sent first.
		time.AfterFunc(10*time.Millisecond, func() { s.processes.kill(e.job) })
	}
	if fault, ok := errors.AsType[*notRunnable](err); ok {
		exit, err = wire.Exit{Code: fault.code}, e.reportNotRunnable(fault)
		if p.Cell {
			exit.Interpreter = wire.InterpreterNotRunnable
		}
	}
	if err != nil {
		return err
	}
	s.flusher.now()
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
	start, supervise := e.start, e.supervise
	if p.Cell {
		var err error
		if e.cells, err = e.contexts.acquire(p.Context, e.user); err != nil {
			return wire.Exit{}, err
		}
		defer e.contexts.release(p.Context)
		if p.EndContext {
			e.discardKernel()
			e.cells.kernel = nil
			return wire.Exit{Interpreter: wire.InterpreterEnded}, nil
		}
		start, supervise = e.startCell, e.superviseCell
	}
	for i, name := range p.Files {
		entry := &wire.Entry{Path: name, KeepMode: true}
		if len(p.Modes) > 0 && p.Modes[i] != 0 {
			entry.Mode, entry.KeepMode = p.Modes[i], false
		}
		if _, err := e.disk.receive(e.stream, entry, e.user); err != nil {
			return wire.Exit{}, err
		}
	}
	if p.Script != "" {
		made, err := e.disk.receive(e.stream, &wire.Entry{Path: p.Script}, e.user)
		if err != nil {
			return wire.Exit{}, err
		}
		defer e.disk.removeScript(p.Script, made)
	}
	oomKills := e.cgroup.oomKills.read()
	if err := start(); err != nil {
		return wire.Exit{}, err
	}
	exit := supervise()
	if p.Cell && exit.Interpreter != wire.InterpreterEnded {
		return exit, nil
	}
	// A shell reports the kill of its child as 128 plus the signal.
	killed := exit.Signal == int64(unix.SIGKILL) || exit.Code == 128+int64(unix.SIGKILL)
	if !exit.CPULimit && !exit.TimedOut && (exit.Code != 0 || exit.Signal != 0) {
		exit.OutOfMemory = killed && e.cgroup.oomKills.read() > oomKills || e.gvisor.overMemory(exit.PeakBytes)
	}
	return exit, nil
}

func (e *execution) start() (err error) {
	if warm := e.takePrimed(e.program, e.user); warm != nil {
		e.job, e.stdio = warm.job, warm.stdio
		return nil
	}
	if e.stdio, err = newStdio(e.program.TTY); err != nil {
		return err
	}
	if first := e.program.First; e.program.TTY && (first.Rows > 0 || first.Cols > 0) {
		e.stdio.resize(uint16(first.Rows), uint16(first.Cols))
	}
	if e.job, err = e.processes.start(e.program, e.user, e.stdio); err == nil {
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
	timedOut := !exited && e.pastTimeout(started)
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
	exit.Code, exit.Signal = e.job.ending()
	return exit
}
