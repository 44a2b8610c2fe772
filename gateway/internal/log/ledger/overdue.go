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
	// retryInterval is the time between two attempts to write overdue outcomes.
	retryInterval = 500 * time.Millisecond
	// maxOverdue is how many there may be before allows are refused without an attempt to commit them.
	maxOverdue = 1024
)

var errBacklog = errors.New("it has earlier outcomes to write first")

// overdue holds the outcomes that a failed commit left unwritten.
type overdue struct {
	mu       sync.Mutex
	outcomes []Entry
}

// add notes what a failed commit of e leaves to be done. An allow may have persisted
// all the same; its caller got an error and started nothing.
func (o *overdue) add(e Entry) {
	if e.Leaf.Executes {
		e = Entry{Leaf: Outcome(e.Leaf, audit.StatusNotStarted)}
	} else if e.Leaf.Kind != audit.KindOutcome {
		return
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	o.outcomes = append(o.outcomes, e)
}

func (o *overdue) count() int {
	o.mu.Lock()
	defer o.mu.Unlock()
	return len(o.outcomes)
}

// next forgets the outcomes whose decisions are not among those that still need one, and returns the first of the rest.
func (o *overdue) next(unfinished []string) (e Entry, ok bool) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.outcomes = slices.DeleteFunc(o.outcomes, func(e Entry) bool { return !slices.Contains(unfinished, e.Leaf.Parent) })
	if len(o.outcomes) == 0 {
		return Entry{}, false
	}
	return o.outcomes[0], true
}

// writeOverdue records each overdue outcome whose decision is in the log and still has none.
// Each has a commit to itself, so that a little free space is enough to make progress.
func (l *Ledger) writeOverdue(ctx context.Context) error {
	for l.overdue.count() > 0 {
		err := l.Transact(ctx, func(tx *store.Tx) ([]Entry, error) {
			_, unfinished, err := tx.Unfinished(ctx)
			if err != nil {
				return nil, unavailable(err)
			}
			if e, ok := l.overdue.next(unfinished); ok {
				return append(slices.Clip(e.Chunks), e), nil
			}
			return nil, nil
		})
		if err != nil {
			return err
		}
	}
	return nil
}
