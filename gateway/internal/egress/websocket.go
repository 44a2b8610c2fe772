package egress

import (
	"bytes"
	"context"
	"crypto/sha1"
	"encoding/base64"
	"io"
	"net/http"
	"strings"
)

// webSocketGUID is what a server hashes with the client's key, by RFC 6455.
const webSocketGUID = "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

func upgradesToWebSocket(header http.Header) bool {
	return strings.EqualFold(strings.Join(header.Values("Upgrade"), ","), "websocket")
}

// asksForWebSocket reports whether a request is a whole opening handshake.
func asksForWebSocket(r *http.Request) bool {
	key, err := base64.StdEncoding.DecodeString(r.Header.Get("Sec-WebSocket-Key"))
	return r.Method == http.MethodGet && r.ProtoAtLeast(1, 1) && r.ContentLength == 0 && upgradesToWebSocket(r.Header) &&
		r.Header.Get("Sec-WebSocket-Version") == "13" && err == nil && len(key) == 16
}

// acceptsWebSocket reports whether a 101 response proves that the server understood the handshake that it was sent.
func acceptsWebSocket(response *http.Response) bool {
	proof := sha1.Sum([]byte(response.Request.Header.Get("Sec-WebSocket-Key") + webSocketGUID))
	_, switched := response.Body.(io.Writer) // only if the Connection header agrees
	return switched && asksForWebSocket(response.Request) && upgradesToWebSocket(response.Header) &&
		response.Header.Get("Sec-WebSocket-Accept") == base64.StdEncoding.EncodeToString(proof[:])
}

// carryWebSocket passes on the server's acceptance, and then all that either side sends.
// A server's frames are not masked, and were asked not to be compressed, so they are scrubbed like any stream.
func (x *exchange) carryWebSocket(ctx context.Context, response *http.Response) error {
	conn, buffered, err := x.control.Hijack()
	if err != nil {
		return err
	}
	x.responded = true
	x.cleanHeader(response.Header)
	head := bytes.NewBufferString("HTTP/1.1 101 Switching Protocols\r\n")
	_ = response.Header.Write(head) // a buffer takes all
	head.WriteString("\r\n")
	// The body starts with the frames that were read along with the header.
	frames := x.scrubbed.scrub(webSocketFrames(x.meter.receiving(response.Body)), nil)
	upstream, _ := response.Body.(io.WriteCloser) // acceptsWebSocket has checked
	splice(ctx, conn, x.meter.sending(buffered.Reader), upstream, io.MultiReader(head, frames))
	return nil
}
