package admission

import (
	"context"
	"errors"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"
	"golang.org/x/time/rate"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// Capacity bounds the gateway as a whole.
type Capacity struct {
	Containers  int
	MemoryBytes int64
	// Queue is how many requests may wait for room, each for at most QueueWait.
	Queue     int
	QueueWait time.Duration
}

type capacity struct {
	Capacity
	slots, memory *semaphore.Weighted
	waiting       atomic.Int64
	reserved      atomic.Int64
}

func newCapacity(bounds Capacity) *capacity {
	return &capacity{Capacity: bounds, slots: semaphore.NewWeighted(int64(bounds.Containers)), memory: semaphore.NewWeighted(bounds.MemoryBytes)}
}

// account is what one principal holds. There is one for each name that has called with a good token since the start.
type account struct {
	name     string
	peers    Peers
	refusals *rate.Limiter

	starting sync.Mutex
	// unpublished says that the last word to the peers failed.
	unpublished bool

	mu       sync.Mutex
	usage    policies.Usage
	requests *rate.Limiter
	// unrecorded counts the refusals since the last that was recorded.
	unrecorded int
}

func (g *Gate) account(name string) *account {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.accounts[name] == nil {
		g.accounts[name] = &account{name: name, peers: g.options.Peers, refusals: rate.NewLimiter(refusalsPerSecond, refusalBurst)}
	}
	return g.accounts[name]
}

// pace holds a principal to the rate that policy data gives it.
func (g *Gate) pace(ctx context.Context, who auth.Principal, a *account) error {
	allowance, err := g.Allowance(context.WithoutCancel(ctx), who)
	if err != nil {
		return problem.New(http.StatusServiceUnavailable, "policy_failed", "policy could not say what this caller may do; tell the gateway's operator").Because(err)
	}
	if err := g.checkLogBudget(who, allowance); err != nil {
		return err
	}
	limit, now := rate.Limit(allowance.RatePerSecond), g.options.Now()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.requests == nil {
		a.requests = rate.NewLimiter(limit, allowance.Burst)
	} else if a.requests.Limit() != limit || a.requests.Burst() != allowance.Burst {
		a.requests.SetLimitAt(now, limit)
		a.requests.SetBurstAt(now, allowance.Burst)
	}
	if a.requests.AllowN(now, 1) {
		return nil
	}
	wait := min(math.Ceil(1/allowance.RatePerSecond), 3600)
	return problem.New(http.StatusTooManyRequests, "rate_limited", "%s may make %g requests a second; slow down", who.Name, allowance.RatePerSecond).Retry(int(wait))
}

// claim is one request's share of its principal's quota and of the gateway's capacity.
// A request that waits holds its quota, so one principal cannot fill the queue.
type claim struct {
	account  *account
	capacity *capacity
	// usage is what it has added to the account; held says that the capacity is reserved too.
	usage policies.Usage
	held  bool
}

func (c *claim) othersUsage() policies.Usage {
	c.account.mu.Lock()
	defer c.account.mu.Unlock()
	total := c.account.usage
	return policies.Usage{Containers: total.Containers - c.usage.Containers, MemoryBytes: total.MemoryBytes - c.usage.MemoryBytes}
}

func (c *claim) setUsage(usage policies.Usage) {
	c.account.mu.Lock()
	defer c.account.mu.Unlock()
	c.account.usage.Containers += usage.Containers - c.usage.Containers
	c.account.usage.MemoryBytes += usage.MemoryBytes - c.usage.MemoryBytes
	c.usage = usage
}

// reserve takes the quota for one container, and reports whether it has the capacity as well.
func (c *claim) reserve(memory int64) bool {
	if c.held && c.usage.MemoryBytes == memory {
		return true
	}
	c.releaseCapacity()
	c.setUsage(policies.Usage{Containers: 1, MemoryBytes: memory})
	try := func(s *semaphore.Weighted, n int64) error {
		if !s.TryAcquire(n) {
			return errNoRoom
		}
		return nil
	}
	return c.acquire(try) == nil
}

var errNoRoom = errors.New("no room")

// acquire takes a slot and the memory, or neither.
func (c *claim) acquire(take func(*semaphore.Weighted, int64) error) error {
	if err := take(c.capacity.slots, 1); err != nil {
		return err
	}
	if err := take(c.capacity.memory, c.usage.MemoryBytes); err != nil {
		c.capacity.slots.Release(1)
		return err
	}
	c.held = true
	c.capacity.reserved.Add(c.usage.MemoryBytes)
	return nil
}

func (c *claim) releaseCapacity() {
	if c.held {
		c.held = false
		c.capacity.reserved.Add(-c.usage.MemoryBytes)
		c.capacity.memory.Release(c.usage.MemoryBytes)
		c.capacity.slots.Release(1)
	}
}

func (c *claim) release() {
	c.releaseCapacity()
	if c.usage != (policies.Usage{}) {
		c.setUsage(policies.Usage{})
		c.account.publish(false)
	}
}

// queue waits, first come first served, until the claim's capacity is reserved.
func (g *Gate) queue(ctx context.Context, c *claim) error {
	if c.usage.MemoryBytes > g.capacity.MemoryBytes {
		return problem.New(http.StatusServiceUnavailable, "over_budget",
			"the container needs %d MiB and this gateway has %d MiB for all containers together; ask for less",
			c.usage.MemoryBytes>>20, g.capacity.MemoryBytes>>20).At("/limits/memory")
	}
	defer g.capacity.waiting.Add(-1)
	if g.capacity.waiting.Add(1) > int64(g.capacity.Queue) {
		return errOverloaded()
	}
	defer g.options.Metrics.Stage(metrics.StageQueue, time.Now())
	wait, cancel := context.WithTimeout(ctx, g.capacity.QueueWait)
	defer cancel()
	defer context.AfterFunc(g.stopping, cancel)()
	switch err := c.acquire(func(s *semaphore.Weighted, n int64) error { return s.Acquire(wait, n) }); {
	case ctx.Err() != nil:
		return ctx.Err()
	case g.stopping.Err() != nil:
		return errStopping()
	case err != nil:
		return errOverloaded()
	}
	return nil
}

func errOverloaded() *problem.Error {
	return problem.New(http.StatusServiceUnavailable, "overloaded", "the gateway has no room for more work now").Retry(1)
}

// Load is how busy a gate is.
type Load struct {
	Containers, Waiting, ReservedBytes int64
}

// Load returns the present load.
func (g *Gate) Load() Load {
	g.mu.Lock()
	defer g.mu.Unlock()
	return Load{Containers: int64(len(g.containers)), Waiting: g.capacity.waiting.Load(), ReservedBytes: g.capacity.reserved.Load()}
}
