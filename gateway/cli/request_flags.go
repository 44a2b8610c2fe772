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

// requestFlags holds the flags from which a request is built. Each command binds the groups that apply to it.
type requestFlags struct {
	base       client.Request
	env, files []string
	isolation  string
	cpus       float64
	pids       int64
	noStdin    bool
	out        string
}

// bindContainer binds what is fixed when a container starts.
func (f *requestFlags) bindContainer(cmd *cobra.Command) {
	flags, r := cmd.Flags(), &f.base
	flags.StringVar(&r.Image, "image", "", "a signed image (default: the gateway's)")
	flags.StringVar(&r.Profile, "profile", "", "default, standard, build or workspace")
	flags.StringVar(&f.isolation, "isolation", "", "container, gvisor or microvm")
	flags.StringArrayVar(&r.Egress, "egress", nil, "HOST:PORT to reach through the gateway; may be repeated")
	flags.StringArrayVar(&r.Secrets, "secret", nil, "a secret that the program may use and cannot read; may be repeated")
	flags.StringArrayVar(&r.Caches, "cache", nil, "a package cache to mount; may be repeated")
	flags.StringVar((*string)(&r.Limits.Memory), "memory", "", "memory limit, such as 128MiB")
	flags.StringVar((*string)(&r.Limits.Disk), "disk", "", "size of the disk, in a profile that has one, such as 2GiB")
	flags.Float64Var(&f.cpus, "cpus", 0, "share of CPUs, such as 0.5")
	flags.Int64Var(&f.pids, "pids", 0, "limit on processes and threads")
}

// bindDefaults binds what a program may set, and a sandbox may set for all its programs.
func (f *requestFlags) bindDefaults(cmd *cobra.Command) {
	flags, r := cmd.Flags(), &f.base
	flags.StringArrayVarP(&f.env, "env", "e", nil, "NAME=VALUE, or NAME to pass on this shell's value; may be repeated")
	flags.StringVar(&r.Limits.CPUTime, "cpu-time", "", "CPU time limit of a program, such as 2s")
	flags.StringVar(&r.Limits.Timeout, "timeout", "", "wall time limit of a program, such as 30s")
}

func (f *requestFlags) bindFiles(cmd *cobra.Command) {
	cmd.Flags().StringArrayVar(&f.files, "file", nil, "a local file to place in the workspace; may be repeated")
}

// bindProgram binds what belongs to one program.
func (f *requestFlags) bindProgram(cmd *cobra.Command) {
	flags, r := cmd.Flags(), &f.base
	flags.StringVar(&r.Language, "language", "", "language of FILE (default: from its extension or its #! line)")
	flags.StringVar(&r.Cwd, "cwd", "", "working folder: absolute, or relative to the workspace")
	flags.StringVar(&r.User, "user", "", "USER or USER:GROUP to run as, in a profile that has root")
	flags.StringArrayVar(&r.Collect, "collect", nil, "a pattern of workspace files to bring back; may be repeated")
	flags.StringVar(&f.out, "out", "out", "folder for collected files")
	flags.BoolVarP(&f.noStdin, "no-stdin", "n", false, "do not read standard input")
}

// request builds a request that has no program yet.
func (f *requestFlags) request(cmd *cobra.Command) (client.Request, error) {
	r := f.base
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
	for _, name := range f.files {
		file, err := readFile(cmd, name)
		if err != nil {
			return r, err
		}
		r.Files = append(r.Files, file)
	}
	return r, nil
}

// programRequest builds a request to run args, with standard input. They are one file, or a command if dash, the index of "--", is 0.
func (f *requestFlags) programRequest(cmd *cobra.Command, args []string, dash int) (client.Request, error) {
	r, err := f.request(cmd)
	switch {
	case err != nil:
	case dash == 0 && len(args) > 0:
		r.Command = args
	case dash < 0 && len(args) == 1:
		err = readProgram(cmd, &r, args[0])
	default:
		err = errors.New(`name one file, or a command after "--"`)
	}
	if info, statErr := os.Stdin.Stat(); err != nil || f.noStdin || statErr != nil || info.Mode()&os.ModeCharDevice != 0 {
		return r, err
	}
	stdin, err := readInput(cmd, "-")
	r.Stdin, r.StdinEncoding = client.Encode(stdin)
	return r, err
}

// readFile reads a file for the workspace. One that is executable here is so there.
func readFile(cmd *cobra.Command, name string) (client.File, error) {
	content, err := readInput(cmd, name)
	file := client.File{Path: filepath.ToSlash(filepath.Clean(name))}
	if !filepath.IsLocal(name) {
		file.Path = filepath.Base(name)
	}
	if info, err := os.Stat(name); err == nil && info.Mode()&0o100 != 0 {
		file.Mode = client.ModeOf(0o755)
	}
	file.Content, file.Encoding = client.Encode(content)
	return file, err
}

// readCode reads a source file, or standard input for "-". An empty one is an empty program.
func readCode(cmd *cobra.Command, name string) (string, error) {
	code, err := readInput(cmd, name)
	if err == nil && !utf8.Valid(code) {
		err = fmt.Errorf("%s is not UTF-8; save it as UTF-8, or send it with --file and run it with a command", name)
	}
	return cmp.Or(string(code), "\n"), err
}

func readProgram(cmd *cobra.Command, r *client.Request, name string) (err error) {
	if r.Code, err = readCode(cmd, name); err != nil {
		return err
	}
	if r.Language = cmp.Or(r.Language, languageOf(name, []byte(r.Code))); r.Language == "" {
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
