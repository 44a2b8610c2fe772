package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// shownRecord is a record with the first page of its child records. Of those, only the outcome has its payloads.
type shownRecord struct {
	audit.Record
	Related audit.Page `json:"related"`
	// Streams are the names that --payload takes, beside those of the record's own payloads.
	Streams []string `json:"streams,omitempty"`
	// Variables are the values that --unseal has opened.
	Variables map[string]string `json:"variables,omitempty"`
}

func (a *app) auditShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID [EVIDENCE]", Short: "Show a record with its code and its outcome; this is recorded", Args: cobra.RangeArgs(1, 2)}
	full := cmd.Flags().Bool("full", false, "print every payload, such as the policy input")
	receiptOnly := cmd.Flags().Bool("receipt", false, "print only its receipt, for audit verify")
	payload := cmd.Flags().String("payload", "", "write only the raw bytes of the payload with this `name`: upload, stdin, stdout, stderr, download, code or another")
	keyFile := cmd.Flags().String("unseal", "", "open the values of its variables with the age private key in this `file`, which stays on this machine")
	cmd.MarkFlagsMutuallyExclusive("receipt", "payload", "unseal")
	progress := newAuditProgress(cmd)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return a.withRecords(cmd, optional(args[1:]), progress, func(log recordSource) error {
			if cmd.Flags().Changed("payload") {
				return a.writePayload(cmd, log, args[0], *payload)
			}
			if *receiptOnly {
				receipt, err := log.AuditReceipt(cmd.Context(), args[0])
				return a.printResult(cmd, map[string]string{"receipt": receipt.String()}, err, func(w io.Writer) { fmt.Fprint(w, printableLines(receipt.String())) })
			}
			shown, err := loadShownRecord(cmd.Context(), log, args[0])
			if err == nil && cmd.Flags().Changed("unseal") {
				shown.Variables, err = unseal(shown.Record, *keyFile)
			}
			return a.printResult(cmd, shown, err, func(w io.Writer) { shown.print(w, *full) })
		})
	}
	return cmd
}

func (a *app) writePayload(cmd *cobra.Command, log recordSource, id, name string) error {
	if a.json || name == "" {
		return errors.New("--payload takes a name such as stdout, and writes raw bytes, so it cannot take --json")
	}
	out := cmd.OutOrStdout()
	if term.IsTerminal(int(os.Stdout.Fd())) {
		out = printableWriter{out}
	}
	return log.AuditPayload(cmd.Context(), out, id, name)
}

// printableWriter keeps a program's bytes from controlling the reader's terminal.
type printableWriter struct{ out io.Writer }

func (w printableWriter) Write(p []byte) (int, error) {
	_, err := io.WriteString(w.out, printableLines(string(p)))
	return len(p), err
}

func loadShownRecord(ctx context.Context, log recordSource, id string) (shown shownRecord, err error) {
	if shown.Related, err = log.AuditRecords(ctx, audit.Filter{Parent: id, Oldest: true, Summaries: true}); err != nil {
		return shown, err
	}
	if shown.Record, err = log.AuditRecord(ctx, id); err != nil {
		return shown, err
	}
	if shown.Streams, err = log.AuditStreams(ctx, id); err != nil {
		return shown, err
	}
	// A sandbox's outcome comes after all that was done in it.
	if shown.Related.Next != "" && shown.outcome().Leaf.ID == "" {
		last, err := log.AuditRecords(ctx, audit.Filter{Parent: id, Kind: audit.KindOutcome})
		if err != nil {
			return shown, err
		}
		shown.Related.Records = append(shown.Related.Records, last.Records...)
	}
	for i, related := range shown.Related.Records {
		if related.Leaf.Kind == audit.KindOutcome {
			if shown.Related.Records[i], err = log.AuditRecord(ctx, related.Leaf.ID); err != nil {
				return shown, err
			}
		}
	}
	return shown, nil
}
