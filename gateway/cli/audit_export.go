package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/export"
)

func (a *app) auditExport() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export [ID] --format opa|ocsf|csv|evidence", Short: "Write out the log, or the records that match; this is recorded", Args: cobra.MaximumNArgs(1),
	}
	format := cmd.Flags().String("format", "", "opa, ocsf, csv, or evidence, which audit verify checks on any machine")
	output := cmd.Flags().StringP("output", "o", "-", "the `file` to write; it appears only when it is complete")
	checkpoints := cmd.Flags().StringArray("checkpoint", nil, "a `file` with an earlier checkpoint or receipt that evidence for a part is to be verified against; may be repeated")
	_ = cmd.MarkFlagRequired("format") // the flag exists
	query, progress := auditQueryFlags(cmd), newAuditProgress(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		defer progress.clear()
		f, err := audit.ParseFilter(query, time.Now())
		if err = cmp.Or(err, export.CheckQuery(*format, query)); err != nil {
			return err
		}
		if f.ID = strings.TrimSpace(optional(args)); len(args) > 0 && f.ID == "" {
			return errors.New("the id is empty; leave it out to export every record")
		}
		if f.CheckpointSizes, err = checkpointSizes(*checkpoints); err != nil {
			return err
		}
		write := func(w io.Writer) error { return a.exportLog(cmd.Context(), w, *format, f, progress) }
		if *output != "-" {
			return writeFileAtomically(*output, write)
		}
		if term.IsTerminal(int(os.Stdout.Fd())) {
			if strings.EqualFold(*format, "evidence") {
				return errors.New("evidence is compressed; name a file with --output")
			}
			progress.shown = false
		}
		return write(cmd.OutOrStdout())
	}
	return cmd
}

func checkpointSizes(paths []string) (sizes []int64, err error) {
	for _, path := range paths {
		var one audit.Trust
		if err := withProofFile(path, func(data []byte) error { return addProof(&one, data) }); err != nil {
			return nil, err
		}
		sizes = append(sizes, one.Witnessed())
	}
	return sizes, nil
}

func (a *app) exportLog(ctx context.Context, w io.Writer, format string, f audit.Filter, progress *auditProgress) error {
	if a.url == "" {
		local, err := a.state()
		if err != nil {
			return err
		}
		return local.AuditExport(ctx, w, format, f, progress.records)
	}
	export, err := a.download(ctx, format, f)
	if err != nil {
		return err
	}
	defer export.Close()
	if _, err := io.Copy(io.MultiWriter(w, progress), export); err != nil {
		return fmt.Errorf("the export is incomplete: %w", err)
	}
	return nil
}

func (a *app) download(ctx context.Context, format string, f audit.Filter) (io.ReadCloser, error) {
	remote, err := a.client()
	if err != nil {
		return nil, err
	}
	return remote.AuditExport(ctx, format, f)
}

// writeFileAtomically leaves an earlier file as it was unless write succeeds. Only the user can read the new one.
func writeFileAtomically(path string, write func(io.Writer) error) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a plain file; name one, or leave --output out and redirect", path)
	}
	file, err := renameio.TempFile(filepath.Dir(path), path)
	if err != nil {
		return fmt.Errorf("cannot write %s: %w", path, errors.Unwrap(err))
	}
	defer file.Cleanup() //nolint:errcheck // it only acts after a failure, which is the error to report
	if err := write(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
