package admin

import (
	"context"
	"errors"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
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

// AuditRecords returns one page of the log, without payloads.
func (a *Admin) AuditRecords(ctx context.Context, f audit.Filter) (audit.Page, error) {
	return withReader(ctx, a, func(reader *ledger.Reader) (audit.Page, error) {
		page, err := reader.ListKinds(ctx, f, nil)
		if err != nil {
			return audit.Page{}, err
		}
		return page, reader.AddOutcomes(ctx, page.Records)
	})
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
