package ledger

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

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
