package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

const (
	// eraseBatch and eraseBatchBytes bound one erasure's leaf, how long it holds up
	// appends, and the disk space that overwriting the payloads needs for a moment.
	eraseBatch      = 500
	eraseBatchBytes = 4 << 20
	maxReasonBytes  = 1024
)

// The reasons for which an erasure is refused.
var (
	ErrNoReason    = fmt.Errorf("an erasure needs a reason of 1 to %d bytes, which is kept for ever", maxReasonBytes)
	ErrNotErasable = errors.New("only the payloads of requests can be erased")
	ErrRunning     = errors.New("its outcome is still to come")
)

// EraseOptions say who erases, through which door, and why.
type EraseOptions struct{ By, Door, Reason string }

// Erase removes the payloads of a decision and of all that belongs to it, and
// records that. When it returns nil they are in none of SQLite's files, and in no
// row of PostgreSQL's. It is safe to repeat, which also completes an erasure that was cut short.
func (l *Ledger) Erase(ctx context.Context, id string, o EraseOptions) (audit.Erasure, error) {
	if strings.TrimSpace(o.Reason) == "" || len(o.Reason) > maxReasonBytes {
		return audit.Erasure{}, ErrNoReason
	}
	root, err := l.erasableRoot(ctx, id)
	if err != nil {
		return audit.Erasure{}, err
	}
	detail := textDetail("reason", o.Reason)
	entry := Entry{Leaf: audit.Leaf{Kind: audit.KindErasure, Action: audit.ActionErase, Principal: o.By, Door: o.Door, Parent: root}, Payloads: detail}
	result := audit.Erasure{Decision: root}
	// A restore or a move keeps the log that it replaced, payloads and all.
	result.Copies, _ = fs.Glob(os.DirFS(l.dir), asidePrefix+"*") // fails only for a malformed pattern
	// Repeat, to find whatever was appended during the previous pass.
	for {
		indexes, err := l.erasableDescendants(ctx, root)
		if err != nil {
			return audit.Erasure{}, err
		}
		if len(indexes) == 0 {
			return result, l.Scrub(ctx)
		}
		if err := l.erase(ctx, entry, indexes); err != nil {
			return audit.Erasure{}, err
		}
		result.Records += len(indexes)
	}
}

// erasableRoot leads from an outcome, a chunk or a shadow verdict to its decision.
func (l *Ledger) erasableRoot(ctx context.Context, id string) (string, error) {
	record, err := l.Lookup(ctx, id)
	switch leaf := record.Leaf; {
	case err != nil:
		return "", err
	case !leaf.Erasable():
		return "", fmt.Errorf("%s is a %s record, and %w", id, leaf.Kind, ErrNotErasable)
	case (leaf.Kind == audit.KindOutcome || leaf.Kind == audit.KindChunk || leaf.Kind == audit.KindShadow) && leaf.Parent != "":
		return leaf.Parent, nil
	}
	return id, nil
}

func hasErasablePayloads(r audit.Record) bool {
	return r.Leaf.Erasable() && len(r.Leaf.Payloads) > 0 && !r.Erased
}

// erasableDescendants returns the records at and below id that still hold payloads.
func (l *Ledger) erasableDescendants(ctx context.Context, id string) (indexes []int64, err error) {
	_, running, err := l.db.Unfinished(ctx)
	if err != nil {
		return nil, err
	}
	root, err := l.Lookup(ctx, id)
	if err != nil {
		return nil, err
	}
	for queue := []audit.Record{root}; len(queue) > 0; queue = queue[1:] {
		member := queue[0]
		if slices.Contains(running, member.Leaf.ID) {
			return nil, fmt.Errorf("decision %s cannot be erased yet: %w; wait for it, end its sandbox, or start the gateway if it is down", member.Leaf.ID, ErrRunning)
		}
		if hasErasablePayloads(member) {
			indexes = append(indexes, member.Index)
		}
		err := l.Scan(ctx, audit.Filter{Parent: member.Leaf.ID, Oldest: true}, false, func(child audit.Record) error {
			switch {
			case !child.Leaf.Erasable() || child.Index <= member.Index:
			case child.Leaf.Kind != audit.KindChunk:
				queue = append(queue, child)
			case hasErasablePayloads(child): // there may be very many, and they have no children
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

// erase removes payloads, each batch in one transaction with its record. A crash
// afterwards leaves their secrets in old pages until [Ledger.RetryScrub].
func (l *Ledger) erase(ctx context.Context, entry Entry, indexes []int64) error {
	slices.Sort(indexes)
	for indexes = slices.Compact(indexes); len(indexes) > 0; {
		batch, err := l.nextBatch(ctx, indexes)
		if err != nil {
			return unavailable(err)
		}
		indexes, entry.Leaf.Erases = indexes[len(batch):], ranges(batch)
		err = l.Transact(ctx, func(tx *store.Tx) ([]Entry, error) {
			for _, index := range batch {
				if err := tx.Erase(index, make([]byte, secretSize)); err != nil {
					return nil, unavailable(err)
				}
			}
			return []Entry{entry}, unavailable(errors.Join(eraseTags(ctx, tx, batch), tx.DeleteErasedApprovals()))
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// nextBatch returns as many of the first indexes as one transaction should erase; at least one.
func (l *Ledger) nextBatch(ctx context.Context, indexes []int64) ([]int64, error) {
	batch := indexes[:min(len(indexes), eraseBatch)]
	sizes, err := l.db.BodySizes(ctx, batch)
	total := int64(0)
	for i, index := range batch {
		if total += sizes[index]; total > eraseBatchBytes && i > 0 {
			return batch[:i], err
		}
	}
	return batch, err
}

func ranges(sorted []int64) (spans [][2]int64) {
	for _, index := range sorted {
		if last := len(spans) - 1; last >= 0 && spans[last][1] == index-1 {
			spans[last][1] = index
		} else {
			spans = append(spans, [2]int64{index, index})
		}
	}
	return spans
}

// Scrub removes the old copies of what was deleted from SQLite's files.
func (l *Ledger) Scrub(ctx context.Context) error {
	err := l.db.Scrub(context.WithoutCancel(ctx))
	if l.scrubDue.Store(err != nil); err != nil {
		return unavailable(fmt.Errorf("the erasure is recorded, but old pages still hold the payloads; repeat it: %w", err))
	}
	return nil
}

// RetryScrub scrubs if a scrub failed, or a crash may have prevented one. Periodic work that found nothing new to delete calls it.
func (l *Ledger) RetryScrub(ctx context.Context) error {
	if !l.scrubDue.Load() {
		return nil
	}
	return l.Scrub(ctx)
}
