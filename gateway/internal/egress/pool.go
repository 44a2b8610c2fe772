package egress

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// keepAlive is how long a connection on either side of an opened host is kept between requests.
const keepAlive = 30 * time.Second

// Over HTTP/2 a host may send a whole window that the program never reads, and the gateway must hold it. So only
// a few requests at a time, of one container and of all, get the window that a fast download needs.
const (
	wideWindow, narrowWindow = 1 << 20, 64 << 10
	maxWideEach, maxWide     = 16, 64
)

// pool has one container's connections to hosts. None is ever shared with another container.
type pool struct {
	wide, narrow *http.Transport
	wideRequests atomic.Int64
	// dials counts the connections that are being made. One goes on when its request is cancelled.
	dials atomic.Int64

	mu sync.Mutex
	// generation changes with settings and roots, so that a connection is not used under others than it was made under.
	generation int
	settings   *config.Live
	roots      *x509.CertPool
	// working has the address at which each host:port last answered.
	working map[string]netip.Addr
}

// route is how to make a connection for a request that was allowed. It reaches the dialer in the request's context.
type route struct {
	admitted  policies.Connection
	settings  config.Egress
	roots     *x509.CertPool
	webSocket bool
}

type routeKey struct{}

func (s *session) newTransport(window int) *http.Transport {
	return &http.Transport{
		DialContext: s.limitDials(s.dialRoute), DialTLSContext: s.limitDials(s.dialVerified), ForceAttemptHTTP2: true, DisableCompression: true,
		MaxResponseHeaderBytes: maxHeaderBytes, ExpectContinueTimeout: time.Second,
		MaxIdleConns: s.limits.Concurrent, MaxIdleConnsPerHost: s.limits.Concurrent, IdleConnTimeout: s.keepAlive(),
		HTTP2: &http.HTTP2Config{MaxReceiveBufferPerStream: window, MaxReadFrameSize: 64 << 10, SendPingTimeout: keepAlive},
	}
}

func (s *session) keepAlive() time.Duration { return min(keepAlive, time.Duration(s.limits.Idle)) }

// transport returns the transport for one request, and what to call once that needs no window.
func (s *session) transport() (*http.Transport, func()) {
	own, all := s.pool.wideRequests.Add(1), s.wideRequests.Add(1)
	release := func() { s.pool.wideRequests.Add(-1); s.wideRequests.Add(-1) }
	if own > maxWideEach || all > maxWide {
		release()
		return s.pool.narrow, func() {}
	}
	return s.pool.wide, sync.OnceFunc(release)
}

// key returns the host of a request's URL. It is never resolved or sent: a transport
// pools by it, so it has all that must be the same for a connection to be used again.
func (p *pool) key(settings *config.Live, r route) string {
	p.mu.Lock()
	defer p.mu.Unlock()
	if settings != p.settings || r.roots != nil && r.roots != p.roots {
		p.settings, p.roots, p.generation = settings, r.roots, p.generation+1
	}
	return fmt.Sprintf("%x.%x.g%d.invalid:%d", r.admitted.Host, r.admitted.Address, p.generation, r.admitted.Port)
}

// inOrder returns a destination's addresses, with the one that last answered first.
func (p *pool) inOrder(to destination) []netip.Addr {
	p.mu.Lock()
	defer p.mu.Unlock()
	if i := slices.Index(to.addresses, p.working[to.admitted]); i > 0 {
		return slices.Concat(to.addresses[i:], to.addresses[:i])
	}
	return to.addresses
}

func (p *pool) answered(to destination, address netip.Addr) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.working[to.admitted] = address
}

type dialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// limitDials leaves room for each request in progress, and for as many that were cancelled.
func (s *session) limitDials(dial dialFunc) dialFunc {
	return func(ctx context.Context, network, address string) (net.Conn, error) {
		defer s.pool.dials.Add(-1)
		if s.pool.dials.Add(1) > int64(2*s.limits.Concurrent) {
			return nil, problem.New(http.StatusTooManyRequests, "egress_busy", "too many of this container's connections are still being made; try again later")
		}
		return dial(ctx, network, address)
	}
}

// dialRoute makes a connection that may outlive its request, but not its container.
func (s *session) dialRoute(ctx context.Context, _, _ string) (net.Conn, error) {
	r, _ := ctx.Value(routeKey{}).(route) // without one, there is no address to dial
	conn, err := s.dial(s.ctx, r.settings, r.admitted)
	if err != nil {
		return nil, err
	}
	stop := context.AfterFunc(s.ctx, func() { _ = conn.Close() })
	return &inbound{Conn: conn, reader: conn, closed: func() { stop() }}, nil
}

// dialVerified is the only way to a host for a request that may have a secret's value in it.
func (s *session) dialVerified(ctx context.Context, _, _ string) (net.Conn, error) {
	if err := s.attempts.redial(); err != nil {
		return nil, err
	}
	conn, err := s.dialRoute(ctx, "", "")
	if err != nil {
		return nil, err
	}
	r, _ := ctx.Value(routeKey{}).(route)
	settings := &tls.Config{ServerName: r.admitted.Host, RootCAs: r.roots, MinVersion: tls.VersionTLS12, NextProtos: []string{"h2", "http/1.1"}}
	if r.webSocket {
		settings.NextProtos = []string{"http/1.1"}
	}
	handshake, cancel := context.WithTimeout(s.ctx, stepTimeout)
	defer cancel()
	secure := tls.Client(conn, settings)
	if err := secure.HandshakeContext(handshake); err != nil {
		_ = conn.Close()
		return nil, errHandshake(r.admitted.Host, err)
	}
	return secure, nil
}

func errHandshake(host string, err error) error {
	if _, unverified := errors.AsType[*tls.CertificateVerificationError](err); !unverified {
		return problem.New(http.StatusBadGateway, "egress_tls_failed", "%s did not complete a TLS handshake, so nothing was sent", host).Because(err)
	}
	cause := "is not valid"
	if _, is := errors.AsType[x509.UnknownAuthorityError](err); is {
		cause = "is from an unknown authority, which the operator can name in egress.ca"
	} else if _, is := errors.AsType[x509.HostnameError](err); is {
		cause = "is for another name"
	} else if invalid, is := errors.AsType[x509.CertificateInvalidError](err); is && invalid.Reason == x509.Expired {
		cause = "has expired, or is not valid yet"
	}
	return problem.New(http.StatusBadGateway, "egress_certificate", "nothing was sent, since the certificate of %s does not verify: it %s", host, cause).Because(err)
}
