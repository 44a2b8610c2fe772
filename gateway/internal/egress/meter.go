package egress

import (
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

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

func (s *session) checkBytes() error {
	if s.sent.spent() || s.received.spent() {
		return errBytesSpent()
	}
	return nil
}

// meter counts the bytes of a tunnel or a request, and stops it at the container's bounds.
type meter struct {
	session        *session
	stop           context.CancelCauseFunc
	idle           *time.Timer
	sent, received atomic.Int64
}

// newMeter returns a meter, and a context that it cancels at a bound.
func (s *session) newMeter(ctx context.Context) (context.Context, *meter) {
	ctx, stop := context.WithCancelCause(ctx)
	idle := time.Duration(s.limits.Idle)
	return ctx, &meter{session: s, stop: stop, idle: time.AfterFunc(idle, func() {
		stop(problem.New(http.StatusGatewayTimeout, "egress_idle", "the connection carried nothing for %v", idle))
	})}
}

func (m *meter) close() {
	m.stop(nil)
	m.idle.Stop()
}

// result returns the counts, and why the work ended, given the meter's context and the work's own error.
func (m *meter) result(ctx context.Context, err error) (admission.Traffic, error) {
	if ctx.Err() != nil {
		// Reaching a limit is a failure. If the container ended, the connection has only closed.
		err = nil
		if cause, ours := errors.AsType[*problem.Error](context.Cause(ctx)); ours {
			err = cause
		}
	}
	return admission.Traffic{Sent: m.sent.Load(), Received: m.received.Load()}, err
}

// take returns how many of n bytes the container's bound and its owner's budgets let pass, and why the work must then end.
func (m *meter) take(bound *byteBudget, total *atomic.Int64, n int) (int, error) {
	if n == 0 {
		return 0, nil
	}
	within := bound.take(n)
	allowed, refusal := m.session.gate.Spend(within)
	bound.left.Add(int64(within - allowed))
	total.Add(int64(allowed))
	m.idle.Reset(time.Duration(m.session.limits.Idle))
	if refusal == nil && within < n {
		refusal = errBytesSpent()
	}
	if refusal != nil {
		m.stop(refusal)
	}
	return allowed, refusal
}

// send and receive count bytes that pass whole or not at all.
func (m *meter) send(n int) error {
	_, err := m.take(&m.session.sent, &m.sent, n)
	return err
}

func (m *meter) receive(n int) error {
	_, err := m.take(&m.session.received, &m.received, n)
	return err
}

// sending counts what is read from the program, and receiving what is read from the host.
func (m *meter) sending(source io.Reader) io.Reader {
	return m.reader(source, &m.session.sent, &m.sent)
}

func (m *meter) receiving(source io.Reader) io.Reader {
	return m.reader(source, &m.session.received, &m.received)
}

// reader also stops the work if source refuses it, since a transport may report another error in place of that.
func (m *meter) reader(source io.Reader, bound *byteBudget, total *atomic.Int64) io.Reader {
	return iofunc.Reader(func(p []byte) (int, error) {
		n, err := source.Read(p)
		if refusal, ours := errors.AsType[*problem.Error](err); ours {
			m.stop(refusal)
		}
		n, refusal := m.take(bound, total, n)
		return n, cmp.Or(refusal, err)
	})
}
