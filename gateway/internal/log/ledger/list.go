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
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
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
	return r.list(ctx, f, listed(f, kinds))
}

func listed(f audit.Filter, kinds []string) func(kind string) bool {
	return func(kind string) bool {
		return (kinds == nil || slices.Contains(kinds, kind)) && (kind != audit.KindChunk || f.Kind == kind)
	}
}

func (r *Reader) list(ctx context.Context, f audit.Filter, wanted func(kind string) bool) (audit.Page, error) {
	if f.Limit < 0 || f.Limit > audit.MaxLimit {
		return audit.Page{}, fmt.Errorf("%w: the limit must be between 1 and %d", audit.ErrBadFilter, audit.MaxLimit)
	}
	limit := cmp.Or(f.Limit, audit.DefaultLimit)
	page := audit.Page{Records: []audit.Record{}}
	var next int64
	stopBefore := func(at int64) error {
		// A cursor is a boundary between two records, so it serves in either direction.
		if next = at; !f.Oldest {
			next++
		}
		page.Next = strconv.FormatInt(next, 10)
		return errStop
	}
	scan, began, batches := scanOptions{chunk: limit + 1}, time.Now(), 0
	if f.Contains != "" {
		scan.chunk, scan.beforeBatch = searchBatch, func(at int64) error {
			if batches++; batches > 1 && (len(page.Records) == limit || time.Since(began) > r.searchStep) {
				return stopBefore(at)
			}
			return nil
		}
	}
	size, err := r.searchWith(ctx, f, scan, func(record audit.Record, at int64) error {
		if !wanted(record.Leaf.Kind) {
			return nil
		}
		if len(page.Records) == limit {
			return stopBefore(at)
		}
		page.Records = append(page.Records, record)
		return nil
	})
	if err != nil {
		return audit.Page{}, err
	}
	if f.Contains != "" {
		if page.Size, page.Searched = size, size; page.Next != "" && f.Oldest {
			page.Searched = next
		} else if page.Next != "" {
			page.Searched = size - next
		}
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
	return r.searchWith(ctx, f, scanOptions{payloads: payloads, chunk: chunk}, fn)
}

type scanOptions struct {
	payloads bool
	chunk    int
	// beforeBatch, if not nil, is told the first index of each batch, and may stop the search there.
	beforeBatch func(at int64) error
}

// byOutcome reports whether a filter's status is that of a decision's outcome.
func byOutcome(f audit.Filter) bool { return f.Kind == audit.KindDecision && f.Status != "" }

func (r *Reader) searchWith(ctx context.Context, f audit.Filter, o scanOptions, fn visitFunc) (int64, error) {
	if f.Contains != "" {
		f.Kind = audit.KindDecision
	}
	status := ""
	if byOutcome(f) {
		if len(f.Tags) == 0 && f.Contains+f.ID == "" {
			return r.searchByOutcome(ctx, f, o.payloads, o.chunk, fn)
		}
		status, f.Status = f.Status, ""
	}
	q := newQuery(f)
	read := func(indexes []int64, payloads bool, fn func(audit.Record) error) error {
		return r.readAt(ctx, indexes, f.Oldest, payloads, func(record audit.Record) error {
			if !q.matches(&record.Leaf) {
				return nil
			}
			return fn(record)
		})
	}
	return r.searchIndex(ctx, f, o.chunk, func(indexes []int64) (err error) {
		if o.beforeBatch != nil {
			if err := o.beforeBatch(indexes[0]); err != nil {
				return err
			}
		}
		if status == "" && f.Contains == "" {
			return read(indexes, o.payloads, func(record audit.Record) error { return fn(record, record.Index) })
		}
		var decisions []audit.Record
		if err := read(indexes, false, func(record audit.Record) error { decisions = append(decisions, record); return nil }); err != nil {
			return err
		}
		if decisions, err = r.narrow(ctx, decisions, status, f.Contains); err != nil {
			return err
		}
		return r.visit(ctx, decisions, o.payloads, fn)
	})
}

// narrow keeps the decisions whose outcome has the status, and that have the text. Either may be empty.
func (r *Reader) narrow(ctx context.Context, decisions []audit.Record, status, text string) ([]audit.Record, error) {
	if status != "" {
		if err := r.AddOutcomes(ctx, decisions); err != nil {
			return nil, err
		}
		decisions = slices.DeleteFunc(decisions, func(decision audit.Record) bool { return decision.Outcome != status })
	}
	if text == "" {
		return decisions, nil
	}
	return r.containing(ctx, decisions, text)
}

// visit calls fn for records that were read without their payloads.
func (r *Reader) visit(ctx context.Context, records []audit.Record, payloads bool, fn visitFunc) error {
	for _, record := range records {
		if payloads {
			whole, err := r.Get(ctx, record.Leaf.ID)
			if err != nil {
				return err
			}
			record.Payloads, record.Salts, record.Erased = whole.Payloads, whole.Salts, whole.Erased
		}
		if err := fn(record, record.Index); err != nil {
			return err
		}
	}
	return nil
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
	if f.ID != "" {
		if from, fn, err = r.onlyID(ctx, w, f.ID, from, fn); err != nil {
			return 0, err
		}
	}
	if err = w.each(ctx, from, chunk, fn); errors.Is(err, errStop) {
		err = nil
	}
	return w.size, err
}

// onlyID narrows a walk that would begin at from to the record with this id.
func (r *Reader) onlyID(ctx context.Context, w *walk, id string, from int64, fn func([]int64) error) (int64, func([]int64) error, error) {
	row, err := r.db.RowByID(ctx, id, false)
	if err != nil && !errors.Is(err, store.ErrNotFound) {
		return 0, nil, err
	}
	found := err == nil && (row.Seq-from)*w.step >= 0
	return row.Seq, func(indexes []int64) error {
		if found && indexes[0] == row.Seq {
			return cmp.Or(fn(indexes[:1]), errStop)
		}
		return errStop
	}, nil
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

// searchByOutcome finds decisions through their outcomes, which repeat the decision's commonest terms.
func (r *Reader) searchByOutcome(ctx context.Context, f audit.Filter, payloads bool, chunk int, fn visitFunc) (int64, error) {
	outcomes := audit.Filter{
		Kind: audit.KindOutcome, Status: f.Status, Principal: f.Principal, Door: f.Door, Action: f.Action, Image: f.Image,
		Since: f.Since, Oldest: f.Oldest, Cursor: f.Cursor,
	}
	if f.Verdict != "" && f.Verdict != audit.VerdictAllow {
		outcomes.Since, outcomes.Until = time.Unix(1, 0), time.Unix(1, 0) // only allows have outcomes
	}
	f.Status = ""
	q := newQuery(f)
	return r.searchIndex(ctx, outcomes, chunk, func(indexes []int64) error {
		var batch []audit.Record
		var parents []string
		err := r.readAt(ctx, indexes, f.Oldest, false, func(outcome audit.Record) error {
			batch, parents = append(batch, outcome), append(parents, outcome.Leaf.Parent)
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
		for _, outcome := range batch {
			decision := decisions[outcome.Leaf.Parent]
			if outcome.Leaf.Status != outcomes.Status || !q.matches(&decision.Leaf) {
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
	var ids []string
	for i := range records {
		if record := &records[i]; record.Leaf.Executes && record.Outcome == "" {
			waiting[record.Leaf.ID], ids = record, append(ids, record.Leaf.ID)
		}
	}
	indexes, err := r.childrenOf(ctx, ids, audit.KindOutcome)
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

// childrenOf returns, sorted, the indexes of the records of a kind that have any of these parents.
func (r *Reader) childrenOf(ctx context.Context, parents []string, kind string) (indexes []int64, err error) {
	if len(parents) == 0 {
		return nil, nil
	}
	terms, kindTerm := make([]string, len(parents)), "kind="+kind
	for i, id := range parents {
		terms[i] = indexKey("parent=" + id)
	}
	_, err = r.withTail(ctx, func(b *block) {
		for _, term := range terms {
			indexes = append(indexes, b.terms[term].and(b.terms[kindTerm]).indexes(b.number)...)
		}
	})
	if err != nil {
		return nil, err
	}
	overlaps, err := r.db.Overlaps(ctx, terms, kindTerm)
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
