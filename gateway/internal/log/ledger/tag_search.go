package ledger

import (
	"bytes"
	"context"
	"encoding/binary"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// tagList finds the records that have one tag, in a log of a fixed size.
type tagList struct {
	db      store.Queries
	digest  []byte
	upwards bool
	// open is the number of the last segment, and inOpen are the matches there.
	open   int64
	inOpen []int64
}

func newTagList(ctx context.Context, q store.Queries, pair string, size int64, upwards bool) (*tagList, error) {
	t := &tagList{db: q, digest: tagDigest(pair), upwards: upwards, open: size / segmentSize}
	rows, err := q.RecordsWithTag(ctx, t.digest, t.open*segmentSize, size)
	for _, row := range rows {
		t.inOpen = append(t.inOpen, row.Key)
	}
	return t, err
}

// inBlock returns the matches in a block of the open segment.
func (t *tagList) inBlock(number int64) (found bitmap) {
	for _, index := range t.inOpen {
		if index/blockSize == number {
			found.set(int(index % blockSize))
		}
	}
	return found
}

// read implements [readPostings]. It reads ever more segments at a time, until some have the tag.
func (t *tagList) read(ctx context.Context, from int64, blocks int) (list []store.Posting, ended bool, err error) {
	segment, step := from*blockSize/segmentSize, int64(1)
	if !t.upwards {
		step = -1
	}
	for width := int64(max(blocks, 8)); len(list) == 0; width = min(4*width, 512) {
		if segment < 0 || segment > t.open {
			return nil, true, nil
		}
		last := min(max(segment+step*(width-1), 0), t.open)
		indexes, err := t.inSegments(ctx, min(segment, last), max(segment, last))
		if err != nil {
			return nil, false, err
		}
		if segment = last + step; !t.upwards {
			slices.Reverse(indexes)
		}
		for _, index := range indexes {
			number := index / blockSize
			if (number-from)*step < 0 {
				continue
			}
			if len(list) == 0 || list[len(list)-1].Block != number {
				list = append(list, store.Posting{Block: number, Bits: make([]byte, len(bitmap{}))})
			}
			(*bitmap)(list[len(list)-1].Bits).set(int(index % blockSize))
		}
	}
	return list, false, nil
}

// inSegments returns the matches in the segments from first to last, ascending.
func (t *tagList) inSegments(ctx context.Context, first, last int64) (indexes []int64, err error) {
	var keys []int64
	for segment := first; segment <= last && segment < t.open; segment++ {
		keys = append(keys, bucketKey(segment, t.digest))
	}
	var rows []store.TagRow
	if len(keys) > 0 {
		rows, err = t.db.BucketsWithTag(ctx, t.digest, keys)
	}
	for _, row := range rows {
		for entry := range slices.Chunk(row.Entries, bucketEntrySize) {
			if len(entry) == bucketEntrySize && bytes.HasPrefix(entry, t.digest) {
				indexes = append(indexes, row.Key/segmentBuckets*segmentSize+int64(binary.BigEndian.Uint16(entry[tagDigestSize:]))%segmentSize)
			}
		}
	}
	if last == t.open {
		indexes = append(indexes, t.inOpen...)
	}
	return indexes, err
}
