package access

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
)

// WritePayload records the read, and then writes a payload's raw bytes; see [ledger.Reader.WritePayload].
func (v View) WritePayload(ctx context.Context, w io.Writer, id, name string) error {
	record, err := v.Lookup(ctx, id)
	if err != nil {
		return err
	}
	if !v.mayRead(record.Leaf.Kind, name) {
		return fmt.Errorf("%w: it cannot read the payload %.32q of a record of the kind %s", ErrForbidden, name, record.Leaf.Kind)
	}
	// The name is the caller's text, and an access record can never be erased.
	if !slices.Contains(payloadNames, name) {
		return fmt.Errorf("%w: %.32q is not one of %s", ledger.ErrNoPayload, name, strings.Join(payloadNames, ", "))
	}
	if err := v.recordAccess(ctx, audit.Leaf{Action: audit.ActionRead, Parent: id}, detail{Payloads: []string{name}}); err != nil {
		return err
	}
	return v.log.Ledger.WritePayload(ctx, w, id, name)
}

var payloadNames = []string{
	audit.PayloadUpload, audit.PayloadStdin, audit.PayloadStdout, audit.PayloadStderr, audit.PayloadDownload, audit.PayloadCode, audit.PayloadFiles,
	audit.PayloadInput, audit.PayloadMessages, audit.PayloadOutput, audit.PayloadEnv, audit.PayloadPredicate, audit.PayloadRevision, audit.PayloadDetail,
}

// Streams names the upload, download and standard streams of a decision or its outcome
// that have any bytes and that the caller may read. It records nothing.
func (v View) Streams(ctx context.Context, id string) ([]string, error) {
	record, err := v.Lookup(ctx, id)
	if err != nil {
		return nil, err
	}
	kind := record.Leaf.Kind
	if kind == audit.KindOutcome {
		id = record.Leaf.Parent
	}
	if kind != audit.KindDecision && kind != audit.KindOutcome || !v.mayRead(kind, audit.PayloadStdout) {
		return nil, nil
	}
	return v.log.Ledger.StreamNames(ctx, id)
}
