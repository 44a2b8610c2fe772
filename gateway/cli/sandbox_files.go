package cli

import (
	"errors"
	"fmt"
	"io"
	"path"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/runner"
)

func (a *app) lsCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "ls SANDBOX [FOLDER]",
		Short: "List a folder; by default the workspace",
		Args:  arguments(1, 1),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			entries, err := gateway.ListFiles(cmd.Context(), args[0], sandboxPath(optional(args[1:])))
			return a.printResult(cmd, client.EntryList{Entries: entries}, err, func(w io.Writer) { printEntries(w, path.Base, entries...) })
		}),
	}
}

func (a *app) statCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "stat SANDBOX PATH",
		Short: "Describe a file, a folder or a link",
		Args:  arguments(2, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			entry, err := gateway.StatFile(cmd.Context(), args[0], sandboxPath(args[1]))
			return a.printResult(cmd, entry, err, func(w io.Writer) { printEntries(w, path.Clean, entry) })
		}),
	}
}

// sandboxPath spells the workspace itself in full, since a proxy may drop "." from a URL.
func sandboxPath(name string) string {
	if path.Clean(name) == "." {
		return runner.Workspace
	}
	return path.Clean(name)
}

func printEntries(w io.Writer, shorten func(string) string, entries ...client.Entry) {
	fmt.Fprintln(w, "TYPE\tMODE\tSIZE\tMODIFIED\tNAME")
	for _, e := range entries {
		name := withTarget(shorten(decodeName(e.Path, e.Encoding)), decodeName(e.Link, e.Encoding))
		printRow(w, e.Type, string(e.Mode), strconv.FormatInt(e.SizeBytes, 10), e.Modified.Format(time.RFC3339), name)
	}
}

// decodeName returns the bytes of a name, or the name as it came if it cannot be decoded.
func decodeName(name, encoding string) string {
	if decoded, err := client.Decode(name, encoding); err == nil {
		return string(decoded)
	}
	return name
}

func withTarget(name, link string) string {
	if link == "" {
		return name
	}
	return name + " -> " + link
}

func (a *app) mvCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "mv SANDBOX FROM TO",
		Short: "Rename a file, a folder or a link; TO is its new path",
		Args:  arguments(3, 0),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			return gateway.MoveFile(cmd.Context(), args[0], args[1], args[2])
		}),
	}
}

func (a *app) rmCommand() *cobra.Command {
	var recursive bool
	cmd := &cobra.Command{
		Use:   "rm SANDBOX PATH...",
		Short: "Remove files, links and empty folders",
		Args:  arguments(2, -1),
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			return a.removeEach(cmd, args[1:], func(name string) error {
				if name == "" { // such as an unset variable, which must not stand for the workspace
					return errors.New("the path is empty")
				}
				return gateway.DeleteFile(cmd.Context(), args[0], name, recursive)
			})
		}),
	}
	cmd.Flags().BoolVarP(&recursive, "recursive", "r", false, "remove folders with all that they hold")
	return cmd
}
