package store

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
)

// logTables are the tables that both databases have, but for head, with their columns.
var logTables = [][2]string{
	{"identity", "origin"},
	{"spending", spendingColumns},
	{"records", "seq, id, secret, hashes, leaf"},
	{"payloads", "seq, body"},
	{"blocks", "block, earliest, latest, summary"},
	{"terms", "term, block, bits"},
	{string(TagsByRecord), "id, entries"},
	{string(TagsByBucket), "id, entries"},
	{"cosignatures", "witness, checkpoint"},
	{"unfinished", "id"},
	{"cursors", "name, seq"},
	{"suspensions", "principal, reason, suspended_by, since"},
	{"tokens", "id, hash, name, role, labels, created, expires, revoked"},
	{"marks", "mark, id, expires"},
}

// ErrOccupied means that a database which should be empty holds a log.
var ErrOccupied = errors.New("the database holds a log already; name an empty one")

// CopyTo writes a consistent copy, in SQLite's format, to a path that must not exist.
func (db *DB) CopyTo(ctx context.Context, path string) error {
	if local, ok := db.engine.(*sqliteDB); ok {
		return local.copyPages(ctx, path)
	}
	if err := Create(ctx, path); err != nil {
		return err
	}
	to, err := Open(ctx, path, nil)
	if err != nil {
		return err
	}
	return errors.Join(db.CopyInto(ctx, to), to.Close())
}

// CopyInto copies the log, in one transaction, and marks the copy as a backup.
// The other database must be empty, or hold an earlier such copy of this log.
func (db *DB) CopyInto(ctx context.Context, to *DB) error {
	return db.snapshot(ctx, func(from Queries) error {
		return to.Write(func(tx *Tx) error {
			if err := clearEarlierCopy(ctx, from, tx); err != nil {
				return err
			}
			for _, table := range logTables {
				if err := copyTable(ctx, from, tx, table[0], table[1]); err != nil {
					return fmt.Errorf("copying the table %s: %w", table[0], err)
				}
			}
			h, err := from.Head(ctx)
			if err != nil {
				return err
			}
			return tx.exec("INSERT INTO head (checkpoint, backup) VALUES ($1, 1)", h.Checkpoint)
		})
	})
}

// Identity returns the origin with which the log began; empty if there is no log.
func (q Queries) Identity(ctx context.Context) (string, error) {
	return scalar[string](ctx, q, "SELECT coalesce(max(origin), '') FROM identity")
}

func clearEarlierCopy(ctx context.Context, from Queries, tx *Tx) error {
	there, err := tx.Identity(ctx)
	if err != nil || there == "" {
		return err
	}
	here, err := from.Identity(ctx)
	if err != nil {
		return err
	}
	if h, err := tx.Head(ctx); err != nil {
		return err
	} else if there != here || !h.Backup {
		return ErrOccupied
	}
	for _, table := range append(slices.Clip(logTables), [2]string{"head"}) {
		if err := tx.exec("TRUNCATE " + table[0]); err != nil {
			return err
		}
	}
	return nil
}

func copyTable(ctx context.Context, from Queries, tx *Tx, table, columns string) error {
	placeholders := make([]string, strings.Count(columns, ",")+1)
	for i := range placeholders {
		placeholders[i] = fmt.Sprint("$", i+1)
	}
	insert := fmt.Sprintf("INSERT INTO %s (%s) VALUES (%s)", table, columns, strings.Join(placeholders, ", "))
	// In order, so that SQLite only appends and leaves no stale copy of a secret in a page.
	return from.each(ctx, fmt.Sprintf("SELECT %s FROM %s ORDER BY 1", columns, table), nil, func(row scanner) error {
		values, fields := make([]any, len(placeholders)), make([]any, len(placeholders))
		for i := range values {
			fields[i] = &values[i]
		}
		if err := errors.Join(row.Scan(fields...), ctx.Err()); err != nil {
			return err
		}
		for i, value := range values {
			// A driver may read an empty blob as nil, and would write that as NULL.
			if blob, ok := value.([]byte); ok && blob == nil {
				values[i] = []byte{}
			}
		}
		return tx.exec(insert, values...)
	})
}
