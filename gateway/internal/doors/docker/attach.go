package docker

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"time"

	"github.com/moby/term"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

const (
	// linger is how long input is read and dropped after the output has ended. To close
	// with input unread would reset the connection, and lose output that is still on its way.
	linger = 30 * time.Second
	// noteTimeout is how long an evicted client has to take the reason.
	noteTimeout = time.Second
	// systemError is the stream of a frame that makes a client fail, with the frame's text as the cause.
	systemError byte = 3

	defaultDetachKeys  = "ctrl-p,ctrl-q"
	maxDetachKeysBytes = 128
)

// framing is how a client wants a program's output.
type framing struct {
	// A terminal's output has no frames.
	tty            bool
	stdout, stderr bool
}

func (f framing) mediaType() string {
	if f.tty {
		return "application/vnd.docker.raw-stream"
	}
	return "application/vnd.docker.multiplexed-stream"
}

func (f framing) wants(stream byte) bool {
	if stream == sandboxes.Stdout || f.tty {
		return f.stdout
	}
	return f.stderr
}

// frame appends data as the client reads it.
func (f framing) frame(to []byte, stream byte, data []byte) []byte {
	switch {
	case !f.wants(stream):
		return to
	case !f.tty:
		to = appendFrameHeader(to, stream, len(data))
	case stream == sandboxes.Stderr: // a note of the gateway's
		data = bytes.ReplaceAll(data, []byte("\n"), []byte("\r\n"))
	}
	return append(to, data...)
}

func appendFrameHeader(to []byte, stream byte, size int) []byte {
	return binary.BigEndian.AppendUint32(append(to, stream, 0, 0, 0), uint32(size))
}

// attachment is a client's connection to a program.
type attachment struct {
	framing
	stream *sandboxes.Stream
	output *sandboxes.Cursor
	// input, if not nil, takes what the client sends. With endsInput it is ended after that.
	input     *sandboxes.InputBuffer
	endsInput bool
	// detachKeys end the attachment, and do not reach the program.
	detachKeys []byte
}

func parseDetachKeys(text string) ([]byte, error) {
	if len(text) <= maxDetachKeysBytes {
		if keys, err := term.ToBytes(cmp.Or(text, defaultDetachKeys)); err == nil {
			return keys, nil
		}
	}
	return nil, problem.Invalid("--detach-keys", "want a short list of characters or control keys, such as %s", defaultDetachKeys)
}

// setInput gives the attachment a program's input. A terminal's is never ended, as in Docker:
// the CLI keeps the detach keys to itself and disconnects, which looks like the end of its input.
func (a *attachment) setInput(input *sandboxes.InputBuffer, once, terminal bool, detachKeys []byte) {
	if a.input, a.endsInput = input, once && !terminal; terminal {
		a.detachKeys = detachKeys
	}
}

// serve takes the connection over. A client that half-closes has ended its input, and still reads.
// It may pause for as long as it likes, since the program does not wait for it.
func (a attachment) serve(ctx context.Context, k *call) error {
	conn, buffered, err := k.Response().Hijack()
	if err != nil {
		return err
	}
	stop := context.AfterFunc(ctx, func() {
		if errors.Is(context.Cause(ctx), sandboxes.ErrEvicted) {
			_ = conn.SetWriteDeadline(time.Now().Add(noteTimeout))
			_, _ = conn.Write(a.frame(nil, sandboxes.Stderr, sandboxes.Note(sandboxes.ErrEvicted.Error())))
		}
		_ = conn.Close()
	})
	// sending is also cancelled when the client has disconnected. The program still gets the input that it sent before.
	sending, stopSending := context.WithCancel(ctx)
	defer stopSending()
	drained := make(chan struct{})
	early, _ := buffered.Peek(buffered.Reader.Buffered())
	go func() {
		defer close(drained)
		if a.receive(ctx, term.NewEscapeProxy(io.MultiReader(bytes.NewReader(early), conn), a.detachKeys)) != nil {
			stopSending()
		}
	}()
	if err = a.sendHead(conn, k.Request().Header.Get("Upgrade") != ""); err == nil {
		go a.sendProbes(sending, conn, stopSending)
		err = a.send(sending, conn)
	}
	stopSending()
	a.output.Close()
	if half, ok := conn.(interface{ CloseWrite() error }); ok && err == nil && a.input != nil && half.CloseWrite() == nil {
		select {
		case <-drained:
		case <-ctx.Done():
		case <-time.After(linger):
		}
	}
	if ctx.Err() == nil && stop() {
		_ = conn.Close()
	}
	// Input that the program has yet to read holds memory, so the call counts until it is gone.
	a.stream.Finished.Store(true)
	<-drained
	return nil // a disconnect is not a refusal to record
}

// receive returns nil when the client has ended its input, and an error if it detached or the connection broke.
func (a attachment) receive(ctx context.Context, from io.Reader) error {
	defer a.stream.Silent.Store(true)
	if a.input != nil && a.endsInput {
		defer a.input.End()
	}
	// Most clients never send anything, so the buffer starts small.
	for buffer := make([]byte, 512); ctx.Err() == nil; {
		n, err := from.Read(buffer)
		if n > 0 && a.input != nil {
			a.stream.Silent.Store(true)
			_ = a.input.Write(ctx, buffer[:n]) // what the program can no longer read is dropped
			a.stream.Silent.Store(false)
		}
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if n == len(buffer) && n < sandboxes.ChunkBytes {
			buffer = make([]byte, sandboxes.ChunkBytes)
		}
	}
	return ctx.Err()
}

// sendProbes sends a frame with no content, which clients skip, whenever it is asked to.
func (a attachment) sendProbes(ctx context.Context, conn net.Conn, stopSending func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.stream.Probe:
			if _, err := conn.Write(appendFrameHeader(nil, sandboxes.Stdout, 0)); err != nil {
				stopSending()
			}
		}
	}
}

// sendHead has a write of its own: docker-py drops whatever it reads along with the head.
func (a attachment) sendHead(conn net.Conn, upgrade bool) error {
	head := "HTTP/1.1 200 OK\r\nConnection: close\r\n"
	if upgrade {
		head = "HTTP/1.1 101 UPGRADED\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n"
	}
	_, err := io.WriteString(conn, head+"Content-Type: "+a.mediaType()+"\r\n\r\n")
	return err
}

func (a attachment) send(ctx context.Context, conn net.Conn) error {
	var frame []byte
	err := a.output.Read(ctx, func(c sandboxes.Chunk) (err error) {
		if frame = a.frame(frame[:0], c.Stream, c.Data); len(frame) > 0 {
			_, err = conn.Write(frame)
		}
		return err
	})
	if errors.Is(err, sandboxes.ErrFellBehind) && !a.tty {
		// The end of the connection alone would pass for the end of the output.
		text := sandboxes.ErrFellBehind.Error()
		_, err = conn.Write(append(appendFrameHeader(nil, systemError, len(text)), text...))
	}
	return err
}

func attach(k *call) error {
	r := settingsOf(k.sandbox)
	keys, err := parseDetachKeys(k.QueryParam("detachKeys"))
	if err != nil {
		return err
	}
	ctx, stream, err := k.openStream(context.WithoutCancel(k.ctx), r.tty)
	if err != nil {
		return err
	}
	defer stream.Close()
	s, output, err := k.sandbox.Output(k.flag("logs"), func(status string) bool {
		// A client that asks a stopped container for its logs is not waiting for another run.
		return k.flag("stream") && (status != sandboxes.StatusExited || !k.flag("logs"))
	})
	if err != nil {
		return err
	}
	defer output.Close()
	a := attachment{framing: framing{tty: r.tty, stdout: k.flag("stdout"), stderr: k.flag("stderr")}, stream: stream, output: output}
	if output.Follow && k.flag("stdin") && r.openStdin {
		a.setInput(s.Main.Input, r.stdinOnce, r.tty, keys)
	}
	return a.serve(ctx, k)
}
