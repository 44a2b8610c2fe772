package egress

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// What one container may cause to be written to the log.
const (
	attemptsPerSecond = 100
	attemptBurst      = 500
	// Each admitted host, and all other hosts together, may be refused failureBurst times, and then once an interval.
	failureBurst    = 32
	failureInterval = 10 * time.Second
)

// attemptLimiter bounds the attempts of one container, and so its records.
type attemptLimiter struct {
	now     func() time.Time
	limiter *rate.Limiter
	// made counts the attempts, and unrecorded the failures that got no record.
	made, unrecorded atomic.Int64
	limit            int64

	mu sync.Mutex
	// failures has an entry for each admitted host:port that was tried, and "" for the rest.
	failures map[string]*rate.Limiter
}

func newAttemptLimiter(attempts int, now func() time.Time) *attemptLimiter {
	return &attemptLimiter{now: now, limiter: rate.NewLimiter(attemptsPerSecond, attemptBurst), limit: int64(attempts), failures: map[string]*rate.Limiter{}}
}

func (r *attemptLimiter) failuresOf(key string) *rate.Limiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.failures[key] == nil {
		r.failures[key] = rate.NewLimiter(rate.Every(failureInterval), failureBurst)
	}
	return r.failures[key]
}

func (r *attemptLimiter) mayRecord(key string) bool { return r.failuresOf(key).TokensAt(r.now()) >= 1 }

// attempt counts a connection to an admitted host, and waits for its turn.
func (r *attemptLimiter) attempt(ctx context.Context, key string) error {
	if !r.mayRecord(key) {
		return problem.New(http.StatusTooManyRequests, "egress_paused", "too many connections to %s were refused; try again later", key)
	}
	if r.made.Add(1) > r.limit {
		return problem.New(http.StatusTooManyRequests, "egress_connection_limit", "this container has made all the connections that it may; the operator sets egress.connections")
	}
	return r.limiter.Wait(ctx)
}

// fail counts a failure, and reports whether to record it. One that is recorded
// already is charged even past the limit, as when many were in flight at once.
func (r *attemptLimiter) fail(key string, recorded bool) (record bool) {
	failures := r.failuresOf(key)
	if recorded {
		failures.ReserveN(r.now(), 1)
		return false
	}
	if failures.AllowN(r.now(), 1) {
		return true
	}
	r.unrecorded.Add(1)
	return false
}

// failed records a failure, or else counts it. One that follows
// an allow has its outcome already, and counts as a connection.
func (s *session) failed(to destination, err error) *problem.Error {
	p := problem.From(err)
	if p.Decision != nil && p.Decision.Allow {
		return p
	}
	if s.attempts.fail(to.admitted, p.Decision != nil) {
		s.gate.Refuse(context.WithoutCancel(s.ctx), p)
	}
	return p
}

// reply responds to a failed attempt. Many tools show only the status line, so the rules are there too.
func (s *session) reply(w http.ResponseWriter, to destination, err error) {
	p := s.failed(to, err)
	cause, text := p.Code, "sallyport: "+p.Detail+"\n"
	if p.Decision != nil {
		text += "decision " + p.Decision.ID + "\n"
	}
	if p.Decision != nil && !p.Decision.Allow {
		cause = cmp.Or(p.Decision.Rules()...)
	}
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	cause = strings.Trim(fmt.Sprintf("%+.100q", cause), `"`)
	writeAndClose(conn, fmt.Appendf(nil, "HTTP/1.1 %d %s (sallyport: %s)\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		p.Status, http.StatusText(p.Status), cause, len(text), text))
}
