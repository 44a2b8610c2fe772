package cli

import (
	"cmp"
	"fmt"
	"io"
	"strconv"
	"time"

	"github.com/docker/go-units"
	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

func (a *app) changesCommand() *cobra.Command {
	var asAdmin bool
	return adminFlag(&cobra.Command{
		Use:   "changes SANDBOX",
		Short: "List what was added, changed and deleted on a sandbox's disk; --json adds digests",
		Args:  arguments(1, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			changes := gateway.Changes
			if asAdmin {
				changes = gateway.AnyChanges
			}
			list, err := changes(cmd.Context(), args[0])
			if list.Truncated {
				defer note(cmd.ErrOrStderr(), "the list was cut: there are more than these %d changes", len(list.Changes))
			}
			return a.printResult(cmd, list, err, func(w io.Writer) {
				fmt.Fprintln(w, "CHANGE\tTYPE\tMODE\tSIZE\tPATH")
				for _, c := range list.Changes {
					size := "-"
					if c.Type == "file" {
						size = strconv.FormatInt(c.SizeBytes, 10)
					}
					name := withTarget(decodeName(c.Path, c.Encoding), decodeName(c.Link, c.Encoding))
					printRow(w, c.Kind, cmp.Or(c.Type, "-"), cmp.Or(string(c.Mode), "-"), size, name)
				}
			})
		}),
	}, &asAdmin)
}

func (a *app) snapshotCommand() *cobra.Command {
	var request client.SnapshotRequest
	cmd := &cobra.Command{
		Use:   "snapshot SANDBOX",
		Short: `Keep a copy of a sandbox's disk, and print its id for "create --snapshot"`,
		Args:  arguments(1, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			response, err := gateway.CreateSnapshot(cmd.Context(), args[0], request)
			gateway.noteResumed(response.Resumed)
			return a.printCreated(cmd, response, err)
		}),
	}
	cmd.Flags().StringVar(&request.TTL, "ttl", "", "how long to keep it, such as 2h (default: as long as policy allows)")
	return cmd
}

func (a *app) snapshotsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "snapshots",
		Short: "List your snapshots",
		Args:  arguments(0, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, _ []string, gateway *sandboxClient) error {
			list, err := gateway.Snapshots(cmd.Context())
			return a.printResult(cmd, client.SnapshotList{Snapshots: list}, err, func(w io.Writer) {
				fmt.Fprintln(w, "ID\tSANDBOX\tSIZE\tCREATED\tEXPIRES")
				for _, s := range list {
					printRow(w, s.ID, s.Sandbox, units.BytesSize(float64(s.SizeBytes)), s.CreatedAt.Format(time.RFC3339), s.ExpiresAt.Format(time.RFC3339))
				}
			})
		}),
	}
}

func (a *app) deleteSnapshotCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "delete-snapshot SNAPSHOT...",
		Short: "Remove snapshots; sandboxes that started from them keep their files",
		Args:  arguments(1, -1),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			return a.removeEach(cmd, args, func(id string) error { return gateway.DeleteSnapshot(cmd.Context(), id) })
		}),
	}
}
