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
			if err != nil {
				return err
			}
			return a.print(cmd, checkpointResult(checkpoint), func(w io.Writer) {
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
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if a.url != "" {
			return errors.New("a restore works on the state folder, and cannot take --url")
		}
		dir, err := a.stateDir()
		if err != nil {
			return err
		}
		if o.Trust, err = trusted(); err != nil {
			return err
		}
		o.Progress = progress.records
		restored, err := admin.RestoreLog(cmd.Context(), dir, args[0], o)
		if progress.clear(); err != nil {
			return err
		}
		return a.print(cmd, restored, func(w io.Writer) {
			fmt.Fprintf(w, "restored %d records; the log's new key is\n%s\n", restored.Records, restored.Key)
			fmt.Fprintf(w, "tokens revoked: %d; repeat any erasure made since the backup\n", restored.RevokedTokens)
			if restored.Aside != "" {
				fmt.Fprintf(w, "what was replaced is in %s; move it out of the state folder\n", printable(restored.Aside))
			}
		})
	}
	return cmd
}

func (a *app) auditMove() *cobra.Command {
	cmd := &cobra.Command{Use: "move", Short: "Move the log and the tokens to the empty PostgreSQL database that is configured; stop the gateway first", Args: cobra.NoArgs}
	progress := newAuditProgress(cmd)
	cmd.RunE = a.local(func(cmd *cobra.Command, _ []string, local *admin.Admin) error {
		moved, err := local.MoveLog(cmd.Context(), progress.records)
		if progress.clear(); err != nil {
			return err
		}
		return a.print(cmd, moved, func(w io.Writer) {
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
			if err != nil {
				return err
			}
			return a.print(cmd, map[string]string{"key": key.String()}, func(w io.Writer) { fmt.Fprintln(w, key) })
		}),
	}
}
