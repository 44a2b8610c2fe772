package rest

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

const (
	// stallLimit is how long a client may keep one read or write waiting.
	stallLimit = 30 * time.Second
	// writeChunk is the most that one write must deliver within stallLimit.
	writeChunk = 64 << 10
)

// ReadJSON strictly decodes a request's body, and returns its bytes.
func ReadJSON(c echo.Context, into any) ([]byte, error) {
	ctx := c.Request().Context()
	body, err := ReadBody(c.Request(), request.MaxBodyBytes)
	if err != nil {
		return nil, err
	}
	return body, admission.ShareOf(ctx).Compute(ctx, func() error { return request.Decode(body, into) })
}

// ReadBody reads a whole body of at most limit bytes, once the [admission.Share] in the request's context has room for it.
func ReadBody(r *http.Request, limit int64) ([]byte, error) {
	share, size := admission.ShareOf(r.Context()), r.ContentLength
	switch {
	case size > limit:
		return nil, request.TooLarge()
	case size < 0:
		size = limit
	}
	if err := share.ReserveRequest(r.Context(), size); err != nil {
		// Many clients read no answer until they have sent the whole body.
		_, _ = io.CopyN(io.Discard, r.Body, size)
		return nil, err
	}
	body := bytes.NewBuffer(make([]byte, 0, max(r.ContentLength, 0)+bytes.MinRead))
	size, err := body.ReadFrom(io.LimitReader(r.Body, limit+1))
	switch {
	case err != nil:
		return nil, errBodyIncomplete()
	case size > limit:
		return nil, request.TooLarge()
	case r.ContentLength < 0:
		share.ShrinkRequest(size)
	}
	return body.Bytes(), nil
}

func errBodyIncomplete() error {
	return problem.New(http.StatusBadRequest, "body_incomplete", "the request's body ended early, or stalled for %v", stallLimit)
}

// Reply answers with JSON.
func Reply(c echo.Context, status int, value any) error {
	return writeJSON(c, status, "application/json", value)
}

func writeJSON(c echo.Context, status int, mediaType string, value any) error {
	return encode(&jsonWriter{response: c.Response(), status: status, mediaType: mediaType}, value)
}

// jsonWriter sends an encoder's buffer with no copy. An encoder writes each value whole, in one call.
type jsonWriter struct {
	response  *echo.Response
	status    int
	mediaType string
}

func (w *jsonWriter) Write(body []byte) (int, error) {
	w.response.Header().Set("Content-Type", w.mediaType)
	w.response.Header().Set("Content-Length", strconv.Itoa(len(body)))
	w.response.WriteHeader(w.status)
	_, _ = w.response.Write(body) // a client that has left cannot be told
	return len(body), nil
}

// marshal returns one line of JSON, with its line break.
func marshal(value any) ([]byte, error) {
	var line bytes.Buffer
	err := encode(&line, value)
	return line.Bytes(), err
}

func encode(to io.Writer, value any) error {
	encoder := json.NewEncoder(to)
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// PathParam returns the value of a route's {path} parameter.
func PathParam(c echo.Context) (string, error) {
	// echo matches on the escaped path only when that differs from the usual escaping.
	if c.Request().URL.RawPath == "" {
		return c.Param("*"), nil
	}
	path, err := url.PathUnescape(c.Param("*"))
	if err != nil {
		return "", problem.Invalid("/path", "%v", err)
	}
	return path, nil
}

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

// Broken returns a problem if the client failed to send the body, and nil if not.
func (u *Upload) Broken() error {
	if u.broken.Load() {
		return errBodyIncomplete()
	}
	return nil
}

// pacedWriter gives each chunk of an answer a deadline. The server has no write time-out of its own,
// because an answer may rightly take as long as the program that it reports on, or as its reader needs.
type pacedWriter struct {
	http.ResponseWriter
	control  *http.ResponseController
	hijacked bool
}

func (w *pacedWriter) arm() { _ = w.control.SetWriteDeadline(time.Now().Add(stallLimit)) }

func (w *pacedWriter) disarm() { _ = w.control.SetWriteDeadline(time.Time{}) }

func (w *pacedWriter) Write(p []byte) (written int, err error) {
	defer w.disarm()
	for {
		w.arm()
		n, err := w.ResponseWriter.Write(p[written:min(written+writeChunk, len(p))])
		if written += n; err != nil || written == len(p) {
			return written, err
		}
	}
}

func (w *pacedWriter) FlushError() error {
	w.arm()
	defer w.disarm()
	return w.control.Flush()
}

func (w *pacedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	w.hijacked = true
	return w.control.Hijack()
}

// finish covers what the server still has to flush after the handler.
func (w *pacedWriter) finish() {
	if !w.hijacked {
		w.arm()
	}
}

func (w *pacedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }
