package access

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	// An agent's requests are limited, because each may cost a search and add a record.
	agentRequestsPerSecond = 50
	agentRequestBurst      = 500

	// A read of payloads holds one record or one chunk in memory until its caller has taken it.
	agentReadsEach, agentReadsTotal = 2, 16
	otherReadsEach, otherReadsTotal = 4, 16
	readWait                        = 10 * time.Second

	// Each replay adds its candidate to the log, and tells its author a little about the inputs.
	replaysPerHour = 60
	replayBurst    = 30
)

// Limits bounds what the callers of one gateway may ask of the log.
type Limits struct {
	agentRequests, replays *rateLimiter
	// Agents have slots of their own, so they cannot keep an auditor waiting. Scans have
	// their own too, since a replay reads revisions while its scan is open.
	agentReads, otherReads, scans, replaying *slots
}

// NewLimits returns limits that nobody has used yet.
func NewLimits() *Limits {
	return &Limits{
		agentRequests: newRateLimiter(agentRequestsPerSecond, agentRequestBurst),
		replays:       newRateLimiter(rate.Every(time.Hour/replaysPerHour), replayBurst),
		agentReads:    newSlots(agentReadsEach, agentReadsTotal),
		otherReads:    newSlots(otherReadsEach, otherReadsTotal),
		scans:         newSlots(otherReadsEach, otherReadsTotal),
		replaying:     newSlots(1, 1),
	}
}

// AllowRequest counts a request, and refuses an agent that sends too many.
func (l *Limits) AllowRequest(who auth.Principal, now time.Time) error {
	if who.Role == auth.RoleAgent && !l.agentRequests.allow(who.Name, now) {
		return problem.New(http.StatusTooManyRequests, "rate_limited", "an agent may read the log %d times a second", agentRequestsPerSecond).Retry(1)
	}
	return nil
}

// BeginRead waits for the caller's turn to read payloads. Call end once the answer is written.
func (l *Limits) BeginRead(ctx context.Context, who auth.Principal) (end func(), err error) {
	if who.Role == auth.RoleAgent {
		return beginRead(ctx, l.agentReads, who)
	}
	return beginRead(ctx, l.otherReads, who)
}

// BeginScan is [Limits.BeginRead] for an export or a stream of inputs.
func (l *Limits) BeginScan(ctx context.Context, who auth.Principal) (end func(), err error) {
	return beginRead(ctx, l.scans, who)
}

func beginRead(ctx context.Context, pool *slots, who auth.Principal) (end func(), err error) {
	if end = pool.acquire(ctx, who.Name, readWait); end != nil {
		return end, nil
	}
	return nil, cmp.Or[error](ctx.Err(), problem.New(http.StatusTooManyRequests, "too_many_reads",
		"too many reads of payloads are in progress; you may have %d at once", pool.each).Retry(1))
}

// beginReplay waits up to wait for the caller's turn to replay in the gateway, where one replay runs at a time.
func (l *Limits) beginReplay(ctx context.Context, who auth.Principal, now time.Time, wait time.Duration) (end func(), err error) {
	if !l.replays.allow(who.Name, now) {
		return nil, problem.New(http.StatusTooManyRequests, "rate_limited", "a principal may start %d replays an hour", replaysPerHour).Retry(3600 / replaysPerHour)
	}
	if end = l.replaying.acquire(ctx, who.Name, wait); end != nil {
		return end, nil
	}
	return nil, cmp.Or[error](ctx.Err(), problem.New(http.StatusTooManyRequests, "replay_busy", "the gateway runs one replay at a time, and others are ahead of yours").Retry(30))
}

// rateLimiter keeps a token bucket for each principal whose bucket is not full.
type rateLimiter struct {
	limit rate.Limit
	burst int

	mu      sync.Mutex
	buckets map[string]*rate.Limiter
	swept   time.Time
}

func newRateLimiter(limit rate.Limit, burst int) *rateLimiter {
	return &rateLimiter{limit: limit, burst: burst, buckets: map[string]*rate.Limiter{}}
}

func (r *rateLimiter) allow(name string, now time.Time) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if now.Sub(r.swept) >= time.Minute {
		r.swept = now
		maps.DeleteFunc(r.buckets, func(_ string, bucket *rate.Limiter) bool { return bucket.TokensAt(now) >= float64(r.burst) })
	}
	if r.buckets[name] == nil {
		r.buckets[name] = rate.NewLimiter(r.limit, r.burst)
	}
	return r.buckets[name].AllowN(now, 1)
}

// slots bounds concurrent work, in total and for each principal. A caller queues for
// its own share first, so one principal never has more than that ahead of another.
type slots struct {
	each  int
	total *semaphore.Weighted

	mu     sync.Mutex
	shares map[string]*share
}

type share struct {
	taken *semaphore.Weighted
	users int
}

func newSlots(each, total int) *slots {
	return &slots{each: each, total: semaphore.NewWeighted(int64(total)), shares: map[string]*share{}}
}

// acquire returns nil if no slot came free in time.
func (s *slots) acquire(ctx context.Context, name string, wait time.Duration) (release func()) {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	own := s.addUsers(name, 1)
	if own.Acquire(ctx, 1) == nil {
		if s.total.Acquire(ctx, 1) == nil {
			return func() { s.total.Release(1); own.Release(1); s.addUsers(name, -1) }
		}
		own.Release(1)
	}
	s.addUsers(name, -1)
	return nil
}

// addUsers returns a principal's share, which is forgotten with its last user.
func (s *slots) addUsers(name string, n int) *semaphore.Weighted {
	s.mu.Lock()
	defer s.mu.Unlock()
	own := s.shares[name]
	if own == nil {
		own = &share{taken: semaphore.NewWeighted(int64(s.each))}
		s.shares[name] = own
	}
	if own.users += n; own.users == 0 {
		delete(s.shares, name)
	}
	return own.taken
}
