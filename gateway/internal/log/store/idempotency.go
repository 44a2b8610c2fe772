package store

import "context"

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
