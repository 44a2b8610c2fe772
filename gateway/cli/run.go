package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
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

// programExitCodes is in the help of each command that [passesExitCode] marks.
const programExitCodes = "Exits with the program's code, 124 on a limit, 125 on a gateway error, and 126 when denied."

// passesExitCode is the annotation of a command that exits with a program's code, and so with 125 on any error of its own.
const passesExitCode = "passes-exit-code"

func (a *app) runCommand() *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "run FILE | -- COMMAND...",
		Short: "Run a file or a command in a fresh sandbox",
		Long: "Run a file or a command in a fresh sandbox. Output passes through, and standard input is sent\n" +
			"when it is a pipe or a file.\n" + programExitCodes,
		Example:     "  sallyport run job.py\n  sallyport run --profile standard --file in.csv --collect 'out/*.png' plot.py\n  sallyport run -- sh -c 'echo hello'",
		Annotations: map[string]string{passesExitCode: "true"},
		RunE: with(a.client, func(cmd *cobra.Command, args []string, gateway *client.Client) error {
			request, err := flags.programRequest(cmd, args, cmd.ArgsLenAtDash())
			if err != nil {
				return err
			}
			var response client.Response
			if a.json {
				response, err = gateway.Run(cmd.Context(), request)
			} else {
				response, err = gateway.RunStream(cmd.Context(), request, passThrough(cmd))
			}
			if err != nil {
				return a.refused(cmd, err, "interrupted; the run is cancelled")
			}
			return a.finish(cmd, response, flags.out)
		}),
	}
	flags.bindContainer(cmd)
	flags.bindDefaults(cmd)
	flags.bindFiles(cmd)
	flags.bindProgram(cmd)
	return cmd
}

// passThrough prints a program's output as it comes.
func passThrough(cmd *cobra.Command) client.Stream {
	stderr, shown := cmd.ErrOrStderr(), int64(-1)
	return client.Stream{
		Stdout: cmd.OutOrStdout(), Stderr: stderr,
		Decided: func(decision client.Decision) { printViolations(stderr, "warning ", decision.Warnings) },
		Pulling: func(p client.Progress) {
			if tenths := 10 * p.Bytes / max(p.Total, 1); tenths > shown {
				shown = tenths
				note(stderr, "pulling the image: %d%% of %.1f MiB", 10*tenths, float64(p.Total)/(1<<20))
			}
		},
	}
}

// finish ends a command whose program has ended. It prints the whole answer with --json, and saves collected files below out.
func (a *app) finish(cmd *cobra.Command, response client.Response, out string) error {
	if response.Result == nil {
		return errors.New("the gateway's answer has no result")
	}
	if a.json {
		if err := printJSON(cmd.OutOrStdout(), response); err != nil {
			return err
		}
	}
	if err := saveFiles(out, response.Result.Files); err != nil {
		return err
	}
	noteCut(cmd.ErrOrStderr(), "standard output", response.Result.StdoutCut)
	noteCut(cmd.ErrOrStderr(), "standard error", response.Result.StderrCut)
	return exitFor(*response.Result)
}

func noteCut(w io.Writer, stream string, cut *client.Cut) {
	if cut != nil {
		note(w, "%s was cut: %d of its %d bytes were left out", stream, cut.OmittedBytes, cut.SizeBytes)
	}
}

// refused prints why a call failed, and chooses the exit code of a denial or an interruption.
func (a *app) refused(cmd *cobra.Command, err error, interrupted string) error {
	if _, chosen := errors.AsType[exit](err); chosen || err == nil {
		return err
	}
	if cmd.Context().Err() != nil {
		return exit{exitSignalBase + int(unix.SIGINT), errors.New(interrupted)}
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
		var end exit
		if result.ExitCode != nil {
			end.code = *result.ExitCode
		}
		if result.Detail != "" {
			end.err = errors.New(result.Detail)
		}
		return end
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
