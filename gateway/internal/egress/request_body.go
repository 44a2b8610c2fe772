package egress

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// smallBody is the largest body that is read whole before any of it is passed on.
const smallBody = 32 << 10

// programBody is a request's body. A transport may go on reading it after the response has ended, which a server does not allow.
type programBody struct {
	source io.Reader
	ended  atomic.Bool
	// reading is held during a read.
	reading sync.Mutex
	stopped bool
}

func (b *programBody) Read(p []byte) (int, error) {
	b.reading.Lock()
	defer b.reading.Unlock()
	if b.stopped {
		return 0, http.ErrBodyReadAfterClose
	}
	n, err := b.source.Read(p)
	if errors.Is(err, io.EOF) {
		b.ended.Store(true)
	}
	return n, err
}

// stop returns once nothing reads the body any more.
func (b *programBody) stop(control *http.ResponseController) {
	if !b.ended.Load() {
		_ = control.SetReadDeadline(time.Now()) // a broken connection has no read to interrupt
		// The server discards some of the rest, so that the program can finish sending and read its answer.
		defer func() { _ = control.SetReadDeadline(time.Now().Add(linger)) }()
	}
	b.reading.Lock()
	defer b.reading.Unlock()
	b.stopped = true
}

// attachBody gives the outgoing request its body, which is counted, and which ends before any placeholder.
// A small one is read first, so that nothing at all is sent if it has one, and so that it can be sent again if a kept connection has closed.
func (x *exchange) attachBody(out *http.Request) error {
	if out.ContentLength == 0 {
		return nil
	}
	body := io.Reader(&x.body)
	for _, p := range x.placeholders {
		refusal := problem.New(http.StatusForbidden, "secret_misplaced", "the request's body has the placeholder of the secret %q, which may go only in the secret's headers", p.secret)
		body = matchers{p.matcher}.scrub(bodyMessages(body, out.Header, out.ContentLength), refusal)
	}
	small := out.ContentLength > 0 && out.ContentLength <= smallBody && out.Header.Get("Expect") == ""
	if !small || !x.to.opened && len(x.placeholders) == 0 {
		out.Body = io.NopCloser(x.meter.sending(body))
		return nil
	}
	// It is kept for the next address, if this one does not answer.
	if x.small == nil {
		var err error
		if x.small, err = io.ReadAll(body); err != nil {
			return err
		}
	}
	if err := x.meter.send(len(x.small)); err != nil {
		return err
	}
	out.GetBody = func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(x.small)), nil }
	out.Body, _ = out.GetBody()
	return nil
}
