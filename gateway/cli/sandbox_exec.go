package cli

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// execFlags adds to a program's flags the ways in which it can be attached.
type execFlags struct {
	requestFlags
	interactive bool
}

func (a *app) execCommand() *cobra.Command {
	var flags execFlags
	cmd := &cobra.Command{
		Use:   "exec SANDBOX (FILE | -- COMMAND...)",
		Short: "Run a file or a command in a sandbox",
		Long: "Run a file or a command in a sandbox. Output passes through. Standard input is sent whole, up to\n" +
			"1 MiB, when it is a pipe or a file; -i and -t send it as it comes. Ctrl-C stops the program. With -i\n" +
			"the first one is passed on as SIGINT, and with -t it is a key like any other. The time limit holds\n" +
			"for a terminal too, and not for --background unless --timeout is given.\n" + programExitCodes,
		Example: "  sallyport sandbox exec $box --cwd repo -- make test\n  sallyport sandbox exec -t --timeout 5m $box -- bash\n" +
			"  sallyport sandbox exec --background $box -- python3 -m http.server 3000",
		Args:        arguments(2, -1),
		Annotations: map[string]string{passesExitCode: "true"},
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			request, err := flags.execRequest(cmd, args, a.json)
			if err != nil {
				return err
			}
			var response client.Response
			switch {
			case request.Background, a.json && !flags.interactive:
				response, err = gateway.Exec(cmd.Context(), args[0], request)
			case request.StreamStdin != nil:
				response, err = a.attach(cmd, gateway.Client, args[0], request)
			default:
				response, err = gateway.ExecStream(cmd.Context(), args[0], request, passThrough(cmd))
			}
			gateway.noteResumed(response.Resumed)
			if request.Background {
				return a.printCreated(cmd, response, err)
			}
			if err != nil {
				return a.refused(cmd, err, "interrupted; the program is stopped")
			}
			return a.finish(cmd, response, flags.out)
		}),
	}
	flags.bindDefaults(cmd)
	flags.bindFiles(cmd)
	flags.bindProgram(cmd)
	cmd.Flags().BoolVarP(&flags.interactive, "interactive", "i", false, "send standard input as it comes")
	cmd.Flags().BoolVarP(&flags.base.TTY, "tty", "t", false, "give the program a terminal, joined to this one")
	cmd.Flags().BoolVarP(&flags.base.Background, "background", "d", false, "print the process's id, and leave it running")
	cmd.MarkFlagsMutuallyExclusive("interactive", "no-stdin")
	return cmd
}

// execRequest builds the request from args, of which the first is the sandbox.
func (f *execFlags) execRequest(cmd *cobra.Command, args []string, asJSON bool) (client.Request, error) {
	background, tty := f.base.Background, f.base.TTY
	attached := !background && (f.interactive || tty)
	switch {
	case cmd.ArgsLenAtDash() == 0:
		return client.Request{}, errors.New(`name the sandbox before "--"`)
	case background && f.interactive:
		return client.Request{}, errors.New(`--background leaves at once, so it cannot take -i; send input with "sallyport sandbox input"`)
	case background && len(f.base.Collect) > 0:
		return client.Request{}, errors.New(`--background leaves at once, so it cannot take --collect; fetch files with "sallyport sandbox get"`)
	case attached && tty && (asJSON || f.noStdin):
		return client.Request{}, errors.New("-t joins the program to this terminal, so it cannot take --json or --no-stdin")
	}
	if attached {
		f.base.StreamStdin = new(true)
	}
	f.noStdin = f.noStdin || attached || background
	request, err := f.programRequest(cmd, args[1:], cmd.ArgsLenAtDash()-1)
	if errors.Is(err, errInputTooLarge) {
		err = fmt.Errorf(`%w; stream input with -i, and send files with "sallyport sandbox put"`, err)
	}
	return request, err
}
