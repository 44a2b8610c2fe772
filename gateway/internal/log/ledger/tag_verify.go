package ledger

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// tagCheck compares the index of tags with the records' payloads. Records may be erased while it does.
type tagCheck struct {
	db store.Queries
	// want has the rows of the records from first on.
	first int64
	want  map[int64][]byte
}

func (c *tagCheck) add(record audit.Record) error {
	digests, err := tagDigests(record.Payloads)
	if err != nil {
		return damaged(record.Index, err)
	}
	if digests != nil {
		c.want[record.Index] = digests
	}
	return nil
}

// compare checks the records that were added since the last call, which lie before end.
func (c *tagCheck) compare(ctx context.Context, end int64) error {
	if end == c.first {
		return nil
	}
	rows, err := c.db.Tags(ctx, store.TagsByRecord, c.first, end)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if bytes.Equal(row.Entries, c.want[row.Key]) {
			delete(c.want, row.Key)
		} else if !isZero(row.Entries) {
			return fmt.Errorf("%w: it gives record %d other tags than it has", errIndex, row.Key)
		}
	}
	for index := range c.want {
		now, err := c.db.Rows(ctx, index, index+1, false)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(now, func(row store.Row) bool { return secret(row.Secret).erased() }) {
			return fmt.Errorf("%w: it lacks the tags of record %d", errIndex, index)
		}
	}
	clear(c.want)
	if c.first = end; end%segmentSize != 0 {
		return nil
	}
	return c.compareBuckets(ctx, end/segmentSize-1)
}

// compareBuckets reads the records' rows before and after the buckets, so that an erasure in between is not taken for an edit.
func (c *tagCheck) compareBuckets(ctx context.Context, segment int64) error {
	for before := map[int64][]byte(nil); ; {
		rows, err := c.db.Tags(ctx, store.TagsByBucket, segment*segmentBuckets, (segment+1)*segmentBuckets)
		if err != nil {
			return err
		}
		got := map[int64][]byte{}
		for _, row := range rows {
			for entry := range slices.Chunk(row.Entries, bucketEntrySize) {
				if !isZero(entry) {
					got[row.Key] = append(got[row.Key], entry...)
				}
			}
		}
		want, err := bucketsOf(ctx, c.db, segment)
		switch {
		case err != nil || maps.EqualFunc(got, want, bytes.Equal):
			return err
		case before != nil && maps.EqualFunc(before, want, bytes.Equal):
			return fmt.Errorf("%w: its tags are wrong from %d on", errIndex, segment*segmentSize)
		}
		before = want
	}
}
