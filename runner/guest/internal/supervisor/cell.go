//go:build linux && (amd64 || arm64)

package supervisor

import (
	_ "embed"
	"encoding/binary"
	"errors"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/stopwatch"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

//go:embed kernel.py
var kernelSource []byte

// kernelLoader takes the source from stdin, which is then at its end. On the command line it would fill the output of ps.
const kernelLoader = `exec(compile(open(0,"rb",closefd=False).read(),"<kernel>","exec"),{"__name__":"kernel"})`

// interruptGrace is how long an interrupted cell has to stop, before its interpreter is killed.
const interruptGrace = 2 * time.Second

// wakeSignal does nothing in the kernel but end a blocking call, and is ignored by default.
const (
	wakeSignal     = unix.SIGURG
	firstWakePause = 20 * time.Millisecond
)

// A reply is one of these, and then a byte that holds the exit code.
const (
	replyBegun = 'B'
	replyDone  = 'D'
)

// maxContexts bounds the lasting interpreters of one sandbox.
const maxContexts = 32

// contexts are the sandbox's lasting interpreters.
type contexts struct {
	mu     sync.Mutex
	byName map[string]*cells
}

// cells is one lasting interpreter. It is busy for the whole of a cell, which alone may then use it.
type cells struct {
	busy   bool
	kernel *kernel
}

// kernel is a Python that runs kernel.py.
type kernel struct {
	job               *job
	stdio             *stdio
	requests, replies *pipe
	user              *account
}

// cell is one request to the kernel.
type cell struct {
	state wire.Interpreter
	// begun is closed when a signal would reach the code, done when code is set, and over when the run has ended in any way.
	begun, done, over chan struct{}
	code              int64
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// acquire refuses a cell that would run beside another of its context, or as another user than it was admitted for.
func (c *contexts) acquire(name string, who *account) (*cells, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	found := c.byName[name]
	switch {
	case found == nil && len(c.byName) >= maxContexts, found != nil && found.busy:
		return nil, wire.FailedBusy
	case found == nil:
		found = &cells{}
	case !isClosed(found.kernel.job.exited) && !found.kernel.user.sameIDs(who):
		return nil, wire.FailedOtherUser
	}
	if c.byName == nil {
		c.byName = map[string]*cells{}
	}
	found.busy, c.byName[name] = true, found
	return found, nil
}

// release forgets a context that has no interpreter.
func (c *contexts) release(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.byName[name].busy = false; c.byName[name].kernel == nil {
		delete(c.byName, name)
	}
}

// discardKernel ends the context's interpreter, if it has one.
func (e *execution) discardKernel() {
	if old := e.cells.kernel; old != nil {
		e.endKernel(old)
		old.close()
	}
}

func (e *execution) startCell() error {
	e.discardPrimed()
	state := wire.InterpreterKept
	if k := e.cells.kernel; k == nil {
		state = wire.InterpreterStarted
	} else if isClosed(k.job.exited) {
		state = wire.InterpreterRestarted
	}
	if state != wire.InterpreterKept {
		e.discardKernel() // it stays in place until another has started, so that the loss is reported
		k, err := e.startKernel()
		if err != nil {
			return err
		}
		e.cells.kernel = k
	}
	e.job, e.stdio = e.cells.kernel.job, e.cells.kernel.stdio
	e.cell = &cell{state: state, begun: make(chan struct{}), done: make(chan struct{}), over: make(chan struct{})}
	return nil
}

func (e *execution) startKernel() (k *kernel, err error) {
	// A resource limit on CPU time would count all cells together, and could not be raised again.
	p := &wire.Program{
		Args: slices.Concat(e.program.Args, []string{"-c", kernelLoader}), Env: e.program.Env,
		WorkDir: e.program.WorkDir, OpenFiles: e.program.OpenFiles, User: e.program.User,
	}
	k = &kernel{user: e.user}
	if k.stdio, err = newStdio(false); err != nil {
		return nil, err
	}
	var errs [3]error
	k.requests, errs[0] = k.stdio.addPipe(true)
	k.replies, errs[1] = k.stdio.addPipe(false)
	k.stdio.displays, errs[2] = k.stdio.addPipe(false)
	if err = errors.Join(errs[:]...); err == nil {
		k.job, err = e.processes.start(p, e.user, k.stdio)
	}
	if err == nil {
		if err = k.job.awaitExec(p); err != nil {
			e.processes.forget(k.job)
		}
	}
	if err != nil {
		k.close()
		return nil, err
	}
	go func() {
		_, _ = k.stdio.in.Write(kernelSource) // fails only if the interpreter has ended
		k.stdio.endInput()
	}()
	return k, nil
}

// endKernel kills the interpreter and all that its cells started.
func (e *execution) endKernel(k *kernel) {
	e.processes.kill(k.job)
	<-k.job.exited
	e.processes.drain(k.job.owns)
	e.processes.forget(k.job)
}

func (k *kernel) close() {
	k.stdio.close()
	for _, p := range []*pipe{k.requests, k.replies} {
		if p != nil {
			_ = p.Close()
		}
	}
}

// ask hands a cell over and follows the replies. If they stop, the interpreter's end or a limit ends the cell.
func (k *kernel) ask(c *cell, p *wire.Program) {
	var request []byte
	for _, field := range []string{p.Context, strings.Join(p.Env, "\x00"), p.Code} {
		request = append(binary.BigEndian.AppendUint32(request, uint32(len(field))), field...)
	}
	if _, err := k.requests.Write(request); err != nil {
		return
	}
	for reply := make([]byte, 2); ; {
		_, err := io.ReadFull(k.replies, reply)
		switch {
		case err == nil && reply[0] == replyBegun && !isClosed(c.begun):
			close(c.begun)
		case err == nil && reply[0] == replyDone:
			c.code = int64(reply[1])
			close(c.done)
			return
		default:
			return
		}
	}
}

// signalCell waits for the code to begin, since the kernel ignores an interrupt between cells.
func (e *execution) signalCell(sig unix.Signal) {
	if sig != unix.SIGKILL {
		select {
		case <-e.cell.begun:
		case <-e.cell.over:
		}
	}
	if !isClosed(e.cell.done) && !isClosed(e.cell.over) {
		e.processes.signalGroup(e.job, sig)
		go e.wakeKernel()
	}
}

// wakeKernel ends the blocking call that the code may have begun just after Python noted a signal, and before it acted on it.
// Sending that signal again would interrupt the code's own clean-up.
func (e *execution) wakeKernel() {
	for pause := firstWakePause; pause < interruptGrace; pause *= 4 {
		select {
		case <-e.cell.over:
			return
		case <-time.After(pause):
			e.processes.signalMainThread(e.job, wakeSignal)
		}
	}
}

// interrupt returns when the cell has stopped, or has had its time to.
func (e *execution) interrupt() {
	grace := time.After(interruptGrace)
	for begun := e.cell.begun; ; begun = nil {
		select {
		case <-begun:
			e.signalCell(unix.SIGINT)
			continue
		case <-e.cell.done:
		case <-e.job.exited:
		case <-grace:
		}
		return
	}
}

// superviseCell returns when the cell has ended and its output has been queued.
func (e *execution) superviseCell() wire.Exit {
	k, c := e.cells.kernel, e.cell
	defer close(c.over)
	e.announce()
	started, clock := time.Now(), stopwatch.Start(minReaderWait, wire.Milliseconds(e.program.OutputWaitMS))
	finishOutput := e.stdio.relay(e.stream, clock)
	m := &cpuMeter{processes: e.processes, job: e.job, container: e.cgroup.cpu}
	before := m.sample()
	limit := wire.Milliseconds(e.program.CPUTimeMS) + before
	go k.ask(c, e.program)
	e.control(wire.Control{Signal: e.program.First.Signal})

	ended := e.wait(clock, m, limit)
	exit := wire.Exit{Interpreter: c.state, TimedOut: !ended && e.pastTimeout(started)}
	if time.Since(started) >= clockTick/2 { // the counters cannot resolve less, and reading them would slow a small cell
		exit.CPULimit = m.sample() >= limit && !e.program.HostCPU
	}
	if !ended && !e.program.Last {
		e.interrupt()
		m.sample()
	}
	exit.CPUMicros = (m.used - before).Microseconds()
	alive := isClosed(c.done)
	if !alive {
		e.processes.kill(e.job)
	}
	e.stream.Flag()
	defer time.AfterFunc(flagDelay, e.stream.Flush).Stop() // the output ahead of the result may be waiting for its reader
	if alive {
		exit.Code = c.code
	} else {
		e.endKernel(k)
		defer k.close()
		e.cells.kernel = nil
		exit.Code, exit.Signal = e.job.ending()
		exit.Interpreter, exit.PeakBytes = wire.InterpreterEnded, e.job.peakBytes
	}
	finishOutput()
	return exit
}
