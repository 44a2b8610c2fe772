package ledger

import (
	"cmp"
	"context"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// MaxScannedCount is where a count stops if the index cannot give it, so that the records must be read.
const MaxScannedCount = 10_000

// Count returns how many records [Reader.ListKinds] would list on all its pages. If it is not exact, there are more.
func (r *Reader) Count(ctx context.Context, f audit.Filter, kinds []string) (n int64, exact bool, err error) {
	f.Cursor = ""
	if f.Contains != "" {
		return 0, false, &audit.FilterError{Name: "contains", Problem: "cannot be counted ahead of the search"}
	}
	// A long term is cut short in the index, where it may stand for others too.
	if f.ID != "" || byOutcome(f) || slices.ContainsFunc(newQuery(f).terms, func(term string) bool { return len(term) >= maxTermBytes }) {
		wanted := listed(f, kinds)
		err = r.Scan(ctx, f, false, func(record audit.Record) error {
			if !wanted(record.Leaf.Kind) {
				return nil
			}
			if n++; n == MaxScannedCount {
				return errStop
			}
			return nil
		})
		return n, n < MaxScannedCount, err
	}
	count := func(f audit.Filter, sign int64) {
		if err == nil {
			_, err = r.searchIndex(ctx, f, 1<<14, func(indexes []int64) error { n += sign * int64(len(indexes)); return nil })
		}
	}
	add := func(kind string, sign int64) {
		f := f
		f.Kind = kind
		count(f, sign)
		if f.SkipWarm && cmp.Or(f.Action, actionWarm) == actionWarm && cmp.Or(f.Verdict, audit.VerdictAllow) == audit.VerdictAllow {
			f.Action, f.Verdict = actionWarm, audit.VerdictAllow
			count(f, -sign)
		}
	}
	switch {
	case f.Kind != "":
		if kinds == nil || slices.Contains(kinds, f.Kind) {
			add(f.Kind, 1)
		}
	case kinds == nil:
		add(audit.KindChunk, -1)
		add("", 1)
	default:
		for _, kind := range kinds {
			if kind != audit.KindChunk {
				add(kind, 1)
			}
		}
	}
	return n, true, err
}
