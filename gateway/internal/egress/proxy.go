// Package egress is the HTTP proxy through which a container with no network
// reaches the hosts that its request named.
//
// Everything that arrives is hostile. No name is looked up unless the container
// was admitted with it; nothing is dialled but an address on which policy has just
// decided, on the record; and no byte leaves before the host that it is for, by its
// TLS ClientHello or its HTTP request, is known. Connections, bytes, waits and
// records are bounded for each container.
//
// For a host that has a secret or a request rule it opens TLS, and has each request decided.
// A secret's value is read here and nowhere else. It is sent only in the secret's headers, over
// verified TLS, to the secret's hosts, whatever policy says, and is put in no error.
package egress

import (
	"context"
	"crypto/tls"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

const (
	maxHeaderBytes = 64 << 10
	// stepTimeout is how long a header, a TLS ClientHello, a look-up or a dial may take.
	stepTimeout = 10 * time.Second
)

// Relay makes an admitted connection, and carries its bytes until it ends.
type Relay = func(context.Context, policies.Connection) (admission.Traffic, error)

// Container is what was fixed when a container started.
type Container struct {
	// Egress has the host:port pairs that it was admitted with, and Opened those whose TLS can be opened.
	Egress, Opened []string
	// Placeholders are by the secret's name.
	Placeholders map[string]string
}

// Gate decides and records for one container. A denial is an error, made by [problem.Denied].
type Gate interface {
	Container() Container
	// MustOpen reports whether a host:port pair has a secret or a request rule now.
	MustOpen(ctx context.Context, destination string) (bool, error)
	// Leaf returns a certificate for a host from the container's authority.
	Leaf(host string) (*tls.Certificate, error)
	// Preview decides a connection and makes none. A denial is recorded.
	Preview(ctx context.Context, connection policies.Connection) error
	// Connect decides and records a connection, and calls relay if it is allowed.
	Connect(ctx context.Context, connection policies.Connection, relay Relay) error
	// Request is Connect for one HTTP request.
	Request(ctx context.Context, connection policies.Connection, sent policies.HTTP, relay Relay) error
	// Spend counts n bytes against the budgets of the container's owner. It returns how many may pass, and an error if no more may.
	Spend(n int) (int, error)
	// Refuse records what was turned away before policy saw it.
	Refuse(ctx context.Context, refusal *problem.Error)
}

// Proxy holds what is the same for every container.
type Proxy struct {
	// Settings returns those in effect now.
	Settings func() *config.Live
	Resolve  func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial     func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	Now      func() time.Time

	roots   rootCache
	history valueHistory
	buffers bufferPool
	// wideRequests counts the requests of all containers that have the wide window.
	wideRequests atomic.Int64
}

// New returns a proxy that uses the machine's resolver and network.
func New(settings func() *config.Live) *Proxy {
	return &Proxy{
		Settings: settings, Now: time.Now,
		Resolve: func(ctx context.Context, name string) ([]netip.Addr, error) {
			return net.DefaultResolver.LookupNetIP(ctx, "ip", name)
		},
		Dial: func(ctx context.Context, address netip.AddrPort) (net.Conn, error) {
			return new(net.Dialer).DialTCP(ctx, "tcp", netip.AddrPort{}, address)
		},
	}
}

// session is the proxy of one container.
type session struct {
	*Proxy
	gate         Gate
	container    Container
	placeholders []placeholder
	// limits are the settings as they were when the container started.
	limits   config.Egress
	pool     pool
	attempts *attemptLimiter
	// sent and received are the bytes that it has left.
	sent, received byteBudget
	// ctx ends when the container does. Work counts the connections that are being served.
	ctx  context.Context
	work sync.WaitGroup
	// ending is held to end ctx, and to add to work while it lasts.
	ending sync.Mutex
}

// Serve serves a container until the listener closes. It returns once each connection has ended.
func (p *Proxy) Serve(gate Gate, listener net.Listener) {
	ctx, end := context.WithCancel(context.Background())
	s := &session{Proxy: p, gate: gate, container: gate.Container(), limits: p.Settings().Egress, ctx: ctx}
	s.placeholders, s.attempts = newPlaceholders(s.container.Placeholders), newAttemptLimiter(s.limits, p.Now)
	s.pool.wide, s.pool.narrow, s.pool.working = s.newTransport(wideWindow), s.newTransport(narrowWindow), map[string]netip.Addr{}
	s.sent.left.Store(int64(s.limits.Sent))
	s.received.left.Store(int64(s.limits.Received))
	server := s.server(s.handle)
	_ = server.Serve(limit(listener, s.limits.Concurrent)) // it ends only with the listener
	s.ending.Lock()
	end()
	s.ending.Unlock()
	_ = server.Close()
	s.work.Wait()
	if count := s.attempts.unrecorded.Load(); count > 0 {
		gate.Refuse(context.Background(), problem.New(http.StatusTooManyRequests, "egress_unrecorded", "%d more attempts were refused, and have no record each", count))
	}
}

// addWork adds one to work, unless the container has ended.
func (s *session) addWork() bool {
	s.ending.Lock()
	defer s.ending.Unlock()
	if s.ctx.Err() != nil {
		return false
	}
	s.work.Add(1)
	return true
}

func (s *session) server(handle http.HandlerFunc) *http.Server {
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// The server stops counting a connection that is taken from it, and does not wait for the handlers of HTTP/2.
			if !s.addWork() {
				panic(http.ErrAbortHandler)
			}
			defer s.work.Done()
			handle(w, r)
		}),
		DisableGeneralOptionsHandler: true,
		MaxHeaderBytes:               maxHeaderBytes,
		ReadHeaderTimeout:            stepTimeout,
		IdleTimeout:                  stepTimeout,
		BaseContext:                  func(net.Listener) context.Context { return s.ctx },
		ErrorLog:                     slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug),
		ConnState: func(_ net.Conn, state http.ConnState) {
			switch state {
			case http.StateNew:
				s.work.Add(1)
			case http.StateClosed, http.StateHijacked:
				s.work.Done()
			}
		},
	}
}

func (s *session) handle(w http.ResponseWriter, r *http.Request) {
	to, err := s.destinationOf(r)
	if err == nil {
		err = s.begin(to)
	}
	if err == nil {
		err = s.resolve(&to)
	}
	switch {
	case err != nil:
		s.reply(w, to, err)
	case r.Method == http.MethodConnect:
		s.tunnel(w, to)
	default:
		s.forward(w, r, to)
	}
}
