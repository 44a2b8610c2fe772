package cli

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"sync"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"
	"golang.org/x/term"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// attachment joins this program's input, signals and terminal to a process in a sandbox.
type attachment struct {
	process
	tty bool
	// decided is closed once the process has its id.
	decided chan struct{}
	// stop drops the stream, which ends the process.
	stop context.CancelCauseFunc
	// resizing keeps an older size from overtaking a newer one.
	resizing sync.Mutex
}

// attach runs a program in the foreground, and sends it standard input as that comes.
func (a *app) attach(cmd *cobra.Command, gateway *client.Client, sandbox string, request client.Request) (client.Response, error) {
	// While these are caught, none can leave the terminal raw.
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, unix.SIGINT, unix.SIGTERM, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE, unix.SIGWINCH)
	defer signal.Stop(signals)
	if err := cmd.Context().Err(); err != nil {
		return client.Response{}, err
	}
	ctx, stop := context.WithCancelCause(context.WithoutCancel(cmd.Context()))
	defer stop(nil)
	at := &attachment{process: process{gateway: gateway, sandbox: sandbox}, tty: request.TTY, decided: make(chan struct{}), stop: stop}
	go at.relaySignals(ctx, signals)

	stream, restore := passThrough(cmd), func() {}
	defer func() { restore() }()
	var stdout, stderr bytes.Buffer
	if a.json {
		stream.Stdout, stream.Stderr = &stdout, &stderr
	}
	printWarnings := stream.Decided
	stream.Decided = func(decision client.Decision) {
		printWarnings(decision)
		if at.id != "" {
			return
		}
		at.id = decision.ID
		close(at.decided)
		restore = at.makeRaw()
		go at.relayInput(ctx, cmd.InOrStdin())
	}
	if request.TTY {
		request.TTYSize = terminalSize()
	}
	response, err := gateway.ExecStream(ctx, sandbox, request, stream)
	if err != nil && ctx.Err() != nil {
		return response, context.Cause(ctx)
	}
	if result := response.Result; result != nil {
		result.Stdout, result.StdoutEncoding = client.Encode(stdout.Bytes())
		result.Stderr, result.StderrEncoding = client.Encode(stderr.Bytes())
	}
	return response, err
}

// makeRaw has the local terminal, if there is one, leave keys and echo to the program's. It returns the way back.
func (at *attachment) makeRaw() (restore func()) {
	fd := int(os.Stdin.Fd())
	if !at.tty || !term.IsTerminal(fd) {
		return func() {}
	}
	before, err := term.MakeRaw(fd)
	if err != nil {
		at.stop(fmt.Errorf("setting up the terminal: %w", err))
		return func() {}
	}
	return func() { _ = term.Restore(fd, before) }
}

// relayInput stops the program if its input breaks off, so that it does not take a part for the whole.
func (at *attachment) relayInput(ctx context.Context, stdin io.Reader) {
	at.resize(ctx) // the window may have changed since the request
	if err := at.send(ctx, stdin, true); err != nil && !inputUnwanted(err) {
		at.stop(fmt.Errorf("sending standard input: %w", err))
	}
}

// inputUnwanted reports whether input failed because the program had ended, or closed it.
func inputUnwanted(err error) bool {
	return hasCode(err, "process_ended", "stdin_closed", "sandbox_ended")
}

func (at *attachment) relaySignals(ctx context.Context, signals <-chan os.Signal) {
	for interrupted := false; ; {
		select {
		case <-ctx.Done():
			return
		case received := <-signals:
			switch {
			case received == unix.SIGPIPE: // the write fails too
			case received == unix.SIGWINCH:
				go at.resize(ctx)
			case received == unix.SIGINT && !interrupted && at.started():
				interrupted = true
				go at.interrupt(ctx)
			default:
				at.stop(exit{exitSignalBase + int(received.(unix.Signal)), errors.New("interrupted; the program is stopped")})
			}
		}
	}
}

func (at *attachment) started() bool {
	select {
	case <-at.decided:
		return true
	default:
		return false
	}
}

func (at *attachment) interrupt(ctx context.Context) {
	if err := at.gateway.SignalProcess(ctx, at.sandbox, at.id, "SIGINT"); err != nil && !inputUnwanted(err) {
		at.stop(err)
	}
}

// resize gives the program's terminal the size of the local one. A failure leaves it usable, at its old size.
func (at *attachment) resize(ctx context.Context) {
	if !at.tty || !at.started() {
		return
	}
	at.resizing.Lock()
	defer at.resizing.Unlock()
	if size := terminalSize(); size.Rows > 0 {
		_ = at.gateway.ResizeProcess(ctx, at.sandbox, at.id, size)
	}
}

// terminalSize returns the size of the local terminal, or zero if there is none.
func terminalSize() client.TerminalSize {
	for _, file := range []*os.File{os.Stdout, os.Stdin} {
		if cols, rows, err := term.GetSize(int(file.Fd())); err == nil && rows > 0 && cols > 0 {
			return client.TerminalSize{Rows: uint16(rows), Cols: uint16(cols)}
		}
	}
	return client.TerminalSize{}
}
