// Package cli is the sallyport command line: flags and printing. The work is done by package admin, or by a gateway.
package cli

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/internal/egress"
)

// exit ends the program with a code. A nil err prints nothing.
type exit struct {
	code int
	err  error
}

func (e exit) Error() string { return fmt.Sprintf("exit %d: %v", e.code, e.err) }

// exitOnError makes a command end with code on any error that has no exit code of its own.
func exitOnError(code int, run runFunc) runFunc {
	return func(cmd *cobra.Command, args []string) error {
		err := run(cmd, args)
		if _, chosen := errors.AsType[exit](err); err != nil && !chosen {
			return exit{code, err}
		}
		return err
	}
}

// exitUnless returns err if there is one. Otherwise it ends the program silently with code, unless ok.
func exitUnless(ok bool, code int, err error) error {
	if err == nil && !ok {
		return exit{code: code}
	}
	return err
}

// Main runs the command that args name, and returns its exit code.
func Main(args []string) int {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	// A second signal ends the program at once.
	context.AfterFunc(ctx, stop)
	log.SetOutput(egress.FilterLog(os.Stderr))
	root := rootCommand(&app{})
	root.SetArgs(args)
	cmd, err := root.ExecuteContextC(ctx)
	if err == nil {
		return 0
	}
	code := 1
	if cmd.Annotations[passesExitCode] != "" {
		// Any smaller code could be the program's own.
		code = exitGatewayError
	}
	if chosen, ok := errors.AsType[exit](err); ok {
		code, err = chosen.code, chosen.err
	}
	if err != nil {
		note(os.Stderr, "%v", err)
	}
	return code
}

func rootCommand(a *app) *cobra.Command {
	root := &cobra.Command{
		Use:   "sallyport",
		Short: "Check, record and sandbox the code that agents run",
		Long: "Sallyport checks a request's container and signed image against Rego policy, records the\n" +
			"decision in a tamper-evident log, and only then runs it in a hardened container.",
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	flags := root.PersistentFlags()
	flags.StringVar(&a.dir, "dir", "", "state folder (default $SALLYPORT_DIR, or sallyport in the XDG state folder)")
	flags.StringVar(&a.url, "url", "", "gateway to call, with the token in $SALLYPORT_TOKEN (default $SALLYPORT_URL for remote commands)")
	flags.BoolVar(&a.json, "json", false, "print the result as JSON")
	root.AddCommand(
		a.initCommand(), a.serveCommand(), a.launcherCommand(), a.tokenCommand(), a.principalCommand(), a.sweepCommand(), a.versionCommand(),
		a.bindTags(a.runCommand()), a.bindTags(a.sandboxCommand()), a.bindTags(a.forwardCommand()), a.bindTags(a.checkCommand()),
		replayWorkerCommand(), a.imageCommand(), a.auditCommand(),
		a.approvalCommand(), a.doctorCommand(), a.bindTags(a.validateCommand()),
		a.bindTags(a.dockerProxyCommand()), a.bindTags(a.mcpCommand()), a.policyCommand(),
	)
	return root
}

// group is a command that only has subcommands. An unknown subcommand is an error.
func group(use, short string, commands ...*cobra.Command) *cobra.Command {
	cmd := &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() }}
	cmd.AddCommand(commands...)
	return cmd
}

// optional returns the argument of a command that takes at most one, or "" if there is none.
func optional(args []string) string { return strings.Join(args, "") }
