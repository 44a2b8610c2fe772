package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

func exits(exit wire.Exit) behaviour {
	return sends(frame(wire.KindExit, &exit), wire.Frame{Kind: wire.KindOK})
}

func after(pause time.Duration, act behaviour) behaviour {
	return func(s *wire.Stream, h *fakeHost) { time.Sleep(pause); act(s, h) }
}

func TestASlowGuestKeepsItsSandbox(t *testing.T) {
	for name, c := range map[string]struct {
		act    behaviour
		status runner.Status
	}{
		"its result is held up past the limit": {after(14*time.Second, exits(wire.Exit{})), runner.StatusExited},
		"it is slow to kill":                   {after(40*time.Second, exits(wire.Exit{Signal: 9, TimedOut: true})), runner.StatusTimeout},
		"it hears of the run with the kill":    {after(40*time.Second, exits(wire.Exit{Signal: 9})), runner.StatusFailed},
	} {
		t.Run(name, func(t *testing.T) {
			against(t, c.act, func(t *testing.T, sandbox runner.Sandbox, host *fakeHost) {
				got, err := sandbox.Run(t.Context(), sample(), runner.IO{})
				if synctest.Wait(); err != nil || got.Status != c.status || host.destroyed.Load() {
					t.Errorf("got %+v, %v; destroyed: %v", got, err, host.destroyed.Load())
				}
			})
		})
	}
}

func TestEndCause(t *testing.T) {
	for want, c := range map[runner.EndCause]struct {
		act    behaviour
		detail string
	}{
		runner.EndDied:          {func(_ *wire.Stream, h *fakeHost) { h.conn.Close() }, "while the program ran"},
		runner.EndUnresponsive:  {func(*wire.Stream, *fakeHost) {}, "it stopped answering, and was removed"},
		runner.EndProtocolError: {sends(), "broke the protocol, and it was removed"},
	} {
		t.Run(string(want), func(t *testing.T) {
			against(t, c.act, func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
				got, err := sandbox.Run(t.Context(), sample(), runner.IO{})
				if <-sandbox.Done(); err != nil || sandbox.EndCause() != want || !strings.HasSuffix(got.Detail, c.detail) {
					t.Errorf("got %+v, %v and the cause %s", got, err, sandbox.EndCause())
				}
			})
		})
	}
}

func TestAStuckWriterDoesNotKeepARunsContainer(t *testing.T) {
	output := wire.Frame{Kind: wire.KindStdout, Payload: []byte("x")}
	for want, act := range map[runner.Status]behaviour{
		runner.StatusExited:    sends(output, frame(wire.KindExit, &wire.Exit{}), wire.Frame{Kind: wire.KindOK}),
		runner.StatusCancelled: func(s *wire.Stream, _ *fakeHost) { _ = s.Send(output.Kind, output.Payload) },
	} {
		against(t, act, func(t *testing.T, sandbox runner.Sandbox, host *fakeHost) {
			time.AfterFunc(runner.MaxOutputWait+time.Second, func() {
				if !host.destroyed.Load() {
					t.Error("the container is still there")
				}
			})
			if got, err := sandbox.Run(t.Context(), sample(), runner.IO{Stdout: slowWriter{}, Last: true}); err != nil || got.Status != want {
				t.Errorf("got %+v, %v; want %s", got, err, want)
			}
		})
	}
}

func TestAStuckWriterExtendsWallTimeOnlySoFar(t *testing.T) {
	var killedAfter time.Duration
	against(t, func(s *wire.Stream, h *fakeHost) {
		began := time.Now()
		_ = s.Send(wire.KindStdout, []byte("x"))
		<-s.Flagged()
		killedAfter = time.Since(began)
		exits(wire.Exit{Signal: 9, TimedOut: true})(s, h)
	}, func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
		got, err := sandbox.Run(t.Context(), sample(), runner.IO{Stdout: slowWriter{}})
		if err != nil || got.Status != runner.StatusTimeout || killedAfter != 75*time.Second {
			t.Errorf("got %+v, %v and a kill after %v", got, err, killedAfter)
		}
	})
}

// countingHost gives its container a steady share of a processor, after an hour of start-up.
type countingHost struct {
	*fakeHost
	began   time.Time
	percent time.Duration
	err     error
}

func (h countingHost) CPUTime(context.Context) (time.Duration, error) {
	return time.Hour + time.Since(h.began)*h.percent/100, h.err
}

func TestTheHostsCountDecidesACPULimit(t *testing.T) {
	spins := func(s *wire.Stream, h *fakeHost) {
		time.Sleep(time.Second)
		s.Note(nil)
		select {
		case <-s.Flagged():
			exits(wire.Exit{Signal: 9, CPUMicros: 2e6})(s, h)
		case <-time.After(3 * time.Second):
			exits(wire.Exit{CPUMicros: 4e6})(s, h)
		}
	}
	for name, c := range map[string]struct {
		act    behaviour
		host   countingHost
		status runner.Status
		cpu    time.Duration
	}{
		"it was starved":           {spins, countingHost{percent: 10}, runner.StatusExited, 390 * time.Millisecond},
		"it ran":                   {spins, countingHost{percent: 100}, runner.StatusCPULimit, 1150 * time.Millisecond},
		"it ended between samples": {after(2*time.Second, exits(wire.Exit{CPUMicros: 2e6})), countingHost{percent: 100}, runner.StatusCPULimit, 1900 * time.Millisecond},
		"another program ran":      {after(4*time.Second, exits(wire.Exit{CPUMicros: 1000})), countingHost{percent: 100}, runner.StatusExited, time.Millisecond},
		"the engine cannot say":    {spins, countingHost{err: errors.New("no statistics")}, runner.StatusFailed, 0},
	} {
		t.Run(name, func(t *testing.T) {
			against(t, c.act, func(t *testing.T, sandbox runner.Sandbox, host *fakeHost) {
				c.host.fakeHost, c.host.began = host, time.Now()
				sandbox.(*client).host = c.host
				if got, err := sandbox.Run(t.Context(), sample(), runner.IO{}); err != nil || got.Status != c.status || got.CPUTime != c.cpu {
					t.Errorf("got %+v, %v; want %s after %v", got, err, c.status, c.cpu)
				}
			})
		})
	}
}

func TestAVersion1GuestIsSentOnlyWhatItKnows(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		sandbox, _, err := connectTo(t, 1, func(s *wire.Stream, h *fakeHost) {
			calls++
			<-s.Flagged()
			exits(wire.Exit{Signal: 9})(s, h)
		})
		if err != nil {
			t.Fatal(err)
		}
		// These are the bytes that the last release of version 1 sends.
		request, _, err := sandbox.(*client).encodeRun(sample(), runner.IO{})
		if want := "\x00\x00\x14/workspace\x02\x02x\x00\x00\x02\x0cout/**\xd0\x0f\x80\x01\x14\x00\x00\x00\x00\x00\x00\x00\x00"; err != nil || string(request) != want {
			t.Errorf("the request is %q, %v; want %q", request, err, want)
		}
		if err := sandbox.Prime(t.Context(), sample(), nil); err != nil || calls > 0 {
			t.Errorf("priming gave %v and %d calls", err, calls)
		}
		if got, err := sandbox.Run(t.Context(), sample(), runner.IO{}); err != nil || got.Status != runner.StatusTimeout || got.Duration != 5*time.Second {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

func TestACollectedFileIsAllocatedOnce(t *testing.T) {
	const size = 8 << 20
	content := make([]byte, size)
	against(t, sends(frame(wire.KindExit, &wire.Exit{}), frame(wire.KindEntry, &wire.Entry{Path: "out/a", Size: size}),
		wire.Frame{Kind: wire.KindData, Payload: content}, wire.Frame{Kind: wire.KindEnd}, wire.Frame{Kind: wire.KindOK},
	), func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
		program := sample()
		program.Limits.CollectBytes = size
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		got, err := sandbox.Run(t.Context(), program, runner.IO{Stdout: io.Discard})
		runtime.ReadMemStats(&after)
		if err != nil || len(got.Files) != 1 || !bytes.Equal(got.Files[0].Content, content) {
			t.Fatalf("got %s with %d files, %v", got.Status, len(got.Files), err)
		}
		// The frames, each garbage at once, are as large again.
		if allocated := after.TotalAlloc - before.TotalAlloc; allocated > size*5/2 {
			t.Errorf("%d bytes were allocated for a file of %d", allocated, size)
		}
	})
}
