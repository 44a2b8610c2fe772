package replica

import (
	"context"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/policies"
)

// UsageElsewhere returns what a principal holds on the other replicas.
func (r *Replica) UsageElsewhere(ctx context.Context, principal string) (policies.Usage, error) {
	elsewhere, err := r.member.Elsewhere(ctx, principal)
	return policies.Usage(elsewhere), unavailable(err)
}

// Reserve calls decide with what a principal holds elsewhere, and publishes what it
// returns. No other Reserve for that principal, on any replica, comes between.
func (r *Replica) Reserve(ctx context.Context, principal string, decide func(elsewhere policies.Usage) (here policies.Usage)) error {
	return unavailable(r.member.Hold(ctx, principal, func(elsewhere store.Holding) store.Holding {
		return store.Holding(decide(policies.Usage(elsewhere)))
	}))
}

// Publish tells the others what a principal holds here.
func (r *Replica) Publish(principal string, here policies.Usage) error {
	return unavailable(r.member.SetHolding(principal, store.Holding(here)))
}

// Published returns what the others believe each principal to hold here.
func (r *Replica) Published(ctx context.Context) (map[string]policies.Usage, error) {
	stored, err := r.member.Holdings(ctx)
	published := make(map[string]policies.Usage, len(stored))
	for principal, h := range stored {
		published[principal] = policies.Usage(h)
	}
	return published, unavailable(err)
}
