package rest

import (
	"bytes"
	"context"
	"io"
	"net/http"
	"strconv"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// readJSON strictly decodes a request's body, and returns its bytes.
func readJSON(c echo.Context, into any) ([]byte, error) { return readJSONOr(c, into, false) }

// readJSONOr is [readJSON], but if optional it also takes an empty body.
func readJSONOr(c echo.Context, into any, optional bool) ([]byte, error) {
	ctx := c.Request().Context()
	body, err := ReadBody(c.Request(), request.MaxBodyBytes)
	if err != nil || optional && len(body) == 0 {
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

// Reply responds with JSON.
func Reply(c echo.Context, status int, value any) error {
	return writeJSON(c, status, "application/json", value)
}

// handleJSON makes a handler that responds with what handle returns.
func handleJSON[T any](status int, handle func(echo.Context, admission.Caller) (T, error)) func(echo.Context, auth.Principal) error {
	return func(c echo.Context, _ auth.Principal) error {
		value, err := handle(c, CallerOf(c))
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
		if _, err := readJSON(c, &body); err != nil {
			return value, err
		}
		return handle(c.Request().Context(), who, body)
	})
}

// handleEmpty makes a handler whose success has no content.
func handleEmpty(handle func(echo.Context, admission.Caller) error) func(echo.Context, auth.Principal) error {
	return func(c echo.Context, _ auth.Principal) error {
		if err := handle(c, CallerOf(c)); err != nil {
			return err
		}
		return c.NoContent(http.StatusNoContent)
	}
}

// writeJSON sends the encoder's buffer with no copy. An encoder writes each value whole, in one call.
func writeJSON(c echo.Context, status int, mediaType string, value any) error {
	response := c.Response()
	return wire.Encode(iofunc.Writer(func(body []byte) (int, error) {
		response.Header().Set("Content-Type", mediaType)
		response.Header().Set("Content-Length", strconv.Itoa(len(body)))
		response.WriteHeader(status)
		_, _ = response.Write(body) // it fails only if the client has disconnected
		return len(body), nil
	}), value)
}
