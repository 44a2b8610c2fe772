package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// killSwitch is implemented both by a local state folder and by the client of a gateway.
type killSwitch interface {
	SuspendPrincipal(context.Context, client.SuspensionRequest) (client.Suspension, error)
	ResumePrincipal(context.Context, client.SuspensionRequest) (client.Suspension, error)
	Suspensions(context.Context) (client.SuspensionList, error)
}

func (a *app) killSwitch() (killSwitch, error) {
	if a.url != "" {
		return a.client()
	}
	return a.state()
}

// actedOn names the gateway or the state folder, so that nobody takes one for the other in an emergency.
func (a *app) actedOn() string {
	if a.url != "" {
		return "at " + printable(a.url)
	}
	dir, _ := a.stateDir() // it has been opened
	return "in " + printable(dir)
}

func (a *app) principalCommand() *cobra.Command {
	var reason string
	suspend := &cobra.Command{
		Use:     "suspend NAME --reason TEXT",
		Short:   "Refuse a principal's requests and end its work; its workspace disks are kept",
		Example: `  sallyport principal suspend oidc:corp:a@example.com --reason "laptop stolen"`,
		Args:    arguments(1, 0),
		RunE: with(a.killSwitch, func(cmd *cobra.Command, args []string, target killSwitch) error {
			if strings.TrimSpace(reason) == "" {
				return errors.New("say why, with --reason TEXT")
			}
			s, err := target.SuspendPrincipal(cmd.Context(), client.SuspensionRequest{Principal: args[0], Reason: reason})
			if s.Unseen {
				defer note(cmd.ErrOrStderr(), "no token and no record has the name %s; check its spelling and letter case", s.Principal)
			}
			return a.printResult(cmd, s, err, func(w io.Writer) { fmt.Fprintln(w, "suspended", printable(s.Principal), a.actedOn()) })
		}),
	}
	resume := &cobra.Command{
		Use:   "resume NAME",
		Short: "Lift a suspension",
		Args:  arguments(1, 0),
		RunE: with(a.killSwitch, func(cmd *cobra.Command, args []string, target killSwitch) error {
			s, err := target.ResumePrincipal(cmd.Context(), client.SuspensionRequest{Principal: args[0], Reason: reason})
			return a.printResult(cmd, s, err, func(w io.Writer) { fmt.Fprintln(w, "resumed", printable(s.Principal), a.actedOn()) })
		}),
	}
	for _, cmd := range []*cobra.Command{suspend, resume} {
		cmd.Flags().StringVar(&reason, "reason", "", "why; it stays in the log for ever, and the principal is not shown it")
	}
	list := &cobra.Command{
		Use:   "list",
		Short: "List the principals that are suspended",
		Args:  arguments(0, 0),
		RunE: with(a.killSwitch, func(cmd *cobra.Command, _ []string, target killSwitch) error {
			list, err := target.Suspensions(cmd.Context())
			return a.printResult(cmd, list, err, func(w io.Writer) {
				fmt.Fprintln(w, "SUSPENDED\tSINCE\tBY\tREASON")
				for _, s := range list.Suspensions {
					printRow(w, s.Principal, s.Since.Format(time.RFC3339), s.By, s.Reason)
				}
			})
		}),
	}
	return group("principal", "Suspend and resume principals; with --url, a gateway's", suspend, resume, list)
}
