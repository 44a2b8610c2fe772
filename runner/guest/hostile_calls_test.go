package guest

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

type sandboxCall func(context.Context, runner.Sandbox) error

func move(ctx context.Context, s runner.Sandbox) error      { return s.Move(ctx, "a", "b") }
func remove(ctx context.Context, s runner.Sandbox) error    { return s.Remove(ctx, "a") }
func processes(ctx context.Context, s runner.Sandbox) error { _, err := s.Processes(ctx); return err }
func stats(ctx context.Context, s runner.Sandbox) error     { _, err := s.Stats(ctx); return err }
func dial(ctx context.Context, s runner.Sandbox) error      { _, err := s.Dial(ctx, 80); return err }

func TestVersion3CallsAgainstAHostileGuest(t *testing.T) {
	process := func(p wire.Process) wire.Frame { return frame(wire.KindProcess, &p) }
	counts := func(pause time.Duration) behaviour {
		return func(s *wire.Stream, _ *fakeHost) {
			for pid := int64(2); s.Send(wire.KindProcess, wire.Encode(&wire.Process{PID: pid, State: "S"})) == nil; pid++ {
				time.Sleep(pause)
			}
		}
	}
	silent, working, data := func(*wire.Stream, *fakeHost) {}, wire.Frame{Kind: wire.KindWorking}, wire.Frame{Kind: wire.KindData}
	usual, ok := process(wire.Process{PID: 2, State: "S"}), wire.Frame{Kind: wire.KindOK}
	for name, c := range map[string]struct {
		call sandboxCall
		act  behaviour
		want error
	}{
		"a slow move":            {move, after(20*time.Second, sends(working, ok)), nil},
		"an endless move":        {move, repeats(working, 5*time.Second), context.DeadlineExceeded},
		"a flood for a move":     {move, repeats(working, 0), runner.ErrDead},
		"data for a move":        {move, sends(data), runner.ErrDead},
		"work for a removal":     {remove, sends(working, ok), runner.ErrDead},
		"a usual process":        {processes, sends(usual, ok), nil},
		"a process twice":        {processes, sends(usual, usual, ok), runner.ErrDead},
		"an escape as a state":   {processes, sends(process(wire.Process{PID: 2, State: "\x1b"}), ok), runner.ErrDead},
		"no state":               {processes, sends(process(wire.Process{PID: 2}), ok), runner.ErrDead},
		"a negative user":        {processes, sends(process(wire.Process{PID: 2, State: "S", UID: -1}), ok), runner.ErrDead},
		"a time that overflows":  {processes, sends(process(wire.Process{PID: 2, State: "S", CPUMicros: 1 << 62}), ok), runner.ErrDead},
		"a long command":         {processes, sends(process(wire.Process{PID: 2, State: "S", Command: strings.Repeat("x", 513)}), ok), runner.ErrDead},
		"endless processes":      {processes, counts(0), errTooManyProcesses},
		"trickled processes":     {processes, counts(time.Second), runner.ErrDead},
		"negative memory":        {stats, sends(frame(wire.KindOK, &wire.Stats{MemoryBytes: -1})), runner.ErrDead},
		"no figures":             {stats, sends(ok), runner.ErrDead},
		"no answer to a dial":    {dial, silent, runner.ErrDead},
		"data before connecting": {dial, sends(data), runner.ErrDead},
		"a hard link in a list": {func(ctx context.Context, s runner.Sandbox) error { _, err := s.List(ctx, "x"); return err },
			sends(frame(wire.KindEntry, &wire.Entry{Path: "a", HardLink: "/b"}), ok), runner.ErrDead},
	} {
		t.Run(name, func(t *testing.T) {
			against(t, c.act, func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
				if err := c.call(t.Context(), sandbox); !errors.Is(err, c.want) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			})
		})
	}
}

type countingWriter struct{ bytes int }

func (w *countingWriter) Write(p []byte) (int, error) { w.bytes += len(p); return len(p), nil }

func TestCellsAndUncappedOutputAgainstAHostileGuest(t *testing.T) {
	display, full := wire.Frame{Kind: wire.KindDisplay, Payload: []byte("{}\n")}, wire.Frame{Kind: wire.KindStdout, Payload: make([]byte, wire.MaxPayload)}
	for name, c := range map[string]struct {
		cell   bool
		act    behaviour
		status runner.Status
		bytes  int
	}{
		"a display without a cell":      {false, sends(display), runner.StatusFailed, 0},
		"an interpreter without a cell": {false, exits(wire.Exit{Interpreter: wire.InterpreterKept}), runner.StatusFailed, 0},
		"a cell without an interpreter": {true, exits(wire.Exit{}), runner.StatusFailed, 0},
		"an unknown interpreter":        {true, exits(wire.Exit{Interpreter: 99}), runner.StatusFailed, 0},
		"endless displays":              {true, repeats(display, time.Second), runner.StatusOutputLimit, 10},
		"a flood after the end": {false, func(s *wire.Stream, h *fakeHost) { s.Flag(); repeats(full, 20*time.Millisecond)(s, h) },
			runner.StatusFailed, maxLateBytes},
	} {
		t.Run(name, func(t *testing.T) {
			against(t, c.act, func(t *testing.T, sandbox runner.Sandbox, host *fakeHost) {
				program, written := sample(), &countingWriter{}
				program.Cell, program.Limits.CutOutput = c.cell, true
				got, err := sandbox.Run(t.Context(), program, runner.IO{Stdout: written, Displays: written})
				synctest.Wait()
				if err != nil || got.Status != c.status || written.bytes != c.bytes || !host.destroyed.Load() || c.cell != (got.Interpreter == runner.InterpreterEnded) {
					t.Errorf("got %+v, %v and %d bytes; destroyed: %v", got, err, written.bytes, host.destroyed.Load())
				}
			})
		})
	}
}

func TestAnOlderGuestIsNotAskedForVersion3(t *testing.T) {
	runs := func(edit func(*runner.Program)) sandboxCall {
		return func(ctx context.Context, s runner.Sandbox) error {
			program := sample()
			edit(&program)
			_, err := s.Run(ctx, program, runner.IO{Stdout: io.Discard})
			return err
		}
	}
	puts := func(entry runner.Entry) sandboxCall {
		return func(ctx context.Context, s runner.Sandbox) error { return s.Put(ctx, entry, nil) }
	}
	synctest.Test(t, func(t *testing.T) {
		sandbox, _, err := connectTo(t, 3, exits(wire.Exit{}))
		if err != nil {
			t.Fatal(err)
		}
		if err := runs(func(p *runner.Program) { p.Cell, p.Context = true, "a" })(t.Context(), sandbox); !errors.Is(err, runner.ErrOldGuest) {
			t.Errorf("version 3: a cell in a context gave %v", err)
		}
	})
	for version := int64(wire.MinVersion); version < 3; version++ {
		synctest.Test(t, func(t *testing.T) {
			sandbox, _, err := connectTo(t, version, exits(wire.Exit{}))
			if err != nil {
				t.Fatal(err)
			}
			for name, call := range map[string]sandboxCall{
				"move": move, "remove": remove, "processes": processes, "stats": stats, "dial": dial,
				"user":      runs(func(p *runner.Program) { p.User = "0:0" }),
				"cell":      runs(func(p *runner.Program) { p.Cell = true }),
				"mode":      runs(func(p *runner.Program) { p.Files = []runner.File{{Path: "a", Mode: 0o755}} }),
				"owner":     puts(runner.Entry{Path: "a", Owner: "0"}),
				"hard link": puts(runner.Entry{Path: "a", HardLink: "b"}),
				"priming": func(ctx context.Context, s runner.Sandbox) error {
					return s.Prime(ctx, runner.Program{Args: []string{"x"}, User: "0"}, nil)
				},
			} {
				if err := call(t.Context(), sandbox); !errors.Is(err, runner.ErrOldGuest) {
					t.Errorf("version %d: %s gave %v", version, name, err)
				}
			}
			usual := runs(func(p *runner.Program) { p.Files, p.Limits.CutOutput = []runner.File{{Path: "a"}}, true })
			if err := usual(t.Context(), sandbox); err != nil {
				t.Errorf("version %d: a usual run gave %v", version, err)
			}
		})
	}
}
