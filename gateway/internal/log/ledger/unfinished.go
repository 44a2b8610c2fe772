package ledger

import (
	"context"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// recordUnknown records the outcome "unknown" for each decision that find returns, in the same transaction.
func (l *Ledger) recordUnknown(ctx context.Context, find func(*store.Tx) ([]string, error), why string) (int, error) {
	var outcomes []Entry
	err := l.Transact(ctx, func(tx *store.Tx) ([]Entry, error) {
		ids, err := find(tx)
		if err != nil {
			return nil, err
		}
		for _, id := range ids {
			decision, err := l.byID(ctx, tx.Queries, id, false)
			if err != nil {
				return nil, err
			}
			outcome := Outcome(decision.Leaf, audit.StatusUnknown)
			outcome.Partial = []string{audit.PartialOutput}
			outcomes = append(outcomes, Entry{Leaf: outcome})
			// A payload under a decision that has expired would outlive it.
			if why != "" && !decision.Erased {
				outcomes[len(outcomes)-1].Payloads = textDetail("detail", why)
			}
		}
		return outcomes, nil
	})
	if err != nil {
		return 0, err
	}
	return len(outcomes), nil
}

// CloseUnfinished records the outcome "unknown" for each decision that was acted on and has none.
// On a shared log it leaves replicas' work alone. On any other, call it only while no gateway is running work.
func (l *Ledger) CloseUnfinished(ctx context.Context) (int, error) {
	return l.recordUnknown(ctx, func(tx *store.Tx) ([]string, error) {
		if l.Shared() {
			return tx.Orphans(ctx)
		}
		_, ids, err := tx.Unfinished(ctx)
		return ids, err
	}, "")
}

// Shared reports whether the log is one that replicas can write to together.
func (l *Ledger) Shared() bool { return l.db.Shared() }

// Join makes this process a replica, which owns the decisions that it records from then on.
func (l *Ledger) Join(id string, lease time.Duration) (*store.Member, error) {
	member, err := l.db.Join(id, lease)
	return member, unavailable(err)
}

// CloseLost removes the replicas whose lease has expired, and records the outcome "unknown" for their work. Both
// are one commit, after which those replicas can record nothing, so no decision gets two outcomes.
func (l *Ledger) CloseLost(ctx context.Context) (replicas []string, outcomes int, err error) {
	outcomes, err = l.recordUnknown(ctx, func(tx *store.Tx) (_ []string, err error) {
		if replicas, err = tx.RemoveExpiredReplicas(ctx); err != nil {
			return nil, err
		}
		return tx.Orphans(ctx)
	}, "the replica that ran it was lost")
	return replicas, outcomes, err
}

// Leave undoes [Ledger.Join], and records as "unknown" whatever this replica has left open.
func (l *Ledger) Leave(ctx context.Context) error {
	if err := l.writePendingOutcomes(ctx); err != nil {
		return err
	}
	_, err := l.recordUnknown(ctx, func(tx *store.Tx) ([]string, error) {
		if err := tx.RemoveOwnReplica(); err != nil {
			return nil, err
		}
		return tx.Orphans(ctx)
	}, "the replica that ran it stopped")
	return err
}
