package ledger

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// asidePrefix begins the name of the folder that keeps what a restore replaced.
const asidePrefix = "replaced-"

// ErrInUse means that a restore or a move found the log open.
var ErrInUse = errors.New("the log is in use; stop the gateway first")

// RestoreOptions describe a restore.
type RestoreOptions struct {
	StateDir string
	// From is a backup, or any copy of a state folder, or StateDir itself.
	From string
	// FromURL is the PostgreSQL database of From, if it has one.
	FromURL  string
	By       string
	Trust    audit.Trust
	Progress audit.Progress
	// ExtraChanges, if set, makes changes that commit together with the new origin.
	ExtraChanges func(*store.Tx) ([]Entry, error)
}

// Restored is the result of a restore.
type Restored struct {
	// Records is the size of the backup.
	Records int64
	Key     audit.Key
	// Aside is the folder that keeps the log which was replaced; empty if there was none.
	Aside string
}

// Restore verifies a backup and makes it the folder's log, under a new origin
// and key which the backup's key signs. So the old origin never has two
// histories, and the log itself shows where records may have been lost. The
// result is always in the folder; [Move] takes it on to PostgreSQL.
func Restore(ctx context.Context, o RestoreOptions) (Restored, error) {
	if o.FromURL == "" && !exists(filepath.Join(o.From, DatabaseFile)) {
		return Restored{}, fmt.Errorf(`%s holds no %s; name a folder that "sallyport audit backup" made`, o.From, DatabaseFile)
	}
	if err := os.MkdirAll(filepath.Join(o.StateDir, "keys"), 0o700); err != nil {
		return Restored{}, err
	}
	lock, err := tryLockExclusive(o.StateDir)
	if err != nil {
		return Restored{}, err
	}
	defer lock.Close()
	next, err := newSigner(newOrigin())
	if err != nil {
		return Restored{}, err
	}
	result, draft := Restored{Key: next.public}, filepath.Join(o.StateDir, draftFile)
	if result.Records, err = o.prepareDraft(ctx, draft, next); err != nil {
		return Restored{}, errors.Join(err, removeDatabase(draft))
	}
	// From here until the rename, a crash leaves a folder without a log, which
	// nothing serves and into which the backup can be restored again.
	result.Aside, err = moveAside(o.StateDir, DatabaseFile, DatabaseFile+"-wal", DatabaseFile+"-shm", anchorFile, nextKeyFile, privateKeyFile, PublicKeyFile)
	if err != nil {
		return Restored{}, err
	}
	if err := next.install(o.StateDir); err != nil {
		return Restored{}, err
	}
	return result, rename(draft, filepath.Join(o.StateDir, DatabaseFile))
}

func (o RestoreOptions) prepareDraft(ctx context.Context, draft string, next *signer) (records int64, err error) {
	if err := removeDatabase(draft); err != nil {
		return 0, err
	}
	source, err := InspectFolder(ctx, o.From, o.FromURL)
	if err != nil {
		return 0, err
	}
	if err := errors.Join(source.db.CopyTo(ctx, draft), source.Close()); err != nil {
		return 0, err
	}
	err = editDraft(ctx, draft, func(l *Ledger) error {
		report, err := l.Verify(ctx, o.Trust, o.Progress)
		if err != nil {
			return fmt.Errorf("the backup was not restored: %w", err)
		}
		records, l.dir = report.Records, o.From
		return l.db.Write(func(tx *store.Tx) error { return o.newOrigin(ctx, l, tx, next) })
	})
	return records, err
}

func (o RestoreOptions) newOrigin(ctx context.Context, l *Ledger, tx *store.Tx, next *signer) error {
	if err := errors.Join(tx.DeleteApprovals(), tx.SetBackup(false)); err != nil {
		return err
	}
	stored, err := tx.Head(ctx)
	if err != nil {
		return err
	}
	h, err := l.adopt(tx, stored, nil, 0, [32]byte{})
	if err != nil {
		return err
	}
	// The last checkpoint seen here, if there is one, shows how much was lost.
	lastSeen, _ := os.ReadFile(filepath.Join(o.StateDir, anchorFile))
	detail := textDetail("last_checkpoint_seen", string(lastSeen))
	var others []Entry
	if o.ExtraChanges != nil {
		if others, err = o.ExtraChanges(tx); err != nil {
			return err
		}
	}
	_, err = l.handOver(tx, h, next, Entry{Leaf: audit.Leaf{Action: audit.ActionRestore, Principal: o.By}, Payloads: detail}, others...)
	return err
}

// moveAside keeps files of the folder that are replaced: they may be the only evidence of what went wrong.
func moveAside(dir string, names ...string) (aside string, err error) {
	for _, name := range names {
		if !exists(filepath.Join(dir, name)) {
			continue
		}
		if aside == "" {
			if aside, err = os.MkdirTemp(dir, asidePrefix+time.Now().UTC().Format("20060102-")); err != nil {
				return "", err
			}
			if err := os.Mkdir(filepath.Join(aside, "keys"), 0o700); err != nil {
				return "", err
			}
		}
		if err := rename(filepath.Join(dir, name), filepath.Join(aside, name)); err != nil {
			return "", err
		}
	}
	return aside, nil
}
