package sandboxes

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	// maxStreams bounds one principal's calls that last as long as a program does.
	maxStreams = 256
	// tokenInterval bounds how long such a call outlives its token.
	tokenInterval = time.Second
	// shutdownGrace is how long it has, once the gateway stops, to report how the program ended.
	shutdownGrace = 3 * time.Second

	// Once a principal has more than manyStreams, its silent clients are probed at each tokenInterval.
	manyStreams = 32
	// At the limit they are probed at once. A closed connection takes a write or two on each hop to show it.
	probeRounds = 10
	probePause  = 20 * time.Millisecond
)

// ErrEvicted is the cause with which an evicted stream's context is cancelled.
var ErrEvicted = errors.New("this attach was closed to make room for a newer one, because its client had stopped sending")

// Stream is an attach, an exec's start, a wait or a read of logs.
//
// The server notices when the client of a wait or of logs leaves. An attached client that
// has left looks the same as one that has only ended its input, until something is written to it.
type Stream struct {
	sandbox *Sandbox
	// terminal says that the output has no frames, so it cannot be probed: the client would show any byte.
	terminal bool
	cancel   context.CancelCauseFunc
	// Probe asks the door to send an empty frame. The door sets the two flags below.
	Probe chan struct{}
	// Silent says that the connection is not being read: its input has ended, or waits for the program.
	Silent atomic.Bool
	// Finished says that nothing more will be sent, and only the client's input is left.
	Finished atomic.Bool
}

func (s *Stream) requestProbe() bool {
	if s.terminal || !s.Silent.Load() {
		return false
	}
	select {
	case s.Probe <- struct{}{}:
	default:
	}
	return true
}

// OpenStream counts a long call against its principal's limit, until [Stream.Close]. The context
// that it returns is also cancelled when the caller's token ends, or the stream is evicted.
func (sb *Sandbox) OpenStream(ctx context.Context, who auth.Principal, terminal bool) (context.Context, *Stream, error) {
	t := sb.tenant
	ctx, cancel := context.WithCancelCause(ctx)
	s := &Stream{sandbox: sb, terminal: terminal, cancel: cancel, Probe: make(chan struct{}, 1)}
	if !t.admitStream(ctx, s) {
		cancel(nil)
		return nil, nil, problem.New(http.StatusTooManyRequests, "too_many_streams", "you have %d attach, exec, logs and wait calls open; close some", maxStreams).Retry(1)
	}
	go func() {
		defer cancel(nil)
		for sleep(ctx, tokenInterval) {
			if t.service.Running.Err() != nil {
				sleep(ctx, shutdownGrace)
				return
			}
			if t.service.Gate.TokenEnded(ctx, who) {
				return
			}
			if len(t.listStreams()) > manyStreams {
				s.requestProbe()
			}
		}
	}()
	return ctx, s, nil
}

// Close ends the stream.
func (s *Stream) Close() { s.sandbox.tenant.endStream(s, nil) }

// admitStream adds a stream. At the limit it evicts one whose client has left, or may have.
func (t *Tenant) admitStream(ctx context.Context, added *Stream) bool {
	for round := 0; !t.addStream(added); round++ {
		streams, probed := t.listStreams(), false
		if i := slices.IndexFunc(streams, func(other *Stream) bool { return other.Finished.Load() }); i >= 0 {
			t.endStream(streams[i], nil)
			continue
		}
		for _, other := range streams {
			probed = round < probeRounds && other.requestProbe() || probed
		}
		if probed && sleep(ctx, probePause) {
			continue
		}
		evicted := silentTerminal(streams)
		if evicted == nil {
			return t.addStream(added)
		}
		t.endStream(evicted, ErrEvicted)
	}
	return true
}

// silentTerminal returns the oldest stream that cannot be probed, or nil. It spares
// each sandbox's first while there is another, since that one is "docker run" itself.
func silentTerminal(streams []*Stream) (first *Stream) {
	seen := map[*Sandbox]bool{}
	for _, s := range streams {
		if !s.terminal || !s.Silent.Load() {
			continue
		}
		if seen[s.sandbox] {
			return s
		}
		if seen[s.sandbox] = true; first == nil {
			first = s
		}
	}
	return first
}

func (t *Tenant) addStream(added *Stream) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if len(t.streams) >= maxStreams {
		return false
	}
	t.streams = append(t.streams, added)
	return true
}

func (t *Tenant) endStream(ended *Stream, cause error) {
	ended.cancel(cause)
	t.mu.Lock()
	defer t.mu.Unlock()
	t.streams = slices.DeleteFunc(t.streams, func(other *Stream) bool { return other == ended })
}

func (t *Tenant) listStreams() []*Stream {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.streams)
}

// sleep reports whether the time passed before ctx ended.
func sleep(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}
