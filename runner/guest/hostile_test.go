package guest

import (
	"bytes"
	"context"
	"errors"
	"io"
	"io/fs"
	"net"
	"path/filepath"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// These tests play a guest that a program has taken over, which the real one
// cannot be made into. They run on a fake clock, and fail if a goroutine is left.

type fakeHost struct {
	destroyed   atomic.Bool
	outOfMemory bool
	conn        net.Conn
}

func (h *fakeHost) Destroy() error    { h.destroyed.Store(true); return h.conn.Close() }
func (h *fakeHost) OutOfMemory() bool { return h.outOfMemory }

type behaviour func(stream *wire.Stream, host *fakeHost)

func connectTo(t *testing.T, version int64, act behaviour) (runner.Sandbox, *fakeHost, error) {
	ours, theirs := net.Pipe()
	host := &fakeHost{conn: theirs}
	wire.NewSession(theirs, time.Hour, func(stream *wire.Stream) {
		if request, _ := stream.ReceiveRequest(); request.Kind == wire.KindHello {
			_ = stream.Send(wire.KindHello, wire.Encode(&wire.Hello{Version: version}))
		} else {
			act(stream, host)
		}
	})
	t.Cleanup(func() { theirs.Close(); time.Sleep(2 * time.Hour) })
	sandbox, err := Connect(t.Context(), ours, host)
	return sandbox, host, err
}

func against(t *testing.T, act behaviour, test func(*testing.T, runner.Sandbox, *fakeHost)) {
	synctest.Test(t, func(t *testing.T) {
		sandbox, host, err := connectTo(t, wire.Version, act)
		if err != nil {
			t.Fatal(err)
		}
		test(t, sandbox, host)
	})
}

func frame(kind wire.Kind, m wire.Message) wire.Frame {
	return wire.Frame{Kind: kind, Payload: wire.Encode(m)}
}

func sends(frames ...wire.Frame) behaviour {
	return func(stream *wire.Stream, _ *fakeHost) {
		for _, f := range frames {
			_ = stream.Send(f.Kind, f.Payload)
		}
		stream.Close()
	}
}

// repeats sends a frame for as long as it can.
func repeats(f wire.Frame, pause time.Duration) behaviour {
	return func(stream *wire.Stream, _ *fakeHost) {
		for stream.Send(f.Kind, f.Payload) == nil {
			time.Sleep(pause)
		}
	}
}

func sample() runner.Program {
	return runner.Program{Args: []string{"x"}, Collect: []string{"out/**"}, Limits: runner.ProgramLimits{
		TimeoutMS: 5000, CPUTimeMS: 1000, OpenFiles: 64, OutputBytes: 10, CollectBytes: 10,
	}}
}

func TestARunAgainstAHostileGuest(t *testing.T) {
	exit, ok, end := frame(wire.KindExit, &wire.Exit{}), wire.Frame{Kind: wire.KindOK}, wire.Frame{Kind: wire.KindEnd}
	file := func(name string, size int64) wire.Frame {
		return frame(wire.KindEntry, &wire.Entry{Path: name, Size: size})
	}
	data := func(kind wire.Kind, n int) wire.Frame { return wire.Frame{Kind: kind, Payload: make([]byte, n)} }
	flagThen := func(act behaviour) behaviour {
		return func(s *wire.Stream, h *fakeHost) { s.Flag(); s.Flush(); act(s, h) }
	}
	tooMany := []wire.Frame{exit}
	for i := range wire.MaxCollected + 1 {
		tooMany = append(tooMany, file("out/"+strconv.Itoa(i), 0), end)
	}
	silent := func(*wire.Stream, *fakeHost) {}
	for name, c := range map[string]struct {
		act    behaviour
		status runner.Status
		took   time.Duration
	}{
		"ignores the kill":        {silent, runner.StatusFailed, 45 * time.Second},
		"floods":                  {repeats(data(wire.KindStdout, 9999), time.Millisecond), runner.StatusOutputLimit, 30 * time.Second},
		"stops and says no more":  {flagThen(silent), runner.StatusFailed, 30 * time.Second},
		"stops and trickles":      {flagThen(repeats(data(wire.KindStdout, 0), time.Second)), runner.StatusFailed, 30 * time.Second},
		"dies":                    {func(_ *wire.Stream, h *fakeHost) { h.conn.Close() }, runner.StatusFailed, 0},
		"dies of memory":          {func(_ *wire.Stream, h *fakeHost) { h.outOfMemory = true; h.conn.Close() }, runner.StatusOutOfMemory, 0},
		"sends rubbish":           {func(_ *wire.Stream, h *fakeHost) { _, _ = io.WriteString(h.conn, "panic: something") }, runner.StatusFailed, 0},
		"gives no result":         {sends(), runner.StatusFailed, 0},
		"gives half a result":     {sends(exit), runner.StatusFailed, 0},
		"denies that it started":  {sends(data(wire.KindStdout, 1), frame(wire.KindFailure, new(wire.Failure))), runner.StatusFailed, 0},
		"exits with 256":          {sends(frame(wire.KindExit, &wire.Exit{Code: 256}), ok), runner.StatusFailed, 0},
		"names signal -1":         {sends(frame(wire.KindExit, &wire.Exit{Signal: -1}), ok), runner.StatusFailed, 0},
		"uses negative time":      {sends(frame(wire.KindExit, &wire.Exit{CPUMicros: -1}), ok), runner.StatusFailed, 0},
		"climbs out":              {sends(exit, file("out/../../x", 0), end, ok), runner.StatusFailed, 0},
		"names an absolute file":  {sends(exit, file("/out/x", 0), end, ok), runner.StatusFailed, 0},
		"offers another file":     {sends(exit, file(".bashrc", 0), end, ok), runner.StatusFailed, 0},
		"offers a deep file":      {sends(exit, file(strings.Repeat("out/", 99)+"x", 0), end, ok), runner.StatusFailed, 0},
		"offers a file twice":     {sends(exit, file("out/x", 0), end, file("out/x", 0), end, ok), runner.StatusFailed, 0},
		"offers a long name":      {sends(exit, file("out/"+strings.Repeat("x", 256), 0), end, ok), runner.StatusFailed, 0},
		"offers a long path":      {sends(exit, file("out"+strings.Repeat("/"+strings.Repeat("x", 255), 16), 0), end, ok), runner.StatusFailed, 0},
		"offers too many":         {sends(tooMany...), runner.StatusFailed, 0},
		"offers too much":         {sends(exit, file("out/x", 11), data(wire.KindData, 11), end, ok), runner.StatusFailed, 0},
		"offers a negative size":  {sends(exit, file("out/x", -1), end, ok), runner.StatusFailed, 0},
		"sends more than it said": {sends(exit, file("out/x", 1), data(wire.KindData, 2), end, ok), runner.StatusFailed, 0},
	} {
		t.Run(name, func(t *testing.T) {
			against(t, c.act, func(t *testing.T, sandbox runner.Sandbox, host *fakeHost) {
				var stdout bytes.Buffer
				began := time.Now()
				got, err := sandbox.Run(t.Context(), sample(), runner.IO{Stdout: &stdout})
				took := time.Since(began)
				synctest.Wait()
				if err != nil || got.Status != c.status || took != c.took || len(got.Files) > 0 || stdout.Len() > 10 {
					t.Errorf("got %+v, %v and %d bytes after %v; want %s after %v", got, err, stdout.Len(), took, c.status, c.took)
				}
				if !host.destroyed.Load() {
					t.Error("the container was not destroyed")
				}
			})
		})
	}
}

func TestAGuestCannotReportSuccessAfterATimeout(t *testing.T) {
	against(t, func(stream *wire.Stream, host *fakeHost) {
		<-stream.Flagged()
		sends(frame(wire.KindExit, &wire.Exit{}), wire.Frame{Kind: wire.KindOK})(stream, host)
	}, func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
		if got, err := sandbox.Run(t.Context(), sample(), runner.IO{}); err != nil || got.Status != runner.StatusFailed {
			t.Errorf("got %+v, %v", got, err)
		}
	})
}

type slowWriter struct{}

func (slowWriter) Write(p []byte) (int, error) { time.Sleep(time.Hour); return len(p), nil }

func TestASlowCallerIsNotTheGuestsFault(t *testing.T) {
	output := wire.Frame{Kind: wire.KindStdout, Payload: []byte("x")}
	against(t, func(stream *wire.Stream, _ *fakeHost) {
		stream.Flag()
		for _, f := range []wire.Frame{output, output, frame(wire.KindExit, &wire.Exit{}), {Kind: wire.KindOK}} {
			_ = stream.Send(f.Kind, f.Payload)
		}
	}, func(t *testing.T, sandbox runner.Sandbox, host *fakeHost) {
		got, err := sandbox.Run(t.Context(), sample(), runner.IO{Stdout: slowWriter{}})
		if err != nil || got.Status != runner.StatusExited || host.destroyed.Load() {
			t.Errorf("got %+v, %v; destroyed: %v", got, err, host.destroyed.Load())
		}
	})
}

func get(ctx context.Context, sandbox runner.Sandbox) error {
	_, file, err := sandbox.Get(ctx, "x")
	if err != nil {
		return err
	}
	defer file.Close()
	_, err = io.Copy(io.Discard, file)
	return err
}

func TestFileCallsAgainstAHostileGuest(t *testing.T) {
	list := func(ctx context.Context, s runner.Sandbox) error { _, err := s.List(ctx, "x"); return err }
	put := func(ctx context.Context, s runner.Sandbox) error {
		return s.Put(ctx, runner.Entry{Path: "x"}, bytes.NewReader(make([]byte, 1<<20)))
	}
	entry := func(e wire.Entry) wire.Frame { return frame(wire.KindEntry, &e) }
	dies := func(s *wire.Stream, h *fakeHost) {
		_ = s.Send(wire.KindEntry, wire.Encode(&wire.Entry{Size: 1}))
		synctest.Wait()
		h.conn.Close()
	}
	for name, c := range map[string]struct {
		call func(context.Context, runner.Sandbox) error
		act  behaviour
		want error
	}{
		"never reads":      {put, func(*wire.Stream, *fakeHost) {}, runner.ErrDead},
		"never answers":    {get, func(*wire.Stream, *fakeHost) {}, runner.ErrDead},
		"dies midway":      {get, dies, runner.ErrDead},
		"overlong content": {get, sends(entry(wire.Entry{}), wire.Frame{Kind: wire.KindData, Payload: []byte("x")}), runner.ErrDead},
		"folder as a file": {get, sends(entry(wire.Entry{Mode: int64(fs.ModeDir)})), runner.ErrDead},
		"slash in a name":  {list, sends(entry(wire.Entry{Path: "a/b"})), runner.ErrDead},
		"dots as a name":   {list, sends(entry(wire.Entry{Path: ".."})), runner.ErrDead},
		"link on a file":   {list, sends(entry(wire.Entry{Path: "a", Link: "/etc"})), runner.ErrDead},
		"unknown mode":     {list, sends(entry(wire.Entry{Path: "a", Mode: -1})), runner.ErrDead},
		"endless listing":  {list, repeats(entry(wire.Entry{Path: "a"}), 0), errTooLarge},
		"trickled listing": {list, repeats(entry(wire.Entry{Path: "a"}), time.Second), runner.ErrDead},
	} {
		t.Run(name, func(t *testing.T) {
			against(t, c.act, func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
				if err := c.call(t.Context(), sandbox); !errors.Is(err, c.want) || errors.Is(err, io.EOF) {
					t.Errorf("got %v, want %v", err, c.want)
				}
			})
		})
	}
}

func TestConnectRefuses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, host, err := connectTo(t, wire.Version+1, nil)
		if err == nil || !strings.Contains(err.Error(), "sallyport image build") || !host.destroyed.Load() {
			t.Errorf("another version gave %v", err)
		}
		ours, deaf := net.Pipe()
		host = &fakeHost{conn: deaf}
		if _, err := Connect(t.Context(), ours, host); !errors.Is(err, runner.ErrDead) || !host.destroyed.Load() {
			t.Errorf("a guest that never reads gave %v", err)
		}
	})
}

// FuzzClient reads its input as frames: a kind, a length and a payload.
func FuzzClient(f *testing.F) {
	seed := func(frames ...wire.Frame) {
		var data []byte
		for _, each := range frames {
			data = append(append(data, byte(each.Kind), byte(len(each.Payload))), each.Payload...)
		}
		f.Add(data)
	}
	file, content := frame(wire.KindEntry, &wire.Entry{Path: "out/a", Size: 2}), wire.Frame{Kind: wire.KindData, Payload: []byte("ab")}
	end, ok := wire.Frame{Kind: wire.KindEnd}, wire.Frame{Kind: wire.KindOK}
	seed(wire.Frame{Kind: wire.KindStdout, Payload: []byte("hello")}, frame(wire.KindExit, &wire.Exit{Code: 1}), file, content, end, ok)
	seed(file, content, end)
	seed(frame(wire.KindEntry, &wire.Entry{Path: "a"}), ok)
	f.Fuzz(func(t *testing.T, data []byte) {
		var frames []wire.Frame
		for len(data) >= 2 {
			n := min(2+int(data[1]), len(data))
			frames, data = append(frames, wire.Frame{Kind: wire.Kind(data[0]), Payload: data[2:n]}), data[n:]
		}
		against(t, sends(frames...), func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
			var stdout bytes.Buffer
			got, err := sandbox.Run(t.Context(), sample(), runner.IO{Stdout: &stdout})
			total := 0
			for _, file := range got.Files {
				if total += len(file.Content); !filepath.IsLocal(file.Path) || !strings.HasPrefix(file.Path, "out/") {
					t.Errorf("collected %q", file.Path)
				}
			}
			if (err == nil) != (got.Status != "") || stdout.Len() > 10 || total > 10 || got.ExitCode>>8 != 0 {
				t.Errorf("got %+v, %v and %d bytes", got, err, stdout.Len())
			}
		})
		against(t, sends(frames...), func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
			entries, _ := sandbox.List(t.Context(), "x")
			for _, entry := range entries {
				if !filepath.IsLocal(entry.Path) || filepath.Base(entry.Path) != entry.Path || entry.Size < 0 {
					t.Errorf("listed %+v", entry)
				}
			}
		})
		against(t, sends(frames...), func(t *testing.T, sandbox runner.Sandbox, _ *fakeHost) {
			if entry, file, err := sandbox.Get(t.Context(), "x"); err == nil {
				defer file.Close()
				if n, err := io.Copy(io.Discard, file); n > entry.Size || (err == nil && n != entry.Size) {
					t.Errorf("read %d bytes of %d", n, entry.Size)
				}
			}
		})
	})
}
