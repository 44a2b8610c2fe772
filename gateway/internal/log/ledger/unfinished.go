package ledger

import (
	"context"
	"errors"
	"slices"
	"sync"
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

const (
	// retryInterval is the time between two attempts to write pending outcomes.
	retryInterval = 500 * time.Millisecond
	// maxPendingOutcomes is how many there may be before allows are refused without an attempt to commit them.
	maxPendingOutcomes = 1024
)

var errBacklog = errors.New("it has earlier outcomes to write first")

// pendingOutcomes holds the outcomes that a failed commit left unwritten.
type pendingOutcomes struct {
	mu       sync.Mutex
	outcomes []Entry
}

// add queues the outcome that a failed commit of e leaves unwritten. An allow may have persisted
// despite the error. Its caller started nothing, so its outcome is "not started".
func (o *pendingOutcomes) add(e Entry) {
	if e.Leaf.Executes {
		e = Entry{Leaf: Outcome(e.Leaf, audit.StatusNotStarted), Charges: Refund(e.Charges)}
	} else if e.Leaf.Kind != audit.KindOutcome {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.outcomes = append(o.outcomes, e)
}

func (o *pendingOutcomes) count() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.outcomes)
}

// next forgets the outcomes whose decisions are not among those that still need one.
// It returns the first of the rest, after its chunks; nil if there is none.
func (o *pendingOutcomes) next(unfinished []string) []Entry {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.outcomes = slices.DeleteFunc(o.outcomes, func(e Entry) bool { return !slices.Contains(unfinished, e.Leaf.Parent) })
	if len(o.outcomes) == 0 {
		return nil
	}
	return append(slices.Clip(o.outcomes[0].Chunks), o.outcomes[0])
}

// writePendingOutcomes records each pending outcome whose decision is in the log and still has none.
// Each has a commit to itself, so that a little free space is enough to make progress.
func (l *Ledger) writePendingOutcomes(ctx context.Context) error {
	for l.pending.count() > 0 {
		err := l.Transact(ctx, func(tx *store.Tx) ([]Entry, error) {
			_, unfinished, err := tx.Unfinished(ctx)
			if err != nil {
				return nil, unavailable(err)
			}
			return l.pending.next(unfinished), nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
