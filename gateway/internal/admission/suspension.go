package admission

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// suspensionTimeout bounds one reading of the suspensions.
const suspensionTimeout = 5 * time.Second

// Suspended is the refusal of a principal that is suspended. It leaves out the reason, which is for admins and auditors.
func Suspended() *problem.Error {
	return problem.New(http.StatusForbidden, client.CodeSuspended, "this principal is suspended, and can do nothing until an admin resumes it")
}

// suspensionWatch has the work that is to be told when its principal is suspended.
type suspensionWatch struct {
	// enforcing is held for one round of [Gate.EnforceSuspensions].
	enforcing sync.Mutex
	// last has the principals that were suspended in the last round. It may be out of date.
	last atomic.Pointer[map[string]time.Time]

	mu       sync.Mutex
	watchers map[*watcher]struct{}
}

type watcher struct {
	principal string
	notify    func()
}

// OnSuspension calls notify once, within [tokenCheckInterval] of a principal's suspension, unless stop was called before.
// notify must not block. The principal's containers are ended just after it.
func (g *Gate) OnSuspension(principal string, notify func()) (stop func()) {
	s, w := &g.suspensions, &watcher{principal, sync.OnceFunc(notify)}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.watchers == nil {
		s.watchers = map[*watcher]struct{}{}
	}
	s.watchers[w] = struct{}{}
	return func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.watchers, w)
	}
}

// untilSuspended returns a context that is also cancelled, with [auth.ErrSuspended], when a principal is suspended.
func (g *Gate) untilSuspended(ctx context.Context, principal string) (_ context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	unwatch := g.OnSuspension(principal, func() { cancel(auth.ErrSuspended) })
	return ctx, func() { unwatch(); cancel(nil) }
}

func endedBySuspension(ctx context.Context) bool {
	return errors.Is(context.Cause(ctx), auth.ErrSuspended)
}

// EnforceSuspensions ends the work of the principals that any process has suspended. The gate calls it at an interval.
// While the store is down it ends nothing, and nothing new can be admitted.
func (g *Gate) EnforceSuspensions() {
	s := &g.suspensions
	s.enforcing.Lock()
	defer s.enforcing.Unlock()
	// The work is listed first, so that none of it can have begun after a resume that the query missed.
	s.mu.Lock()
	watchers := slices.Collect(maps.Keys(s.watchers))
	s.mu.Unlock()
	containers := g.listContainers()
	if len(watchers)+len(containers) == 0 {
		return
	}
	since, err := g.suspendedSince()
	if err != nil {
		return
	}
	s.last.Store(&since)
	for _, w := range watchers {
		if _, suspended := since[w.principal]; suspended {
			w.notify()
		}
	}
	for _, c := range containers {
		if _, suspended := since[c.Owner.Name]; suspended {
			c.end(EndPrincipalSuspended)
		}
	}
}

// suspendedSince reads who is suspended, and since when.
func (g *Gate) suspendedSince() (map[string]time.Time, error) {
	if g.options.Tokens == nil {
		return nil, nil
	}
	ctx, cancel := context.WithTimeout(g.stopping, suspensionTimeout)
	defer cancel()
	list, err := g.options.Tokens.Suspensions(ctx)
	since := make(map[string]time.Time, len(list))
	for _, s := range list {
		since[s.Principal] = s.Since
	}
	return since, err
}

// refuseSuspended stops a request whose principal was suspended after its door let it in.
// It asks the store only about a principal that was suspended in the last round.
func (g *Gate) refuseSuspended(ctx context.Context, who auth.Principal) error {
	last := g.suspensions.last.Load()
	if last == nil {
		return nil
	}
	if _, was := (*last)[who.Name]; !was {
		return nil
	}
	switch err := g.options.Tokens.Live(context.WithoutCancel(ctx), auth.Principal{Name: who.Name}); {
	case errors.Is(err, auth.ErrSuspended):
		return Suspended()
	case err != nil:
		return errors.Join(ledger.ErrUnavailable, err)
	}
	return nil
}
