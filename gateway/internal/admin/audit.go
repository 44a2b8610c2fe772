package admin

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
)

// withReader reads the log without its key, so it works on a log that takes no more records.
func withReader[T any](ctx context.Context, a *Admin, use func(*ledger.Reader) (T, error)) (result T, err error) {
	reader, err := ledger.InspectFolder(ctx, a.Dir, a.Config.Database.URL)
	if err != nil {
		return result, err
	}
	result, err = use(reader)
	return result, errors.Join(err, reader.Close())
}

// withView gives a local command an administrator's view, in which reading payloads is recorded.
func withView[T any](ctx context.Context, a *Admin, use func(access.View) (T, error)) (T, error) {
	return state.WithLedger(ctx, a.Folder, func(log *ledger.Ledger) (T, error) {
		return use(access.Log{Ledger: log}.As(auth.Principal{Name: state.LocalPrincipal(), Role: auth.RoleAdmin}, "local"))
	})
}

// AuditRecords returns one page of the log, without payloads. A search and summaries are recorded.
// A log that takes no more records is listed without summaries.
func (a *Admin) AuditRecords(ctx context.Context, f audit.Filter) (audit.Page, error) {
	if f.Summaries || f.Contains != "" {
		opened := false
		page, err := withView(ctx, a, func(view access.View) (audit.Page, error) { opened = true; return view.List(ctx, f) })
		if opened || f.Contains != "" {
			return page, err
		}
	}
	page, err := withReader(ctx, a, func(reader *ledger.Reader) (audit.Page, error) { return listRecords(ctx, reader, f) })
	page.SummariesWithheld = f.Summaries
	return page, err
}

func listRecords(ctx context.Context, reader *ledger.Reader, f audit.Filter) (audit.Page, error) {
	page, err := reader.ListKinds(ctx, f, nil)
	if err != nil {
		return audit.Page{}, err
	}
	return page, reader.AddOutcomes(ctx, page.Records)
}

// AuditRecord returns a record with its payloads, and records that they were read.
func (a *Admin) AuditRecord(ctx context.Context, id string) (audit.Record, error) {
	return withView(ctx, a, func(view access.View) (audit.Record, error) { return view.Read(ctx, id) })
}

// AuditStreams names the upload, download and standard streams of a decision that have any bytes.
func (a *Admin) AuditStreams(ctx context.Context, id string) ([]string, error) {
	return withView(ctx, a, func(view access.View) ([]string, error) { return view.Streams(ctx, id) })
}

// AuditPayload records the read, and writes the raw bytes of a record's payload.
// If the log holds only the start, that is written and an error says so.
func (a *Admin) AuditPayload(ctx context.Context, w io.Writer, id, name string) error {
	_, err := withView(ctx, a, func(view access.View) (any, error) { return nil, view.WritePayload(ctx, w, id, name) })
	return err
}

// AuditReceipt returns a record's receipt under the latest checkpoint.
func (a *Admin) AuditReceipt(ctx context.Context, id string) (audit.Receipt, error) {
	return withReader(ctx, a, func(reader *ledger.Reader) (audit.Receipt, error) { return reader.Prove(ctx, id) })
}

// AuditCheckpoint returns the latest checkpoint, if it continues the log that the folder has seen.
func (a *Admin) AuditCheckpoint(ctx context.Context) (audit.Checkpoint, error) {
	return withView(ctx, a, func(view access.View) (audit.Checkpoint, error) { return view.Checkpoint(ctx) })
}

// AuditExport records an export, and writes it in the format opa, ocsf, csv or evidence.
func (a *Admin) AuditExport(ctx context.Context, w io.Writer, format string, f audit.Filter, progress audit.Progress) error {
	_, err := withView(ctx, a, func(view access.View) (any, error) { return nil, view.Export(ctx, w, format, f, progress) })
	return err
}

// AuditErase erases the payloads of a decision and of all that belongs to it.
func (a *Admin) AuditErase(ctx context.Context, id, reason string) (audit.Erasure, error) {
	return withView(ctx, a, func(view access.View) (audit.Erasure, error) { return view.Erase(ctx, id, reason) })
}

// WithHistory opens the folder's log while use runs. What is read is recorded.
func (a *Admin) WithHistory(ctx context.Context, use func(replay.History) error) error {
	_, err := withView(ctx, a, func(view access.View) (struct{}, error) { return struct{}{}, use(replay.LocalHistory(view)) })
	return err
}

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
	// SuspensionsUnread is why the log that was replaced could not be read. Suspensions made since the backup are then lost.
	SuspensionsUnread string `json:"suspensions_unread,omitempty"`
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
	suspensions, unread := presentSuspensions(ctx, dir)
	var revocations []ledger.Entry
	options.ExtraChanges = func(tx *store.Tx) ([]ledger.Entry, error) {
		kept, err := auth.KeepSuspensions(ctx, tx, options.By, suspensions)
		if err == nil && !o.UnsafeKeepTokens {
			revocations, err = auth.RevokeAll(ctx, tx, options.By, time.Now())
		}
		return append(kept, revocations...), err
	}
	done, err := ledger.Restore(ctx, options)
	if err != nil {
		return Restored{}, err
	}
	restored := Restored{Records: done.Records, Origin: done.Key.Origin(), Key: done.Key.String(), RevokedTokens: len(revocations), Aside: done.Aside}
	if unread != nil {
		restored.SuspensionsUnread = unread.Error()
	}
	return restored, nil
}
