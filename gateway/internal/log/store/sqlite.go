package store

import (
	"context"
	"database/sql"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/pressly/goose/v3"
	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// sqliteSchema is the number of SQLite's last migration.
const sqliteSchema = 6

// sqliteDB is a database in a file. A commit counts only while the path still names that file.
type sqliteDB struct {
	*file
	pool, writes *sql.DB
	conn         *sql.Conn
	session      *sqliteSession
	tx           Tx
}

// sqliteDialect passes a list as one JSON array, so that one prepared statement serves any length.
var sqliteDialect = &dialect{
	inNumbers: "IN (SELECT value FROM json_each($1))",
	inTexts:   "IN (SELECT CAST(unhex(value) AS TEXT) FROM json_each($1))",
	inBlobs:   "IN (SELECT unhex(value) FROM json_each($1))",
	holds:     "instr(%s, %s) > 0",
	numbers:   numberList, texts: blobList, blobs: blobList,
	chunked: func(query, order string) string { return query + order },
}

func numberList(numbers []int64) any {
	list, _ := json.Marshal(numbers) // numbers cannot fail
	return string(list)
}

func blobList(blobs []string) any {
	list := make([]string, len(blobs))
	for i, blob := range blobs {
		list[i] = `"` + hex.EncodeToString([]byte(blob)) + `"`
	}
	return "[" + strings.Join(list, ",") + "]"
}

// connect never creates the file, so a deleted log is not made anew.
func connect(path string, pragmas ...string) (*sql.DB, error) {
	options := url.Values{"mode": {"rw"}, "_pragma": append(pragmas, "synchronous(FULL)", "fullfsync(ON)", "secure_delete(ON)", "trusted_schema(OFF)")}
	return sql.Open("sqlite", (&url.URL{Scheme: "file", Path: path, RawQuery: options.Encode()}).String())
}

// Create makes an empty database at path, which must not exist.
func Create(ctx context.Context, path string) error {
	path, err := createEmpty(path)
	if err != nil {
		return err
	}
	db, err := connect(path, "journal_mode(WAL)")
	if err != nil {
		return err
	}
	return errors.Join(migrate(ctx, db, goose.DialectSQLite3, "sqlite"), db.Close())
}

// createEmpty creates a file that must not exist, and returns its absolute path.
func createEmpty(path string) (string, error) {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL|os.O_WRONLY, 0o600)
	if err != nil {
		return "", err
	}
	path, err = filepath.Abs(path)
	return path, errors.Join(err, f.Close())
}

// Open opens a database that [Create] made. intercept may be nil.
func Open(ctx context.Context, path string, intercept Interceptor) (_ *DB, err error) {
	if path, err = filepath.Abs(path); err != nil {
		return nil, err
	}
	if _, err := os.Stat(path); err != nil {
		return nil, err
	}
	// A commit need not wait for the file's timestamps. The setting is the process's, and where it is unavailable fsync stays.
	_, _ = sqlite.Fdatasync(true)
	db := &sqliteDB{}
	if db.pool, err = connect(path, "busy_timeout(15000)"); err != nil {
		return nil, err
	}
	defer closeOnError(&err, db.pool)
	db.pool.SetMaxOpenConns(maxReaders)
	db.pool.SetMaxIdleConns(maxReaders)
	reads := Queries{&sqliteSession{prepare: db.pool.PrepareContext}, sqliteDialect}
	upgrade := func(ctx context.Context) error { return migrate(ctx, db.pool, goose.DialectSQLite3, "sqlite") }
	if err := reads.checkSchema(ctx, sqliteSchema, upgrade); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	// The writer asks for the lock often, because SQLite's own back-off would let a busy gateway starve a local command.
	if db.writes, err = connect(path, "busy_timeout(8)", fmt.Sprintf("wal_autocheckpoint(%d)", walCheckpointPages), "journal_size_limit(33554432)"); err != nil {
		return nil, err
	}
	defer closeOnError(&err, db.writes)
	if err := retryWhileBusy(func() (err error) { db.conn, err = db.writes.Conn(ctx); return err }); err != nil {
		return nil, err
	}
	defer closeOnError(&err, db.conn)
	db.session = &sqliteSession{prepare: db.conn.PrepareContext, intercept: intercept}
	db.tx = Tx{Queries: Queries{db.session, sqliteDialect}, writer: db.session}
	if db.file, err = watch(path); err != nil {
		return nil, err
	}
	return &DB{Queries: reads, engine: db}, nil
}

func closeOnError(err *error, c interface{ Close() error }) {
	if *err != nil {
		_ = c.Close()
	}
}

// readIdentity uses a new connection, so that no cached page answers.
func readIdentity(path string) (origin string, err error) {
	db, err := connect(path, "busy_timeout(15000)")
	if err != nil {
		return "", err
	}
	defer db.Close()
	err = db.QueryRow("SELECT coalesce(max(origin), '') FROM identity").Scan(&origin)
	return origin, err
}

var errBusy = errors.New("another process keeps the log locked")

func retryWhileBusy(do func() error) error {
	for start := time.Now(); ; time.Sleep(time.Millisecond) {
		err := do()
		failure, fromSQLite := errors.AsType[*sqlite.Error](err)
		busy := errors.Is(err, errBusy) || fromSQLite && failure.Code()&0xff == sqlite3.SQLITE_BUSY
		if !busy || time.Since(start) > lockTimeout {
			return err
		}
	}
}

func (db *sqliteDB) write(fn func(*Tx) error) error {
	if err := db.Check(); err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed {
			// This fails, harmlessly, when the database has rolled back by itself.
			_, _ = db.conn.ExecContext(context.Background(), "ROLLBACK")
		}
	}()
	if err := retryWhileBusy(func() error { return db.tx.exec("BEGIN IMMEDIATE") }); err != nil {
		return err
	}
	if err := fn(&db.tx); err != nil {
		return err
	}
	db.extendWAL()
	// A crash before this leaves nothing. A crash or an error in it leaves all or nothing.
	if err := db.tx.exec("COMMIT"); err != nil {
		return err
	}
	committed = true
	// A commit to a file that was deleted meanwhile is not durable.
	return db.Check()
}

func (db *sqliteDB) snapshot(ctx context.Context, fn func(Queries) error) error {
	tx, err := db.pool.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // it wrote nothing
	return fn(Queries{&sqliteSession{prepare: tx.PrepareContext}, sqliteDialect})
}

func (db *sqliteDB) close() error {
	db.session.close()
	return errors.Join(db.pool.Close(), db.conn.Close(), db.writes.Close())
}

// Scrub moves every commit into the main file and empties the write-ahead log,
// which still holds the earlier versions of pages. PostgreSQL has no equivalent for a client.
func (db *DB) Scrub(ctx context.Context) error {
	local, ok := db.engine.(*sqliteDB)
	if !ok {
		return nil
	}
	return retryWhileBusy(func() error {
		db.mu.Lock()
		defer db.mu.Unlock()
		var busy, frames, moved int64
		if err := local.tx.one(ctx, "PRAGMA wal_checkpoint(TRUNCATE)", nil, &busy, &frames, &moved); err != nil {
			return err
		}
		if busy != 0 {
			return errBusy
		}
		return nil
	})
}

// ReusableBytes is the size of the free pages in SQLite's file, which never shrinks.
func (db *DB) ReusableBytes(ctx context.Context) (n int64, err error) {
	if _, local := db.engine.(*sqliteDB); local {
		err = db.one(ctx, "SELECT freelist_count * page_size FROM pragma_freelist_count, pragma_page_size", nil, &n)
	}
	return n, err
}

// copyPages writes a consistent copy, page for page, to a path that must not exist.
func (db *sqliteDB) copyPages(ctx context.Context, path string) error {
	path, err := createEmpty(path)
	if err != nil {
		return err
	}
	conn, err := db.pool.Conn(ctx)
	if err != nil {
		return err
	}
	defer conn.Close()
	return conn.Raw(func(raw any) error {
		source, ok := raw.(interface {
			NewBackup(string) (*sqlite.Backup, error)
		})
		if !ok {
			return errors.New("the SQLite driver cannot make backups")
		}
		backup, err := source.NewBackup((&url.URL{Scheme: "file", Path: path}).String())
		if err != nil {
			return err
		}
		_, err = backup.Step(-1)
		return errors.Join(err, backup.Finish())
	})
}
