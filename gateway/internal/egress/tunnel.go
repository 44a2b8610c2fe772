package egress

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const established = "HTTP/1.1 200 Connection established\r\n\r\n"

// tunnel serves a CONNECT. What is known before it opens is decided first, so that a
// denial can be read; the connection itself is decided once the program has sent its first bytes.
func (s *session) tunnel(w http.ResponseWriter, to destination) {
	intercepted, err := s.opens(to)
	switch opaque := s.Settings().Egress.IsOpaque(to.host, to.port); {
	case err != nil || intercepted && !opaque:
	case opaque && !intercepted:
		s.tunnelOpaque(w, to)
		return
	default:
		// For an opaque host that must be opened, this gives the denial that says so.
		err = s.gate.Preview(s.ctx, to.connection(to.addresses[0]))
	}
	if err != nil {
		s.reply(w, to, err)
		return
	}
	conn, reader, err := open(w)
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(s.ctx, func() { _ = conn.Close() })()
	_ = conn.SetReadDeadline(time.Now().Add(stepTimeout)) // a broken connection fails the read too
	switch first, err := reader.Peek(1); {
	case errors.Is(err, os.ErrDeadlineExceeded):
		_ = s.failed(to, errUnreadable(to))
	case err != nil:
		// The program opened a tunnel, and did not need it after all.
	case first[0] == recordHandshake:
		s.tunnelTLS(conn, reader, to, intercepted)
	default:
		s.tunnelHTTP(conn, reader, to)
	}
}

// opens reports whether a host's TLS is to be opened. One that got its secret or its rule after the
// container started is not among its authority's names, and policy denies it a blind tunnel.
func (s *session) opens(to destination) (bool, error) {
	if !slices.Contains(s.container.Opened, to.admitted) {
		return false, nil
	}
	return s.gate.MustOpen(s.ctx, to.admitted)
}

// open takes a connection from the server, and tells the program that its tunnel is open.
func open(w http.ResponseWriter) (net.Conn, *bufio.Reader, error) {
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return nil, nil, err
	}
	_ = conn.SetWriteDeadline(time.Now().Add(stepTimeout)) // a broken connection fails the write too
	if _, err := io.WriteString(conn, established); err != nil {
		_ = conn.Close()
		return nil, nil, err
	}
	return conn, buffered.Reader, conn.SetDeadline(time.Time{})
}

func errUnreadable(to destination) error {
	return problem.New(http.StatusForbidden, "egress_unreadable",
		"the tunnel to %s began with neither a TLS ClientHello nor an HTTP request; for other protocols the operator lists it in egress.opaque", to)
}

func (s *session) tunnelTLS(conn net.Conn, reader io.Reader, to destination, intercepted bool) {
	clientHello, name, err := readClientHello(reader)
	_ = conn.SetReadDeadline(time.Time{}) // a broken connection fails the next read too
	_, notAddress := netip.ParseAddr(to.host)
	reader, to.serverName = io.MultiReader(bytes.NewReader(clientHello), reader), name
	var began bool
	switch {
	case err != nil:
		err = errUnreadable(to)
	case name == "" && notAddress != nil:
		err = problem.New(http.StatusForbidden, "egress_server_name_missing", "the TLS ClientHello to %s names no server, so any site at its address could answer", to)
	case intercepted:
		err = s.intercept(conn, reader, to)
	default:
		err = s.connect(to, func(ctx context.Context, upstream net.Conn, m *meter) error {
			began = true
			splice(ctx, conn, m.sending(reader), upstream, m.receiving(upstream))
			return nil
		})
	}
	if err == nil {
		return
	}
	if p := s.failed(to, err); !began {
		writeAndClose(conn, alert(p.Status == http.StatusForbidden))
	}
}

// tunnelHTTP serves the plain HTTP that some clients send through a tunnel, holding each request to the tunnel's host.
func (s *session) tunnelHTTP(conn net.Conn, reader io.Reader, to destination) {
	var gotRequest atomic.Bool
	_ = s.server(func(w http.ResponseWriter, r *http.Request) { // it ends when the connection does
		var err error
		switch again := gotRequest.Swap(true); {
		case r.Method == http.MethodConnect || r.ProtoMajor != 1:
			err = errUnreadable(to)
		case again:
			err = s.begin(to)
		}
		if err != nil {
			s.reply(w, to, err)
			return
		}
		s.forward(w, r, to)
	}).Serve(listenOn(conn, reader))
	if !gotRequest.Load() {
		_ = s.failed(to, errUnreadable(to))
	}
}

// tunnelOpaque reads nothing of what it carries, so the server may send first.
func (s *session) tunnelOpaque(w http.ResponseWriter, to destination) {
	var began bool
	err := s.connect(to, func(ctx context.Context, upstream net.Conn, m *meter) error {
		began = true
		conn, reader, err := open(w)
		if err != nil {
			return context.Canceled
		}
		splice(ctx, conn, m.sending(reader), upstream, m.receiving(upstream))
		return nil
	})
	switch {
	case err != nil && began:
		_ = s.failed(to, err)
	case err != nil:
		s.reply(w, to, err)
	}
}

// splice copies both ways until both have ended, and closes the connections. A reset is an end like any other.
func splice(ctx context.Context, conn net.Conn, fromProgram io.Reader, upstream io.WriteCloser, fromHost io.Reader) {
	closeBoth := func() { _, _ = conn.Close(), upstream.Close() }
	defer closeBoth()
	defer context.AfterFunc(ctx, closeBoth)()
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		// A server that has stopped reading may still send a response.
		_, _ = io.Copy(upstream, fromProgram)
		_ = closeWrite(upstream)
	}()
	if _, err := io.Copy(conn, fromHost); err != nil || closeWrite(conn) != nil {
		closeBoth()
	}
	<-sent
}
