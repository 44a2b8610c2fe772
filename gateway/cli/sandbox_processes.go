package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

const (
	// inputChunkBytes fits in a request however it is encoded.
	inputChunkBytes = maxRequestBytes / 4
	// followWait is how long one call waits for more output.
	followWait = 20 * time.Second
)

// process names a process in a sandbox.
type process struct {
	gateway     *client.Client
	sandbox, id string
}

// send passes on what source yields as it comes, and with end then closes the process's input.
func (p process) send(ctx context.Context, source io.Reader, end bool) error {
	source, chunk := interruptible(ctx, source), make([]byte, inputChunkBytes)
	for {
		n, err := source.Read(chunk)
		last := errors.Is(err, io.EOF)
		if err != nil && !last {
			return err
		}
		if n > 0 || last && end {
			if err := p.gateway.SendInput(ctx, p.sandbox, p.id, chunk[:n], last && end); err != nil {
				return err
			}
		}
		if last {
			return nil
		}
	}
}

// interruptible returns a reader that fails when ctx ends, even while source blocks.
func interruptible(ctx context.Context, source io.Reader) io.Reader {
	reader, writer := io.Pipe()
	context.AfterFunc(ctx, func() { writer.CloseWithError(ctx.Err()) })
	go func() {
		// Without its WriteTo method, a file is read in chunks of this size.
		_, err := io.CopyBuffer(writer, struct{ io.Reader }{source}, make([]byte, inputChunkBytes))
		writer.CloseWithError(err)
	}()
	return reader
}

// hasCode reports whether err is a problem with one of the codes.
func hasCode(err error, codes ...string) bool {
	problem, ok := errors.AsType[*client.Problem](err)
	return ok && slices.Contains(codes, problem.Code)
}

func (a *app) processesCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "processes SANDBOX",
		Short: "List the programs that were started with --background, -i or -t",
		Args:  arguments(1, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			list, err := gateway.Processes(cmd.Context(), args[0])
			return a.printResult(cmd, client.ProcessList{Processes: list}, err, func(w io.Writer) {
				fmt.Fprintln(w, "ID\tSTATE\tSTARTED\tCOMMAND")
				for _, p := range list {
					printRow(w, p.ID, processState(p), p.StartedAt.Format(time.RFC3339), strings.Join(p.Command, " "))
				}
			})
		}),
	}
}

func processState(p client.Process) string {
	switch {
	case p.Result == nil:
		return p.State
	case p.Result.ExitCode != nil:
		return fmt.Sprintf("%s %d", p.Result.Status, *p.Result.ExitCode)
	case p.Result.Signal != nil:
		return p.Result.Status + " " + *p.Result.Signal
	}
	return p.Result.Status
}

func (a *app) outputCommand() *cobra.Command {
	var offset int64
	var follow bool
	cmd := &cobra.Command{
		Use:   "output SANDBOX PROCESS",
		Short: "Print a process's output",
		Long: "Print a process's output. An offset counts the bytes of both streams together. --json prints each\n" +
			"part as an object, whose next_offset is the --offset to go on from.",
		Args: arguments(2, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			var wait time.Duration
			if follow {
				wait = followWait
			}
			for {
				part, err := gateway.ProcessOutput(cmd.Context(), args[0], args[1], offset, wait)
				if err == nil {
					err = a.printOutput(cmd, part, offset)
				}
				if caughtUp := a.json || part.NextOffset <= offset; err != nil || part.Complete || caughtUp && !follow {
					return err
				}
				offset = part.NextOffset
			}
		}),
	}
	cmd.Flags().Int64Var(&offset, "offset", 0, "the byte to start at")
	cmd.Flags().BoolVarP(&follow, "follow", "f", false, "go on until the process has ended")
	return cmd
}

func (a *app) printOutput(cmd *cobra.Command, part client.ProcessOutput, asked int64) error {
	if part.Offset > asked {
		note(cmd.ErrOrStderr(), "the output was cut: %d bytes before offset %d are no longer kept", part.Offset-asked, part.Offset)
	}
	if a.json {
		return printJSON(cmd.OutOrStdout(), part)
	}
	write := func(w io.Writer, text, encoding string) error {
		data, err := client.Decode(text, encoding)
		if err == nil {
			_, err = w.Write(data)
		}
		return err
	}
	return errors.Join(write(cmd.OutOrStdout(), part.Stdout, part.StdoutEncoding), write(cmd.ErrOrStderr(), part.Stderr, part.StderrEncoding))
}

func (a *app) inputCommand() *cobra.Command {
	var end bool
	cmd := &cobra.Command{
		Use:   "input SANDBOX PROCESS [LINE]",
		Short: "Send a process a line, or else standard input",
		Args:  arguments(2, 1),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			source := cmd.InOrStdin()
			if len(args) == 3 {
				source = strings.NewReader(args[2] + "\n")
			}
			return process{gateway.Client, args[0], args[1]}.send(cmd.Context(), source, end)
		}),
	}
	cmd.Flags().BoolVar(&end, "close", false, "end the process's input afterwards")
	return cmd
}

func (a *app) signalCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "signal SANDBOX PROCESS [SIGNAL]",
		Short: "Send a process a signal, by name or number; SIGTERM by default",
		Args:  arguments(2, 1),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			return gateway.SignalProcess(cmd.Context(), args[0], args[1], optional(args[2:]))
		}),
	}
}

func (a *app) waitCommand() *cobra.Command {
	return &cobra.Command{
		Use:         "wait SANDBOX PROCESS",
		Short:       "Wait for a process to end, and exit with its code",
		Long:        "Wait for a process to end. Ctrl-C leaves it running.\n" + programExitCodes,
		Args:        arguments(2, 0),
		Annotations: map[string]string{passesExitCode: "true"},
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			ended, err := gateway.WaitProcess(cmd.Context(), args[0], args[1])
			if err := a.printResult(cmd, client.ProcessReply{Process: ended}, err, func(io.Writer) {}); err != nil {
				return err
			}
			if ended.Result == nil {
				return errors.New("the gateway's answer has no result")
			}
			return exitFor(*ended.Result)
		}),
	}
}
