package ledger

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

const (
	retentionCursor    = "retention"
	retentionPrincipal = "system:retention"
)

// RunRetention erases payloads older than keep, at once and then from time to time, until ctx ends.
func (l *Ledger) RunRetention(ctx context.Context, keep time.Duration) {
	ticks := time.Tick(min(max(keep/10, time.Second), time.Hour))
	for {
		if erased, err := l.Expire(ctx, l.now().Add(-keep)); err != nil && ctx.Err() == nil {
			l.log.Error("cannot erase payloads that are past their retention", "error", err)
		} else if erased > 0 {
			l.log.Info("erased payloads that were past their retention", "records", erased)
		}
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
	}
}

// Expire erases the payloads of requests from before cutoff, with those of their
// outcomes, and returns the number of records. A sandbox's execs expire by their own age.
func (l *Ledger) Expire(ctx context.Context, cutoff time.Time) (int, error) {
	from, err := l.db.Cursor(ctx, retentionCursor)
	if err != nil {
		return 0, err
	}
	// After this pass, nothing before the first record newer than cutoff needs to be read again.
	young := int64(math.MaxInt64)
	size, err := l.search(ctx, audit.Filter{Since: cutoff, Oldest: true, Cursor: strconv.FormatInt(from, 10)}, false, 1, func(_ audit.Record, at int64) error {
		young = at
		return errStop
	})
	if err != nil {
		return 0, err
	}
	next := min(young, size)
	erased, err := l.expireFrom(ctx, from, cutoff)
	if err != nil {
		return erased, err
	}
	if next == from && erased == 0 {
		return 0, l.RetryScrub(ctx)
	}
	// The cursor moves after the scrub, so a crash before it has the scrub done again.
	if err := l.Scrub(ctx); err != nil {
		return erased, err
	}
	return erased, l.SetCursor(ctx, retentionCursor, next)
}

func (l *Ledger) expireFrom(ctx context.Context, from int64, cutoff time.Time) (erased int, err error) {
	detail := textDetail("before", cutoff.UTC().Format(time.RFC3339Nano))
	entry := Entry{Leaf: audit.Leaf{Kind: audit.KindErasure, Action: audit.ActionExpire, Principal: retentionPrincipal}, Payloads: detail}
	for cursor := strconv.FormatInt(from, 10); cursor != ""; {
		page, err := l.List(ctx, audit.Filter{Until: cutoff, Oldest: true, Cursor: cursor, Limit: eraseBatch})
		if err != nil {
			return erased, err
		}
		indexes, err := l.expiring(ctx, page.Records, cutoff)
		if err != nil {
			return erased, err
		}
		if err := l.erase(ctx, entry, indexes); err != nil {
			return erased, err
		}
		cursor, erased = page.Next, erased+len(indexes)
	}
	return erased, nil
}

// expiring returns those old records that hold payloads, and the younger ones that go with them.
func (l *Ledger) expiring(ctx context.Context, old []audit.Record, cutoff time.Time) (indexes []int64, err error) {
	for _, record := range old {
		if !hasErasablePayloads(record) {
			continue
		}
		indexes = append(indexes, record.Index)
		if record.Leaf.Kind != audit.KindDecision {
			continue
		}
		err := l.Scan(ctx, audit.Filter{Parent: record.Leaf.ID}, false, func(child audit.Record) error {
			if hasErasablePayloads(child) && child.Leaf.Kind != audit.KindDecision && child.Leaf.Time.UnixMicro() >= cutoff.UnixMicro() {
				indexes = append(indexes, child.Index)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return indexes, nil
}

// SetCursor durably saves a named position in the log.
func (l *Ledger) SetCursor(ctx context.Context, name string, index int64) error {
	return l.Transact(ctx, func(tx *store.Tx) ([]Entry, error) { return nil, unavailable(tx.SetCursor(name, index)) })
}
