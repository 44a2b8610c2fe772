package e2b

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

const (
	// A line of output that has no end yet is sent after partialInterval, or once it has partialBytes.
	partialInterval = 100 * time.Millisecond
	partialBytes    = 32 << 10
)

// lineStream responds with one JSON value a line. Nothing is sent before begin, so a denial is still an ordinary error.
type lineStream struct {
	response       http.ResponseWriter
	stdout, stderr *lineOutput
	stopping       chan struct{}
	ticking        sync.WaitGroup
	// stop sends the output that is left. Only send may follow it.
	stop func()

	mu       sync.Mutex
	lastSent time.Time
	failure  error
}

// lineOutput is one stream of a program's. It passes on whole lines where it can, as the SDKs' users expect.
type lineOutput struct {
	stream  *lineStream
	name    string
	pending []byte
	// waited says that pending has been there for a whole interval.
	waited bool
}

func newLineStream(response http.ResponseWriter) *lineStream {
	s := &lineStream{response: response, stopping: make(chan struct{})}
	s.stdout, s.stderr = &lineOutput{stream: s, name: "stdout"}, &lineOutput{stream: s, name: "stderr"}
	s.stop = sync.OnceFunc(func() {
		close(s.stopping)
		s.ticking.Wait()
		s.stdout.pass(len(s.stdout.pending))
		s.stderr.pass(len(s.stderr.pending))
	})
	return s
}

func (s *lineStream) begin() {
	s.response.Header().Set("Content-Type", "application/x-ndjson")
	s.response.WriteHeader(http.StatusOK)
	s.lastSent, s.failure = time.Now(), http.NewResponseController(s.response).Flush()
	s.ticking.Go(func() {
		for ticks := time.Tick(partialInterval); ; {
			select {
			case <-s.stopping:
				return
			case <-ticks:
				s.tick()
			}
		}
	})
}

func (s *lineStream) tick() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, o := range []*lineOutput{s.stdout, s.stderr} {
		if o.waited {
			o.pass(wire.WholeCharacters(o.pending))
		}
		o.waited = len(o.pending) > 0
	}
	if time.Since(s.lastSent) >= keepAlive {
		s.send(object{"type": "keepalive"})
	}
}

// send is called with the lock held, or after stop.
func (s *lineStream) send(line object) {
	if s.failure == nil {
		s.failure = writeASCII(s.response, line)
	}
	if s.lastSent = time.Now(); s.failure == nil {
		s.failure = http.NewResponseController(s.response).Flush()
	}
}

func (o *lineOutput) Write(p []byte) (int, error) {
	o.stream.mu.Lock()
	defer o.stream.mu.Unlock()
	o.pending = append(o.pending, p...)
	if o.pass(bytes.LastIndexByte(o.pending, '\n') + 1); len(o.pending) >= partialBytes {
		o.pass(wire.WholeCharacters(o.pending))
	}
	return len(p), o.stream.failure
}

func (o *lineOutput) pass(n int) {
	if n > 0 {
		o.stream.send(outputLine(o.name, o.pending[:n]))
		o.pending, o.waited = append(o.pending[:0], o.pending[n:]...), false
	}
}

func outputLine(stream string, text []byte) object {
	return object{"type": stream, "text": string(text), "timestamp": time.Now().UnixNano()}
}

// writeASCII writes a line of JSON with every other character escaped. The SDK decodes each piece
// that the network delivers by itself, and so would break a character that lies across two.
func writeASCII(to io.Writer, value any) error {
	text, err := wire.Marshal(value)
	if err != nil {
		return err
	}
	line := bufio.NewWriter(to) // its Flush reports the errors before it
	for _, r := range string(bytes.TrimSuffix(text, []byte("\n"))) {
		if r < utf8.RuneSelf {
			_ = line.WriteByte(byte(r))
			continue
		}
		for _, unit := range utf16.Encode([]rune{r}) {
			_, _ = fmt.Fprintf(line, `\u%04x`, unit)
		}
	}
	_ = line.WriteByte('\n')
	return line.Flush()
}
