package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// approvalPoll is how long one call of "approval wait" lasts. A proxy may end a longer one.
const approvalPoll = 30 * time.Second

func (a *app) approvalCommand() *cobra.Command {
	var all bool
	list := &cobra.Command{
		Use:   "list",
		Short: "List the requests that wait for approval",
		Args:  cobra.NoArgs,
		RunE: with(a.client, func(cmd *cobra.Command, _ []string, gateway *client.Client) error {
			found, err := gateway.Approvals(cmd.Context(), all)
			if found.Truncated {
				note(cmd.ErrOrStderr(), "there are more than these")
			}
			return a.printResult(cmd, found, err, func(w io.Writer) { printApprovals(w, found.Approvals...) })
		}),
	}
	list.Flags().BoolVar(&all, "all", false, "list the recent ones in every state")
	show := &cobra.Command{
		Use:   "show ID",
		Short: "Show the whole request: its command, variables, code and files",
		Args:  cobra.ExactArgs(1),
		RunE: with(a.client, func(cmd *cobra.Command, args []string, gateway *client.Client) error {
			shown, err := gateway.ApprovalRequest(cmd.Context(), args[0])
			return a.printResult(cmd, shown, err, func(w io.Writer) { printApprovalRequest(w, shown) })
		}),
	}
	wait := &cobra.Command{
		Use:   "wait ID",
		Short: "Wait for the answer to your own request; exits 126 unless it is approved",
		Args:  cobra.ExactArgs(1),
		RunE: exitOnError(exitGatewayError, with(a.client, func(cmd *cobra.Command, args []string, gateway *client.Client) (err error) {
			approval := client.Approval{State: client.ApprovalPending}
			for err == nil && approval.State == client.ApprovalPending {
				approval, err = gateway.Approval(cmd.Context(), args[0], approvalPoll)
			}
			err = a.printResult(cmd, client.ApprovalReply{Approval: approval}, err, func(w io.Writer) { fmt.Fprintln(w, printable(approval.Advice())) })
			return exitUnless(approval.State == client.ApprovalApproved, exitDenied, err)
		})),
	}
	return group("approval", "See and answer the requests that wait for a person", list, show, wait,
		a.answerCommand("approve", "Let the request be allowed once", (*client.Client).Approve),
		a.answerCommand("reject", "Refuse the request, or take back an approval that is not used yet", (*client.Client).Reject))
}

func (a *app) answerCommand(name, short string, answer func(*client.Client, context.Context, string, string) (client.Approval, error)) *cobra.Command {
	var reason string
	cmd := &cobra.Command{
		Use:   name + " ID",
		Short: short,
		Args:  cobra.ExactArgs(1),
		RunE: with(a.client, func(cmd *cobra.Command, args []string, gateway *client.Client) error {
			approval, err := answer(gateway, cmd.Context(), args[0], reason)
			return a.printResult(cmd, client.ApprovalReply{Approval: approval}, err, func(w io.Writer) { printApprovals(w, approval) })
		}),
	}
	cmd.Flags().StringVar(&reason, "reason", "", "what the requester is told; the log keeps it for ever")
	return cmd
}

func printApprovals(w io.Writer, approvals ...client.Approval) {
	fmt.Fprintln(w, "ID\tSTATE\tPRINCIPAL\tACTION\tRULES\tEXPIRES\tAPPROVER")
	for _, a := range approvals {
		printRow(w, a.ID, a.State, a.Principal, a.Action, strings.Join(a.Rules, " "), a.Expires.Format(time.RFC3339), a.Approver)
	}
}

// printApprovalRequest ends with the cautions and with a count of the parts, since long content scrolls the rest out of sight.
func printApprovalRequest(w io.Writer, r client.ApprovalRequest) {
	printRow(w, "Approval", r.Approval.ID+", "+r.Approval.State+"; expires at "+r.Approval.Expires.Format(time.RFC3339))
	for _, ask := range r.Asks {
		printRow(w, "Asked by", ask.Rule+": "+ask.Message)
	}
	for _, field := range r.Summary {
		printRow(w, field.Name, field.Value)
	}
	parts := 0
	block := func(title, text string) {
		parts++
		fmt.Fprintf(w, "\n%s:", printable(title))
		printBlock(w, text)
	}
	for _, name := range slices.Sorted(maps.Keys(r.Variables)) {
		block("variable "+name, r.Variables[name])
	}
	if r.Code != "" {
		block("code", r.Code)
	}
	if r.Stdin != nil {
		block("standard input", string(r.Stdin.Bytes()))
	}
	for _, file := range r.Files {
		block(fmt.Sprintf("file %q", file.Path), string(file.Bytes()))
	}
	fmt.Fprintf(w, "\nParts shown above: %d, of which variables: %d. --json has the whole policy input too.\n", parts, len(r.Variables))
	for _, caution := range r.Cautions {
		fmt.Fprintln(w, "Caution:", printable(caution))
	}
}
