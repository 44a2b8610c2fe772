package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// errStop ends a search early, without an error.
var errStop = errors.New("stop")

// visitFunc is given a match, and the position in the log at which it was found.
type visitFunc func(record audit.Record, at int64) error

// List returns one page of the records that match.
func (r *Reader) List(ctx context.Context, f audit.Filter) (audit.Page, error) {
	return r.list(ctx, f, func(string) bool { return true })
}

// ListKinds is [Reader.List] among records of the given kinds; nil means all. It serves
// listings that people read, so it leaves out chunks unless the filter asks for them.
func (r *Reader) ListKinds(ctx context.Context, f audit.Filter, kinds []string) (audit.Page, error) {
	return r.list(ctx, f, func(kind string) bool {
		return (kinds == nil || slices.Contains(kinds, kind)) && (kind != audit.KindChunk || f.Kind == kind)
	})
}

func (r *Reader) list(ctx context.Context, f audit.Filter, wanted func(kind string) bool) (audit.Page, error) {
	if f.Limit < 0 || f.Limit > audit.MaxLimit {
		return audit.Page{}, fmt.Errorf("%w: the limit must be between 1 and %d", audit.ErrBadFilter, audit.MaxLimit)
	}
	limit := cmp.Or(f.Limit, audit.DefaultLimit)
	page := audit.Page{Records: []audit.Record{}}
	size, err := r.search(ctx, f, false, limit+1, func(record audit.Record, at int64) error {
		if !wanted(record.Leaf.Kind) {
			return nil
		}
		if len(page.Records) < limit {
			page.Records = append(page.Records, record)
			return nil
		}
		// A cursor is a boundary between two records, so it serves in either direction.
		if !f.Oldest {
			at++
		}
		page.Next = strconv.FormatInt(at, 10)
		return errStop
	})
	if err != nil {
		return audit.Page{}, err
	}
	page.Follow = strconv.FormatInt(size, 10)
	if f.Oldest {
		page.Follow = cmp.Or(page.Next, page.Follow)
	} else if f.Cursor != "" {
		page.Follow = f.Cursor
	}
	return page, nil
}

// Scan calls fn for every record that matches, in little memory. It ignores the
// filter's limit, and does not see what is appended after it began.
func (r *Reader) Scan(ctx context.Context, f audit.Filter, payloads bool, fn func(audit.Record) error) error {
	_, err := r.search(ctx, f, payloads, blockSize, func(record audit.Record, _ int64) error { return fn(record) })
	return err
}

// search calls fn for each match, reading chunk rows at a time, and returns the size of the log that it searched.
func (r *Reader) search(ctx context.Context, f audit.Filter, payloads bool, chunk int, fn visitFunc) (int64, error) {
	if f.Kind == audit.KindDecision && f.Status != "" {
		return r.searchByOutcome(ctx, f, payloads, chunk, fn)
	}
	q := newQuery(f)
	return r.searchIndex(ctx, f, chunk, func(indexes []int64) error {
		return r.readAt(ctx, indexes, f.Oldest, payloads, func(record audit.Record) error {
			if !q.matches(&record.Leaf) {
				return nil
			}
			return fn(record, record.Index)
		})
	})
}

// searchIndex calls fn with the indexes that the search index has for f, from f's cursor on, and returns the log's size.
func (r *Reader) searchIndex(ctx context.Context, f audit.Filter, chunk int, fn func([]int64) error) (int64, error) {
	w, err := r.newWalk(ctx, newQuery(f), f.Oldest)
	if err != nil {
		return 0, err
	}
	var from int64
	if f.Cursor != "" {
		if from, err = strconv.ParseInt(f.Cursor, 10, 64); err != nil || from < 0 || from > w.size {
			return 0, fmt.Errorf("%w: the cursor is not one that this log gave out; start again without it", audit.ErrBadFilter)
		}
	} else if !f.Oldest {
		from = w.size
	}
	if !f.Oldest {
		from-- // the record before the boundary
	}
	if err = w.each(ctx, from, chunk, fn); errors.Is(err, errStop) {
		err = nil
	}
	return w.size, err
}

// readAt calls fn for the records at indexes, which are sorted upwards or downwards.
func (r *Reader) readAt(ctx context.Context, indexes []int64, upwards, payloads bool, fn func(audit.Record) error) error {
	for len(indexes) > 0 {
		rows, err := r.db.RowsAt(ctx, indexes, upwards, payloads)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			return damaged(indexes[0], errMissing)
		}
		for i, row := range rows {
			if row.Seq != indexes[i] {
				return damaged(indexes[i], errMissing)
			}
			record, err := r.decodeAndCheck(row, payloads)
			if err != nil {
				return err
			}
			if err := fn(record); err != nil {
				return err
			}
		}
		indexes = indexes[len(rows):]
	}
	return nil
}

const outcomeTerm = "kind=" + audit.KindOutcome

// searchByOutcome finds decisions through their outcomes, which repeat the decision's commonest terms.
func (r *Reader) searchByOutcome(ctx context.Context, f audit.Filter, payloads bool, chunk int, fn visitFunc) (int64, error) {
	byOutcome := audit.Filter{
		Kind: audit.KindOutcome, Status: f.Status, Principal: f.Principal, Door: f.Door, Action: f.Action, Image: f.Image,
		Since: f.Since, Oldest: f.Oldest, Cursor: f.Cursor,
	}
	if f.Verdict != "" && f.Verdict != audit.VerdictAllow {
		byOutcome.Since, byOutcome.Until = time.Unix(1, 0), time.Unix(1, 0) // only allows have outcomes
	}
	f.Status = ""
	q := newQuery(f)
	return r.searchIndex(ctx, byOutcome, chunk, func(indexes []int64) error {
		var outcomes []audit.Record
		var parents []string
		err := r.readAt(ctx, indexes, f.Oldest, false, func(outcome audit.Record) error {
			outcomes, parents = append(outcomes, outcome), append(parents, outcome.Leaf.Parent)
			return nil
		})
		if err != nil {
			return err
		}
		rows, err := r.db.RowsByID(ctx, parents)
		if err != nil {
			return err
		}
		decisions := make(map[string]audit.Record, len(rows))
		for _, row := range rows {
			if decisions[row.ID], err = r.decode(row); err != nil {
				return err
			}
		}
		for _, outcome := range outcomes {
			decision := decisions[outcome.Leaf.Parent]
			if outcome.Leaf.Status != byOutcome.Status || !q.matches(&decision.Leaf) {
				continue
			}
			if payloads {
				if decision, err = r.Get(ctx, decision.Leaf.ID); err != nil {
					return err
				}
			}
			decision.Outcome = outcome.Leaf.Status
			if err := fn(decision, outcome.Index); err != nil {
				return err
			}
		}
		return nil
	})
}

// AddOutcomes sets Outcome on each decision that has one.
func (r *Reader) AddOutcomes(ctx context.Context, records []audit.Record) error {
	waiting := map[string]*audit.Record{}
	var terms []string
	for i := range records {
		if record := &records[i]; record.Leaf.Executes && record.Outcome == "" {
			waiting[record.Leaf.ID], terms = record, append(terms, indexKey("parent="+record.Leaf.ID))
		}
	}
	if len(terms) == 0 {
		return nil
	}
	indexes, err := r.outcomesWith(ctx, terms)
	if err != nil {
		return err
	}
	return r.readAt(ctx, indexes, true, false, func(outcome audit.Record) error {
		if decision := waiting[outcome.Leaf.Parent]; decision != nil && outcome.Leaf.Kind == audit.KindOutcome {
			decision.Outcome = outcome.Leaf.Status
		}
		return nil
	})
}

// outcomesWith returns, sorted, the indexes of the outcomes that have any of the terms.
func (r *Reader) outcomesWith(ctx context.Context, terms []string) (indexes []int64, err error) {
	_, err = r.withTail(ctx, func(b *block) {
		for _, term := range terms {
			indexes = append(indexes, b.terms[term].and(b.terms[outcomeTerm]).indexes(b.number)...)
		}
	})
	if err != nil {
		return nil, err
	}
	overlaps, err := r.db.Overlaps(ctx, terms, outcomeTerm)
	if err != nil {
		return nil, err
	}
	for _, o := range overlaps {
		if len(o.Any) != len(bitmap{}) || len(o.Shared) != len(bitmap{}) {
			return nil, errIndex
		}
		indexes = append(indexes, bitmap(o.Any).and(bitmap(o.Shared)).indexes(o.Block)...)
	}
	slices.Sort(indexes)
	return slices.Compact(indexes), nil
}

// OutcomeOf returns the status of a decision's outcome; empty while it has none.
func (r *Reader) OutcomeOf(ctx context.Context, id string) (string, error) {
	decision := []audit.Record{{Leaf: audit.Leaf{ID: id, Executes: true}}}
	err := r.AddOutcomes(ctx, decision)
	return decision[0].Outcome, err
}
