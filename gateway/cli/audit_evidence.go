package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
)

// recordSource is what "list" and "show" read: a state folder, a gateway or an evidence file.
type recordSource interface {
	AuditRecords(context.Context, audit.Filter) (audit.Page, error)
	AuditRecord(ctx context.Context, id string) (audit.Record, error)
	AuditStreams(ctx context.Context, id string) ([]string, error)
	AuditPayload(ctx context.Context, w io.Writer, id, name string) error
	AuditReceipt(ctx context.Context, id string) (audit.Receipt, error)
}

var errFileAndURL = errors.New("name a file or give --url, not both")

// withRecords calls use with the evidence in a file, or with the log if path is empty.
func (a *app) withRecords(cmd *cobra.Command, path string, progress *auditProgress, use func(recordSource) error) error {
	if path == "" {
		log, err := a.auditLog()
		if err != nil {
			return err
		}
		return use(log)
	}
	if a.url != "" {
		return errFileAndURL
	}
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	evidence, err := admin.OpenEvidence(cmd.Context(), file, audit.Trust{}, progress.records)
	if progress.clear(); err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	defer evidence.Close()
	note(cmd.ErrOrStderr(), `this file agrees with itself; "audit verify --key" shows whose it is`)
	return use(evidence)
}
