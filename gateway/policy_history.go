package gateway

import (
	"bytes"
	"context"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/policies"
)

// History is the log as the policy commands read it. The Go client is one, for a gateway's.
type History interface {
	// AuditStoredInputs calls fn for each decision that matches, with its input and messages unless they were erased.
	AuditStoredInputs(ctx context.Context, filter audit.Filter, fn func(audit.Record) error) error
	AuditRecord(ctx context.Context, id string) (audit.Record, error)
	AuditRevision(ctx context.Context, digest string) ([]byte, error)
	AuditPredicate(ctx context.Context, digest string) ([]byte, error)
}

// WithHistory opens the folder's log for the length of use. What is read is recorded.
func (s *State) WithHistory(ctx context.Context, use func(History) error) error {
	_, err := withView(ctx, s, func(view access.View) (struct{}, error) { return struct{}{}, use(localHistory{view}) })
	return err
}

type localHistory struct{ view access.View }

func (h localHistory) AuditStoredInputs(ctx context.Context, filter audit.Filter, fn func(audit.Record) error) error {
	return h.view.Inputs(ctx, filter, fn)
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

// fullInput returns the input of a decision as policy saw it.
func fullInput(ctx context.Context, predicates *predicate.Cache, record audit.Record) (*policies.Input, error) {
	in, err := recordedInput(record)
	if err != nil {
		return nil, err
	}
	return in, predicates.Restore(ctx, in)
}
