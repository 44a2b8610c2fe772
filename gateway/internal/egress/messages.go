package egress

import (
	"encoding/binary"
	"io"
	"math"
	"net/http"
	"strings"
)

// messageReader reads a stream, and knows where its messages end. The sender may be waiting for an answer there.
type messageReader struct {
	source io.Reader
	// size returns the length of a message, once header has all of its header. It is nil if the stream is one message.
	size   func(header []byte) (length uint64, whole bool)
	header []byte
	left   uint64
}

// oneMessage reads a stream of a length, which is negative if it is not known.
func oneMessage(source io.Reader, length int64) *messageReader {
	if length < 0 {
		length = math.MaxInt64
	}
	return &messageReader{source: source, left: uint64(length)}
}

// bodyMessages reads a request's or a response's body. gRPC and Connect give each message a flag and a length.
func bodyMessages(source io.Reader, header http.Header, length int64) *messageReader {
	mediaType := strings.ToLower(header.Get("Content-Type"))
	framed := strings.HasPrefix(mediaType, "application/grpc") && !strings.Contains(mediaType, "-text") || strings.HasPrefix(mediaType, "application/connect+")
	if length >= 0 || !framed {
		return oneMessage(source, length)
	}
	return &messageReader{source: source, size: func(header []byte) (uint64, bool) {
		if len(header) < 5 {
			return 0, false
		}
		return uint64(binary.BigEndian.Uint32(header[1:])), true
	}}
}

// webSocketFrames reads what a server sends, which by RFC 6455 is never masked.
func webSocketFrames(source io.Reader) *messageReader {
	return &messageReader{source: source, size: func(header []byte) (uint64, bool) {
		switch {
		case len(header) == 2 && header[1]&0x7f < 126:
			return uint64(header[1] & 0x7f), true
		case len(header) == 4 && header[1]&0x7f == 126:
			return uint64(binary.BigEndian.Uint16(header[2:])), true
		case len(header) == 10:
			return binary.BigEndian.Uint64(header[2:]), true
		}
		return 0, false
	}}
}

func (m *messageReader) Read(p []byte) (int, error) {
	n, err := m.source.Read(p)
	for data := p[:n]; len(data) > 0 && (m.left > 0 || m.size != nil); {
		if m.left > 0 {
			passed := min(m.left, uint64(len(data)))
			m.left, data = m.left-passed, data[passed:]
			continue
		}
		m.header, data = append(m.header, data[0]), data[1:]
		if length, whole := m.size(m.header); whole {
			m.header, m.left = m.header[:0], length
		}
	}
	return n, err
}

// atEnd reports whether all that was read is whole messages.
func (m *messageReader) atEnd() bool { return m.left == 0 && len(m.header) == 0 }
