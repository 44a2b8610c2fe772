package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Create gives a state folder its log and the log's keys. It leaves an existing
// log as it is, and refuses to replace one that has gone missing.
func Create(ctx context.Context, stateDir string) error {
	if err := os.MkdirAll(filepath.Join(stateDir, "keys"), 0o700); err != nil {
		return err
	}
	if !exists(filepath.Join(stateDir, DatabaseFile)) {
		if err := begin(ctx, stateDir); err != nil {
			return err
		}
	}
	l, err := Open(ctx, Options{StateDir: stateDir})
	if err != nil {
		return err
	}
	return l.Close()
}

// begin builds the log in a temporary file and then renames it into place. The key stays staged until
// Open has seen the log, so a crash here leaves a folder in which Create can start again.
func begin(ctx context.Context, dir string) error {
	// Check before locking: a replica that serves this folder never releases the lock.
	if hadLog(dir) && !exists(filepath.Join(dir, DatabaseFile)) {
		return noLogError(dir)
	}
	lock, err := lockFolder(dir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	if exists(filepath.Join(dir, DatabaseFile)) {
		return nil
	}
	if hadLog(dir) {
		return noLogError(dir)
	}
	key, err := newSigner(newOrigin())
	if err != nil {
		return err
	}
	if err := key.stage(dir); err != nil {
		return err
	}
	draft := filepath.Join(dir, draftFile)
	if err := removeDatabase(draft); err != nil {
		return err
	}
	if err := writeFirstRecord(ctx, draft, key); err != nil {
		return err
	}
	return rename(draft, filepath.Join(dir, DatabaseFile))
}

func writeFirstRecord(ctx context.Context, path string, key *signer) error {
	if err := store.Create(ctx, path); err != nil {
		return err
	}
	return editDraft(ctx, path, func(l *Ledger) error {
		return l.db.Write(func(tx *store.Tx) error { return l.beginWith(tx, key) })
	})
}

func (l *Ledger) beginWith(tx *store.Tx, key *signer) error {
	first, err := l.prepare(Entry{Leaf: audit.Leaf{Kind: audit.KindKey, Action: audit.ActionBegin, Key: key.public.String()}})
	if err != nil {
		return err
	}
	if err := tx.Begin(key.public.Origin()); err != nil {
		return err
	}
	_, err = l.extend(tx, &head{key: key}, []*prepared{first})
	return err
}

// draftLedger has no writer running.
func draftLedger(reader *Reader) *Ledger { return &Ledger{Reader: reader, now: time.Now} }

// editDraft opens a database that nobody else uses, and leaves all of it in one
// file, ready to be renamed.
func editDraft(ctx context.Context, path string, fn func(*Ledger) error) error {
	reader, err := Inspect(ctx, path)
	if err != nil {
		return err
	}
	if err = fn(draftLedger(reader)); err == nil {
		err = reader.db.Scrub(ctx)
	}
	return errors.Join(err, reader.Close())
}

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func hadLog(dir string) bool {
	traces := []string{privateKeyFile, PublicKeyFile, anchorFile, DatabaseFile + "-wal"}
	return slices.ContainsFunc(traces, func(name string) bool { return exists(filepath.Join(dir, name)) })
}

func noLogError(dir string) error {
	if hadLog(dir) {
		return fmt.Errorf(`%w: %s is gone, though this folder has had a log; put it back, set database.url if it was moved, run "sallyport audit restore", or start again in a new folder`,
			ErrNoLog, filepath.Join(dir, DatabaseFile))
	}
	return fmt.Errorf(`%w in %s; run "sallyport init"`, ErrNoLog, dir)
}

func removeDatabase(path string) error {
	for _, suffix := range []string{"", "-wal", "-shm", "-journal"} {
		if err := os.Remove(path + suffix); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	return nil
}

// lockFolder takes the lock that every open Ledger shares, and that creating or restoring takes exclusively.
func lockFolder(dir string, how int) (*os.File, error) {
	f, err := os.OpenFile(filepath.Join(dir, lockFile), os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	for err = unix.EINTR; errors.Is(err, unix.EINTR); {
		err = unix.Flock(int(f.Fd()), how)
	}
	if err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// tryLockExclusive is [lockFolder] for work that fails with [ErrInUse] and does not wait.
func tryLockExclusive(dir string) (*os.File, error) {
	lock, err := lockFolder(dir, unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return nil, ErrInUse
	}
	return lock, err
}
