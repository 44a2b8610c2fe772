package guest

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/glob"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

const (
	maxSignal = 64
	// Larger figures are protocol violations.
	maxCPUMicros = 1 << 50
	maxPeakBytes = 1 << 50

	detailUndelivered = "the program's output could not be delivered"
)

// receive follows the run to its end.
func (r *run) receive() (runner.Result, error) {
	stdout, stderr, displays := r.outputs()
	for first := true; ; first = false {
		f, err := r.stream.Receive()
		switch {
		case err != nil:
			return r.resultWithoutGuest(err), nil
		case f.Kind == wire.KindFailure && first:
			return runner.Result{}, r.client.failure(f)
		case f.Kind == wire.KindStarted && first && r.io.Started != nil:
			r.callUntimed(r.io.Started)
		case f.Kind == wire.KindStdout:
			r.write(stdout, f.Payload)
		case f.Kind == wire.KindStderr && !r.program.TTY:
			r.write(stderr, f.Payload)
		case f.Kind == wire.KindDisplay && r.program.Cell:
			r.write(displays, f.Payload)
		default:
			return r.finish(f), nil
		}
	}
}

func within(n, most int64) bool { return 0 <= n && n <= most }

func (r *run) finish(f wire.Frame) runner.Result {
	var exit wire.Exit
	if err := r.client.decode(f, wire.KindExit, &exit); err != nil {
		return r.resultWithoutGuest(err)
	}
	if !within(exit.Code, 255) || !within(exit.Signal, maxSignal) || !r.possibleInterpreter(exit.Interpreter) ||
		!within(exit.CPUMicros, maxCPUMicros) || !within(exit.PeakBytes, maxPeakBytes) {
		return r.resultWithoutGuest(r.client.violation("an impossible exit"))
	}
	if r.hostCPU != nil {
		r.correctCPU(&exit)
	}
	r.correctUsage(&exit)
	files, err := r.collect()
	if errors.Is(err, runner.ErrDead) {
		return r.resultWithoutGuest(err)
	}
	result := r.resultOf(exit)
	result.Files = files
	if err != nil && result.Status == runner.StatusExited {
		result.ExitCode = 0
		result.Status, result.Detail = runner.StatusFailed, "the files to collect could not all be read"
		if errors.Is(err, errTooLarge) {
			result.Status = runner.StatusOutputLimit
			result.Detail = fmt.Sprintf("the files to collect pass the limit of %d bytes or %d files",
				r.program.Limits.CollectBytes, wire.MaxCollected)
		}
	}
	if r.program.EndContext {
		result.Interpreter = runner.InterpreterEnded // as was asked, so there is nothing to explain
	} else {
		describeInterpreter(&result, exit.Interpreter)
	}
	return result
}

// clientResult returns the part of the result that does not come from the guest.
func (r *run) clientResult() runner.Result {
	r.mu.Lock()
	defer r.mu.Unlock()
	return runner.Result{Status: r.status, Detail: r.detail, Duration: cmp.Or(r.ended, time.Now()).Sub(r.began)}
}

// resultOf builds the result. If the client stopped the program, its reason overrides the guest's report.
func (r *run) resultOf(exit wire.Exit) runner.Result {
	result := r.clientResult()
	result.CPUTime, result.PeakMemoryBytes = time.Duration(exit.CPUMicros)*time.Microsecond, exit.PeakBytes
	result.Signal = signalName(exit.Signal)
	r.mu.Lock()
	if r.reportLate && (exit.TimedOut || exit.CPULimit) {
		result.Status, result.Detail = "", ""
	}
	r.mu.Unlock()
	switch {
	case result.Status == runner.StatusCPULimit:
		result.Signal = "SIGXCPU"
	case result.Status != "":
	case exit.OutOfMemory:
		result.Status, result.Detail = runner.StatusOutOfMemory, "the program passed its memory limit"
	case exit.CPULimit:
		result.Status, result.Signal, result.Detail = runner.StatusCPULimit, "SIGXCPU", r.cpuLimitDetail()
	case exit.TimedOut:
		result.Status, result.Detail = runner.StatusTimeout, r.timeoutDetail()
	case exit.Signal != 0:
		result.Status, result.Detail = runner.StatusSignaled, "the program was ended by "+result.Signal
	default:
		result.Status, result.ExitCode = runner.StatusExited, int(exit.Code)
	}
	return result
}

// resultWithoutGuest ends the session, and returns the result of a run for which the guest sent none.
func (r *run) resultWithoutGuest(cause error) runner.Result {
	if errors.Is(cause, wire.ErrClosed) {
		cause = r.client.violation("a run without a result")
	}
	r.client.session.End(cause)
	result, counted := r.clientResult(), wire.Exit{OutOfMemory: true}
	r.correctUsage(&counted)
	result.CPUTime, result.PeakMemoryBytes = time.Duration(counted.CPUMicros)*time.Microsecond, counted.PeakBytes
	switch {
	case result.Status != "":
		result.Detail += ", and the sandbox has ended" + r.client.endSuffix()
	case errors.Is(r.client.session.Err(), errOutputUnread):
		result.Status, result.Detail = runner.StatusCancelled, detailUndelivered
	case errors.Is(r.client.session.Err(), errClosed):
		result.Status, result.Detail = runner.StatusCancelled, "the sandbox was closed while the program ran"
	case counted.OutOfMemory && r.client.outOfMemory():
		result.Status, result.Detail = runner.StatusOutOfMemory, r.client.outOfMemoryDetail()
	default:
		result.Status, result.Detail = runner.StatusFailed, "the sandbox ended while the program ran"+r.client.endSuffix()
	}
	if r.program.Cell {
		result.Interpreter = runner.InterpreterEnded
	}
	return result
}

// collect returns the files that arrived whole, also with an error.
func (r *run) collect() (files []runner.Collected, err error) {
	patterns, left, seen := glob.New(r.program.Collect), r.program.Limits.CollectBytes, map[string]bool{}
	for {
		f, err := r.nextResultFrame()
		if err != nil || f.Kind == wire.KindOK {
			return files, err
		}
		entry, err := r.client.entry(f)
		if err != nil {
			return nil, err
		}
		names := strings.Split(entry.Path, "/")
		invalid := len(names) > wire.MaxDepth || slices.ContainsFunc(names, func(name string) bool { return !validName(name) })
		if invalid || seen[entry.Path] || !patterns.Match(entry.Path) || entry.Size > left || len(files) == wire.MaxCollected {
			return nil, r.client.violation("a collected file that was not asked for")
		}
		if err := r.notifyCollecting(entry); err != nil {
			return files, err
		}
		content, err := r.readFile(entry.Size)
		if errors.Is(err, wire.ErrProtocol) {
			return nil, r.client.violation("a file's content is not as announced")
		}
		if err != nil {
			return files, err
		}
		seen[entry.Path], left = true, left-entry.Size
		files = append(files, runner.Collected{Path: entry.Path, Content: content})
	}
}

func (r *run) notifyCollecting(entry runner.Entry) (err error) {
	if r.io.Collecting != nil {
		r.callUntimed(func() { err = r.io.Collecting(entry.Size + int64(len(entry.Path))) })
	}
	if err != nil {
		r.stop(runner.StatusCancelled, detailUndelivered)
	}
	return err
}

// readFile allocates once. The content is shorter than size if the file shrank while it was sent.
func (r *run) readFile(size int64) ([]byte, error) {
	data, content := wire.Reader{Next: r.nextResultFrame}, make([]byte, size+1)
	for n := 0; n < len(content); {
		more, err := data.Read(content[n:])
		if n += more; errors.Is(err, io.EOF) {
			return content[:n], nil
		}
		if err != nil {
			return nil, err
		}
	}
	return nil, wire.ErrProtocol
}

func (r *run) nextResultFrame() (wire.Frame, error) {
	f, err := r.stream.Receive()
	switch {
	case errors.Is(err, wire.ErrClosed):
		return f, r.client.violation("half a result")
	case err != nil:
		return f, r.client.abandon(err)
	case f.Kind == wire.KindFailure:
		return f, r.client.failure(f)
	}
	return f, nil
}

// signalName uses Linux's numbers, whatever system the gateway runs on.
func signalName(number int64) string {
	const names = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT " +
		"CHLD CONT STOP TSTP TTIN TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"
	if number == 0 {
		return ""
	}
	if known := strings.Fields(names); number <= int64(len(known)) {
		return "SIG" + known[number-1]
	}
	return fmt.Sprintf("SIG%d", number)
}
