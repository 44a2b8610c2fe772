package cli

import (
	"context"
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

func (a *app) auditCommand() *cobra.Command {
	return group("audit", "Search, verify, export and maintain the log; with --url, a gateway's",
		a.auditList(), a.auditShow(), a.auditVerify(), a.auditCheckpoint(), a.auditExport(), a.auditErase(),
		a.auditBackup(), a.auditRestore(), a.auditMove(), a.auditRotateKey(),
	)
}

// auditLog is implemented both by a local state folder and by the client of a gateway.
type auditLog interface {
	AuditRecords(context.Context, audit.Filter) (audit.Page, error)
	AuditRecord(ctx context.Context, id string) (audit.Record, error)
	AuditStreams(ctx context.Context, id string) ([]string, error)
	AuditPayload(ctx context.Context, w io.Writer, id, name string) error
	AuditReceipt(ctx context.Context, id string) (audit.Receipt, error)
	AuditCheckpoint(context.Context) (audit.Checkpoint, error)
	AuditErase(ctx context.Context, id, reason string) (audit.Erasure, error)
}

// auditLog opens the state folder, or with --url the client of a gateway.
func (a *app) auditLog() (auditLog, error) {
	if a.url != "" {
		return a.client()
	}
	return a.state()
}

// auditFilterFlags adds a flag for each filter, and for each of more. The returned function parses their values.
func auditFilterFlags(cmd *cobra.Command, more ...[2]string) func() (audit.Filter, error) {
	query := url.Values{}
	for _, flag := range append(more, [][2]string{
		{"since", "from this `time` on: 2027-01-31T14:00:00Z, a date in UTC, or a duration before now such as 7d"},
		{"until", "before this `time`"},
		{"kind", "this `kind` of record, such as decision, outcome, refusal, policy, token or access"},
		{"principal", "requested by the principal with this `name`"},
		{"verdict", "this `verdict`: allow or deny"},
		{"rule", "denied or warned by the rule with this `id`"},
		{"exception", "allowed by the exception with this `id`"},
		{"image", "with the image of this manifest `digest`"},
		{"policy", "under the policy revision of this `digest`"},
		{"door", "through this `door`, such as rest, mcp or docker"},
		{"action", "with this `action`, such as run or exec"},
		{"status", "outcomes and refusals with this `status`; with --kind decision, the decisions whose outcome has it"},
		{"parent", "belonging to the record with this `id`"},
	}...) {
		cmd.Flags().Func(flag[0], flag[1], func(value string) error { query.Add(flag[0], value); return nil })
	}
	return func() (audit.Filter, error) { return audit.ParseFilter(query, time.Now()) }
}

func (a *app) auditCheckpoint() *cobra.Command {
	return &cobra.Command{
		Use:   "checkpoint",
		Short: "Print the latest signed checkpoint; keep it elsewhere, for audit verify",
		Args:  cobra.NoArgs,
		RunE: with(a.auditLog, func(cmd *cobra.Command, _ []string, log auditLog) error {
			checkpoint, err := log.AuditCheckpoint(cmd.Context())
			return a.printResult(cmd, checkpointResult(checkpoint), err, func(w io.Writer) { fmt.Fprint(w, printableLines(string(checkpoint.Note))) })
		}),
	}
}

func checkpointResult(c audit.Checkpoint) map[string]any {
	return map[string]any{"origin": c.Origin, "records": c.Size, "root": c.Root[:], "checkpoint": string(c.Note)}
}

func (a *app) auditErase() *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   "erase ID --reason TEXT",
		Short: "Erase the payloads of a decision and of all that belongs to it; every proof stays valid",
		Args:  cobra.ExactArgs(1),
		RunE: with(a.auditLog, func(cmd *cobra.Command, args []string, log auditLog) error {
			erasure, err := log.AuditErase(cmd.Context(), args[0], reason)
			return a.printResult(cmd, erasure, err, func(w io.Writer) {
				if erasure.Records == 0 {
					fmt.Fprintf(w, "%s has no payloads left to erase\n", printable(erasure.Decision))
				} else {
					fmt.Fprintf(w, "erased the payloads of %s (records: %d); exports, backups and a PostgreSQL server's WAL still hold theirs\n", printable(erasure.Decision), erasure.Records)
				}
				for _, name := range erasure.Copies {
					fmt.Fprintf(w, "warning: %s in the state folder is an earlier log, and may hold them too\n", printable(name))
				}
			})
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "why; it is kept for ever, so do not repeat what is being erased")
	_ = cmd.MarkFlagRequired("reason") // the flag exists
	return cmd
}
