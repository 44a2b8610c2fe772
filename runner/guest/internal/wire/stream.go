package wire

import (
	"encoding/binary"
	"fmt"
	"io"
	"sync"
)

const maxNotes = 64

// Stream carries one call. Any number of goroutines may send, and one receive.
type Stream struct {
	session *Session
	id      uint32
	changed *sync.Cond
	flagged chan struct{}
	notes   chan []byte
	done    chan struct{}

	inbox        []Frame
	credit       int // what may still be sent
	uncredited   int // received and not yet credited back
	consumed     int // the part of uncredited that has left the inbox
	flagReceived bool
	err          error
}

// Queue adds data to the next write, in as many frames as it takes. It waits
// while the peer's window is full.
func (s *Stream) Queue(kind Kind, data []byte) error {
	return s.split(kind, kind, data)
}

// Send is Queue and then Flush.
func (s *Stream) Send(kind Kind, data []byte) error {
	defer s.Flush()
	return s.Queue(kind, data)
}

// Write sends p as data.
func (s *Stream) Write(p []byte) (int, error) {
	if len(p) == 0 {
		return 0, nil
	}
	if err := s.Send(KindData, p); err != nil {
		return 0, err
	}
	return len(p), nil
}

// QueueRequest queues a message of any size, for [Stream.ReceiveRequest].
func (s *Stream) QueueRequest(kind Kind, data []byte) error {
	return s.split(KindPart, kind, data)
}

// Flush wakes the writer, which sends everything that was queued.
func (s *Stream) Flush() {
	select {
	case s.session.wake <- struct{}{}:
	default:
	}
}

func (s *Stream) split(part, last Kind, data []byte) error {
	for ; len(data) > MaxPayload; data = data[MaxPayload:] {
		if err := s.queue(Frame{part, data[:MaxPayload]}); err != nil {
			return err
		}
	}
	return s.queue(Frame{last, data})
}

func (s *Stream) queue(f Frame) error {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for s.err == nil && (s.credit < f.cost() || len(s.session.pending) >= maxPending) {
		s.Flush()
		s.changed.Wait()
	}
	if s.err != nil {
		return s.err
	}
	s.credit -= f.cost()
	s.put(f)
	return nil
}

func (s *Stream) put(f Frame) {
	if s.err == nil {
		s.session.pending = appendFrame(s.session.pending, s.id, f)
	}
}

// Receive returns the next frame. What arrived before the peer closed the
// stream, or the session ended, is still returned.
func (s *Stream) Receive() (Frame, error) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	for len(s.inbox) == 0 {
		if s.err != nil {
			return Frame{}, s.err
		}
		s.changed.Wait()
	}
	f := s.inbox[0]
	s.inbox[0] = Frame{}
	s.inbox = s.inbox[1:]
	if s.consumed += f.cost(); s.consumed >= Window/2 {
		s.put(Frame{kindCredit, binary.BigEndian.AppendUint32(nil, uint32(s.consumed))})
		s.uncredited -= s.consumed
		s.consumed = 0
		s.Flush()
	}
	return f, nil
}

// ReceiveRequest joins the frames of one request.
func (s *Stream) ReceiveRequest() (Frame, error) {
	var whole []byte
	for len(whole) <= MaxRequest {
		f, err := s.Receive()
		whole = append(whole, f.Payload...)
		if err != nil || f.Kind != KindPart {
			return Frame{f.Kind, whole}, err
		}
	}
	return Frame{}, fmt.Errorf("%w: an oversized request", ErrProtocol)
}

// Flag queues the stream's one out-of-band signal, which bypasses unread data. From the
// gateway it means "kill the program", and from the guest "the program has stopped".
func (s *Stream) Flag() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.put(Frame{Kind: kindFlag})
}

// Flagged is closed when the peer has raised its flag.
func (s *Stream) Flagged() <-chan struct{} { return s.flagged }

// Note sends a small out-of-band message, which bypasses unread data. It is dropped if the peer is far behind.
func (s *Stream) Note(data []byte) {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	if len(s.session.pending) < 2*maxPending {
		s.put(Frame{kindNote, data})
	}
	s.Flush()
}

// Notes yields the peer's notes.
func (s *Stream) Notes() <-chan []byte { return s.notes }

// Done is closed when either side has closed the stream or the session has ended.
func (s *Stream) Done() <-chan struct{} { return s.done }

// Close ends both directions. What was queued is still sent.
func (s *Stream) Close() {
	s.session.mu.Lock()
	defer s.session.mu.Unlock()
	s.inbox = nil
	if s.err == nil {
		s.put(Frame{Kind: kindClose})
		s.end(ErrClosed)
		s.Flush()
	}
}

func (s *Stream) end(cause error) {
	s.err = cause
	delete(s.session.streams, s.id)
	close(s.done)
	s.changed.Broadcast()
}

func (s *Stream) deliver(f Frame) error {
	switch f.Kind {
	case kindClose:
		s.end(ErrClosed)
	case kindCredit:
		if len(f.Payload) != 4 || int64(binary.BigEndian.Uint32(f.Payload)) > int64(Window-s.credit) {
			return fmt.Errorf("%w: credit for more than was sent", ErrProtocol)
		}
		s.credit += int(binary.BigEndian.Uint32(f.Payload))
	case kindFlag:
		if !s.flagReceived {
			s.flagReceived = true
			close(s.flagged)
		}
	case kindNote:
		select {
		case s.notes <- f.Payload:
		default:
		}
	default:
		if s.uncredited += f.cost(); s.uncredited > Window {
			return fmt.Errorf("%w: more data than the window allows", ErrProtocol)
		}
		s.inbox = append(s.inbox, f)
	}
	s.changed.Broadcast()
	return nil
}

// Reader turns frames of data into bytes. Only a frame of [KindEnd] gives
// [io.EOF], so a transfer that was cut short never looks whole.
type Reader struct {
	// Next returns the next frame.
	Next func() (Frame, error)

	rest []byte
	err  error
}

func (r *Reader) Read(p []byte) (int, error) {
	for len(r.rest) == 0 && r.err == nil {
		f, err := r.Next()
		switch {
		case err == io.EOF: //nolint:errorlint // only the bare value would be mistaken for a clean end
			r.err = io.ErrUnexpectedEOF
		case err != nil:
			r.err = err
		case f.Kind == KindEnd:
			r.err = io.EOF
		case f.Kind == KindData && len(f.Payload) > 0:
			r.rest = f.Payload
		default:
			r.err = fmt.Errorf("%w: frame %d in place of data", ErrProtocol, f.Kind)
		}
	}
	if len(r.rest) == 0 {
		return 0, r.err
	}
	n := copy(p, r.rest)
	r.rest = r.rest[n:]
	return n, nil
}
