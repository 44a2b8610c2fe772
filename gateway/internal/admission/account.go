package admission

import (
	"context"
	"maps"
	"math"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/time/rate"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// accountIdleTime is how long an account must be unused before it can be dropped.
const accountIdleTime = time.Minute

// account is one principal's usage and rate limits.
type account struct {
	gate     *Gate
	name     string
	peers    Peers
	refusals *rate.Limiter
	// cutOutput paces the output that its programs write past their limits.
	cutOutput *rate.Limiter
	// spooledBytes is the size of the uploads that wait to be recorded. The log counts those that it has.
	spooledBytes atomic.Int64

	// The gate's mutex guards these two.
	deciding int
	lastUsed time.Time

	starting sync.Mutex
	// elsewhere is the principal's usage on other replicas when the current start began.
	elsewhere store.Usage
	// unpublished says that the last update to the peers failed.
	unpublished bool

	mu    sync.Mutex
	usage store.Usage
	// sandboxBytes is the part of the usage's memory that long-lived sandboxes hold.
	sandboxBytes int64
	requests     *rate.Limiter
	// unrecorded counts the refusals since the last that was recorded.
	unrecorded int
}

// account returns a principal's account, which stays valid for accountIdleTime at least.
func (g *Gate) account(name string) *account {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.accountLocked(name)
}

func (g *Gate) accountLocked(name string) *account {
	a := g.accounts[name]
	if a == nil {
		a = &account{gate: g, name: name, peers: g.options.Peers,
			refusals: rate.NewLimiter(refusalsPerSecond, refusalBurst), cutOutput: rate.NewLimiter(cutBytesPerSecond, cutBurstBytes)}
		g.accounts[name] = a
	}
	a.lastUsed = g.options.Now()
	return a
}

// dropIdleAccounts bounds the accounts, since an identity provider can issue any number of names.
func (g *Gate) dropIdleAccounts() {
	g.mu.Lock()
	defer g.mu.Unlock()
	now := g.options.Now()
	maps.DeleteFunc(g.accounts, func(_ string, a *account) bool { return a.idle(now) })
}

// idle reports whether the account can be dropped without resetting any limit.
func (a *account) idle(now time.Time) bool {
	if a.deciding > 0 || now.Sub(a.lastUsed) < accountIdleTime || !a.starting.TryLock() {
		return false
	}
	defer a.starting.Unlock()
	a.mu.Lock()
	defer a.mu.Unlock()
	full := func(l *rate.Limiter) bool { return l == nil || l.TokensAt(now) >= float64(l.Burst()) }
	return a.usage == store.Usage{} && a.spooledBytes.Load() == 0 && !a.unpublished && full(a.requests) && full(a.refusals)
}

// checkRate enforces a principal's rate limit and log budget, and returns its allowance.
func (g *Gate) checkRate(ctx context.Context, who auth.Principal, a *account) (policies.Allowance, error) {
	allowance, err := g.allowanceWithinBudget(context.WithoutCancel(ctx), who, 0)
	if err != nil {
		return allowance, err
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
		return allowance, nil
	}
	wait := min(math.Ceil(1/allowance.RatePerSecond), 3600)
	return allowance, problem.New(http.StatusTooManyRequests, "rate_limited", "%s may make %g requests a second; slow down", who.Name, allowance.RatePerSecond).Retry(int(wait))
}

// Usage is a principal's current containers and memory, through every door.
func (g *Gate) Usage(who auth.Principal) store.Usage {
	return g.account(who.Name).held()
}

// allowanceWithinBudget is [Gate.CheckLogBudget], and also returns the principal's allowance.
func (g *Gate) allowanceWithinBudget(ctx context.Context, who auth.Principal, more int64) (policies.Allowance, error) {
	allowance, err := g.Allowance(ctx, who)
	if err != nil {
		return allowance, err
	}
	return allowance, g.fitsLogBudget(who, allowance, more)
}
