package rest

import (
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// ForwardPort turns a request's connection into one with a port in a sandbox. It takes only an upgrade to
// [client.PortProtocol], which no browser can ask for, so nothing from a sandbox is served on the gateway's origin.
func ForwardPort(c echo.Context, who admission.Caller, sandbox *sandboxes.Sandbox, port string) error {
	r := c.Request()
	if !strings.EqualFold(r.Header.Get("Upgrade"), client.PortProtocol) || r.ProtoMajor != 1 {
		c.Response().Header().Set("Upgrade", client.PortProtocol)
		return problem.New(http.StatusUpgradeRequired, "upgrade_required",
			`a port is reached with "sallyport forward", or by upgrading an HTTP/1.1 connection to %s`, client.PortProtocol)
	}
	upgraded := false
	err := sandbox.Forward(r.Context(), who, port, func() (admission.Conn, error) {
		conn, buffered, err := c.Response().Hijack()
		if err != nil {
			return nil, err
		}
		upgraded = true
		early, _ := buffered.Peek(buffered.Reader.Buffered())
		_ = conn.SetDeadline(time.Time{}) // a closed connection fails the write
		if _, err := io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+client.PortProtocol+"\r\n\r\n"); err != nil {
			return nil, errors.Join(err, conn.Close())
		}
		return portConn{conn, &cookieScrubber{from: io.MultiReader(bytes.NewReader(early), conn)}}, nil
	})
	if upgraded {
		return nil // the outcome says how it ended, and nothing more can be sent
	}
	return err
}

type portConn struct {
	net.Conn
	from io.Reader
}

func (c portConn) Read(p []byte) (int, error) { return c.from.Read(p) }

func (c portConn) CloseWrite() error {
	if half, ok := c.Conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return c.Close()
}

// ConsoleCookie names the cookie of a console session. Its value is in base32.
const ConsoleCookie = "sallyport_console"

// cookieScrubber overwrites the value of [ConsoleCookie] on its way into a sandbox. A browser sends a cookie to
// every port of a host, so a forwarded page could otherwise take the session of a console that is on loopback too.
type cookieScrubber struct {
	from io.Reader
	// matched is how much of the cookie's name and its "=" the stream ends with, not counting any value.
	matched int
}

func (s *cookieScrubber) Read(p []byte) (int, error) {
	const marker = ConsoleCookie + "="
	n, err := s.from.Read(p)
	for i, b := range p[:n] {
		switch {
		case s.matched == len(marker) && ('A' <= b && b <= 'Z' || '2' <= b && b <= '7'):
			p[i] = '*'
		case s.matched < len(marker) && b == marker[s.matched]:
			s.matched++
		default:
			s.matched = 0 // a browser puts a space before a cookie's name
		}
	}
	return n, err
}
