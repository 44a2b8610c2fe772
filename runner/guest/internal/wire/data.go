package wire

import (
	"fmt"
	"io"
)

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
