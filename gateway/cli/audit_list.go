package cli

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

const auditFollowInterval = 500 * time.Millisecond

func (a *app) auditList() *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List records, newest first", Args: cobra.NoArgs}
	follow := cmd.Flags().BoolP("follow", "f", false, "list oldest first and keep printing new records; with --json, one record a line")
	filter := auditFilterFlags(cmd,
		[2]string{"limit", "the `number` of records on a page, up to 1000 (default 50)"},
		[2]string{"order", "the `order`: newest or oldest first"},
		[2]string{"cursor", "continue from the `cursor` that an earlier page gave"},
	)
	cmd.RunE = with(a.auditLog, func(cmd *cobra.Command, _ []string, log auditLog) error {
		f, err := filter()
		if err != nil {
			return err
		}
		if *follow {
			return a.followRecords(cmd, log, f)
		}
		page, err := log.AuditRecords(cmd.Context(), f)
		if err != nil {
			return err
		}
		if page.Next != "" && !a.json {
			defer fmt.Fprintf(cmd.ErrOrStderr(), "there are more; add --cursor %s\n", printable(page.Next))
		}
		return a.print(cmd, page, func(w io.Writer) { printRecordTable(w, page.Records) })
	})
	return cmd
}

func (a *app) followRecords(cmd *cobra.Command, log auditLog, f audit.Filter) error {
	for ctx := cmd.Context(); ; {
		page, err := log.AuditRecords(ctx, f)
		if ctx.Err() != nil {
			return nil
		} else if err != nil {
			return err
		}
		if !f.Oldest {
			slices.Reverse(page.Records)
		}
		for _, record := range page.Records {
			if err := a.printRecordLine(cmd.OutOrStdout(), record); err != nil {
				return err
			}
		}
		if f.Oldest, f.Cursor, f.Limit = true, page.Follow, audit.MaxLimit; page.Next == "" {
			select {
			case <-ctx.Done():
			case <-time.After(auditFollowInterval):
			}
		}
	}
}

func (a *app) printRecordLine(w io.Writer, record audit.Record) error {
	var indented, line bytes.Buffer
	if !a.json {
		fmt.Fprintf(&line, "%s  %s  %-10s  %-16s  %-8s  %-8s  %s", recordCells(record)...)
	} else if err := errors.Join(printJSON(&indented, record), json.Compact(&line, indented.Bytes())); err != nil {
		return err
	}
	_, err := fmt.Fprintln(w, line.String())
	return err
}

func printRecordTable(w io.Writer, records []audit.Record) {
	fmt.Fprintln(w, "TIME\tID\tKIND\tPRINCIPAL\tDOOR\tACTION\tRESULT")
	for _, record := range records {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\n", recordCells(record)...)
	}
}

func recordCells(r audit.Record) (cells []any) {
	l := r.Leaf
	for _, cell := range []string{l.Time.Format(time.RFC3339), l.ID, l.Kind, l.Principal, l.Door, l.Action, recordResult(r)} {
		cells = append(cells, printable(cmp.Or(cell, "-")))
	}
	return cells
}

func recordResult(r audit.Record) string {
	parts := append([]string{r.Leaf.Verdict, r.Leaf.Status, r.Outcome}, r.Leaf.Rules...)
	if r.Leaf.Executes && r.Outcome == "" {
		parts = append(parts, "(no outcome yet)")
	}
	if r.Leaf.Asked {
		parts = append(parts, "(needs approval)")
	}
	if r.Leaf.IsDryRun() {
		parts = append(parts, "(dry run)")
	}
	if len(r.Leaf.Partial) > 0 {
		parts = append(parts, "(partial: "+strings.Join(r.Leaf.Partial, ", ")+")")
	}
	if r.Erased {
		parts = append(parts, "(erased)")
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), " ")
}
