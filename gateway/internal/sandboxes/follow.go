package sandboxes

import (
	"context"
	"math/rand/v2"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// Linux gives no process an id as high as firstNumber, so a number that reaches "kill" in the sandbox hits nothing.
const firstNumber = 1<<22 + 1

// nextNumber begins at random, so that a number from before a restart is unlikely to name a new process.
func (sb *Sandbox) nextNumber() uint32 {
	sb.lastNumber.CompareAndSwap(0, firstNumber+rand.Uint32N(1<<30))
	return sb.lastNumber.Add(1)
}

// StartProcess starts an exec in the background, and returns a cursor on all its output, which the caller closes.
func (s *Service) StartProcess(ctx context.Context, who admission.Caller, id string, body client.Request) (e *Exec, cursor *Cursor, err error) {
	body.Background = true
	_, err = s.Exec(ctx, who, id, body, Observer{admitted: func(admitted *Exec) { e, cursor = admitted, admitted.followed.output.open(true, true) }})
	if err != nil && cursor != nil {
		cursor.Close()
	}
	return e, cursor, err
}

// RunningProcesses returns those that have not ended, oldest first.
func (sb *Sandbox) RunningProcesses() (running []*Exec) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	for _, e := range sb.execs {
		if e.followed != nil && e.Running() {
			running = append(running, e)
		}
	}
	return running
}

// RunningProcess returns the one of [Sandbox.RunningProcesses] that has this [Exec.Number].
func (sb *Sandbox) RunningProcess(number uint32) (*Exec, error) {
	for _, e := range sb.RunningProcesses() {
		if e.Number() == number {
			return e, nil
		}
	}
	return nil, errNotRunning(number)
}

func errNotRunning(number uint32) error {
	return problem.New(http.StatusNotFound, "process_not_found", "the sandbox has no running process with the number %d", number)
}

// Number stands for a process in a protocol that wants a process id. It is not the id in the container.
func (e *Exec) Number() uint32 { return e.followed.number }

// WorkDir is the folder in which a process started.
func (e *Exec) WorkDir() string { return e.followed.workDir }

// Follow returns a cursor on what a running process writes from now on. The caller closes it.
func (e *Exec) Follow() (*Cursor, error) {
	// A process is done before the end of its output is marked, so this cursor cannot miss that mark.
	cursor := e.followed.output.open(false, true)
	if closed(e.done) {
		cursor.Close()
		return nil, errNotRunning(e.Number())
	}
	return cursor, nil
}
