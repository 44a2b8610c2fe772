package ledger

import (
	"context"
	"fmt"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// A period's spending is kept for the shorter of these after its end, so that it still counts if its budget gets a longer period.
const (
	keptPeriods  = 1440
	keptSpending = 31 * 24 * time.Hour
)

// ErrNoRunsLeft is the [ErrConflict] of an entry that is refused for a [Charge.RunLimit].
var ErrNoRunsLeft = fmt.Errorf("%w, and took the last run of a budget", ErrConflict)

// Charge is spending to add to one period of a budget.
type Charge struct {
	store.Period
	store.Spent
	// RunLimit, if not 0, refuses the entry that carries the charge if the period has that many runs already.
	RunLimit int64
}

// Refund returns the charges that give back the runs of a decision whose program never started.
func Refund(charges []Charge) (refunds []Charge) {
	for _, c := range charges {
		refunds = append(refunds, Charge{Period: c.Period, Spent: store.Spent{Runs: -c.Runs, Earliest: c.Earliest, Latest: c.Latest}})
	}
	return refunds
}

// Spent returns what every process has committed of a period's spending.
func (l *Ledger) Spent(ctx context.Context, period store.Period) (store.Spent, error) {
	spent, err := l.db.Spent(context.WithoutCancel(ctx), period)
	return spent, unavailable(err)
}

// Charge commits spending that no record carries. After an error it may have been committed all the same.
func (l *Ledger) Charge(ctx context.Context, charges []Charge) error {
	return l.Transact(ctx, func(tx *store.Tx) ([]Entry, error) { return nil, unavailable(addCharges(tx, charges)) })
}

// PruneSpending drops the spending of periods that ended long ago.
func (l *Ledger) PruneSpending(ctx context.Context) error {
	now := l.now().UnixMicro()
	if found, err := l.db.HasExpiredSpending(ctx, now); err != nil || !found {
		return err
	}
	return l.Transact(ctx, func(tx *store.Tx) ([]Entry, error) { return nil, tx.DeleteExpiredSpending(now) })
}

func addCharges(tx *store.Tx, charges []Charge) error {
	for _, c := range charges {
		if err := tx.AddSpent(c.Period, c.Spent, c.End+min(keptPeriods*(c.End-c.Start), keptSpending.Microseconds())); err != nil {
			return err
		}
	}
	return nil
}

// refuseOverRunLimit runs under the log's lock, so it sees the runs of every process and of the entries before it in this commit.
func refuseOverRunLimit(tx *store.Tx, p *prepared) error {
	for _, c := range p.charges {
		if p.refused != nil || c.RunLimit == 0 {
			continue
		}
		spent, err := tx.Spent(context.Background(), c.Period)
		if err != nil {
			return err
		}
		if spent.Runs >= c.RunLimit {
			p.refused = fmt.Errorf("%w, that of %s", ErrNoRunsLeft, c.Holder)
		}
	}
	return nil
}
