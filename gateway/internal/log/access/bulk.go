package access

import (
	"bytes"
	"context"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/export"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
)

// detail is the payload of an access record.
type detail struct {
	Token    string   `json:"token,omitempty"`
	Payloads []string `json:"payloads,omitempty"`
	Format   string   `json:"format,omitempty"`
	Filter   string   `json:"filter,omitempty"`
	// Candidate is the policy of a replay in the gateway.
	Candidate *client.Candidate `json:"candidate,omitempty"`
}

func (v View) recordAccess(ctx context.Context, leaf audit.Leaf, d detail) error {
	leaf.Kind, leaf.Principal, leaf.Door, d.Token = audit.KindAccess, v.who.Name, v.door, v.who.Token
	payloads, err := ledger.Detail(d)
	if err == nil {
		_, err = v.log.Ledger.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: payloads})
	}
	return err
}

// Inputs calls fn for each decision that matches, with its stored input and messages
// unless they were erased. One record covers the whole scan. It ignores the filter's limit.
func (v View) Inputs(ctx context.Context, f audit.Filter, fn func(audit.Record) error) error {
	if err := requireRole(v.mayRead(audit.KindDecision, audit.PayloadInput), "auditor or admin"); err != nil {
		return err
	}
	f.Kind = audit.KindDecision
	return v.scanInputs(ctx, f, "", detail{Payloads: []string{audit.PayloadInput, audit.PayloadMessages}}, fn)
}

// FullInputs is [View.Inputs] with the attestation predicates put back. An input that
// gains one is no longer the stored text, so it comes without its salt.
func (v View) FullInputs(ctx context.Context, f audit.Filter, fn func(audit.Record) error) error {
	predicates := predicate.NewCache(v.log.Ledger.Predicate)
	return v.Inputs(ctx, f, func(record audit.Record) error {
		stored := record.Payloads[audit.PayloadInput]
		full, err := predicates.RestoreJSON(ctx, stored)
		if err != nil {
			return err
		}
		if !bytes.Equal(full, stored) {
			record.Payloads[audit.PayloadInput] = full
			delete(record.Salts, audit.PayloadInput)
		}
		return fn(record)
	})
}

// scanInputs records a replay under the policy with this digest, if any, and then reads the inputs and messages.
func (v View) scanInputs(ctx context.Context, f audit.Filter, digest string, d detail, fn func(audit.Record) error) error {
	d.Filter = f.Query().Encode()
	if err := v.recordAccess(ctx, audit.Leaf{Action: audit.ActionReplay, Policy: digest}, d); err != nil {
		return err
	}
	v.permissions = permissions{payloads: map[string][]string{audit.KindDecision: {audit.PayloadInput, audit.PayloadMessages}}}
	return v.log.Ledger.Scan(ctx, f, true, func(record audit.Record) error { return fn(v.withhold(record)) })
}

// Export records an export, and then writes it. A refusal comes before the first byte.
func (v View) Export(ctx context.Context, w io.Writer, format string, f audit.Filter, progress audit.Progress) error {
	if err := requireRole(v.permissions.export, "auditor or admin"); err != nil {
		return err
	}
	job, err := export.Plan(format, f)
	if err != nil {
		return err
	}
	if err := v.recordAccess(ctx, audit.Leaf{Action: audit.ActionExport}, detail{Format: job.Format, Filter: f.Query().Encode()}); err != nil {
		return err
	}
	return job.Write(ctx, w, v.log.Ledger.Reader, progress)
}
