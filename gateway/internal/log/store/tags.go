package store

import (
	"context"
	"fmt"
)

// TagTable is one of the two tables of the index of tags. Rows are added in the order of their keys, and
// are overwritten only with as many bytes. So none ever moves, and SQLite leaves no stale copy in a page.
type TagTable string

// The key of TagsByRecord is a record's number. That of TagsByBucket is given by the ledger.
const (
	TagsByRecord TagTable = "record_tags"
	TagsByBucket TagTable = "bucket_tags"
)

// TagRow is a row of either.
type TagRow struct {
	Key     int64
	Entries []byte
}

func (r *TagRow) fields() []any { return []any{&r.Key, &r.Entries} }

// InsertTags adds a row whose key is above all others.
func (tx *Tx) InsertTags(table TagTable, row TagRow) error {
	return tx.exec("INSERT INTO "+string(table)+" (id, entries) VALUES ($1, $2)", row.Key, row.Entries)
}

// OverwriteTags replaces a row's entries with as many bytes.
func (tx *Tx) OverwriteTags(table TagTable, row TagRow) error {
	return tx.exec("UPDATE "+string(table)+" SET entries = $2 WHERE id = $1", row.Key, row.Entries)
}

// Tags returns, in order, the rows from first up to, and without, end.
func (q Queries) Tags(ctx context.Context, table TagTable, first, end int64) ([]TagRow, error) {
	return all(ctx, q, (*TagRow).fields, "SELECT id, entries FROM "+string(table)+" WHERE id >= $1 AND id < $2 ORDER BY id", first, end)
}

// RecordsWithTag is [Queries.Tags] for those rows of TagsByRecord that hold a digest.
func (q Queries) RecordsWithTag(ctx context.Context, digest []byte, first, end int64) ([]TagRow, error) {
	query := fmt.Sprintf("SELECT id, entries FROM %s WHERE id >= $1 AND id < $2 AND %s ORDER BY id", TagsByRecord, fmt.Sprintf(q.holds, "entries", "$3"))
	return all(ctx, q, (*TagRow).fields, query, first, end, digest)
}

// BucketsWithTag returns, in order, those rows of TagsByBucket with these keys that hold a digest.
func (q Queries) BucketsWithTag(ctx context.Context, digest []byte, keys []int64) ([]TagRow, error) {
	query := fmt.Sprintf("SELECT id, entries FROM %s WHERE id %s AND %s ORDER BY id", TagsByBucket, q.inNumbers, fmt.Sprintf(q.holds, "entries", "$2"))
	return all(ctx, q, (*TagRow).fields, query, q.numbers(keys), digest)
}
