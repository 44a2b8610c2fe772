package admission

import (
	"context"
	"maps"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Peers shares each principal's usage among replicas.
type Peers interface {
	UsageElsewhere(ctx context.Context, principal string) (store.Usage, error)
	// Reserve publishes what decide returns, under a lock on that principal that all replicas share.
	Reserve(ctx context.Context, principal string, decide func(elsewhere store.Usage) (here store.Usage)) error
	Publish(principal string, here store.Usage) error
	Published(ctx context.Context) (map[string]store.Usage, error)
}

// withUsage calls decide with what the principal holds on other replicas. For a start, no other
// start of this principal's, here or there, comes between reading its usage and adding to it.
func (a *account) withUsage(ctx context.Context, starts bool, decide func(elsewhere store.Usage)) error {
	if !starts {
		var elsewhere store.Usage
		if a.peers != nil {
			var err error
			if elsewhere, err = a.peers.UsageElsewhere(ctx, a.name); err != nil {
				return err
			}
		}
		turn, err := a.gate.computeTurn(ctx, a.name, 0)
		if err != nil {
			return err
		}
		defer turn.Release()
		decide(elsewhere)
		return nil
	}
	a.starting.Lock()
	defer a.starting.Unlock()
	if a.peers == nil {
		decide(store.Usage{})
		return nil
	}
	err := a.peers.Reserve(ctx, a.name, func(elsewhere store.Usage) store.Usage {
		a.elsewhere = elsewhere
		decide(elsewhere)
		return a.held()
	})
	a.unpublished = err != nil
	return err
}

func (a *account) held() store.Usage {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.usage
}

// publish sends the principal's usage here to the other replicas. After a failure it does so
// only with force, so that work which ends does not queue for a database that is down.
func (a *account) publish(force bool) {
	if a.peers == nil {
		return
	}
	a.starting.Lock()
	defer a.starting.Unlock()
	if force || !a.unpublished {
		a.unpublished = a.peers.Publish(a.name, a.held()) != nil
	}
}

// Republish corrects usage that a database failure left stale. A replica calls it periodically.
func (g *Gate) Republish(ctx context.Context) {
	published, err := g.options.Peers.Published(ctx)
	if err != nil {
		return // the heartbeat reports it
	}
	g.mu.Lock()
	accounts := maps.Clone(g.accounts)
	g.mu.Unlock()
	for name, a := range accounts {
		if ctx.Err() == nil && a.held() != published[name] {
			a.publish(true)
		}
	}
}
