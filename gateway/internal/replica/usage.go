package replica

import (
	"context"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/policies"
)

// UsageElsewhere returns what a principal is using on the other replicas.
func (r *Replica) UsageElsewhere(ctx context.Context, principal string) (policies.Usage, error) {
	elsewhere, err := r.member.UsageElsewhere(ctx, principal)
	return policies.Usage(elsewhere), unavailable(err)
}

// Reserve calls decide with what a principal is using elsewhere, and publishes what it
// returns. No other Reserve for that principal, on any replica, comes between.
func (r *Replica) Reserve(ctx context.Context, principal string, decide func(elsewhere policies.Usage) (here policies.Usage)) error {
	return unavailable(r.member.UpdateUsage(ctx, principal, func(elsewhere store.Usage) store.Usage {
		return store.Usage(decide(policies.Usage(elsewhere)))
	}))
}

// Publish stores what a principal is using on this replica, for the others to read.
func (r *Replica) Publish(principal string, here policies.Usage) error {
	return unavailable(r.member.SetUsage(principal, store.Usage(here)))
}

// Published returns the usage that this replica last published for each principal.
func (r *Replica) Published(ctx context.Context) (map[string]policies.Usage, error) {
	stored, err := r.member.UsageByPrincipal(ctx)
	published := make(map[string]policies.Usage, len(stored))
	for principal, h := range stored {
		published[principal] = policies.Usage(h)
	}
	return published, unavailable(err)
}
