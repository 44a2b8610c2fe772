package sandboxes

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
)

// Describe is for an exec that [Service.Process] returned.
func (e *Exec) Describe() client.Process {
	f := e.followed
	process := client.Process{ID: e.ID, State: stateRunning, Command: f.command, TTY: f.tty, StartedAt: f.started.UTC()}
	if closed(e.done) {
		process.State, process.Result = stateEnded, &f.result
	}
	return process
}

// Processes lists the processes of one of the caller's sandboxes, oldest first.
func (s *Service) Processes(ctx context.Context, who admission.Caller, id string) (client.ProcessList, error) {
	sb, _, err := s.open(ctx, who, id)
	if err != nil {
		return client.ProcessList{}, err
	}
	sb.mu.Lock()
	execs := slices.Clone(sb.execs)
	sb.mu.Unlock()
	list, size := client.ProcessList{Processes: []client.Process{}, Resumed: sb.notice(true)}, 0
	for _, e := range execs {
		list.Processes, size = append(list.Processes, e.Describe()), size+e.cost
	}
	return list, ReserveResponse(ctx, who, int64(size))
}

// Process returns a process of one of the caller's sandboxes.
func (s *Service) Process(ctx context.Context, who admission.Caller, id, process string) (*Exec, error) {
	sb, err := s.Sandbox(ctx, who.Name, id)
	if err != nil {
		return nil, err
	}
	if e := sb.findExec(process); e != nil {
		return e, nil
	}
	why := "it may have ended long ago"
	if s := sb.State(); s.hasDisk() {
		why += ", or with the gateway: a restart keeps the sandbox's files, and ends its processes"
	}
	return nil, problem.New(http.StatusNotFound, "process_not_found", "the sandbox has no process with that id; %s", why)
}

// readBytes is about the most output that one read returns.
const readBytes = 256 << 10

// OutputQuery asks for a process's output from an offset.
type OutputQuery struct {
	Offset int64
	// Wait is how long to wait for some, or for the process's end, if there is none yet.
	Wait time.Duration
	// Bytes, unless 0, is about the most to return.
	Bytes int64
}

// Output returns a part of the process's output.
func (e *Exec) Output(ctx context.Context, who admission.Caller, query OutputQuery) (client.ProcessOutput, error) {
	offset, wait, limit := query.Offset, query.Wait, cmp.Or(query.Bytes, readBytes)
	// In this order, output that is complete is never missing its end.
	done, part := closed(e.done), e.followed.output.readAt(offset, limit)
	if offset < 0 || offset > part.total {
		return client.ProcessOutput{}, problem.Invalid("offset", "want a number from 0 to %d, which is all that the process has written", part.total)
	}
	if !done && part.to == offset && wait > 0 {
		if err := e.await(ctx, who, part.written, wait); err != nil {
			return client.ProcessOutput{}, err
		}
		done, part = closed(e.done), e.followed.output.readAt(offset, limit)
	}
	output := client.ProcessOutput{Offset: part.from, NextOffset: part.to, Complete: done && part.to == part.total, Process: e.Describe()}
	output.Stdout, output.StdoutEncoding = client.Encode(part.streams[Stdout])
	output.Stderr, output.StderrEncoding = client.Encode(part.streams[Stderr])
	return output, ReserveResponse(ctx, who, part.to-part.from)
}

// Wait describes the process once it has ended, or after a time-out unless that is 0.
func (e *Exec) Wait(ctx context.Context, who admission.Caller, timeout time.Duration) (client.Process, error) {
	err := e.await(ctx, who, e.done, timeout)
	return e.Describe(), err
}

func (e *Exec) await(ctx context.Context, who admission.Caller, event <-chan struct{}, timeout time.Duration) error {
	ctx, stream, err := e.Sandbox.OpenStream(ctx, who.Principal, false)
	if err != nil {
		return err
	}
	defer stream.Close()
	var over <-chan time.Time
	if timeout > 0 {
		over = time.After(timeout)
	}
	select {
	case <-event:
	case <-over:
	case <-ctx.Done():
		return ctx.Err()
	}
	return nil
}

// Send queues input, which is recorded before the program can read it. It waits while the program is far behind.
func (e *Exec) Send(ctx context.Context, input client.ProcessInput) error {
	data, err := request.DecodeBytes("/data", "/encoding", input.Data, input.Encoding)
	switch {
	case err != nil:
		return err
	case !e.followed.stdin:
		return problem.New(http.StatusConflict, "stdin_closed", "the process takes no further input; start it with stream_stdin")
	case len(data) > 0:
		err = e.Input.Write(ctx, data)
	}
	if errors.Is(err, io.ErrClosedPipe) {
		return problem.New(http.StatusConflict, "stdin_closed", "the process has ended, or its input was closed")
	}
	if err == nil && input.Close {
		e.Input.End()
	}
	return err
}

// Signal sends a signal to the process. SIGKILL ends its descendants too, and returns when they are gone.
func (e *Exec) Signal(ctx context.Context, body client.ProcessSignal) error {
	signal, err := ParseSignal("/signal", body.Signal, SIGTERM)
	switch {
	case err != nil:
		return err
	case closed(e.done):
		return problem.New(http.StatusConflict, "process_ended", "the process has ended")
	}
	if err = e.control(runner.Control{Signal: signal}); err == nil && signal == SIGKILL {
		err = e.wait(ctx)
	}
	return err
}

// SetTerminal is [Process.Resize] for a body of REST or MCP.
func (e *Exec) SetTerminal(size client.TerminalSize) error {
	switch {
	case !e.followed.tty:
		return problem.New(http.StatusConflict, "no_terminal", "the process has no terminal; start it with tty")
	case size.Rows == 0 || size.Cols == 0:
		return problem.Invalid("/rows", "give rows and cols, each at least 1")
	}
	return e.Resize(TerminalSize{size.Rows, size.Cols})
}
