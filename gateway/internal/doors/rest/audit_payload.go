package rest

import (
	"bufio"
	"errors"
	"mime"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
)

// payloadBuffer holds more than a version 1 record kept of a stream, so that a header can still say that it was cut.
const payloadBuffer = 256 << 10

// SendPayload answers with the raw bytes of the payload that the route's {id} and {name} give.
// After an error, part of the response may be out; the server then breaks the connection.
func SendPayload(c echo.Context, view access.View) error {
	id, name, header := c.Param("id"), c.Param("name"), c.Response().Header()
	header.Set("Content-Type", bytesMediaType)
	header.Set("Content-Disposition", mime.FormatMediaType("attachment", map[string]string{"filename": id + "." + name}))
	out := bufio.NewWriterSize(c.Response(), payloadBuffer)
	err := view.WritePayload(c.Request().Context(), out, id, name)
	if errors.Is(err, ledger.ErrPayloadCut) && !c.Response().Committed {
		header.Set(client.PayloadCutHeader, err.Error())
		err = nil
	}
	if err != nil {
		header.Del("Content-Type")
		header.Del("Content-Disposition")
		return err
	}
	return out.Flush()
}
