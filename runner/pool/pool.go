// Package pool keeps sandboxes started ahead of the runs that will use them.
//
// A member is a warm sandbox in the pool. It is handed out at most once, and only for the container and
// image that it was admitted with. The pool cannot start anything by itself: each member needs a [WarmGrant]
// that the gate has decided and recorded. Starting and removing happen off the request's path.
package pool

import (
	"cmp"
	"context"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

// The reasons that are given to [WarmGrant.End]. If the member ended by itself, the reason may also be any [runner.EndCause].
const (
	Used    = "used"
	Drained = "drained"
	Expired = "expired"
	Died    = "died"
)

// WarmGrant permits the pool to start one container.
type WarmGrant struct {
	// Key identifies the current policy, trust and image. When it changes, the members admitted earlier are drained.
	Key string
	// Start is called at most once.
	Start func(ctx context.Context) (runner.Sandbox, runner.Launch, error)
	// Program and Env are what the member is primed for, if Program has arguments.
	Program runner.Program
	Env     map[string]string
	// End is called exactly once, even if Start failed or was never called. The
	// member has been closed by then, unless it was [Used].
	End func(reason string)
}

// Options configures a [Pool].
type Options struct {
	// Size is how many members to keep ready. With 0, only [Pool.Discard] does anything.
	Size int
	// Admit decides and records one start. A denial is an error.
	Admit func(ctx context.Context) (*WarmGrant, error)
	Log   *slog.Logger
	Now   func() time.Time
}

// Stats is a pool's state, and its counts since it was made.
type Stats struct {
	Ready, Starting, Removing int
	Hits, Misses              uint64
	// Failures counts starts that were denied or failed, and members that died.
	Failures uint64
}

// Pool is a set of warm sandboxes. It is safe for concurrent use.
type Pool struct {
	o       Options
	wake    chan struct{}
	removal chan struct{} // holds a token for each removal in progress
	work    sync.WaitGroup

	mu     sync.Mutex
	ready  []*member // oldest first
	leased int       // members just taken, which are not to be replaced yet
	retry  backoff
	stats  Stats
	closed bool
	// A drain cancels starts, and clears key. A start whose context was cancelled never joins the pool.
	starts       context.Context
	cancelStarts context.CancelFunc
	key          string
}

type member struct {
	grant   *WarmGrant
	sandbox runner.Sandbox
	launch  runner.Launch
	// replaceAt is when a replacement is started: half way to the deadline.
	replaceAt time.Time
	unlisted  chan struct{} // closed when it leaves the ready list
}

// New returns a pool, which starts to fill at once.
func New(o Options) *Pool {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	if o.Now == nil {
		o.Now = time.Now
	}
	p := &Pool{o: o, wake: make(chan struct{}, 1), removal: make(chan struct{}, parallelRemovals)}
	p.starts, p.cancelStarts = context.WithCancel(context.Background())
	if o.Size > 0 {
		p.work.Go(p.fillLoop)
	}
	return p
}

// Take hands out a member that matches want, with the id of the decision that
// admitted its start. It never waits. The caller must close or discard it.
func (p *Pool) Take(want runner.Launch) (sandbox runner.Sandbox, warmDecision string, ok bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	i := slices.IndexFunc(p.ready, func(m *member) bool { return m.matches(want) })
	if i < 0 {
		p.stats.Misses++
		return nil, "", false
	}
	m := p.ready[i]
	p.unlist(m)
	p.stats.Hits++
	return p.lease(m), m.launch.Decision, true
}

func (m *member) matches(want runner.Launch) bool {
	select {
	case <-m.sandbox.Done():
		return false
	default:
	}
	return !m.launch.Deadline.Before(want.Deadline) && sameImage(&m.launch.Image, &want.Image) &&
		reflect.DeepEqual(m.launch.Container, want.Container)
}

func sameImage(a, b *runner.Image) bool {
	if a == nil || b == nil {
		return a == b
	}
	return a.Repository == b.Repository && a.Manifest == b.Manifest && a.Config == b.Config && sameImage(a.GuestFrom, b.GuestFrom)
}

// Drain replaces every member. Once it returns, nothing admitted before it is
// handed out, not even what was still starting.
func (p *Pool) Drain() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.drain()
}

func (p *Pool) drain() {
	p.cancelStarts()
	p.starts, p.cancelStarts = context.WithCancel(context.Background())
	p.retry, p.key = backoff{}, ""
	for len(p.ready) > 0 {
		p.retire(p.ready[0], Drained)
	}
	p.wakeFiller()
}

// Stats returns the pool's state.
func (p *Pool) Stats() Stats {
	p.mu.Lock()
	defer p.mu.Unlock()
	stats := p.stats
	stats.Ready = len(p.ready)
	return stats
}

// Close removes the members, and waits for that and for every [Pool.Discard].
func (p *Pool) Close() {
	p.mu.Lock()
	p.closed = true
	p.drain()
	p.mu.Unlock()
	p.work.Wait()
}

func (p *Pool) unlist(m *member) {
	p.ready = slices.DeleteFunc(p.ready, func(other *member) bool { return other == m })
	close(m.unlisted)
}

func (p *Pool) wakeFiller() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}
