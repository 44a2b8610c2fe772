// Package store keeps the log and the tokens in SQLite or PostgreSQL, and knows nothing of what they mean.
//
// A [DB.Write] that returns nil is on disk. One that returns an error may be on
// disk all the same. What is particular to a database is in the files named after
// it and in its migrations; all other SQL is portable.
package store

import (
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"io/fs"
	"sync"
	"time"

	"github.com/pressly/goose/v3"
)

//go:embed migrations
var migrations embed.FS

const (
	// lockTimeout is how long a write waits for another process.
	lockTimeout = 15 * time.Second
	maxReaders  = 8
)

// ErrNotFound means that there is no such row.
var ErrNotFound = errors.New("not found")

// Interceptor runs one statement of a write by calling do. Tests use it to make a step fail.
type Interceptor func(query string, do func() error) error

// DB is an open database. Its own queries each see the latest commit.
type DB struct {
	Queries
	engine
	mu sync.Mutex // held for a write
}

// engine is what the databases do in different ways.
type engine interface {
	write(fn func(*Tx) error) error
	// snapshot calls fn with queries that all see one commit, and may take long.
	snapshot(ctx context.Context, fn func(Queries) error) error
	close() error
	// Check reports, without a query, whether the database is still the one that was opened.
	Check() error
	// FreeBytes is the free space on the database's file system, or -1 if that is on another machine.
	FreeBytes() (int64, error)
	// Bytes is the size of the database.
	Bytes() int64
}

// scanner is the result of a query in either driver, positioned at its current row.
type scanner interface {
	Next() bool
	Scan(dest ...any) error
	Err() error
}

func scanAll(rows scanner, scan func(scanner) error) error {
	for rows.Next() {
		if err := scan(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// reader calls scan for every row of a query.
type reader interface {
	each(ctx context.Context, query string, args []any, scan func(scanner) error) error
}

// dialect has the few pieces of SQL that differ.
type dialect struct {
	// These test for membership of the list in $1, which the functions below make.
	inNumbers, inTexts, inBlobs string
	numbers                     func([]int64) any
	texts, blobs                func([]string) any
	// chunked completes a query for records, of which the caller reads only [chunkBytes].
	chunked func(query, order string) string
	// holds is the format of a test that the first blob contains the second.
	holds string
	// eraseAlso deletes what only this database keeps of the record in $1.
	eraseAlso []string
}

// Queries are the reads, which work in a transaction and outside one.
type Queries struct {
	reader
	*dialect
}

// writer runs the statements of a transaction. It may queue one until the next read or the commit.
type writer interface {
	exec(query string, args ...any) error
	// Expect names the ids of the records that are about to be inserted, which saves a round trip for each.
	Expect(ids []string) error
	insertRecord(r Row) (added bool, err error)
}

// Tx is a write in progress. It holds the lock on the whole log.
type Tx struct {
	Queries
	writer
	// replica is who writes; empty unless it has joined.
	replica string
}

func (i Interceptor) run(query string, do func() error) error {
	if i == nil {
		return do()
	}
	return i(query, do)
}

// one scans the only row into dest.
func (q Queries) one(ctx context.Context, query string, args []any, dest ...any) error {
	found := 0
	err := q.each(ctx, query, args, func(row scanner) error {
		found++
		return row.Scan(dest...)
	})
	switch {
	case err != nil:
		return err
	case found == 0:
		return ErrNotFound
	case found > 1:
		return fmt.Errorf("found %d rows where there must be one", found)
	}
	return nil
}

// scalar returns the result of a query that has one row and one column.
func scalar[T any](ctx context.Context, q Queries, query string, args ...any) (value T, err error) {
	err = q.one(ctx, query, args, &value)
	return value, err
}

// bySeq returns the second column of each row, keyed by the record number in the first.
func bySeq[T any](ctx context.Context, q Queries, query string, seqs []int64) (map[int64]T, error) {
	found := make(map[int64]T, len(seqs))
	return found, q.each(ctx, query+" WHERE seq "+q.inNumbers, []any{q.numbers(seqs)}, func(row scanner) error {
		var seq int64
		var value T
		err := row.Scan(&seq, &value)
		found[seq] = value
		return err
	})
}

// all returns every row. fields gives the places into which one is scanned.
func all[T any](ctx context.Context, q Queries, fields func(*T) []any, query string, args ...any) ([]T, error) {
	var list []T
	err := q.each(ctx, query, args, func(row scanner) error {
		list = append(list, *new(T))
		return row.Scan(fields(&list[len(list)-1])...)
	})
	return list, err
}

// Write runs fn in a transaction that excludes every other writer, in any process.
func (db *DB) Write(fn func(*Tx) error) error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.write(fn)
}

// Close waits for a write in progress, and closes the database.
func (db *DB) Close() error {
	db.mu.Lock()
	defer db.mu.Unlock()
	return db.close()
}

func migrate(ctx context.Context, db *sql.DB, dialect goose.Dialect, folder string, options ...goose.ProviderOption) error {
	files, err := fs.Sub(migrations, "migrations/"+folder)
	if err != nil {
		return err
	}
	provider, err := goose.NewProvider(dialect, db, files, append(options, goose.WithDisableGlobalRegistry(true))...)
	if err != nil {
		return err
	}
	_, err = provider.Up(ctx)
	return err
}

// checkSchema calls upgrade if the database is older than the migration numbered latest.
func (q Queries) checkSchema(ctx context.Context, latest int64, upgrade func(context.Context) error) error {
	switch version, err := scalar[int64](ctx, q, "SELECT max(version_id) FROM goose_db_version"); {
	case err != nil:
		return fmt.Errorf("cannot read this as a Sallyport log: %w", err)
	case version > latest:
		return fmt.Errorf("the log has schema version %d, and this program knows %d; use a newer sallyport", version, latest)
	case version < latest:
		return upgrade(ctx)
	}
	return nil
}
