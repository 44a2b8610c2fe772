package store

import "context"

// Tag says that a record has the tag with this digest.
type Tag struct {
	Digest []byte
	Seq    int64
}

// InsertTag adds a row to the index of tags. [Tx.Erase] removes it.
func (tx *Tx) InsertTag(t Tag) error {
	return tx.exec("INSERT INTO tags (digest, seq) VALUES ($1, $2)", t.Digest, t.Seq)
}

// Tagged returns up to limit of the records that have a tag, from one record on, upwards or downwards.
func (q Queries) Tagged(ctx context.Context, digest []byte, from int64, upwards bool, limit int) ([]int64, error) {
	query := "SELECT seq FROM tags WHERE digest = $1 AND seq <= $2 ORDER BY seq DESC LIMIT $3 + 0"
	if upwards {
		query = "SELECT seq FROM tags WHERE digest = $1 AND seq >= $2 ORDER BY seq LIMIT $3 + 0"
	}
	return all(ctx, q, func(seq *int64) []any { return []any{seq} }, query, digest, from, limit)
}

// TagsOf returns the tags of the records from first up to, and without, end.
func (q Queries) TagsOf(ctx context.Context, first, end int64) ([]Tag, error) {
	return all(ctx, q, func(t *Tag) []any { return []any{&t.Digest, &t.Seq} }, "SELECT digest, seq FROM tags WHERE seq >= $1 AND seq < $2", first, end)
}
