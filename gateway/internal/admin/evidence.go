package admin

import (
	"context"
	"errors"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/sent"
)

// Evidence is an evidence file that has verified, read as a log is. It has no roles, and records nothing.
type Evidence struct{ *ledger.Imported }

// OpenEvidence verifies evidence, and keeps a temporary copy of it until Close.
func OpenEvidence(ctx context.Context, evidence io.Reader, trust audit.Trust, progress audit.Progress) (Evidence, error) {
	imported, err := ledger.Import(ctx, evidence, trust, progress)
	return Evidence{imported}, err
}

// AuditRecords returns one page of the records, without payloads.
func (e Evidence) AuditRecords(ctx context.Context, f audit.Filter) (audit.Page, error) {
	page, err := listRecords(ctx, e.Reader, f)
	if err == nil && f.Summaries {
		_, err = e.AddSummaries(ctx, page.Records)
	}
	for i, record := range page.Records {
		page.Records[i] = e.Original(record)
	}
	return page, err
}

// AuditRecord returns a record with its payloads.
func (e Evidence) AuditRecord(ctx context.Context, id string) (audit.Record, error) {
	record, err := e.Get(ctx, id)
	if err != nil {
		return record, err
	}
	records := []audit.Record{e.Original(record)}
	err = e.AddOutcomes(ctx, records)
	return records[0], err
}

// AuditStreams names the upload, download and standard streams of a decision or its outcome that have any bytes.
func (e Evidence) AuditStreams(ctx context.Context, id string) ([]string, error) {
	record, err := e.Lookup(ctx, id)
	switch {
	case record.Leaf.Kind == audit.KindOutcome:
		id = record.Leaf.Parent
	case record.Leaf.Kind != audit.KindDecision && record.Leaf.Kind != audit.KindDisk:
		return nil, err
	}
	return e.StreamNames(ctx, id)
}

// AuditPayload writes the raw bytes of a record's payload.
func (e Evidence) AuditPayload(ctx context.Context, w io.Writer, id, name string) error {
	return e.WritePayload(ctx, w, id, name)
}

// AuditReceipt always fails.
func (Evidence) AuditReceipt(context.Context, string) (audit.Receipt, error) {
	return audit.Receipt{}, errors.New(`evidence is its own proof, and gives no receipts; check it with "sallyport audit verify"`)
}

// AuditInputsWithContent implements [replay.History].
func (e Evidence) AuditInputsWithContent(ctx context.Context, f audit.Filter, which client.ContentScope, fn func(audit.Record) error) error {
	f.Kind = audit.KindDecision
	return e.Scan(ctx, f, true, func(record audit.Record) error {
		if err := sent.Attach(ctx, record, which, e.WritePayload); err != nil {
			return err
		}
		return fn(record)
	})
}

// AuditRevision implements [replay.History].
func (e Evidence) AuditRevision(ctx context.Context, digest string) ([]byte, error) {
	return e.Revision(ctx, digest)
}

// AuditPredicate implements [replay.History].
func (e Evidence) AuditPredicate(ctx context.Context, digest string) ([]byte, error) {
	return e.Predicate(ctx, digest)
}
