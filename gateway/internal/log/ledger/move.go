package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/tree"
)

// MoveOptions describe a move.
type MoveOptions struct {
	StateDir, DatabaseURL string
	By                    string
	Progress              audit.Progress
	// Intercept lets a test make a step on the folder's own database fail.
	Intercept store.Interceptor
}

// Moved is the result of a move.
type Moved struct {
	Records int64
	// Aside is the folder that keeps the old database, as a backup.
	Aside string
}

// Move takes a folder's log to an empty PostgreSQL database, with its origin and
// its key, so that every receipt stays valid. At no moment do both databases take
// records. A move that was cut short is completed by repeating it.
func Move(ctx context.Context, o MoveOptions) (Moved, error) {
	if !exists(filepath.Join(o.StateDir, DatabaseFile)) {
		return Moved{}, fmt.Errorf("%s holds no %s, so there is nothing to move", o.StateDir, DatabaseFile)
	}
	moved, err := o.move(ctx)
	if err != nil {
		return Moved{}, err
	}
	l, err := Open(ctx, Options{StateDir: o.StateDir, DatabaseURL: o.DatabaseURL})
	if err != nil {
		return Moved{}, err
	}
	_, err = l.Append(ctx, Entry{Leaf: audit.Leaf{Kind: audit.KindConfig, Action: "move", Principal: o.By}})
	return moved, errors.Join(err, l.Close())
}

func (o MoveOptions) move(ctx context.Context) (moved Moved, err error) {
	lock, err := tryLockExclusive(o.StateDir)
	if err != nil {
		return moved, err
	}
	defer lock.Close()
	to, err := newReader(store.Prepare(ctx, o.DatabaseURL))
	if err != nil {
		return moved, err
	}
	defer to.Close()
	from, err := openDatabase(ctx, o.StateDir, "", o.Intercept)
	if err != nil {
		return moved, err
	}
	moved.Records, err = o.switchOver(ctx, from, to)
	if err := errors.Join(err, from.Close()); err != nil {
		return moved, err
	}
	// A crash here leaves a folder that nothing serves until the move is repeated.
	moved.Aside, err = moveAside(o.StateDir, DatabaseFile+"-wal", DatabaseFile+"-shm", DatabaseFile)
	return moved, err
}

func (o MoveOptions) switchOver(ctx context.Context, from, to *Reader) (records int64, err error) {
	source, err := from.db.Head(ctx)
	if err != nil {
		return 0, err
	}
	if !source.Backup {
		// The copy is marked as a backup, so a crash before the next step leaves the folder's log as the active one.
		if err := o.copyChecked(ctx, from, to); err != nil {
			return 0, err
		}
		if err := from.db.Write(func(tx *store.Tx) error { return tx.SetBackup(true) }); err != nil {
			return 0, err
		}
	}
	// A crash here leaves both marked as backups. Repeating the move activates the copy.
	err = to.db.Write(func(tx *store.Tx) error {
		copied, err := tx.Head(ctx)
		if err != nil && !errors.Is(err, store.ErrNotFound) {
			return err
		}
		// A copy that was activated before a crash may have grown since.
		if !bytes.Equal(copied.Checkpoint, source.Checkpoint) && !extends(ctx, tx, copied, source) {
			return fmt.Errorf(`%w: %s is a backup, and the database is not its copy; run "sallyport audit restore" first`, ErrForked, DatabaseFile)
		}
		return tx.SetBackup(false)
	})
	if err != nil {
		return 0, err
	}
	return source.Size, from.db.Scrub(ctx)
}

// extends reports whether log is not a backup, and begins with all the records of source.
func extends(ctx context.Context, tx *store.Tx, log, source store.Head) bool {
	c, err := audit.ParseCheckpoint(source.Checkpoint)
	if err != nil || log.Backup {
		return false
	}
	edge, err := tree.Load(c.Size, storedHashes(ctx, tx.Queries))
	return err == nil && edge.Root() == c.Root
}

// copyChecked verifies the copy, which finds damage both in the original and from copying.
func (o MoveOptions) copyChecked(ctx context.Context, from, to *Reader) error {
	if err := from.db.CopyInto(ctx, to.db); err != nil {
		return err
	}
	c, err := from.Checkpoint(ctx)
	if err != nil {
		return err
	}
	key, err := signerOf(o.StateDir, c)
	if err != nil {
		return err
	}
	trust, err := folderTrust(o.StateDir, audit.Trust{Key: &key.public, Checkpoints: []audit.Checkpoint{c}})
	if err != nil {
		return err
	}
	if _, err := to.Verify(ctx, trust, o.Progress); err != nil {
		return fmt.Errorf("the log was not moved: %w", err)
	}
	return nil
}
