package rest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"net/url"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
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
		// Many clients read no response until they have sent the whole body.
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

// handleJSON makes a handler that responds with what handle returns.
func handleJSON[T any](status int, handle func(echo.Context, admission.Caller) (T, error)) func(echo.Context, auth.Principal) error {
	return func(c echo.Context, who auth.Principal) error {
		value, err := handle(c, caller(who))
		if err != nil {
			return err
		}
		return Reply(c, status, value)
	}
}

// handleBody is [handleJSON] for a request with a JSON body.
func handleBody[Body, T any](status int, handle func(context.Context, admission.Caller, Body) (T, error)) func(echo.Context, auth.Principal) error {
	return handleJSON(status, func(c echo.Context, who admission.Caller) (value T, err error) {
		var body Body
		if _, err := ReadJSON(c, &body); err != nil {
			return value, err
		}
		return handle(c.Request().Context(), who, body)
	})
}

func writeJSON(c echo.Context, status int, mediaType string, value any) error {
	return wire.Encode(&jsonWriter{response: c.Response(), status: status, mediaType: mediaType}, value)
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
