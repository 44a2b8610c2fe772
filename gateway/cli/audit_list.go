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
	cmd := &cobra.Command{Use: "list [EVIDENCE]", Short: "List or search records, newest first", Args: cobra.MaximumNArgs(1)}
	follow := cmd.Flags().BoolP("follow", "f", false, "list oldest first and keep printing new records; with --json, one record a line")
	summaries := cmd.Flags().Bool("summaries", false, "show commands, tags and exit codes, which is recorded (default true, but for --json)")
	filter, progress := auditFilterFlags(cmd,
		[2]string{"limit", "the `number` of records on a page, up to 1000 (default 50)"},
		[2]string{"order", "the `order`: newest or oldest first"},
		[2]string{"cursor", "continue from the `cursor` that an earlier page gave"},
	), newAuditProgress(cmd)
	cmd.RunE = with(filter, func(cmd *cobra.Command, args []string, f audit.Filter) error {
		if f.Summaries = *summaries || !a.json && !cmd.Flags().Changed("summaries"); *follow && (len(args) > 0 || f.Contains != "") {
			return errors.New("--follow takes neither a file nor --contains")
		}
		return a.withRecords(cmd, optional(args), progress, func(log recordSource) error {
			if *follow {
				return a.followRecords(cmd, log, f)
			}
			return a.listRecords(cmd, log, f, progress)
		})
	})
	return cmd
}

// listRecords prints one page. If a search is cut short it prints what was found, and how to go on.
func (a *app) listRecords(cmd *cobra.Command, log recordSource, f audit.Filter, progress *auditProgress) error {
	page, err := log.AuditRecords(cmd.Context(), f)
	if err != nil {
		return err
	}
	for limit := cmp.Or(f.Limit, audit.DefaultLimit); f.Contains != "" && page.Next != "" && len(page.Records) < limit; {
		progress.records(page.Searched, page.Size)
		f.Cursor, f.Limit = page.Next, limit-len(page.Records)
		var step audit.Page
		if step, err = log.AuditRecords(cmd.Context(), f); err != nil {
			err = fmt.Errorf("the search stopped after %d of %d records: %w", page.Searched, page.Size, err)
			break
		}
		page.Records, page.Next, page.Searched, page.Size = append(page.Records, step.Records...), step.Next, step.Searched, step.Size
	}
	progress.clear()
	if page.SummariesWithheld {
		note(cmd.ErrOrStderr(), "commands are not shown, because the log cannot record that they were read")
	}
	if page.Next != "" && !a.json {
		defer fmt.Fprintf(cmd.ErrOrStderr(), "there %s more; add --cursor %s\n", map[bool]string{true: "are", false: "may be"}[f.Contains == ""], printable(page.Next))
	}
	return errors.Join(a.print(cmd, page, func(w io.Writer) { printRecordTable(w, page.Records) }), err)
}

func (a *app) followRecords(cmd *cobra.Command, log recordSource, f audit.Filter) error {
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
			if record.Leaf.Action == audit.ActionList && f.Kind == "" && f.Summaries {
				continue // this command's own reads
			}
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
		fmt.Fprintf(&line, "%s  %s  %-10s  %-16s  %-8s  %-8s  %-16s  %s", recordCells(record)...)
	} else if err := errors.Join(printJSON(&indented, record), json.Compact(&line, indented.Bytes())); err != nil {
		return err
	}
	_, err := fmt.Fprintln(w, line.String())
	return err
}

func printRecordTable(w io.Writer, records []audit.Record) {
	fmt.Fprintln(w, "TIME\tID\tKIND\tPRINCIPAL\tDOOR\tACTION\tRESULT\tCOMMAND")
	for _, record := range records {
		fmt.Fprintf(w, "%s\t%s\t%s\t%s\t%s\t%s\t%s\t%s\n", recordCells(record)...)
	}
}

// maxListedCommand is how many characters of a command a list has.
const maxListedCommand = 80

func recordCells(r audit.Record) (cells []any) {
	l, command := r.Leaf, cmp.Or(recordCommand(r), r.Leaf.Subject)
	if runes := []rune(command); len(runes) > maxListedCommand {
		command = string(runes[:maxListedCommand]) + "…"
	}
	if r.Summary != nil && r.Summary.Match != nil {
		command = strings.TrimSpace(fmt.Sprintf("%s  [in %s: %s]", command, r.Summary.Match.In, r.Summary.Match.Excerpt))
	}
	for _, cell := range []string{l.Time.Format(time.RFC3339), l.ID, l.Kind, l.Principal, l.Door, l.Action, recordResult(r), command} {
		cells = append(cells, printable(cmp.Or(cell, "-")))
	}
	return cells
}

func recordCommand(r audit.Record) string {
	if r.Summary == nil {
		return ""
	}
	return r.Summary.Command
}

func recordResult(r audit.Record) string {
	parts := append([]string{r.Leaf.Verdict, r.Leaf.Status, r.Outcome}, r.Leaf.Rules...)
	if s := r.Summary; s != nil && s.ExitCode != nil {
		parts = append(parts, fmt.Sprint(*s.ExitCode))
	} else if s != nil {
		parts = append(parts, s.Signal)
	}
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
