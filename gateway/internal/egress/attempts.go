package egress

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// What one container may cause to be written to the log.
const (
	attemptsPerSecond = 100
	attemptBurst      = 500
	// Each admitted host, and all other hosts together, may be refused failureBurst times, and then once an interval.
	failureBurst    = 32
	failureInterval = 10 * time.Second
	// Requests on opened connections have bounds of their own, since one connection carries many.
	requestsPerSecond     = 1000
	requestBurst          = 5000
	requestsPerConnection = 20
)

// attemptLimiter bounds the attempts of one container, and so its records.
type attemptLimiter struct {
	now     func() time.Time
	limiter *rate.Limiter
	// made counts the attempts, and unrecorded the failures that got no record.
	made, unrecorded atomic.Int64
	limit            int64

	requestRate *rate.Limiter
	// requests counts those on opened connections, and pending those that have a place or wait for one.
	requests, pending atomic.Int64
	places            chan struct{}
	// spareDials has one for each opened connection that has not yet led to a connection to its host.
	spareDials atomic.Int64

	mu sync.Mutex
	// failures has an entry for each admitted host:port that was tried, and "" for the rest.
	failures map[string]*rate.Limiter
}

func newAttemptLimiter(limits config.Egress, now func() time.Time) *attemptLimiter {
	return &attemptLimiter{
		now: now, limiter: rate.NewLimiter(attemptsPerSecond, attemptBurst), limit: int64(limits.Connections), failures: map[string]*rate.Limiter{},
		requestRate: rate.NewLimiter(requestsPerSecond, requestBurst), places: make(chan struct{}, limits.Concurrent),
	}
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
	if err := r.count(); err != nil {
		return err
	}
	return r.limiter.Wait(ctx)
}

func (r *attemptLimiter) count() error {
	if r.made.Add(1) > r.limit {
		return problem.New(http.StatusTooManyRequests, "egress_connection_limit", "this container has made all the connections that it may; the operator sets egress.connections")
	}
	return nil
}

// redial counts a connection to an opened host, unless the program's own connection has been counted for it.
func (r *attemptLimiter) redial() error {
	if r.spareDials.Add(-1) >= 0 {
		return nil
	}
	r.spareDials.Add(1)
	return r.count()
}

// request counts a request on an opened connection, and waits for its turn and for a place, which release gives up.
// Only with HTTP/2 can there be more requests than places. As many again may wait.
func (r *attemptLimiter) request(ctx context.Context) (release func(), err error) {
	pending := r.pending.Add(1)
	switch {
	case (r.requests.Add(1)-1)/requestsPerConnection >= r.limit:
		err = problem.New(http.StatusTooManyRequests, "egress_request_limit", "this container has made all the requests that it may, which is %d times egress.connections", requestsPerConnection)
	case pending > 2*int64(cap(r.places)):
		err = problem.New(http.StatusTooManyRequests, "egress_busy", "this container has too many requests in progress; the operator sets egress.concurrent")
	default:
		err = r.requestRate.Wait(ctx)
	}
	if err == nil {
		select {
		case r.places <- struct{}{}:
			return func() { r.pending.Add(-1); <-r.places }, nil
		case <-ctx.Done():
			err = ctx.Err()
		}
	}
	r.pending.Add(-1)
	return nil, err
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
// A request on an opened connection never pauses its host, since the next may well be allowed.
func (s *session) failed(to destination, err error) *problem.Error {
	p := problem.From(err)
	if p.Decision != nil && (p.Decision.Allow || to.opened) {
		return p
	}
	key := to.admitted
	if to.opened {
		key += " requests"
	}
	if s.attempts.fail(key, p.Decision != nil) {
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
	cause = strings.Trim(fmt.Sprintf("%+.100q", cause), `"`)
	control := http.NewResponseController(w)
	conn, _, err := control.Hijack()
	if err != nil {
		// HTTP/2 has no status line. A gRPC client shows only its own header.
		w.Header().Set("Grpc-Message", url.PathEscape("sallyport: "+cause))
		// The answer is sent while the request still has its place, or a program that reads nothing could keep any number.
		_ = control.SetWriteDeadline(time.Now().Add(stepTimeout))
		http.Error(w, strings.TrimSuffix(text, "\n"), p.Status)
		_ = control.Flush() // the stream is reset if that fails
		return
	}
	writeAndClose(conn, fmt.Appendf(nil, "HTTP/1.1 %d %s (sallyport: %s)\r\nContent-Type: text/plain; charset=utf-8\r\nContent-Length: %d\r\nConnection: close\r\n\r\n%s",
		p.Status, http.StatusText(p.Status), cause, len(text), text))
}
