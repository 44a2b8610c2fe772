package ledger

import (
	"bytes"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Tags are personal data, so they are in no leaf and not in the index of blocks, which never changes.
// Their own index has a row for each tag of each record, which is deleted with the record's payloads.

func tagDigest(pair string) []byte {
	sum := sha256.Sum256([]byte("sallyport tag " + pair))
	return sum[:16]
}

// tagDigests returns the index's keys for a record with these payloads.
func tagDigests(payloads map[string][]byte) (digests [][]byte, err error) {
	if !bytes.Contains(payloads[audit.PayloadCaller], []byte(`"tags"`)) {
		return nil, nil
	}
	caller, err := audit.Record{Payloads: payloads}.Caller()
	for _, pair := range caller.Tags.Pairs() {
		digests = append(digests, tagDigest(pair))
	}
	return digests, err
}

// tagPostings reads a tag's rows as the postings of whole blocks.
func tagPostings(q store.Queries, pair string, upwards bool) readPostings {
	digest := tagDigest(pair)
	return func(ctx context.Context, from int64, blocks int) (list []store.Posting, ended bool, err error) {
		first := from * blockSize
		if !upwards {
			first += blockSize - 1
		}
		// The limit may cut the last block short, so that is left for the next read. More rows than a block has leave a whole one.
		for _, limit := range []int{max(64, 4*blocks), max(blockSize+1, 4*blocks)} {
			indexes, err := q.Tagged(ctx, digest, first, upwards, limit)
			if err != nil {
				return nil, false, err
			}
			list = nil
			for _, index := range indexes {
				if len(list) == 0 || list[len(list)-1].Block != index/blockSize {
					list = append(list, store.Posting{Block: index / blockSize, Bits: make([]byte, len(bitmap{}))})
				}
				(*bitmap)(list[len(list)-1].Bits).set(int(index % blockSize))
			}
			if len(indexes) < limit {
				return list, true, nil
			} else if len(list) > 1 {
				break
			}
		}
		return list[:len(list)-1], false, nil
	}
}

// tagCheck compares the index of tags with the records' payloads, a block at a time.
type tagCheck struct {
	db    store.Queries
	first int64
	want  map[string]int64
}

func tagRow(t store.Tag) string { return fmt.Sprint(t.Seq, " ", string(t.Digest)) }

func (c *tagCheck) add(record audit.Record) error {
	digests, err := tagDigests(record.Payloads)
	if err != nil {
		return damaged(record.Index, err)
	}
	for _, digest := range digests {
		c.want[tagRow(store.Tag{Digest: digest, Seq: record.Index})] = record.Index
	}
	return nil
}

// compare checks the records that were added since the last call, which lie before end.
func (c *tagCheck) compare(ctx context.Context, end int64) error {
	rows, err := c.db.TagsOf(ctx, c.first, end)
	if err != nil {
		return err
	}
	for _, row := range rows {
		if _, wanted := c.want[tagRow(row)]; !wanted {
			return fmt.Errorf("%w: it gives record %d a tag that it lacks", errIndex, row.Seq)
		}
		delete(c.want, tagRow(row))
	}
	for _, index := range c.want {
		// It may have been erased since it was read.
		now, err := c.db.Rows(ctx, index, index+1, false)
		if err != nil {
			return err
		}
		if !slices.ContainsFunc(now, func(row store.Row) bool { return secret(row.Secret).erased() }) {
			return fmt.Errorf("%w: it lacks a tag of record %d", errIndex, index)
		}
	}
	clear(c.want)
	c.first = end
	return nil
}
