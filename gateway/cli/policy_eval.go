package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/suite"
)

func (a *app) policyEvalCommand() *cobra.Command {
	var dir string
	var c suite.Case
	cmd := &cobra.Command{
		Use:   "eval REQUEST.json | DECISION_ID",
		Short: "Show the input that Rego sees and the rules that fire; exits 126 when denied",
		Long: "Show the input that Rego sees and the rules that fire. Nothing runs, and no decision is recorded.\n" +
			"A request (- for standard input) is decided now, under the state folder's policy. A past decision is\n" +
			"decided as of its own time, under its own revision; with --url it is read from that gateway.",
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			evaluate := a.evalDecision
			if _, err := os.Stat(args[0]); err == nil || args[0] == "-" || strings.ContainsAny(args[0], "./") {
				evaluate = a.evalRequest
			}
			e, err := evaluate(cmd, dir, args[0], c)
			return exitUnless(e.Verdict.Allow, exitDenied, a.printResult(cmd, e, err, func(w io.Writer) { printEvaluation(w, e) }))
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&dir, "policy", "", "decide under this policy folder instead")
	flags.StringVar(&c.Principal, "principal", "", `who sends the request (default "agent")`)
	flags.StringToStringVar(&c.Labels, "label", nil, "a label of the principal's, as KEY=VALUE")
	flags.StringVar(&c.Action, "action", "", "run, or create for a sandbox's request (default run)")
	return cmd
}

func (a *app) evalRequest(cmd *cobra.Command, dir, file string, c suite.Case) (admin.Evaluation, error) {
	if a.url != "" {
		return admin.Evaluation{}, errors.New(`--url reads a past decision; to have a gateway decide a request, use "sallyport check"`)
	}
	if c.Action != "" && c.Action != policies.ActionRun && c.Action != policies.ActionCreate {
		return admin.Evaluation{}, fmt.Errorf("--action is run or create, not %q", c.Action)
	}
	local, err := a.policyState()
	if err == nil {
		c.Request, err = readInput(cmd, file)
	}
	if err != nil {
		return admin.Evaluation{}, err
	}
	c.Request = textfile.Decode(c.Request)
	return local.EvalRequest(cmd.Context(), dir, c, time.Now())
}

func (a *app) evalDecision(cmd *cobra.Command, dir, id string, c suite.Case) (e admin.Evaluation, err error) {
	if c.Principal != "" || c.Action != "" || len(c.Labels) > 0 {
		return e, fmt.Errorf("there is no file %q, and a past decision takes no --principal, --label or --action", id)
	}
	return withHistory(cmd.Context(), a, func(history replay.History) (admin.Evaluation, error) {
		return admin.EvalDecision(cmd.Context(), history, dir, id)
	})
}

func printEvaluation(w io.Writer, e admin.Evaluation) {
	fmt.Fprint(w, "input: ")
	_ = printJSON(w, e.Input) // it was evaluated as JSON, and a failed write shows at the flush
	fmt.Fprintf(w, "%s: profile %s, policy %s\n", verdictWord(e.Verdict.Allow, e.Verdict.Asked()), printable(e.Verdict.Profile), e.Policy)
	note := func(label, text string) {
		if text != "" {
			fmt.Fprintf(w, "  %s: %s\n", label, printable(text))
		}
	}
	note("profile", e.Verdict.ProfileReason)
	for _, v := range e.Verdict.Violations {
		note(printable(v.Rule), v.Message)
	}
	for _, v := range e.Verdict.Asks {
		note("ask "+printable(v.Rule), v.Message)
	}
	for _, v := range e.Verdict.Warnings {
		note("warning "+printable(v.Rule), v.Message)
	}
	for _, x := range e.Verdict.Exceptions {
		note("lifted "+printable(x.Rule), fmt.Sprintf("by %s, approved by %s until %s", x.ID, x.Approver, x.Expires))
	}
	if len(e.Verdict.Fix) > 0 {
		patch, _ := json.Marshal(e.Verdict.Fix) // it was decoded from JSON
		note("fix", string(patch))
	}
	note("error", e.Error)
	note("the log has", e.Recorded)
	if e.ImageAssumed {
		note("note", "there is no state folder, so the image was taken as verified")
	}
}
