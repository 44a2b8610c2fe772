package admin

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
)

// VerifyLog checks the whole log of a state folder or a backup. It needs no
// private key, and records nothing.
func VerifyLog(ctx context.Context, dir string, trust audit.Trust, progress audit.Progress) (audit.Report, error) {
	url, err := databaseOf(dir)
	if err != nil {
		return audit.Report{}, err
	}
	return ledger.VerifyFolder(ctx, dir, url, trust, progress)
}

// databaseOf returns the PostgreSQL database of a folder that holds no log itself; empty if there is none.
func databaseOf(dir string) (url string, err error) {
	if _, err := os.Lstat(filepath.Join(dir, ledger.DatabaseFile)); !errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	settings, err := config.Load(filepath.Join(dir, state.ConfigFile))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return settings.Database.URL, err
}

// Moved is the result of [Admin.MoveLog].
type Moved struct {
	Records int64 `json:"records"`
	// Aside is the folder that keeps the old database, as a backup.
	Aside string `json:"aside"`
}

// MoveLog moves the folder's log and tokens to the configured PostgreSQL database, which
// must be empty. Every receipt stays valid. It refuses while the log is in use.
func (a *Admin) MoveLog(ctx context.Context, progress audit.Progress) (Moved, error) {
	if a.Config.Database.URL == "" {
		return Moved{}, errors.New("name the database to move to, in database.url or SALLYPORT_DATABASE_URL")
	}
	moved, err := ledger.Move(ctx, ledger.MoveOptions{StateDir: a.Dir, DatabaseURL: a.Config.Database.URL, By: state.LocalPrincipal(), Progress: progress})
	return Moved(moved), err
}

// RotateLogKey replaces the log's key, and returns the new public key.
func (a *Admin) RotateLogKey(ctx context.Context) (audit.Key, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (audit.Key, error) { return log.RotateKey(ctx, state.LocalPrincipal()) })
}

// BackUpLog copies the log and its private key to a new folder, and returns the copy's checkpoint.
func (a *Admin) BackUpLog(ctx context.Context, to string) (audit.Checkpoint, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (audit.Checkpoint, error) { return log.Backup(ctx, state.LocalPrincipal(), to) })
}

// RestoreOptions are the options of [RestoreLog]. All are optional.
type RestoreOptions struct {
	Trust    audit.Trust
	Progress audit.Progress
	// UnsafeKeepTokens keeps the backup's tokens, even those that were revoked after it was made.
	UnsafeKeepTokens bool
}

// Restored is the result of [RestoreLog].
type Restored struct {
	// Records is the size of the backup.
	Records       int64  `json:"records"`
	Origin        string `json:"origin"`
	Key           string `json:"key"`
	RevokedTokens int    `json:"revoked_tokens"`
	// Aside is the folder that keeps the log which was replaced, if there was one.
	Aside string `json:"aside,omitempty"`
}

// RestoreLog verifies a backup and makes it the log of the state folder dir, under
// a new, recorded origin. It refuses while the log is in use. The result is in
// the folder, from where [Admin.MoveLog] takes it to an empty PostgreSQL database.
func RestoreLog(ctx context.Context, dir, backup string, o RestoreOptions) (Restored, error) {
	url, err := databaseOf(backup)
	if err != nil {
		return Restored{}, err
	}
	options := ledger.RestoreOptions{StateDir: dir, From: backup, FromURL: url, By: state.LocalPrincipal(), Trust: o.Trust, Progress: o.Progress}
	var revocations []ledger.Entry
	if !o.UnsafeKeepTokens {
		options.ExtraChanges = func(tx *store.Tx) (_ []ledger.Entry, err error) {
			revocations, err = auth.RevokeAll(ctx, tx, options.By, time.Now())
			return revocations, err
		}
	}
	done, err := ledger.Restore(ctx, options)
	if err != nil {
		return Restored{}, err
	}
	return Restored{Records: done.Records, Origin: done.Key.Origin(), Key: done.Key.String(), RevokedTokens: len(revocations), Aside: done.Aside}, nil
}
