package connlimit

import (
	"io"
	"net/http"
	"time"
)

const (
	lingerBytes = 1 << 30
	lingerTime  = time.Minute
)

// DiscardBody sends the response, and then reads and drops the rest of the request's body, within bounds. Many clients, Python's
// urllib among them, read no response until they have sent the whole body, and closing a connection with unread data resets it.
func DiscardBody(control *http.ResponseController, body io.Reader) {
	if control.Flush() == nil && control.SetReadDeadline(time.Now().Add(lingerTime)) == nil {
		_, _ = io.CopyN(io.Discard, body, lingerBytes) // if any is left, net/http closes the connection
	}
}
