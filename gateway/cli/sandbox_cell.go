package cli

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

func (a *app) cellCommand() *cobra.Command {
	var flags requestFlags
	cmd := &cobra.Command{
		Use:   "cell SANDBOX [FILE | -c CODE]",
		Short: "Run Python in an interpreter that keeps its variables",
		Long: "Run Python in the sandbox's interpreter, which keeps its variables from one cell to the next. The code\n" +
			"comes from -c, from FILE, or else from standard input. Output passes through, and the text of each\n" +
			"result follows it. --out saves figures and tables.\n" + programExitCodes,
		Example:     "  sallyport sandbox cell $box -c 'x = 21'\n  sallyport sandbox cell $box -c 'x * 2'\n  sallyport sandbox cell $box --out figures plot.py",
		Args:        arguments(1, 1),
		Annotations: map[string]string{passesExitCode: "true"},
		RunE: a.onSandboxes(func(cmd *cobra.Command, args []string, gateway *sandboxClient) error {
			request, err := cellRequest(cmd, &flags, optional(args[1:]))
			if err != nil {
				return err
			}
			var response client.Response
			if a.json {
				response, err = gateway.Cell(cmd.Context(), args[0], request)
			} else {
				response, err = gateway.CellStream(cmd.Context(), args[0], request, passThrough(cmd))
			}
			gateway.noteResumed(response.Resumed)
			if err != nil {
				return a.refused(cmd, err, "interrupted; the cell is stopped")
			}
			if err := a.showResults(cmd, response, flags.out); err != nil {
				return err
			}
			return a.finish(cmd, response, flags.out)
		}),
	}
	flags.bindDefaults(cmd)
	flags.bindFiles(cmd)
	cmd.Flags().StringVarP(&flags.base.Code, "code", "c", "", "the code to run")
	cmd.Flags().StringVar(&flags.out, "out", "", "folder for figures and tables (default: they are not saved)")
	return cmd
}

func cellRequest(cmd *cobra.Command, flags *requestFlags, file string) (client.Request, error) {
	request, err := flags.request(cmd)
	switch inline := cmd.Flags().Changed("code"); {
	case err != nil:
	case inline && file != "":
		err = errors.New("give the code with -c or in a file, not both")
	case !inline:
		request.Code, err = readCode(cmd, cmp.Or(file, "-"))
	}
	// Python takes a byte order mark in a file, and not in a string.
	request.Code = cmp.Or(strings.TrimPrefix(request.Code, "\uFEFF"), "\n")
	return request, err
}

// showResults prints the text of each result, and saves its other forms below out.
func (a *app) showResults(cmd *cobra.Command, response client.Response, out string) error {
	if response.Result == nil {
		return nil
	}
	var files []client.File
	for i, forms := range response.Result.Results {
		if text, ok := forms["text/plain"]; ok && !a.json {
			fmt.Fprintln(cmd.OutOrStdout(), printableLines(text))
		}
		for _, mime := range slices.Sorted(maps.Keys(forms)) {
			if extension, encoding := resultFile(mime); extension != "" {
				// The decision's id keeps the figures of one cell from replacing those of another.
				name := fmt.Sprintf("%s-%d%s", response.Decision.ID, i+1, extension)
				files = append(files, client.File{Path: name, Content: forms[mime], Encoding: encoding})
			}
		}
	}
	if out == "" {
		if !a.json && slices.ContainsFunc(files, func(file client.File) bool { return file.Encoding == client.EncodingBase64 }) {
			note(cmd.ErrOrStderr(), "the cell showed a figure; --out FOLDER saves figures")
		}
		return nil
	}
	if err := saveFiles(out, files); err != nil {
		return err
	}
	for _, file := range files {
		note(cmd.ErrOrStderr(), "saved %s", filepath.Join(out, file.Path))
	}
	return nil
}

// resultFile says how a result of a MIME type is saved. The extension is empty if it is not.
func resultFile(mime string) (extension, encoding string) {
	switch _, subtype, _ := strings.Cut(mime, "/"); mime {
	case "image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf":
		return "." + subtype, client.EncodingBase64
	case "text/html", "text/csv", "application/json":
		return "." + subtype, client.EncodingUTF8
	case "image/svg+xml":
		return ".svg", client.EncodingUTF8
	case "text/markdown":
		return ".md", client.EncodingUTF8
	case "text/latex":
		return ".tex", client.EncodingUTF8
	}
	return "", ""
}
