// Package egress is the HTTP proxy through which a container with no network
// reaches the hosts that its request named.
//
// Everything that arrives is hostile. No name is looked up unless the container
// was admitted with it; nothing is dialled but an address on which policy has just
// decided, on the record; and no byte leaves before the host that it is for, by its
// TLS ClientHello or its HTTP request, is known. Connections, bytes, waits and
// records are bounded for each container.
package egress

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"sync"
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

// Gate decides and records for one container. A denial is an error, made by [problem.Denied].
type Gate interface {
	// Preview decides a connection and makes none. A denial is recorded.
	Preview(ctx context.Context, connection policies.Connection) error
	// Connect decides and records a connection, and calls relay if it is allowed.
	Connect(ctx context.Context, connection policies.Connection, relay Relay) error
	// Spend counts n bytes against the budgets of the container's owner. It returns how many may pass, and an error if no more may.
	Spend(n int) (int, error)
	// Refuse records what was turned away before policy saw it.
	Refuse(ctx context.Context, refusal *problem.Error)
}

// Proxy holds what is the same for every container.
type Proxy struct {
	Settings config.Egress
	Resolve  func(ctx context.Context, name string) ([]netip.Addr, error)
	Dial     func(ctx context.Context, address netip.AddrPort) (net.Conn, error)
	Now      func() time.Time
	// Path finds a file that the settings name.
	Path func(name string) string

	roots rootCache
}

// New returns a proxy that uses the machine's resolver and network.
func New(settings config.Egress) *Proxy {
	return &Proxy{
		Settings: settings, Now: time.Now, Path: filepath.Clean,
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
	gate     Gate
	admitted []string
	attempts *attemptLimiter
	// sent and received are the bytes that it has left.
	sent, received byteBudget
	// ctx ends when the container does. Work counts the connections that are being served.
	ctx  context.Context
	work sync.WaitGroup
}

// Serve serves a container, which was admitted with some host:port pairs, until
// the listener closes. It returns once each connection has ended and is recorded.
func (p *Proxy) Serve(gate Gate, admitted []string, listener net.Listener) {
	ctx, end := context.WithCancel(context.Background())
	s := &session{Proxy: p, gate: gate, admitted: admitted, attempts: newAttemptLimiter(p.Settings.Connections, p.Now), ctx: ctx}
	s.sent.left.Store(int64(p.Settings.Sent))
	s.received.left.Store(int64(p.Settings.Received))
	server := s.server(s.handle)
	_ = server.Serve(limit(listener, p.Settings.Concurrent)) // it ends only with the listener
	end()
	_ = server.Close()
	s.work.Wait()
	if count := s.attempts.unrecorded.Load(); count > 0 {
		gate.Refuse(context.Background(), problem.New(http.StatusTooManyRequests, "egress_unrecorded", "%d more attempts were refused, and have no record each", count))
	}
}

func (s *session) server(handle http.HandlerFunc) *http.Server {
	return &http.Server{
		Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			// The server stops counting a connection that is taken from it.
			s.work.Add(1)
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

// containerGate asks the gate as a container's owner.
type containerGate struct {
	gate      *admission.Gate
	container *admission.Container
}

// GateOf returns the gate for one container's connections.
func GateOf(gate *admission.Gate, container *admission.Container) Gate {
	return containerGate{gate, container}
}

func (g containerGate) admit(ctx context.Context, req admission.Request) (*admission.Grant, error) {
	return g.gate.Require(ctx, admission.Caller{Principal: g.container.Owner, Door: admission.DoorInternal}, req)
}

func (g containerGate) Preview(ctx context.Context, connection policies.Connection) error {
	_, err := g.admit(ctx, admission.NewConnect(g.container, connection).Preview())
	return err
}

func (g containerGate) Connect(ctx context.Context, connection policies.Connection, relay Relay) error {
	grant, err := g.admit(ctx, admission.NewConnect(g.container, connection))
	if err != nil {
		return err
	}
	return grant.Connect(ctx, relay)
}

func (g containerGate) Spend(n int) (int, error) { return g.container.SpendEgress(n) }

func (g containerGate) Refuse(ctx context.Context, refusal *problem.Error) {
	_ = g.gate.RefuseIn(ctx, g.container, "egress of "+g.container.ID, refusal) // the program gets its response separately
}
