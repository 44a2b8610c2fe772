package cli

import (
	"errors"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
)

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
