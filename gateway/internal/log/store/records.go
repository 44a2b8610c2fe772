package store

import (
	"context"
	"database/sql"
	"errors"
)

// Head is the log's latest checkpoint, with the number of rows that the same moment had.
type Head struct {
	Checkpoint []byte
	Size       int64
	// Backup marks a copy, which takes no records until it is restored.
	Backup bool
}

// Row is one stored record.
type Row struct {
	Seq    int64
	ID     string
	Secret []byte
	Hashes []byte
	Leaf   []byte
	// Body is the sealed payloads. It is nil when there are none or they were not asked for.
	Body []byte
}

func (r *Row) fields() []any { return []any{&r.Seq, &r.ID, &r.Secret, &r.Hashes, &r.Leaf, &r.Body} }

const (
	headColumns  = "checkpoint, (SELECT coalesce(max(seq), -1) + 1 FROM records), backup <> 0"
	insertRecord = "INSERT INTO records (seq, id, secret, hashes, leaf) VALUES ($1, $2, $3, $4, $5)"
	bareRows     = "SELECT seq, id, secret, hashes, leaf, NULL FROM records "
	fullRows     = "SELECT seq, id, secret, hashes, leaf, body FROM records LEFT JOIN payloads USING (seq) "
	// chunkBytes bounds what one call of Rows holds in memory, give or take a row.
	chunkBytes = 4 << 20
)

func selectRows(bodies bool) string {
	if bodies {
		return fullRows
	}
	return bareRows
}

// Head returns the head.
func (q Queries) Head(ctx context.Context) (h Head, err error) {
	err = q.one(ctx, "SELECT "+headColumns+" FROM head", nil, &h.Checkpoint, &h.Size, &h.Backup)
	return h, err
}

// Unfinished returns the head, and the decisions that had no outcome at that moment.
func (q Queries) Unfinished(ctx context.Context) (h Head, ids []string, err error) {
	err = q.each(ctx, "SELECT "+headColumns+", id FROM head LEFT JOIN unfinished ON true ORDER BY id", nil, func(row scanner) error {
		var id sql.NullString
		if err := row.Scan(&h.Checkpoint, &h.Size, &h.Backup, &id); err != nil {
			return err
		}
		if id.Valid {
			ids = append(ids, id.String)
		}
		return nil
	})
	return h, ids, err
}

// RowByID returns the record with this id, or [ErrNotFound].
func (q Queries) RowByID(ctx context.Context, id string, body bool) (r Row, err error) {
	err = q.one(ctx, selectRows(body)+"WHERE id = $1", []any{id}, r.fields()...)
	return r, err
}

// Hashes returns the tree's hashes that are stored with each of these records that exists.
func (q Queries) Hashes(ctx context.Context, seqs []int64) (map[int64][]byte, error) {
	return bySeq[[]byte](ctx, q, "SELECT seq, hashes FROM records", seqs)
}

// BodySizes returns the stored size of the payloads of each of these records that has any.
func (q Queries) BodySizes(ctx context.Context, seqs []int64) (map[int64]int64, error) {
	return bySeq[int64](ctx, q, "SELECT seq, length(body) FROM payloads", seqs)
}

// CountReachableByID counts the records from first up to, and without, end that a lookup by id finds.
func (q Queries) CountReachableByID(ctx context.Context, first, end int64) (int64, error) {
	return scalar[int64](ctx, q, "SELECT count(*) FROM records a WHERE seq >= $1 AND seq < $2 AND seq = (SELECT b.seq FROM records b WHERE b.id = a.id)", first, end)
}

var errEnough = errors.New("enough rows")

// Rows returns the records from first up to, and without, end. It stops early
// when they are large, but returns at least one if there is any.
func (q Queries) Rows(ctx context.Context, first, end int64, bodies bool) ([]Row, error) {
	return q.chunk(ctx, q.chunked(selectRows(bodies)+"WHERE seq >= $1 AND seq < $2", " ORDER BY seq"), first, end)
}

// RowsAt returns the records with these numbers, ascending or descending. It stops early as [Queries.Rows] does.
func (q Queries) RowsAt(ctx context.Context, seqs []int64, upwards, bodies bool) ([]Row, error) {
	order := " ORDER BY seq DESC"
	if upwards {
		order = " ORDER BY seq"
	}
	return q.chunk(ctx, q.chunked(selectRows(bodies)+"WHERE seq "+q.inNumbers, order), q.numbers(seqs))
}

// RowsByID returns the records with these ids, without their payloads.
func (q Queries) RowsByID(ctx context.Context, ids []string) ([]Row, error) {
	return all(ctx, q, (*Row).fields, bareRows+"WHERE id "+q.inTexts, q.texts(ids))
}

func (q Queries) chunk(ctx context.Context, query string, args ...any) ([]Row, error) {
	var list []Row
	size := 0
	err := q.each(ctx, query, args, func(row scanner) error {
		var r Row
		if err := row.Scan(r.fields()...); err != nil {
			return err
		}
		list = append(list, r)
		if size += len(r.Leaf) + len(r.Body); size > chunkBytes {
			return errEnough
		}
		return nil
	})
	if errors.Is(err, errEnough) {
		err = nil
	}
	return list, err
}

// Begin writes the rows that a new log has once.
func (tx *Tx) Begin(origin string) error {
	if err := tx.exec("INSERT INTO identity (origin) VALUES ($1)", origin); err != nil {
		return err
	}
	return tx.exec("INSERT INTO head (checkpoint, backup) VALUES ($1, 0)", []byte{})
}

// Insert adds a record. It returns false, and adds nothing, if the id is taken.
func (tx *Tx) Insert(r Row) (bool, error) {
	added, err := tx.insertRecord(r)
	if err == nil && added && r.Body != nil {
		err = tx.exec("INSERT INTO payloads (seq, body) VALUES ($1, $2)", r.Seq, r.Body)
	}
	return added && err == nil, err
}

// SetCheckpoint moves the head.
func (tx *Tx) SetCheckpoint(checkpoint []byte) error {
	return tx.exec("UPDATE head SET checkpoint = $1", checkpoint)
}

// SetBackup sets or clears [Head.Backup].
func (tx *Tx) SetBackup(backup bool) error {
	flag := 0
	if backup {
		flag = 1
	}
	return tx.exec("UPDATE head SET backup = $1", flag)
}

// Start notes a decision that awaits its outcome.
func (tx *Tx) Start(id string) error {
	if tx.replica != "" {
		return tx.exec("INSERT INTO unfinished (id, replica) VALUES ($1, $2)", id, tx.replica)
	}
	return tx.exec("INSERT INTO unfinished (id) VALUES ($1)", id)
}

// Finish undoes [Tx.Start].
func (tx *Tx) Finish(id string) error {
	return tx.exec("DELETE FROM unfinished WHERE id = $1", id)
}

// Erase overwrites a record's secret in place and deletes its payloads.
func (tx *Tx) Erase(seq int64, zeros []byte) error {
	if err := tx.exec("UPDATE records SET secret = $1 WHERE seq = $2", zeros, seq); err != nil {
		return err
	}
	for _, statement := range append([]string{"DELETE FROM payloads WHERE seq = $1"}, tx.eraseAlso...) {
		if err := tx.exec(statement, seq); err != nil {
			return err
		}
	}
	return nil
}

// Cursor returns a named position in the log; 0 if it was never set.
func (q Queries) Cursor(ctx context.Context, name string) (int64, error) {
	return scalar[int64](ctx, q, "SELECT coalesce(max(seq), 0) FROM cursors WHERE name = $1", name)
}

// SetCursor sets a named position in the log.
func (tx *Tx) SetCursor(name string, seq int64) error {
	return tx.exec("INSERT INTO cursors (name, seq) VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET seq = excluded.seq", name, seq)
}

// IdempotentRecord returns the id of the record with an idempotency key that has not expired; empty if there is none.
func (q Queries) IdempotentRecord(ctx context.Context, key []byte, now int64) (string, error) {
	return scalar[string](ctx, q, "SELECT coalesce(max(id), '') FROM marks WHERE mark = $1 AND expires > $2", key, now)
}

// SetIdempotencyKey stores a key in the table marks. It drops a few expired ones, which keeps the table to about a day's keys.
func (tx *Tx) SetIdempotencyKey(key []byte, id string, now, expires int64) error {
	if err := tx.exec("DELETE FROM marks WHERE mark IN (SELECT mark FROM marks WHERE expires <= $1 ORDER BY expires LIMIT 4)", now); err != nil {
		return err
	}
	const replace = " ON CONFLICT (mark) DO UPDATE SET id = excluded.id, expires = excluded.expires"
	if tx.replica != "" {
		return tx.exec("INSERT INTO marks (mark, id, expires, replica) VALUES ($1, $2, $3, $4)"+replace+", replica = excluded.replica", key, id, expires, tx.replica)
	}
	return tx.exec("INSERT INTO marks (mark, id, expires) VALUES ($1, $2, $3)"+replace, key, id, expires)
}
