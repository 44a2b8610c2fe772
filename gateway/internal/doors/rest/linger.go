package rest

import (
	"io"
	"net/http"
	"sync/atomic"

	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
)

// smallBodyBytes is a size that net/http drops by itself, keeping the connection.
const smallBodyBytes = 64 << 10

// lingerWriter is the response to a request whose body may be large.
type lingerWriter struct {
	http.ResponseWriter
	request *http.Request
	body    *trackedBody
	// lingers says that the response is a refusal, sent before the end of the body.
	lingers bool
}

// withLinger keeps a connection open after next has refused a request, while its client is still sending.
// The connection counts against its principal all the while, and holds no other memory. A stranger's is closed at once.
func withLinger(next http.Handler, w http.ResponseWriter, r *http.Request) {
	if r.ContentLength >= 0 && r.ContentLength <= smallBodyBytes {
		next.ServeHTTP(w, r)
		return
	}
	writer := &lingerWriter{ResponseWriter: w, request: r.WithContext(r.Context()), body: &trackedBody{ReadCloser: r.Body}}
	writer.request.Body = writer.body
	if next.ServeHTTP(writer, writer.request); writer.lingers {
		connlimit.DiscardBody(http.NewResponseController(w), r.Body)
	}
}

func (w *lingerWriter) WriteHeader(status int) {
	if status >= http.StatusBadRequest && !w.body.ended.Load() && connlimit.Identified(w.request.Context()) {
		w.lingers = true
		// This tells a client that does read early to stop sending, and net/http to leave the body alone.
		w.Header().Set("Connection", "close")
	}
	w.ResponseWriter.WriteHeader(status)
}

func (w *lingerWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

// trackedBody notes when a body has been read to its end, or has broken.
type trackedBody struct {
	io.ReadCloser
	ended atomic.Bool
}

func (b *trackedBody) Read(p []byte) (int, error) {
	n, err := b.ReadCloser.Read(p)
	if err != nil {
		b.ended.Store(true)
	}
	return n, err
}
