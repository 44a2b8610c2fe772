package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
)

// adminFlag adds --admin to a command that otherwise reaches only the caller's own sandboxes.
func adminFlag(cmd *cobra.Command, set *bool) *cobra.Command {
	cmd.Flags().BoolVar(set, "admin", false, "reach every principal's sandboxes, Docker containers and snapshots; needs an admin's token")
	return cmd
}

// listAllSandboxes prints what it has even if some replicas did not answer, and then fails.
func (a *app) listAllSandboxes(cmd *cobra.Command, gateway *sandboxClient, principal string) error {
	list, err := gateway.AllSandboxes(cmd.Context(), client.SandboxFilter{Principal: principal})
	list.Sandboxes = slices.DeleteFunc(list.Sandboxes, func(s client.OwnedSandbox) bool { return !audit.Tags(s.Tags).Has(gateway.Tags) })
	err = a.printResult(cmd, list, err, func(w io.Writer) {
		fmt.Fprintln(w, "ID\tPRINCIPAL\tKIND\tSTATE\tPROFILE\tEXPIRES\tNAME")
		for _, s := range list.Sandboxes {
			printRow(w, s.Decision, s.Principal, s.Kind, s.State, s.Profile, s.ExpiresAt.Format(time.RFC3339), cmp.Or(s.Name, "-"))
		}
	})
	if len(list.Unreachable) > 0 {
		return errors.Join(err, fmt.Errorf("the list lacks the sandboxes of replicas that did not answer: %s", strings.Join(list.Unreachable, ", ")))
	}
	return err
}
