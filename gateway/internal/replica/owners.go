package replica

import (
	"context"
	"encoding/json"
	"errors"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Peer is another replica.
type Peer struct {
	replica store.Replica
	// keepsDisk says that it was found as the keeper of a disk.
	keepsDisk bool
}

// asPeer returns nil for this replica, and for none.
func (r *Replica) asPeer(found store.Replica, err error) (*Peer, error) {
	switch {
	case err != nil && !errors.Is(err, store.ErrNotFound):
		return nil, unavailable(err)
	case found.ID == "" || found.ID == r.id:
		return nil, nil
	}
	return &Peer{replica: found}, nil
}

// DutyHolder returns the leader for a duty, which is a task that only one replica may run; nil if that is
// this replica. The first to ask becomes the leader, until it leaves or is lost.
func (r *Replica) DutyHolder(ctx context.Context, duty string) (*Peer, error) {
	holder, err := r.member.ClaimLeader(ctx, duty)
	if err != nil {
		return nil, unavailable(err)
	}
	return r.asPeer(holder, nil)
}

// AwaitDuty returns true once a duty is this replica's, and false if ctx ends first.
func (r *Replica) AwaitDuty(ctx context.Context, duty string) bool {
	for {
		if holder, err := r.DutyHolder(ctx, duty); err == nil && holder == nil {
			return true
		}
		if !r.waitInterval(ctx) {
			return false
		}
	}
}

// IdempotencyKeyOwner returns the other replica that admitted the request with this key, if it is still alive.
func (r *Replica) IdempotencyKeyOwner(ctx context.Context, key []byte) (*Peer, error) {
	return r.asPeer(r.member.ReplicaByIdempotencyKey(ctx, key))
}

// SandboxOwner returns the other replica that has a principal's sandbox or snapshot, if there is one and it is up.
func (r *Replica) SandboxOwner(ctx context.Context, principal, id string) (*Peer, error) {
	found, err := r.member.Sandbox(ctx, principal, id)
	if errors.Is(err, store.ErrNotFound) {
		return r.diskKeeper(ctx, principal, id)
	}
	return r.asPeer(found.Owner, err)
}

// AddSandbox publishes a sandbox that runs here, and has no kept disk.
func (r *Replica) AddSandbox(principal string, sandbox client.Sandbox) error {
	description, err := json.Marshal(sandbox)
	if err != nil {
		return err
	}
	return unavailable(r.member.AddSandbox(sandbox.ID, principal, description, sandbox.ExpiresAt))
}

// Sandbox describes a principal's sandbox as it was created, and gives the status
// of its outcome if it has ended. The description is nil if there is no such sandbox.
func (r *Replica) Sandbox(ctx context.Context, principal, id string) (sandbox *client.Sandbox, outcome string, err error) {
	found, err := r.member.Sandbox(ctx, principal, id)
	if errors.Is(err, store.ErrNotFound) {
		return nil, "", nil
	}
	if err == nil && found.Owner.ID == "" {
		outcome, err = r.options.Ledger.OutcomeOf(ctx, id)
	}
	if err != nil {
		return nil, "", unavailable(err)
	}
	err = json.Unmarshal(found.Description, &sandbox)
	return sandbox, outcome, err
}

// SandboxesElsewhere describes a principal's sandboxes that run on the other replicas.
func (r *Replica) SandboxesElsewhere(ctx context.Context, principal string) ([]client.Sandbox, error) {
	found, err := r.member.SandboxesElsewhere(ctx, principal)
	if err != nil {
		return nil, unavailable(err)
	}
	list := make([]client.Sandbox, len(found))
	for i := range found {
		if err := json.Unmarshal(found[i].Description, &list[i]); err != nil {
			return nil, err
		}
	}
	return list, nil
}

// UsageElsewhere returns what a principal is using on the other replicas.
func (r *Replica) UsageElsewhere(ctx context.Context, principal string) (store.Usage, error) {
	elsewhere, err := r.member.UsageElsewhere(ctx, principal)
	return elsewhere, unavailable(err)
}

// Reserve calls decide with what a principal is using elsewhere, and publishes what it
// returns. No other Reserve for that principal, on any replica, comes between.
func (r *Replica) Reserve(ctx context.Context, principal string, decide func(elsewhere store.Usage) (here store.Usage)) error {
	return unavailable(r.member.UpdateUsage(ctx, principal, decide))
}

// Publish stores what a principal is using on this replica, for the others to read.
func (r *Replica) Publish(principal string, here store.Usage) error {
	return unavailable(r.member.SetUsage(principal, here))
}

// Published returns the usage that this replica last published for each principal.
func (r *Replica) Published(ctx context.Context) (map[string]store.Usage, error) {
	stored, err := r.member.UsageByPrincipal(ctx)
	return stored, unavailable(err)
}
