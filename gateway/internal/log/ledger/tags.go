package ledger

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"maps"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Tags are personal data, so they are in no leaf and not in the index of blocks, which never changes. Nor would a B-tree
// do: SQLite leaves copies of its keys in pages that it has rebalanced. Their index has rows that stay where they are.
//
// A record's row has the digests of its tags. When a segment of the log is full, those are also sorted into buckets,
// so that a search reads one row for each segment, and the rows of the last, open one. An erasure overwrites both with zeros.
// These sizes are part of the stored format.
const (
	segmentSize    = 16 * blockSize
	segmentBuckets = 64
	tagDigestSize  = 8
	// An entry of a bucket is a digest, and the record's place in the segment.
	bucketEntrySize = tagDigestSize + 2
)

func tagDigest(pair string) []byte {
	sum := sha256.Sum256([]byte("sallyport tag " + pair))
	return sum[:tagDigestSize]
}

func bucketKey(segment int64, digest []byte) int64 {
	return segment*segmentBuckets + int64(digest[0]%segmentBuckets)
}

func bucketEntry(digest []byte, index int64) []byte {
	return binary.BigEndian.AppendUint16(slices.Clone(digest), uint16(index%segmentSize))
}

func isZero(data []byte) bool { return len(bytes.Trim(data, "\x00")) == 0 }

// tagDigests returns the row of a record with these payloads; nil if it has no tags.
func tagDigests(payloads map[string][]byte) (digests []byte, err error) {
	if !bytes.Contains(payloads[audit.PayloadCaller], []byte(`"tags"`)) {
		return nil, nil
	}
	caller, err := audit.Record{Payloads: payloads}.Caller()
	for _, pair := range caller.Tags.Pairs() {
		digests = append(digests, tagDigest(pair)...)
	}
	return digests, err
}

// indexTags must be called for every record that is added, since any may fill a segment.
func indexTags(tx *store.Tx, index int64, digests []byte) error {
	if digests != nil {
		if err := tx.InsertTags(store.TagsByRecord, store.TagRow{Key: index, Entries: digests}); err != nil {
			return err
		}
	}
	if (index+1)%segmentSize != 0 {
		return nil
	}
	buckets, err := bucketsOf(context.Background(), tx.Queries, index/segmentSize)
	for _, key := range slices.Sorted(maps.Keys(buckets)) {
		if err == nil {
			err = tx.InsertTags(store.TagsByBucket, store.TagRow{Key: key, Entries: buckets[key]})
		}
	}
	return err
}

// bucketsOf works out a segment's buckets from the rows of its records.
func bucketsOf(ctx context.Context, q store.Queries, segment int64) (map[int64][]byte, error) {
	rows, err := q.Tags(ctx, store.TagsByRecord, segment*segmentSize, (segment+1)*segmentSize)
	buckets := map[int64][]byte{}
	for _, row := range rows {
		for digest := range slices.Chunk(row.Entries, tagDigestSize) {
			if key := bucketKey(segment, digest); !isZero(digest) {
				buckets[key] = append(buckets[key], bucketEntry(digest, row.Key)...)
			}
		}
	}
	return buckets, err
}

// eraseTags takes records, which are sorted, out of the index.
func eraseTags(ctx context.Context, tx *store.Tx, indexes []int64) error {
	erased := map[int64][][]byte{}
	for _, span := range ranges(indexes) {
		rows, err := tx.Tags(ctx, store.TagsByRecord, span[0], span[1]+1)
		if err != nil {
			return err
		}
		for _, row := range rows {
			for digest := range slices.Chunk(row.Entries, tagDigestSize) {
				key := bucketKey(row.Key/segmentSize, digest)
				erased[key] = append(erased[key], bucketEntry(digest, row.Key))
			}
			if err := tx.OverwriteTags(store.TagsByRecord, store.TagRow{Key: row.Key, Entries: make([]byte, len(row.Entries))}); err != nil {
				return err
			}
		}
	}
	for key, entries := range erased {
		rows, err := tx.Tags(ctx, store.TagsByBucket, key, key+1) // none while its segment is open
		for _, row := range rows {
			for entry := range slices.Chunk(row.Entries, bucketEntrySize) {
				if slices.ContainsFunc(entries, func(gone []byte) bool { return bytes.Equal(gone, entry) }) {
					clear(entry)
				}
			}
			err = tx.OverwriteTags(store.TagsByBucket, row)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
