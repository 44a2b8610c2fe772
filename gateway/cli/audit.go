package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
)

func (a *app) auditCommand() *cobra.Command {
	return group("audit", "Search, verify, export and maintain the log; with --url, a gateway's",
		a.auditList(), a.auditShow(), a.auditVerify(), a.auditCheckpoint(), a.auditExport(), a.auditErase(),
		a.auditBackup(), a.auditRestore(), a.auditMove(), a.auditRotateKey(),
	)
}

// auditLog is implemented both by a local state folder and by the client of a gateway.
type auditLog interface {
	recordSource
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
	query := auditQueryFlags(cmd, more...)
	return func() (audit.Filter, error) { return audit.ParseFilter(query, time.Now()) }
}

// auditQueryFlags adds the same flags, and returns the query that they fill in.
func auditQueryFlags(cmd *cobra.Command, more ...[2]string) url.Values {
	query := url.Values{}
	for _, flag := range append(more, [][2]string{
		{"since", "from this `time` on: 2027-01-31T14:00:00Z, a date in UTC, today, yesterday, or a duration before now such as 7d"},
		{"until", "before this `time`"},
		{"kind", "this `kind` of record, such as decision, outcome, refusal, policy, token or access"},
		{"principal", "requested by the principal with this `name`, or about its tokens"},
		{"tag", "with this tag, written `KEY=VALUE`; may be repeated"},
		{"contains", "decisions with this exact `text` in their command, code, files, input or output; this is recorded"},
		{"verdict", "this `verdict`: allow or deny"},
		{"rule", "denied or warned by the rule with this `id`"},
		{"approval", "a step of the approval with this `id`"},
		{"exception", "allowed by the exception with this `id`"},
		{"image", "with the image of this manifest `digest`"},
		{"policy", "under the policy revision of this `digest`"},
		{"door", "through this `door`, such as rest, mcp or docker"},
		{"action", "with this `action`, such as run or exec"},
		{"status", "outcomes and refusals with this `status`; with --kind decision, the decisions whose outcome has it"},
		{"parent", "belonging to the record with this `id`"},
	}...) {
		cmd.Flags().Func(flag[0], flag[1], func(value string) error {
			if value == "" && (flag[0] == "tag" || flag[0] == "contains") {
				// As from a variable that is not set. An export would otherwise hold everyone's records.
				return errors.New("it is empty")
			}
			query.Add(flag[0], value)
			return nil
		})
	}
	return query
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

func (a *app) auditBackup() *cobra.Command {
	return &cobra.Command{
		Use:   "backup FOLDER",
		Short: "Copy the log, its tokens and its private key to a new folder, also while serving",
		Args:  cobra.ExactArgs(1),
		RunE: a.local(func(cmd *cobra.Command, args []string, local *admin.Admin) error {
			checkpoint, err := local.BackUpLog(cmd.Context(), args[0])
			return a.printResult(cmd, checkpointResult(checkpoint), err, func(w io.Writer) {
				fmt.Fprintf(w, "copied %d records to %s; it holds the log's private key, so protect it as you do the state folder\n", checkpoint.Size, printable(args[0]))
			})
		}),
	}
}

func (a *app) auditRestore() *cobra.Command {
	var o admin.RestoreOptions
	cmd := &cobra.Command{Use: "restore FOLDER", Short: "Verify a backup and restore it, under a new origin and key; stop the gateway first", Args: cobra.ExactArgs(1)}
	cmd.Flags().BoolVar(&o.UnsafeKeepTokens, "unsafe-keep-tokens", false, "keep the backup's tokens, even those revoked since it was made")
	trusted, progress := auditTrustFlags(cmd), newAuditProgress(cmd)
	cmd.RunE = with(a.stateDir, func(cmd *cobra.Command, args []string, dir string) (err error) {
		if a.url != "" {
			return errors.New("a restore works on the state folder, and cannot take --url")
		}
		if o.Trust, err = trusted(); err != nil {
			return err
		}
		o.Progress = progress.records
		restored, err := admin.RestoreLog(cmd.Context(), dir, args[0], o)
		progress.clear()
		return a.printResult(cmd, restored, err, func(w io.Writer) {
			fmt.Fprintf(w, "restored %d records; the log's new key is\n%s\n", restored.Records, restored.Key)
			fmt.Fprintf(w, "tokens revoked: %d; repeat any erasure made since the backup\n", restored.RevokedTokens)
			if restored.SuspensionsUnread != "" {
				fmt.Fprintf(w, "only the backup's suspensions hold; repeat any made since (the earlier log was not read: %s)\n", printable(restored.SuspensionsUnread))
			}
			if restored.Aside != "" {
				fmt.Fprintf(w, "what was replaced is in %s; move it out of the state folder\n", printable(restored.Aside))
			}
		})
	})
	return cmd
}

func (a *app) auditMove() *cobra.Command {
	cmd := &cobra.Command{Use: "move", Short: "Move the log and the tokens to the empty PostgreSQL database that is configured; stop the gateway first", Args: cobra.NoArgs}
	progress := newAuditProgress(cmd)
	cmd.RunE = a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
		moved, err := local.MoveLog(cmd.Context(), progress.records)
		progress.clear()
		return a.printResult(cmd, moved, err, func(w io.Writer) {
			fmt.Fprintf(w, "moved %d records, and verified them there; every receipt and token stays valid\n", moved.Records)
			fmt.Fprintf(w, "the old database is in %s; move it out of the state folder\n", printable(moved.Aside))
		})
	})
	return cmd
}

func (a *app) auditRotateKey() *cobra.Command {
	return &cobra.Command{
		Use:   "rotate-key",
		Short: "Replace the log's key with one that the old key signs, and print the new public key",
		Args:  cobra.NoArgs,
		RunE: a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
			key, err := local.RotateLogKey(cmd.Context())
			return a.printResult(cmd, map[string]string{"key": key.String()}, err, func(w io.Writer) { fmt.Fprintln(w, key) })
		}),
	}
}
