package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// transfer is one copy between this machine and a sandbox. A local name of "-" is standard input or output.
type transfer struct {
	cmd                    *cobra.Command
	gateway                *client.Client
	sandbox, local, remote string
}

func (a *app) putCommand() *cobra.Command {
	var mode string
	var isTar bool
	cmd := &cobra.Command{
		Use:   "put SANDBOX LOCAL [REMOTE]",
		Short: "Copy a file or a folder into a sandbox",
		Long: "Copy a file, or what a folder holds, into a sandbox. LOCAL may be - for standard input. REMOTE is absolute,\n" +
			"or relative to the workspace, and by default has LOCAL's name. A file goes into a REMOTE that ends in /.",
		Example: "  sallyport sandbox put $box data.csv\n  sallyport sandbox put $box . repo\n  git archive HEAD | sallyport sandbox put --tar $box - repo",
		Args:    arguments(2, 1),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			bits, err := strconv.ParseUint(cmp.Or(mode, "0"), 8, 9)
			if err != nil || bits == 0 && mode != "" {
				return fmt.Errorf("--mode %s: write permission bits in octal, from 0001 to 0777", mode)
			}
			return transfer{cmd, gateway.Client, args[0], args[1], optional(args[2:])}.put(fs.FileMode(bits), isTar)
		}),
	}
	cmd.Flags().StringVar(&mode, "mode", "", "permission bits of a file, such as 0755 (default: those of LOCAL)")
	cmd.Flags().BoolVar(&isTar, "tar", false, "LOCAL is a tar archive, to unpack into the folder REMOTE (default: the workspace)")
	cmd.MarkFlagsMutuallyExclusive("mode", "tar")
	return cmd
}

func (t transfer) put(mode fs.FileMode, isTar bool) error {
	ctx, source := t.cmd.Context(), os.Stdin
	if t.local != "-" {
		file, err := os.Open(t.local)
		if err != nil {
			return err
		}
		defer file.Close()
		source = file
	}
	info, err := source.Stat()
	if err != nil {
		return err
	}
	intoFolder := t.remote == "" || strings.HasSuffix(t.remote, "/") || path.Base(t.remote) == "."
	switch {
	case info.IsDir() && mode != 0:
		return fmt.Errorf("%s is a folder, whose files keep their own modes; leave out --mode", t.local)
	case info.IsDir():
		archive := packFolder(t.local, t.skipped)
		defer archive.Close()
		return t.gateway.PutArchive(ctx, t.sandbox, sandboxPath(cmp.Or(t.remote, baseName(t.local))), archive)
	case isTar:
		return t.gateway.PutArchive(ctx, t.sandbox, sandboxPath(t.remote), interruptible(ctx, source))
	case intoFolder && t.local == "-":
		return errors.New("standard input has no name; give REMOTE as the path of a file")
	case intoFolder:
		t.remote = path.Join(t.remote, baseName(t.local))
	}
	if t.local != "-" && info.Mode().IsRegular() {
		mode = cmp.Or(mode, info.Mode().Perm())
	}
	return t.gateway.PutFileMode(ctx, t.sandbox, sandboxPath(t.remote), mode, interruptible(ctx, source))
}

// baseName is the last part of a path, or "." if that is no name.
func baseName(name string) string {
	if base := path.Base(name); filepath.IsLocal(base) {
		return base
	}
	return "."
}

func (t transfer) skipped(name string) {
	note(t.cmd.ErrOrStderr(), "left out %s, which is not a file, a folder or a link", printable(name))
}

func (a *app) getCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "get SANDBOX REMOTE [LOCAL]",
		Short: "Copy a file or a folder out of a sandbox",
		Long: "Copy a file, or what a folder holds, out of a sandbox. LOCAL has REMOTE's name by default, and a file goes\n" +
			"into a LOCAL that is a folder. With - a file goes to standard output, and a folder does as a tar archive.\n" +
			"Nothing is written outside LOCAL. Owners, set-id bits, extended attributes and devices are not copied.",
		Example: "  sallyport sandbox get $box out/report.pdf\n  sallyport sandbox get $box /etc/hosts -\n  sallyport sandbox get $box repo ./repo",
		Args:    arguments(2, 1),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			remote := sandboxPath(args[1])
			return transfer{cmd, gateway.Client, args[0], optional(args[2:]), remote}.get()
		}),
	}
}

func (t transfer) get() error {
	entry, err := t.gateway.StatFile(t.cmd.Context(), t.sandbox, t.remote)
	if err != nil {
		return err
	}
	open, save := t.gateway.GetFile, func(content io.Reader) error { return t.saveFile(content, entry) }
	if entry.Type == "folder" {
		open, save = t.gateway.GetArchive, t.saveFolder
	}
	content, err := open(t.cmd.Context(), t.sandbox, t.remote)
	if err != nil {
		return err
	}
	defer content.Close()
	if t.local != "-" {
		return save(content)
	}
	_, err = io.Copy(t.cmd.OutOrStdout(), content)
	return err
}

// refuseLink keeps a link that an earlier download left from leading this one elsewhere.
func refuseLink(name string) error {
	if info, err := os.Lstat(name); err == nil && !info.IsDir() && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is a link or a special file; name another place, or - for standard output", name)
	}
	return nil
}

func (t transfer) saveFolder(archive io.Reader) error {
	if t.local == "" && baseName(t.remote) == "." {
		return fmt.Errorf("%s has no name of its own; give LOCAL", t.remote)
	}
	folder := cmp.Or(t.local, baseName(t.remote))
	if err := refuseLink(folder); err != nil {
		return err
	}
	return unpackFolder(archive, folder, t.skipped)
}

// saveFile makes the file appear whole or not at all.
func (t transfer) saveFile(content io.Reader, entry client.Entry) error {
	name := t.local
	if info, err := os.Lstat(name); name == "" || strings.HasSuffix(name, "/") || err == nil && info.IsDir() {
		name = filepath.Join(name, baseName(t.remote))
	}
	if err := errors.Join(refuseLink(name), os.MkdirAll(filepath.Dir(name), 0o755)); err != nil {
		return err
	}
	mode := fs.FileMode(0o644)
	if bits, err := strconv.ParseUint(string(entry.Mode), 8, 32); err == nil && entry.Type == "file" {
		mode = fs.FileMode(bits)&downloadedBits | 0o600
	}
	file, err := renameio.NewPendingFile(name, renameio.WithTempDir(filepath.Dir(name)), renameio.WithPermissions(mode))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	if _, err := io.Copy(file, content); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
