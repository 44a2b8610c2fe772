package docker

import (
	"context"
	"errors"
	"io"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	// maxStreams bounds one principal's calls that last as long as a program does.
	maxStreams = 256
	// tokenInterval bounds how long such a call outlives its token.
	tokenInterval = time.Second
	// lastWords is how long it has, once the gateway stops, to tell how the program ended.
	lastWords = 3 * time.Second

	// Once a principal has more than manyStreams, its silent clients are probed at each tokenInterval.
	manyStreams = 32
	// At the limit they are probed at once. A closed connection takes a write or two on each hop to show it.
	probeRounds = 10
	probePause  = 20 * time.Millisecond
)

var errEvicted = errors.New("this attach was closed to make room for a newer one, because its client had stopped sending")

// stream is an attach, an exec's start, a wait or a read of logs.
//
// The server notices when the client of a wait or of logs leaves. An attached client that
// has left looks the same as one that has only ended its input, until something is written to it.
type stream struct {
	container *container
	// terminal says that the output has no frames, so that nothing can be written unseen.
	terminal bool
	cancel   context.CancelCauseFunc
	// probe asks for an empty frame to be sent.
	probe chan struct{}
	// silent says that the connection is not being read: its input has ended, or waits for the program.
	silent atomic.Bool
	// finished says that nothing more will be sent, and only the client's input is left.
	finished atomic.Bool
}

func (s *stream) requestProbe() bool {
	if s.terminal || !s.silent.Load() {
		return false
	}
	select {
	case s.probe <- struct{}{}:
	default:
	}
	return true
}

// beginStream counts a long call as k.stream. The context that it returns ends with the caller's token.
func (d *Door) beginStream(ctx context.Context, k *call, terminal bool) (_ context.Context, end func(), err error) {
	k.releaseBody()
	tenant, who := k.space, k.who
	ctx, cancel := context.WithCancelCause(ctx)
	s := &stream{container: k.container, terminal: terminal, cancel: cancel, probe: make(chan struct{}, 1)}
	if !tenant.admitStream(ctx, s) {
		cancel(nil)
		return nil, nil, problem.New(http.StatusTooManyRequests, "too_many_streams", "you have %d attach, exec, logs and wait calls open; close some", maxStreams).Retry(1)
	}
	k.stream = s
	go func() {
		defer cancel(nil)
		for pause(ctx, tokenInterval) {
			if d.Running.Err() != nil {
				pause(ctx, lastWords)
				return
			}
			if d.Gate.TokenEnded(ctx, who) {
				return
			}
			if len(tenant.listStreams()) > manyStreams {
				s.requestProbe()
			}
		}
	}()
	return ctx, func() { tenant.endStream(s, nil) }, nil
}

// admitStream makes room, if it must, at the cost of a client that has left or may have.
func (s *space) admitStream(ctx context.Context, added *stream) bool {
	for round := 0; !s.addStream(added); round++ {
		streams, probed := s.listStreams(), false
		if i := slices.IndexFunc(streams, func(other *stream) bool { return other.finished.Load() }); i >= 0 {
			s.endStream(streams[i], nil)
			continue
		}
		for _, other := range streams {
			probed = round < probeRounds && other.requestProbe() || probed
		}
		if probed && pause(ctx, probePause) {
			continue
		}
		evicted := silentTerminal(streams)
		if evicted == nil {
			return s.addStream(added)
		}
		s.endStream(evicted, errEvicted)
	}
	return true
}

// silentTerminal returns the oldest stream that cannot be probed, or nil. It spares
// each container's first while there is another, since that one is "docker run" itself.
func silentTerminal(streams []*stream) (first *stream) {
	seen := map[*container]bool{}
	for _, s := range streams {
		if !s.terminal || !s.silent.Load() {
			continue
		}
		if seen[s.container] {
			return s
		}
		if seen[s.container] = true; first == nil {
			first = s
		}
	}
	return first
}

func (s *space) addStream(added *stream) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.streams) >= maxStreams {
		return false
	}
	s.streams = append(s.streams, added)
	return true
}

func (s *space) endStream(ended *stream, cause error) {
	ended.cancel(cause)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.streams = slices.DeleteFunc(s.streams, func(other *stream) bool { return other == ended })
}

func (s *space) listStreams() []*stream {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.streams)
}

// pause reports whether the time passed before ctx ended.
func pause(ctx context.Context, length time.Duration) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(length):
		return true
	}
}

// openStream sends the headers of a long answer, and returns a writer that holds nothing back.
func (k *call) openStream(mediaType string) io.Writer {
	response := k.Response()
	control := http.NewResponseController(response.Writer)
	response.Header().Set("Content-Type", mediaType)
	response.WriteHeader(http.StatusOK)
	_ = control.Flush() // the next write fails too
	return writerFunc(func(p []byte) (int, error) {
		n, err := response.Write(p)
		return n, errors.Join(err, control.Flush())
	})
}
