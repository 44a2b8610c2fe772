package cli

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// The exit codes that are not the program's own.
const (
	exitLimit        = 124
	exitGatewayError = 125
	exitDenied       = 126
	exitSignalBase   = 128
)

func (a *app) runCommand() *cobra.Command {
	var flags runFlags
	cmd := &cobra.Command{
		Use:   "run FILE | -- COMMAND...",
		Short: "Run a file or a command in a fresh sandbox",
		Long: "Run a file or a command in a fresh sandbox. Output passes through, and standard input is sent\n" +
			"when it is a pipe or a file. Exits with the program's code, 124 on a limit, 125 on a gateway\nerror, and 126 when denied.",
		Example: "  sallyport run job.py\n  sallyport run --profile standard --file in.csv --collect 'out/*.png' plot.py\n  sallyport run -- sh -c 'echo hello'",
		RunE: with(a.client, func(cmd *cobra.Command, args []string, gateway *client.Client) error {
			request, err := flags.request(cmd, args)
			if err != nil {
				return err
			}
			response, err := a.send(cmd, gateway, request)
			if err != nil {
				return a.runRefused(cmd, err)
			}
			if err := saveFiles(flags.out, response.Result.Files); err != nil {
				return err
			}
			return exitFor(*response.Result)
		}),
	}
	flags.bind(cmd)
	return cmd
}

// send runs the request, and prints its output as it comes, or the whole answer with --json.
func (a *app) send(cmd *cobra.Command, gateway *client.Client, request client.Request) (client.Response, error) {
	if a.json {
		response, err := gateway.Run(cmd.Context(), request)
		if err == nil && response.Result == nil {
			err = errors.New("the gateway's answer has no result")
		}
		if err != nil {
			return response, err
		}
		return response, printJSON(cmd.OutOrStdout(), response)
	}
	stderr, shown := cmd.ErrOrStderr(), int64(-1)
	return gateway.RunStream(cmd.Context(), request, client.Stream{
		Stdout: cmd.OutOrStdout(), Stderr: stderr,
		Decided: func(decision client.Decision) { printViolations(stderr, "warning ", decision.Warnings) },
		Pulling: func(p client.Progress) {
			if tenths := 10 * p.Bytes / max(p.Total, 1); tenths > shown {
				shown = tenths
				fmt.Fprintf(stderr, "sallyport: pulling the image: %d%% of %.1f MiB\n", 10*tenths, float64(p.Total)/(1<<20))
			}
		},
	})
}

func (a *app) runRefused(cmd *cobra.Command, err error) error {
	if cmd.Context().Err() != nil {
		return exit{exitSignalBase + int(unix.SIGINT), errors.New("interrupted; the run is cancelled")}
	}
	problem, ok := errors.AsType[*client.Problem](err)
	if !ok {
		return err
	}
	if a.json {
		if err := printJSON(cmd.OutOrStdout(), problem); err != nil {
			return err
		}
	}
	if problem.Code != client.CodeDenied || problem.Decision == nil {
		return err
	}
	printDecision(cmd.ErrOrStderr(), *problem.Decision)
	return exit{code: exitDenied}
}

func exitFor(result client.Result) error {
	why := fmt.Errorf("%s: %s", result.Status, cmp.Or(result.Detail, "the program was stopped"))
	switch result.Status {
	case "exited":
		if result.ExitCode == nil || *result.ExitCode == 0 {
			return nil
		}
		return exit{code: *result.ExitCode}
	case "signaled":
		if result.Signal != nil {
			return exit{exitSignalBase + int(unix.SignalNum(*result.Signal)), why}
		}
	case "timeout", "cpu_limit", "out_of_memory", "output_limit":
		return exit{exitLimit, why}
	}
	return exit{exitGatewayError, why}
}

// saveFiles writes collected files below dir. Their names come from the sandbox, and cannot lead out of it.
func saveFiles(dir string, files []client.File) error {
	if len(files) == 0 {
		return nil
	}
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	for _, file := range files {
		content, err := client.Decode(file.Content, file.Encoding)
		if err == nil {
			err = root.MkdirAll(filepath.Dir(file.Path), 0o755)
		}
		if err == nil {
			err = root.WriteFile(file.Path, content, 0o644)
		}
		if err != nil {
			return fmt.Errorf("saving a collected file: %w", err)
		}
	}
	return nil
}
