package cli

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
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

// runFlags holds the flags from which a request is built.
type runFlags struct {
	base       client.Request
	env, files []string
	isolation  string
	cpus       float64
	pids       int64
	noStdin    bool
	out        string
}

func (f *runFlags) bind(cmd *cobra.Command) {
	flags, r := cmd.Flags(), &f.base
	flags.StringVar(&r.Language, "language", "", "language of FILE (default: from its extension or its #! line)")
	flags.StringVar(&r.Image, "image", "", "a signed image (default: the gateway's)")
	flags.StringVar(&r.Profile, "profile", "", "default, standard or build")
	flags.StringVar(&f.isolation, "isolation", "", "container, gvisor or microvm")
	flags.StringArrayVarP(&f.env, "env", "e", nil, "NAME=VALUE, or NAME to pass on this shell's value; may be repeated")
	flags.StringArrayVar(&f.files, "file", nil, "a local file to place in the workspace; may be repeated")
	flags.StringArrayVar(&r.Collect, "collect", nil, "a pattern of workspace files to bring back; may be repeated")
	flags.StringVar(&f.out, "out", "out", "folder for collected files")
	flags.StringArrayVar(&r.Egress, "egress", nil, "HOST:PORT to reach through the gateway; may be repeated")
	flags.StringArrayVar(&r.Caches, "cache", nil, "a package cache to mount; may be repeated")
	flags.StringVar((*string)(&r.Limits.Memory), "memory", "", "memory limit, such as 128MiB")
	flags.Float64Var(&f.cpus, "cpus", 0, "share of CPUs, such as 0.5")
	flags.Int64Var(&f.pids, "pids", 0, "limit on processes and threads")
	flags.StringVar(&r.Limits.CPUTime, "cpu-time", "", "CPU time limit, such as 2s")
	flags.StringVar(&r.Limits.Timeout, "timeout", "", "wall time limit, such as 30s")
	flags.BoolVarP(&f.noStdin, "no-stdin", "n", false, "do not read standard input")
}

func (f *runFlags) request(cmd *cobra.Command, args []string) (client.Request, error) {
	r := f.base
	switch dash := cmd.ArgsLenAtDash(); {
	case dash == 0 && len(args) > 0:
		r.Command = args
	case dash == -1 && len(args) == 1:
		if err := readCode(cmd, &r, args[0]); err != nil {
			return r, err
		}
	default:
		return r, errors.New(`name one file, or a command after "--"`)
	}
	if f.isolation != "" {
		r.Container.Isolation = &f.isolation
	}
	if cmd.Flags().Changed("cpus") {
		r.Limits.CPUs = &f.cpus
	}
	if cmd.Flags().Changed("pids") {
		r.Limits.PIDs = &f.pids
	}
	r.Env = map[string]string{}
	for _, pair := range f.env {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			if value, ok = os.LookupEnv(name); !ok {
				return r, fmt.Errorf("--env %s: this shell has no such variable; write NAME=VALUE", name)
			}
		}
		r.Env[name] = value
	}
	err := f.attach(cmd, &r)
	return r, err
}

// attach adds the files and standard input.
func (f *runFlags) attach(cmd *cobra.Command, r *client.Request) error {
	for _, name := range f.files {
		content, err := readInput(cmd, name)
		if err != nil {
			return err
		}
		file := client.File{Path: filepath.ToSlash(filepath.Clean(name))}
		if !filepath.IsLocal(name) {
			file.Path = filepath.Base(name)
		}
		file.Content, file.Encoding = client.Encode(content)
		r.Files = append(r.Files, file)
	}
	if info, err := os.Stdin.Stat(); f.noStdin || err != nil || info.Mode()&os.ModeCharDevice != 0 {
		return nil
	}
	stdin, err := readInput(cmd, "-")
	r.Stdin, r.StdinEncoding = client.Encode(stdin)
	return err
}

func readCode(cmd *cobra.Command, r *client.Request, name string) error {
	code, err := readInput(cmd, name)
	if err != nil {
		return err
	}
	if !utf8.Valid(code) {
		return fmt.Errorf("%s is not UTF-8; save it as UTF-8, or send it with --file and run it with a command", name)
	}
	r.Code = cmp.Or(string(code), "\n")
	if r.Language = cmp.Or(r.Language, languageOf(name, code)); r.Language == "" {
		return fmt.Errorf("the language of %s is not clear from its name; give it with --language", name)
	}
	return nil
}

func languageOf(name string, code []byte) string {
	switch strings.ToLower(filepath.Ext(name)) {
	case ".py":
		return "python"
	case ".sh":
		return "shell"
	case ".js", ".cjs":
		return "javascript"
	}
	line, _, _ := bytes.Cut(textfile.Decode(code), []byte("\n"))
	switch first := string(bytes.TrimSpace(line)); {
	case !strings.HasPrefix(first, "#!"):
	case strings.Contains(first, "python"):
		return "python"
	case strings.Contains(first, "node"):
		return "javascript"
	case strings.HasSuffix(first, "/sh"), strings.HasSuffix(first, " sh"):
		return "shell"
	}
	return ""
}
