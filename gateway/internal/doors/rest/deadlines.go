package rest

import (
	"bufio"
	"errors"
	"io"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"
)

const (
	// stallLimit is how long a client may keep one read or write waiting.
	stallLimit = 30 * time.Second
	// writeChunk is the most that one write must deliver within stallLimit.
	writeChunk = 64 << 10
)

// Upload is a request's body with no bound on its whole time, only on each stall.
type Upload struct {
	body    io.Reader
	control *http.ResponseController
	broken  atomic.Bool
}

// NewUpload returns the request's body as an [Upload].
func NewUpload(c echo.Context) *Upload {
	return &Upload{body: c.Request().Body, control: http.NewResponseController(c.Response())}
}

func (u *Upload) Read(p []byte) (int, error) {
	_ = u.control.SetReadDeadline(time.Now().Add(stallLimit)) // without deadlines, the server's own read time-out holds
	n, err := u.body.Read(p)
	if errors.Is(err, io.EOF) {
		_ = u.control.SetReadDeadline(time.Time{})
	} else if err != nil {
		u.broken.Store(true)
		err = errBodyIncomplete()
	}
	return n, err
}

// explain returns the client's failure to send the body, if there was one, in place of the error that it caused.
func (u *Upload) explain(err error) error {
	if err != nil && u.broken.Load() {
		return errBodyIncomplete()
	}
	return err
}

// deadlineWriter gives each chunk of a response a deadline. The server has no write time-out of its own,
// because a response may rightly take as long as the program that it reports on, or as its reader needs.
type deadlineWriter struct {
	http.ResponseWriter
	control  *http.ResponseController
	hijacked bool
}

func (w *deadlineWriter) arm() { _ = w.control.SetWriteDeadline(time.Now().Add(stallLimit)) }

func (w *deadlineWriter) disarm() { _ = w.control.SetWriteDeadline(time.Time{}) }

func (w *deadlineWriter) Write(p []byte) (written int, err error) {
	defer w.disarm()
	for {
		w.arm()
		n, err := w.ResponseWriter.Write(p[written:min(written+writeChunk, len(p))])
		if written += n; err != nil || written == len(p) {
			return written, err
		}
	}
}

func (w *deadlineWriter) FlushError() error {
	w.arm()
	defer w.disarm()
	return w.control.Flush()
}

func (w *deadlineWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.hijacked = true
	return w.control.Hijack()
}

// finish covers what the server still has to flush after the handler.
func (w *deadlineWriter) finish() {
	if !w.hijacked {
		w.arm()
	}
}

func (w *deadlineWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
