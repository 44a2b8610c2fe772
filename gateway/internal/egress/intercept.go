package egress

import (
	"cmp"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

// uploadWindow is how much a program may send ahead on one HTTP/2 connection.
const uploadWindow = 128 << 10

// intercept ends a program's TLS at the gateway, and serves the requests in it. If it
// cannot, the connection ends: an opened host is never reached through a blind tunnel.
func (s *session) intercept(conn net.Conn, reader io.Reader, to destination) error {
	if to.serverName != "" && !strings.EqualFold(to.serverName, to.host) {
		// Policy records the denial. No mode of its rule makes the two names agree.
		to.opened = true
		return cmp.Or(s.gate.Preview(s.ctx, to.connection(to.addresses[0])),
			error(problem.New(http.StatusForbidden, "egress_server_name", "the TLS server name differs from %s", to)))
	}
	leaf, err := s.gate.Leaf(to.host)
	if err != nil {
		return problem.New(http.StatusServiceUnavailable, "egress_not_opened", "the gateway has no certificate with which to open %s for this container", to).Because(err)
	}
	listener, inner := listenFor(conn, reader)
	// HTTP/2 is for programs that offer nothing else, as with gRPC. HTTP/1 has a status line to name a rule in, and needs less memory.
	secure := tls.Server(inner, &tls.Config{
		Certificates: []tls.Certificate{*leaf}, MinVersion: tls.VersionTLS12, NextProtos: []string{"http/1.1", "h2"},
		SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
	})
	_ = conn.SetDeadline(time.Now().Add(stepTimeout)) // a broken connection fails the handshake too
	if err := secure.Handshake(); err != nil {
		if !errors.Is(err, io.EOF) && s.ctx.Err() == nil {
			_ = s.failed(to, problem.New(http.StatusBadRequest, "egress_handshake",
				"the program did not complete TLS with the gateway for %s; it may pin certificates, or not trust the container's authority", to))
		}
		return nil
	}
	_ = conn.SetDeadline(time.Time{})
	to.opened = true
	s.attempts.spareDials.Add(1)
	server := s.server(func(w http.ResponseWriter, r *http.Request) { s.serveOpened(w, r, to) })
	server.IdleTimeout = s.keepAlive()
	server.HTTP2 = &http.HTTP2Config{
		MaxConcurrentStreams: s.limits.Concurrent, MaxReadFrameSize: 16 << 10, WriteByteTimeout: time.Duration(s.limits.Idle),
		MaxReceiveBufferPerConnection: uploadWindow, MaxReceiveBufferPerStream: uploadWindow / 2,
	}
	listener.conns <- secure
	_ = server.Serve(listener) // it ends when the connection does
	return nil
}

func (s *session) serveOpened(w http.ResponseWriter, r *http.Request, to destination) {
	release, err := s.attempts.request(r.Context())
	if err != nil && r.ProtoMajor == 2 {
		// With no place, it must not wait for the program to read an answer.
		_ = s.failed(to, err)
		panic(http.ErrAbortHandler)
	} else if err == nil {
		defer release()
		err = cmp.Or(s.checkBytes(), checkHost(r, to))
	}
	if err != nil {
		s.reply(w, to, err)
		return
	}
	s.forward(w, r, to)
}

// checkHost refuses a request that names another host than its tunnel does. One from HTTP/1.0 may name none.
func checkHost(r *http.Request, to destination) error {
	named := url.URL{Host: r.Host}
	host, port, ok := request.HostPort(net.JoinHostPort(named.Hostname(), cmp.Or(named.Port(), strconv.Itoa(to.port))))
	if r.Host == "" || ok && host == to.host && port == to.port {
		return nil
	}
	return problem.New(http.StatusMisdirectedRequest, "egress_host_mismatch", "the request's Host is not %s, which its tunnel and its TLS name are for", to)
}
