package ledger

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/internal/atomicfile"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// The log's files, relative to the state folder.
const (
	DatabaseFile  = "audit.db"
	PublicKeyFile = "keys/log.pub"

	draftFile      = DatabaseFile + ".new"
	privateKeyFile = "keys/log.key"
	// nextKeyFile holds a new key from just before its record is committed until just after.
	nextKeyFile = "keys/log.key.next"
	// anchorFile holds a recent checkpoint, to show when the database has been swapped for an older copy.
	anchorFile = "keys/log.checkpoint"
	lockFile   = "keys/log.lock"
)

// InspectFolder opens the log of a state folder or a backup for reading, even one that [Open] refuses.
// url is the folder's PostgreSQL database, if any; a database in the folder comes first.
func InspectFolder(ctx context.Context, dir, url string) (*Reader, error) {
	return openDatabase(ctx, dir, url, nil)
}

// openDatabase opens the folder's own database if it has one, and otherwise the one at url.
func openDatabase(ctx context.Context, dir, url string, intercept store.Interceptor) (*Reader, error) {
	switch path := filepath.Join(dir, DatabaseFile); {
	case exists(path):
		return newReader(store.Open(ctx, path, intercept))
	case url == "":
		return nil, noLogError(dir)
	}
	reader, err := newReader(store.Connect(ctx, url, intercept))
	switch {
	case !errors.Is(err, store.ErrEmpty):
		return reader, err
	case hadLog(dir):
		return nil, fmt.Errorf(`%w in the database, though this folder has had one; check the database's URL, or run "sallyport audit restore"`, ErrNoLog)
	}
	return nil, fmt.Errorf(`%w in the database; run "sallyport init"`, ErrNoLog)
}

// checkLocation refuses a folder that does not have exactly one database for its log.
func (o Options) checkLocation() error {
	switch local := exists(filepath.Join(o.StateDir, DatabaseFile)); {
	case o.DatabaseURL == "" && !local:
		return noLogError(o.StateDir)
	case o.DatabaseURL != "" && local:
		return fmt.Errorf(`the log is in %s, and a database's URL is set too; run "sallyport audit move" to move it there, or unset the URL`, DatabaseFile)
	case !exists(filepath.Join(o.StateDir, "keys")):
		return fmt.Errorf(`%s has no keys; for a new log run "sallyport init", and for a replica copy %s from another`, o.StateDir, privateKeyFile)
	}
	return nil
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

func exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func readOptional[T any](path string, parse func([]byte) (T, error)) (value T, found bool, err error) {
	data, err := os.ReadFile(path)
	if errors.Is(err, fs.ErrNotExist) {
		return value, false, nil
	} else if err != nil {
		return value, false, err
	}
	if value, err = parse(data); err != nil {
		return value, false, fmt.Errorf("%s: %w", path, err)
	}
	return value, true, nil
}

// rename moves a file, and returns once the move would survive a crash.
func rename(from, to string) error {
	if err := os.Rename(from, to); err != nil {
		return err
	}
	return atomicfile.SyncDir(filepath.Dir(to))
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
