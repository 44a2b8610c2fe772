package ledger

import (
	"context"
	"crypto/hkdf"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// CreateShared is [Create] for a log in the PostgreSQL database at url. A folder
// that has the key of a log which is there already becomes a replica's.
func CreateShared(ctx context.Context, stateDir, url string) error {
	if err := os.MkdirAll(filepath.Join(stateDir, "keys"), 0o700); err != nil {
		return err
	}
	o := Options{StateDir: stateDir, DatabaseURL: url}
	l, err := Open(ctx, o)
	if errors.Is(err, ErrNoLog) && !hadLog(stateDir) {
		if err = beginShared(ctx, stateDir, url); err == nil {
			l, err = Open(ctx, o)
		}
	}
	if err != nil {
		return err
	}
	return l.Close()
}

// beginShared leaves the key staged, as [begin] does.
func beginShared(ctx context.Context, dir, url string) error {
	lock, err := lockFolder(dir, unix.LOCK_EX)
	if err != nil {
		return err
	}
	defer lock.Close()
	reader, err := newReader(store.Prepare(ctx, url))
	if err != nil {
		return err
	}
	defer reader.Close()
	return reader.db.Write(func(tx *store.Tx) error {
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
		return draftLedger(reader).beginWith(tx, key)
	})
}

// DeriveSecret returns bytes that every holder of the log's key, and nobody else, gets for this purpose.
func (l *Ledger) DeriveSecret(purpose string, size int) ([]byte, error) {
	return hkdf.Key(sha256.New, []byte(l.head.Load().key.private), nil, "sallyport "+purpose, size)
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
