package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
)

// The exit codes differ so that a CI job can tell a changed verdict from a replay that did not finish.
const (
	exitVerdictChanged = 1
	exitReplayError    = 2
)

func (a *app) policyReplayCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "replay [CANDIDATE_DIR]",
		Short: "Decide recorded requests again and report changed verdicts; exits 1 if there are any",
		Long: "Decide recorded requests again under a candidate policy folder, and report which verdicts change.\n" +
			"With no candidate each is decided under its own revision, and any difference fails.\n" +
			"With --url and an author's token the candidate is sent to the gateway, which runs and records the replay.\n" +
			"Exits 0 when no verdict changes, 1 when one does, and 2 when the replay could not be done.",
		Args: cobra.MaximumNArgs(1),
	}
	filter, progress := auditFilterFlags(cmd), newAuditProgress(cmd)
	cmd.RunE = exitOnError(exitReplayError, with(filter, func(cmd *cobra.Command, args []string, f audit.Filter) error {
		report, err := a.replay(cmd, optional(args), f, progress)
		return exitUnless(report.Passed(), exitVerdictChanged, a.printResult(cmd, report, err, func(w io.Writer) { printReplay(w, report) }))
	}))
	_ = cmd.Flags().MarkHidden("kind") // only decisions are replayed
	cmd.SetFlagErrorFunc(func(_ *cobra.Command, err error) error { return exit{exitReplayError, err} })
	return cmd
}

func (a *app) replay(cmd *cobra.Command, candidate string, filter audit.Filter, progress *auditProgress) (client.ReplayReport, error) {
	const width = 30
	defer progress.clear()
	o := replay.Options{Candidate: candidate, Filter: filter, Progress: func(records int, fraction float64) {
		if progress.due() {
			progress.draw(fmt.Sprintf("[%-*s] %d decisions", width, strings.Repeat("=", int(fraction*width)), records))
		}
	}}
	return withHistory(cmd.Context(), a, func(history replay.History) (client.ReplayReport, error) {
		// An auditor may read the inputs, and so replays here, with no limits and without trusting the gateway's result.
		if remote, ok := history.(*client.Client); ok {
			if role, err := remote.Role(cmd.Context()); err != nil {
				return client.ReplayReport{}, err
			} else if role == "author" {
				if progress.due() {
					progress.draw("replaying in the gateway")
				}
				return replay.InGateway(cmd.Context(), remote, o)
			}
		}
		return replay.Run(cmd.Context(), history, o)
	})
}

const replayWorkerName = "replay-worker"

func replayWorkerCommand() *cobra.Command {
	return &cobra.Command{
		Use: replayWorkerName, Short: "Run one replay for the gateway that started this process", Hidden: true, Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return replay.RunWorker(cmd.Context(), cmd.InOrStdin(), cmd.OutOrStdout())
		},
	}
}

// replayWorker returns the command that runs this program as a replay worker.
func replayWorker(ctx context.Context) *exec.Cmd {
	// On Linux this names the running program even after an upgrade has replaced its file.
	self, err := "/proc/self/exe", error(nil)
	if runtime.GOOS != "linux" {
		self, err = os.Executable()
	}
	cmd := exec.CommandContext(ctx, self, replayWorkerName)
	cmd.Err = cmp.Or(err, cmd.Err)
	return cmd
}

// withHistory reads the state folder's log, or with --url a gateway's.
func withHistory[T any](ctx context.Context, a *app, use func(replay.History) (T, error)) (result T, err error) {
	if a.url != "" {
		remote, err := a.client()
		if err != nil {
			return result, err
		}
		return use(remote)
	}
	local, err := a.state()
	if err != nil {
		return result, err
	}
	err = local.WithHistory(ctx, func(history replay.History) (err error) {
		result, err = use(history)
		return err
	})
	return result, err
}

func printReplay(w io.Writer, r client.ReplayReport) {
	fmt.Fprintf(w, "replayed %d: %d newly denied, %d newly allowed, %d otherwise changed, %d unchanged\n",
		r.Replayed, r.NewlyDenied, r.NewlyAllowed, r.Changed, r.Unchanged)
	if r.NewlyAsked > 0 {
		fmt.Fprintf(w, "newly in need of an approval: %d\n", r.NewlyAsked)
	}
	if r.WithoutContent > 0 {
		fmt.Fprintf(w, "not replayed: %d whose upload the policy reads and the log does not have\n", r.WithoutContent)
	}
	if r.Erased > 0 {
		fmt.Fprintf(w, "not replayed: %d whose input was erased\n", r.Erased)
	} else if r.Replayed+r.WithoutContent == 0 {
		fmt.Fprintln(w, "no decision matched, so this shows nothing about the policy")
	}
	if len(r.Differences) > 0 {
		fmt.Fprintln(w, "CHANGE\tRULE\tPRINCIPAL\tCOUNT\tEXAMPLES")
	}
	for _, d := range r.Differences {
		fmt.Fprintf(w, "%s\t%s\t%s\t%d\t%s\n", strings.ReplaceAll(d.Change, "_", " "),
			printable(cmp.Or(d.Rule, "-")), printable(d.Principal), d.Count, printable(strings.Join(d.Examples, " ")))
	}
	if r.Omitted > 0 {
		fmt.Fprintf(w, "and %d more rows; narrow the filter to see them\n", r.Omitted)
	}
	if r.Failure != "" {
		fmt.Fprintln(w, "policy failed on", printable(r.Failure))
	}
}
