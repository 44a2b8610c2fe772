package store

import "context"

// Mark returns the id stored with a mark that has not expired by now; empty if there is none.
func (q Queries) Mark(ctx context.Context, mark []byte, now int64) (string, error) {
	return scalar[string](ctx, q, "SELECT coalesce(max(id), '') FROM marks WHERE mark = $1 AND expires > $2", mark, now)
}

// SetMark stores a mark, and drops a few that have expired, which keeps the table to the size of a day's marks.
func (tx *Tx) SetMark(mark []byte, id string, now, expires int64) error {
	if err := tx.exec("DELETE FROM marks WHERE mark IN (SELECT mark FROM marks WHERE expires <= $1 ORDER BY expires LIMIT 4)", now); err != nil {
		return err
	}
	const replace = " ON CONFLICT (mark) DO UPDATE SET id = excluded.id, expires = excluded.expires"
	if tx.replica != "" {
		return tx.exec("INSERT INTO marks (mark, id, expires, replica) VALUES ($1, $2, $3, $4)"+replace+", replica = excluded.replica", mark, id, expires, tx.replica)
	}
	return tx.exec("INSERT INTO marks (mark, id, expires) VALUES ($1, $2, $3)"+replace, mark, id, expires)
}
