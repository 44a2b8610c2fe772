package ledger

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Create gives a state folder its log and the log's keys. It leaves an existing
// log as it is, and refuses to replace one that has gone missing.
func Create(ctx context.Context, stateDir string) error { return CreateShared(ctx, stateDir, "") }

// CreateShared is [Create] for a log in the PostgreSQL database at url, unless that is empty.
// A folder that has the key of a log which is there already becomes a replica's.
func CreateShared(ctx context.Context, stateDir, url string) error {
	if err := os.MkdirAll(filepath.Join(stateDir, "keys"), 0o700); err != nil {
		return err
	}
	o := Options{StateDir: stateDir, DatabaseURL: url}
	l, err := Open(ctx, o)
	if errors.Is(err, ErrNoLog) {
		if err := begin(ctx, stateDir, url); err != nil {
			return err
		}
		l, err = Open(ctx, o)
	}
	if err != nil {
		return err
	}
	return l.Close()
}

// begin makes a new log, unless the folder has or has had one. The key stays staged until
// Open has seen the log, so a crash here leaves a folder in which Create can start again.
func begin(ctx context.Context, dir, url string) error {
	// Check before locking: a replica that serves this folder never releases the lock.
	if hadLog(dir) {
		return nil
	}
	lock, err := lockFolder(dir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	if hadLog(dir) || exists(filepath.Join(dir, DatabaseFile)) {
		return nil
	}
	if url != "" {
		reader, err := newReader(store.Prepare(ctx, url))
		if err != nil {
			return err
		}
		defer reader.Close()
		return draftLedger(reader).writeFirstRecord(ctx, dir)
	}
	// SQLite's log is built in a temporary file, and then renamed into place.
	draft := filepath.Join(dir, draftFile)
	if err := removeDatabase(draft); err != nil {
		return err
	}
	if err := store.Create(ctx, draft); err != nil {
		return err
	}
	if err := editDraft(ctx, draft, func(l *Ledger) error { return l.writeFirstRecord(ctx, dir) }); err != nil {
		return err
	}
	return rename(draft, filepath.Join(dir, DatabaseFile))
}

// writeFirstRecord stages a new key in dir and commits the record that names it, unless the database holds a log already.
func (l *Ledger) writeFirstRecord(ctx context.Context, dir string) error {
	return l.db.Write(func(tx *store.Tx) error {
		if origin, err := tx.Identity(ctx); err != nil || origin != "" {
			return err
		}
		key, err := newSigner(newOrigin())
		if err != nil {
			return err
		}
		if err := key.stage(dir); err != nil {
			return err
		}
		if err := tx.Begin(key.public.Origin()); err != nil {
			return err
		}
		_, err = l.extendWithNew(tx, &head{key: key}, Entry{Leaf: audit.Leaf{Kind: audit.KindKey, Action: audit.ActionBegin, Key: key.public.String()}})
		return err
	})
}

// draftLedger has no writer running.
func draftLedger(reader *Reader) *Ledger { return &Ledger{Reader: reader, now: time.Now} }

// editDraft opens a database that nobody else uses, and leaves all of it in one
// file, ready to be renamed.
func editDraft(ctx context.Context, path string, fn func(*Ledger) error) error {
	reader, err := newReader(store.Open(ctx, path, nil))
	if err != nil {
		return err
	}
	if err = fn(draftLedger(reader)); err == nil {
		err = reader.db.Scrub(ctx)
	}
	return errors.Join(err, reader.Close())
}
