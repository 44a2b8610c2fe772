// Package admission is the one gate between a caller and a container.
//
// Every door calls [Gate.Admit]. It alone makes a [Grant], and only after the
// decision is durable in the log. A grant's methods are the only way to start
// anything, and they start exactly the Spec that policy saw.
package admission

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"filippo.io/age"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
	"github.com/sallyport-dev/sallyport/signing"
)

// Log is the durable record.
type Log interface {
	Append(ctx context.Context, entry ledger.Entry) (audit.Receipt, error)
}

// Storage is what a gate that serves callers needs of its log besides [Log]. See [ledger.Ledger].
type Storage interface {
	StorePredicate(ctx context.Context, digest string, encode func() ([]byte, error)) error
	RecordedBytes(principal string, limit int64) (bytes int64, wait time.Duration)
	AvailableBytes(most int64) (int64, error)
	SpoolDir() string
}

// Images verifies images against the current trust folder.
type Images interface {
	// Verify takes "" for the default image.
	Verify(ctx context.Context, ref string) (*signing.Image, error)
	// GuestSource returns the image to take the guest from, or nil if image has that guest itself.
	GuestSource(ctx context.Context, image *signing.Image) (*signing.Image, error)
}

// Pool has warm containers, which were started in advance, and removes used ones.
type Pool interface {
	Take(want pool.Request) (sandbox runner.Sandbox, warmDecision string, ok bool)
	Discard(sandbox runner.Sandbox)
}

// Tokens says who may still act. See [auth.Tokens].
type Tokens interface {
	Live(ctx context.Context, who auth.Principal) error
	Suspensions(ctx context.Context) ([]auth.Suspension, error)
}

// Options configures a gate.
type Options struct {
	// Policy returns the active revision, and the shadow candidate or nil.
	Policy func() (active, shadow *policies.Revision)
	Host   func() policies.Host
	// Settings returns the settings that reload. Nil means the defaults.
	Settings func() *config.Live
	Images   Images
	Log      Log
	// Storage is nil for a gate that only builds policy inputs, and keeps nothing.
	Storage Storage
	// SealTo, if not nil, is the key to which the values of variables are sealed in the log.
	SealTo age.Recipient
	// Spending is nil for such a gate too. Nothing is then spent of any budget.
	Spending SpendingStore
	Backend  runner.Backend
	// KeptDisks returns [runner.Facts.KeptDisks]. Without Disks, a disk ends with its first container.
	KeptDisks func() []string
	Disks     DiskStore
	Pool      Pool
	Tokens    Tokens
	// Approvals is nil for a gate that keeps nothing.
	Approvals *approvals.Service
	// Peers is nil for a gateway without replicas.
	Peers Peers
	// Tunnel serves the connections of a container that was admitted with egress, until the listener closes.
	Tunnel   func(gate *Gate, container *Container, listener net.Listener)
	Capacity Capacity
	Metrics  *metrics.Metrics
	Logger   *slog.Logger
	Now      func() time.Time
}

// Gate decides, records and grants.
type Gate struct {
	options  Options
	capacity *scheduler
	resources
	turns       turns
	shadows     shadowQueue
	suspensions suspensionWatch
	// stopping is cancelled when the gate closes, and work counts what must finish before Close returns.
	stopping context.Context
	stop     context.CancelFunc
	work     sync.WaitGroup

	warnedOfOldGuest sync.Once

	spending   spending
	diskBudget diskBudget
	// disksUnchecked says that the back end may have disks that have no record.
	disksUnchecked atomic.Bool

	mu         sync.Mutex
	deciding   int
	accounts   map[string]*account
	containers map[*Container]struct{}
	disks      map[string]*Disk
	// lastCaller made the latest request, and lastStarter started the latest container.
	lastCaller, lastStarter string
	contendedUntil          time.Time
}

// New opens a gate.
func New(options Options) *Gate {
	g := &Gate{
		options:    options,
		accounts:   map[string]*account{},
		containers: map[*Container]struct{}{},
		disks:      map[string]*Disk{},
	}
	g.stopping, g.stop = context.WithCancel(context.Background())
	g.capacity, g.resources = newScheduler(g.stopping, options.Capacity.limits()), newResources(g.stopping)
	g.turns = newTurns(g.stopping)
	g.shadows.room = newScheduler(g.stopping, shadowLimits())
	g.work.Go(func() { g.every(tokenCheckInterval, g.endRevoked) })
	g.work.Go(func() { g.every(tokenCheckInterval, g.EnforceSuspensions) })
	g.work.Go(func() { g.every(accountIdleTime, g.dropIdleAccounts) })
	g.spending.store, g.spending.counters = options.Spending, map[store.Period]*spendingCounter{}
	g.work.Go(func() { g.every(meterInterval, g.meterContainers) })
	g.work.Go(func() { g.every(meterInterval, g.syncSpending) })
	return g
}

func (g *Gate) listContainers() []*Container {
	g.mu.Lock()
	defer g.mu.Unlock()
	return slices.Collect(maps.Keys(g.containers))
}

// every calls task at an interval, and returns when the gate closes.
func (g *Gate) every(interval time.Duration, task func()) {
	for ticks := time.Tick(interval); ; {
		select {
		case <-g.stopping.Done():
			return
		case <-ticks:
			task()
		}
	}
}

// maxDeciding limits the requests that are inside Admit at one time.
// One principal may never take more of them than remain free.
const maxDeciding = 2048

// maxAttempts is how often a request is decided whose record keeps conflicting with others.
const maxAttempts = 5

// maxVerificationAge is how long a request may wait for its turn before its image is verified again.
const maxVerificationAge = 250 * time.Millisecond

// Admit decides a request and records the decision. It returns a Grant only after
// the record is durable, so a crash at any point here starts nothing. A denial or
// a dry run has no grant and no error.
func (g *Gate) Admit(ctx context.Context, who Caller, req Request) (decision.Decision, *Grant, error) {
	account, err := g.enter(who, req)
	if err != nil {
		return decision.Decision{}, nil, err
	}
	defer g.leave(account)
	for range maxAttempts {
		// Nothing is recorded if another request opened or used the same approval first, or took a budget's last run.
		if recorded, grant, err := g.admitOnce(ctx, who, req, account); !errors.Is(err, ledger.ErrConflict) {
			return recorded, grant, err
		}
	}
	return decision.Decision{}, nil, errOverloaded()
}

func (g *Gate) admitOnce(ctx context.Context, who Caller, req Request, account *account) (decision.Decision, *Grant, error) {
	// The Docker door makes every container with a create, though most run one program and exit.
	claim := &claim{account: account, capacity: g.capacity, sandbox: req.action == policies.ActionCreate && who.Door != DoorDocker}
	defer func() { claim.turn.Release() }()
	e, err := g.decideAndReserve(ctx, who, req, claim)
	if err == nil && req.preview && (e.verdict.Allow || e.verdict.Asked()) {
		return decision.Decision{Verdict: policies.Verdict{Allow: true}}, nil, nil
	}
	var recorded decision.Decision
	if err == nil {
		recorded, err = g.record(ctx, e)
	}
	if err != nil || !e.executes() {
		claim.release()
		return recorded, nil, err
	}
	return recorded, g.grant(e, recorded, claim), nil
}

// Require is [Gate.Admit] with a denial as an error, made by [problem.Denied]. An allowed dry run has no grant.
func (g *Gate) Require(ctx context.Context, who Caller, req Request) (*Grant, error) {
	recorded, grant, err := g.Admit(ctx, who, req)
	if err == nil && !recorded.Allow {
		err = problem.Denied(recorded)
	}
	return grant, err
}

// decideAndReserve evaluates a request, and reserves in claim all that it needs. If it has to wait
// for capacity it evaluates again, since the policy, a key or the token may have changed meanwhile.
func (g *Gate) decideAndReserve(ctx context.Context, who Caller, req Request, claim *claim) (*evaluation, error) {
	allowance, err := g.checkRate(ctx, who.Principal, claim.account)
	if err != nil {
		return nil, err
	}
	claim.quota, claim.diskQuota = allowance.MemoryBytes, allowance.DiskBytes
	if err := ShareOf(ctx).coverCommand(req.Command); err != nil {
		return nil, err
	}
	for {
		e, err := g.prepare(ctx, who, req)
		if err != nil {
			return nil, err
		}
		verified := time.Now()
		claim.turn, err = g.commitTurn(ctx, who.Name, req.Size())
		if err == nil && time.Since(verified) > maxVerificationAge {
			e, err = g.prepare(ctx, who, req)
		}
		if err == nil {
			err = g.refuseSuspended(ctx, who.Principal)
		}
		if err != nil {
			return nil, err
		}
		if settled, err := g.decideWithApproval(ctx, e, claim); settled || err != nil {
			return e, err
		}
		claim.turn.Release()
		if err := g.queue(ctx, claim); err != nil {
			return nil, err
		}
		if err := g.checkAfterWait(ctx, who.Principal); err != nil {
			return nil, err
		}
	}
}

// enter refuses what no policy could allow, and counts the request as in progress until leave.
func (g *Gate) enter(who Caller, req Request) (*account, error) {
	if who.Role != auth.RoleAgent && who.Role != auth.RoleAdmin {
		return nil, problem.New(http.StatusForbidden, "role_forbidden", "the %s role may not run code; use an agent's token", who.Role)
	}
	if req.in != nil {
		if err := req.in.usableBy(who.Principal); err != nil {
			return nil, err
		}
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	a := g.accountLocked(who.Name)
	switch {
	case g.stopping.Err() != nil:
		return nil, errStopping()
	case g.deciding >= maxDeciding:
		return nil, errOverloaded()
	case a.deciding >= maxDeciding-g.deciding:
		return nil, shareProblem(errOverShare, who.Name, "places for requests that are being decided")
	}
	if who.Door != DoorInternal && who.Name != poolPrincipal {
		g.noteCaller(who.Name)
	}
	g.deciding++
	a.deciding++
	g.work.Add(1)
	return a, nil
}

func (g *Gate) leave(a *account) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.deciding--
	a.deciding--
	g.work.Done()
}

func errStopping() *problem.Error {
	return problem.New(http.StatusServiceUnavailable, "stopping", "the gateway is stopping").Retry(5)
}

// problemFor is [problem.From], but tells a caller to retry if the gateway's shutdown cancelled its request.
func (g *Gate) problemFor(err error) *problem.Error {
	if errors.Is(err, context.Canceled) && g.stopping.Err() != nil {
		stopped := errStopping()
		stopped.Decision = problem.From(err).Decision
		return stopped
	}
	return problem.From(err)
}

// Allowance says what policy lets a principal ask for, with the quotas and the least tier that are in effect.
func (g *Gate) Allowance(ctx context.Context, who auth.Principal) (policies.Allowance, error) {
	revision, _ := g.options.Policy()
	allowance, err := allowanceUnder(ctx, revision, who)
	if err != nil {
		return allowance, err
	}
	host := g.options.Host()
	allowance.MemoryBytes = cmp.Or(allowance.MemoryBytes, g.options.Capacity.defaultQuota(allowance, host.VM))
	allowance.DiskBytes = cmp.Or(allowance.DiskBytes, g.options.Capacity.defaultDiskQuota(allowance))
	if allowance.Isolation == "" {
		allowance.Isolation = host.Isolation
	}
	return allowance, nil
}

func allowanceUnder(ctx context.Context, revision *policies.Revision, who auth.Principal) (policies.Allowance, error) {
	allowance, err := revision.Allowance(ctx, principal(who))
	switch {
	case errors.Is(err, policies.ErrOverloaded):
		return allowance, errOverloaded().Because(err)
	case err != nil:
		return allowance, problem.New(http.StatusServiceUnavailable, "policy_failed", "policy could not say what this caller may do; tell the gateway's operator").Because(err)
	}
	return allowance, nil
}

// Close refuses new requests, ends every container, and returns once their outcomes are recorded.
func (g *Gate) Close() {
	g.mu.Lock()
	g.stop()
	g.mu.Unlock()
	g.work.Wait()
	if err := g.spending.save(g.options.Now()); err != nil {
		g.options.Logger.Error("the last spending of budgets was not stored", "error", err)
	}
}
