package ledger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/summary"
)

// errStop ends a search early, without an error.
var errStop = errors.New("stop")

// visitFunc is given a match, and the position in the log at which it was found.
type visitFunc func(record audit.Record, at int64) error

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
		var search *summary.Search
		if f.Contains != "" {
			search = summary.NewSearch(f.Contains)
		}
		err = read(indexes, search != nil, func(decision audit.Record) error {
			if search != nil {
				decision = matchAndStrip(search, decision)
			}
			decisions = append(decisions, decision)
			return nil
		})
		if err == nil {
			decisions, err = r.narrow(ctx, decisions, status, search)
		}
		if err != nil {
			return err
		}
		return r.visit(ctx, decisions, o.payloads, fn)
	})
}

// narrow keeps the decisions whose outcome has the status, and in which the search finds its text. Either may be unset.
func (r *Reader) narrow(ctx context.Context, decisions []audit.Record, status string, search *summary.Search) ([]audit.Record, error) {
	if status != "" {
		if err := r.AddOutcomes(ctx, decisions); err != nil {
			return nil, err
		}
		decisions = slices.DeleteFunc(decisions, func(decision audit.Record) bool { return decision.Outcome != status })
	}
	if search == nil {
		return decisions, nil
	}
	return r.containing(ctx, decisions, search)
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
