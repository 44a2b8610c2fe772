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

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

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
