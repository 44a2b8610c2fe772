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
		e = Entry{Leaf: Outcome(e.Leaf, audit.StatusNotStarted)}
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
