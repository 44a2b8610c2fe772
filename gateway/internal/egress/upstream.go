package egress

import (
	"context"
	"errors"
	"net"
	"net/http"
	"net/netip"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

const codeUnreachable = "egress_unreachable"

// carrier moves a program's bytes over a connection that was admitted and made. It must return when ctx ends.
type carrier func(ctx context.Context, upstream net.Conn) error

// connect has each address decided on and dialled in turn, until one connects. A denial ends the search.
func (s *session) connect(to destination, serverName string, carry carrier) (err error) {
	for _, address := range to.addresses {
		err = s.gate.Connect(s.ctx, to.connection(address, serverName), func(ctx context.Context, admitted policies.Connection) (admission.Traffic, error) {
			return s.relay(ctx, admitted, carry)
		})
		if err == nil || problem.From(err).Code != codeUnreachable {
			break
		}
	}
	return err
}

func (s *session) relay(ctx context.Context, admitted policies.Connection, carry carrier) (admission.Traffic, error) {
	conn, err := s.dial(ctx, admitted)
	if err != nil {
		return admission.Traffic{}, err
	}
	defer conn.Close()
	ctx, stop := context.WithCancelCause(ctx)
	defer stop(nil)
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	upstream := &metered{Conn: conn, session: s, stop: stop}
	upstream.idle = time.AfterFunc(time.Duration(s.Settings.Idle), func() {
		stop(problem.New(http.StatusGatewayTimeout, "egress_idle", "the connection carried nothing for %v", time.Duration(s.Settings.Idle)))
	})
	defer upstream.idle.Stop()
	err = carry(ctx, upstream)
	if ctx.Err() != nil {
		// Reaching a limit is a failure. If the container ended, the connection has only closed.
		err = nil
		if cause, ours := errors.AsType[*problem.Error](context.Cause(ctx)); ours {
			err = cause
		}
	}
	return admission.Traffic{Sent: upstream.sent.Load(), Received: upstream.received.Load()}, err
}

// dial connects to the very address that policy saw.
func (s *session) dial(ctx context.Context, admitted policies.Connection) (net.Conn, error) {
	address, err := netip.ParseAddr(admitted.Address)
	if err != nil {
		return nil, err
	}
	dialing, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	conn, err := s.dialHost(dialing, s.Settings, admitted.Host, netip.AddrPortFrom(address, uint16(admitted.Port)))
	_, explained := errors.AsType[*problem.Error](err)
	switch {
	case err == nil:
		return conn, nil
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case explained:
		return nil, err
	}
	return nil, problem.New(http.StatusBadGateway, codeUnreachable, "the gateway could not connect to %s on port %d", admitted.Host, admitted.Port).Because(err)
}

// byteBudget is the bytes that a container may still move in one direction.
type byteBudget struct {
	left atomic.Int64
}

func (a *byteBudget) spent() bool { return a.left.Load() <= 0 }

// take returns how many of n bytes may pass.
func (a *byteBudget) take(n int) int {
	return int(min(max(a.left.Add(-int64(n))+int64(n), 0), int64(n)))
}

func errBytesSpent() error {
	return problem.New(http.StatusTooManyRequests, "egress_byte_limit", "this container has moved all the bytes that it may; the operator sets egress.sent and egress.received")
}

// metered counts a connection's bytes, and stops it at the container's bounds.
type metered struct {
	net.Conn
	session        *session
	stop           context.CancelCauseFunc
	idle           *time.Timer
	sent, received atomic.Int64
}

func (m *metered) Read(p []byte) (int, error) {
	n, err := m.Conn.Read(p)
	allowed, refusal := m.take(&m.session.received, n)
	return m.count(&m.received, allowed, refusal, err)
}

func (m *metered) Write(p []byte) (int, error) {
	allowed, refusal := m.take(&m.session.sent, len(p))
	n, err := m.Conn.Write(p[:allowed])
	return m.count(&m.sent, n, refusal, err)
}

// take returns how many of n bytes the container's bound and its owner's budgets let pass, and why the connection must then end.
func (m *metered) take(bound *byteBudget, n int) (int, error) {
	within := bound.take(n)
	allowed, refusal := m.session.gate.Spend(within)
	bound.left.Add(int64(within - allowed))
	if refusal == nil && within < n {
		refusal = errBytesSpent()
	}
	return allowed, refusal
}

func (m *metered) count(total *atomic.Int64, n int, refusal, err error) (int, error) {
	total.Add(int64(n))
	if n > 0 {
		m.idle.Reset(time.Duration(m.session.Settings.Idle))
	}
	if refusal != nil {
		err = refusal
		m.stop(err)
	}
	return n, err
}

func (m *metered) CloseWrite() error { return closeWrite(m.Conn) }
