package replay

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"io"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/policies"
)

// History is the log as the policy commands read it. The Go client implements it for a remote gateway.
type History interface {
	// AuditInputsWithContent calls fn for each decision that matches, with its input and messages unless they were erased.
	AuditInputsWithContent(ctx context.Context, filter audit.Filter, which client.ContentScope, fn func(audit.Record) error) error
	AuditPayload(ctx context.Context, w io.Writer, id, name string) error
	AuditRecord(ctx context.Context, id string) (audit.Record, error)
	AuditRevision(ctx context.Context, digest string) ([]byte, error)
	AuditPredicate(ctx context.Context, digest string) ([]byte, error)
}

// LocalHistory reads a log that this process has open.
func LocalHistory(view access.View) History { return localHistory{view} }

type localHistory struct{ view access.View }

func (h localHistory) AuditInputsWithContent(ctx context.Context, filter audit.Filter, which client.ContentScope, fn func(audit.Record) error) error {
	return h.view.InputsWithContent(ctx, filter, which, fn)
}

func (h localHistory) AuditPayload(ctx context.Context, w io.Writer, id, name string) error {
	return h.view.WritePayload(ctx, w, id, name)
}

func (h localHistory) AuditRecord(ctx context.Context, id string) (audit.Record, error) {
	return h.view.Read(ctx, id)
}

func (h localHistory) AuditRevision(ctx context.Context, digest string) ([]byte, error) {
	return h.view.Revision(ctx, digest)
}

func (h localHistory) AuditPredicate(ctx context.Context, digest string) ([]byte, error) {
	var text bytes.Buffer
	err := h.view.WritePayload(ctx, &text, "predicate-"+digest, audit.PayloadPredicate)
	return text.Bytes(), err
}

// FullInput returns the input of a decision as policy saw it, but for the text of its content.
func FullInput(ctx context.Context, predicates *predicate.Cache, record audit.Record) (*policies.Input, error) {
	text := record.Payloads[audit.PayloadInput]
	if text == nil {
		return nil, fmt.Errorf("the input of decision %s was withheld; it needs a token with the role auditor or admin", record.Leaf.ID)
	}
	var in policies.Input
	if err := json.Unmarshal(text, &in); err != nil {
		return nil, fmt.Errorf("reading the input of decision %s: %w", record.Leaf.ID, err)
	}
	if in.Version != policies.InputVersion {
		return nil, fmt.Errorf("the input of decision %s has version %d, which this release does not know; upgrade Sallyport", record.Leaf.ID, in.Version)
	}
	return &in, predicates.Restore(ctx, &in)
}

// RecordedRevision compiles a revision from the log.
func RecordedRevision(ctx context.Context, history History, digest string) (*policies.Revision, error) {
	stored, err := history.AuditRevision(ctx, digest)
	if err != nil {
		return nil, fmt.Errorf("reading the policy %s: %w", digest, err)
	}
	revision, err := policies.Restore(stored)
	if err == nil && revision.Digest() != digest {
		return nil, fmt.Errorf(`the policy stored as %s has another digest; run "sallyport audit verify"`, digest)
	}
	return revision, err
}
