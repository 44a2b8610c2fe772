package ledger

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Backup records that by made a backup, and copies the log and its key to a new
// folder while appends go on. It returns the checkpoint of the copy, which takes
// no records until [Restore] has given it a new origin.
func (l *Ledger) Backup(ctx context.Context, by, to string) (audit.Checkpoint, error) {
	to, err := filepath.Abs(to)
	if err != nil {
		return audit.Checkpoint{}, err
	}
	if entries, err := os.ReadDir(to); exists(to) && (err != nil || len(entries) > 0) {
		return audit.Checkpoint{}, fmt.Errorf("%s exists already; name a new or empty folder", to)
	}
	if err := os.MkdirAll(filepath.Join(to, "keys"), 0o700); err != nil {
		return audit.Checkpoint{}, err
	}
	c, err := l.copyTo(ctx, by, to)
	if err != nil {
		return audit.Checkpoint{}, errors.Join(err, removeDatabase(filepath.Join(to, draftFile)), os.RemoveAll(filepath.Join(to, "keys")))
	}
	return c, nil
}

// copyTo renames the database into place last, so a crash leaves nothing that looks like a backup.
func (l *Ledger) copyTo(ctx context.Context, by, to string) (c audit.Checkpoint, err error) {
	if _, err := l.Append(ctx, Entry{Leaf: audit.Leaf{Kind: audit.KindAccess, Action: audit.ActionBackup, Principal: by}}); err != nil {
		return c, err
	}
	draft := filepath.Join(to, draftFile)
	if err := l.db.CopyTo(ctx, draft); err != nil {
		return c, fmt.Errorf("cannot copy the log to %s: %w", to, err)
	}
	err = editDraft(ctx, draft, func(copied *Ledger) error {
		if c, err = copied.Checkpoint(ctx); err != nil {
			return err
		}
		key, err := signerOf(l.dir, c)
		if err != nil {
			return err
		}
		if err := key.install(to); err != nil {
			return err
		}
		// An approval must not be used again after a restore, and holds values that the log must not.
		return copied.db.Write(func(tx *store.Tx) error { return errors.Join(tx.DeleteApprovals(), tx.SetBackup(true)) })
	})
	if err != nil {
		return c, err
	}
	return c, rename(draft, filepath.Join(to, DatabaseFile))
}
