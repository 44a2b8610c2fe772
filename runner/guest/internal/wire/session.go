package wire

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"
)

// maxPending bounds the data that waits for the writer, whatever credit the peer gives.
const maxPending = 2 * Window

// Errors of sessions and streams.
var (
	ErrClosed  = errors.New("the stream is closed")
	ErrStalled = errors.New("the peer has stopped reading")
)

// Session multiplexes streams. Its owner closes the connection once Done is
// closed, which releases the session's goroutines.
type Session struct {
	accept func(*Stream)
	wake   chan struct{}
	done   chan struct{}

	mu      sync.Mutex // guards the streams' state too
	streams map[uint32]*Stream
	lastID  uint32
	pending []byte
	err     error
}

// NewSession starts a session. The guest passes accept, which is run in a new
// goroutine for each stream. The gateway passes nil, and accepts none.
func NewSession(conn io.ReadWriter, writeTimeout time.Duration, accept func(*Stream)) *Session {
	s := &Session{
		accept:  accept,
		wake:    make(chan struct{}, 1),
		done:    make(chan struct{}),
		streams: map[uint32]*Stream{},
	}
	go s.read(bufio.NewReaderSize(conn, MaxPayload))
	go s.write(conn, writeTimeout)
	return s
}

// Done is closed when the session has ended.
func (s *Session) Done() <-chan struct{} { return s.done }

// Err returns why the session ended, or nil.
func (s *Session) Err() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

// End ends the session. Only the first cause is kept.
func (s *Session) End(cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return
	}
	s.err = cause
	close(s.done)
	for _, stream := range s.streams {
		stream.end(cause)
	}
}

// Open makes a stream. The peer learns of it with the first flush.
func (s *Session) Open() (*Stream, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.err != nil {
		return nil, s.err
	}
	s.lastID++
	for s.streams[s.lastID] != nil {
		s.lastID++
	}
	stream := s.add(s.lastID)
	stream.put(Frame{Kind: kindOpen})
	return stream, nil
}

func (s *Session) add(id uint32) *Stream {
	stream := &Stream{
		session: s, id: id, credit: Window,
		changed: sync.NewCond(&s.mu),
		flagged: make(chan struct{}),
		done:    make(chan struct{}),
	}
	if s.accept != nil {
		stream.notes = make(chan []byte, maxNotes)
	} else {
		stream.notes = make(chan []byte, 1) // the guest has only one to send
	}
	s.streams[id] = stream
	return stream
}

// write sends in one call whatever was queued during the last one.
func (s *Session) write(w io.Writer, timeout time.Duration) {
	stalled := time.AfterFunc(timeout, func() { s.End(ErrStalled) })
	var batch []byte
	for {
		stalled.Stop()
		select {
		case <-s.wake:
		case <-s.done:
			return
		}
		if batch = s.swap(batch[:0]); len(batch) == 0 {
			continue
		}
		stalled.Reset(timeout)
		if _, err := w.Write(batch); err != nil {
			// The peer's last frames may still be on their way, so give the reader time to end the session first.
			select {
			case <-s.done:
			case <-time.After(time.Second):
			}
			s.End(err)
		}
	}
}

func (s *Session) swap(empty []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch := s.pending
	s.pending = empty
	if len(batch) >= maxPending {
		for _, stream := range s.streams {
			stream.changed.Broadcast()
		}
	}
	return batch
}

func (s *Session) read(r io.Reader) {
	for {
		id, frame, err := readFrame(r)
		if err == nil {
			err = s.deliver(id, frame)
		}
		if err != nil {
			s.End(err)
			return
		}
	}
}

func (s *Session) deliver(id uint32, f Frame) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	stream := s.streams[id]
	switch {
	case s.err != nil:
		return s.err
	case f.Kind == kindOpen && s.accept != nil && stream == nil:
		go s.accept(s.add(id))
		return nil
	case f.Kind == kindOpen:
		return fmt.Errorf("%w: the peer opened a stream", ErrProtocol)
	case stream == nil: // sent before the peer saw our close
		return nil
	}
	return stream.deliver(f)
}
