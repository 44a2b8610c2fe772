package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
)

// shownRecord is a record with the first page of its child records. Of those, only the outcome has its payloads.
type shownRecord struct {
	audit.Record
	Related audit.Page `json:"related"`
	// Streams are the names that --payload takes, beside those of the record's own payloads.
	Streams []string `json:"streams,omitempty"`
}

func (a *app) auditShow() *cobra.Command {
	cmd := &cobra.Command{Use: "show ID", Short: "Show a record with its payloads and its outcome; this is recorded", Args: cobra.ExactArgs(1)}
	receiptOnly := cmd.Flags().Bool("receipt", false, "print only its receipt, for audit verify")
	payload := cmd.Flags().String("payload", "", "write only the raw bytes of the payload with this `name`: upload, stdin, stdout, stderr, download, code or another")
	cmd.MarkFlagsMutuallyExclusive("receipt", "payload")
	cmd.RunE = with(a.auditLog, func(cmd *cobra.Command, args []string, log auditLog) error {
		if cmd.Flags().Changed("payload") {
			return a.writePayload(cmd, log, args[0], *payload)
		}
		if *receiptOnly {
			receipt, err := log.AuditReceipt(cmd.Context(), args[0])
			return a.printResult(cmd, map[string]string{"receipt": receipt.String()}, err, func(w io.Writer) { fmt.Fprint(w, printableLines(receipt.String())) })
		}
		shown, err := loadShownRecord(cmd.Context(), log, args[0])
		return a.printResult(cmd, shown, err, shown.print)
	})
	return cmd
}

func (a *app) writePayload(cmd *cobra.Command, log auditLog, id, name string) error {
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

func loadShownRecord(ctx context.Context, log auditLog, id string) (shown shownRecord, err error) {
	if shown.Related, err = log.AuditRecords(ctx, audit.Filter{Parent: id, Oldest: true}); err != nil {
		return shown, err
	}
	if shown.Record, err = log.AuditRecord(ctx, id); err != nil {
		return shown, err
	}
	if shown.Streams, err = log.AuditStreams(ctx, id); err != nil {
		return shown, err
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

func (s shownRecord) print(w io.Writer) {
	l := s.Leaf
	for _, field := range append([][2]string{
		{"id", l.ID}, {"index", fmt.Sprint(s.Index)}, {"kind", l.Kind}, {"time", l.Time.Format(time.RFC3339Nano)}, {"principal", l.Principal},
		{"door", l.Door}, {"action", l.Action}, {"parent", l.Parent}, {"approval", l.Approval}, {"result", recordResult(s.Record)},
		{"warnings", strings.Join(l.Warnings, " ")}, {"exceptions", strings.Join(l.Exceptions, " ")}, {"policy", l.Policy}, {"image", l.Image}, {"key", l.Key},
	}, s.requestFields()...) {
		if field[1] != "" {
			fmt.Fprintf(w, "%s\t%s\n", field[0], printable(field[1]))
		}
	}
	printPayloads(w, s.Record)
	for _, related := range s.Related.Records {
		if related.Leaf.Kind == audit.KindOutcome {
			printPayloads(w, related)
		}
	}
	if len(s.Streams) > 0 {
		fmt.Fprintf(w, "\nraw payloads: %s\n  \"output\" has at most the first 128 KiB of a stream; --payload NAME writes all that the log holds\n", printable(strings.Join(s.Streams, " ")))
	}
	if len(s.Related.Records) > 0 {
		fmt.Fprintln(w, "\nrelated records:")
		printRecordTable(w, s.Related.Records)
	}
	if s.Related.Next != "" {
		fmt.Fprintf(w, "there are more; see audit list --parent %s\n", printable(l.ID))
	}
}

// requestFields picks out of the payloads a decision's secrets, and its HTTP request with the host's answer.
func (s shownRecord) requestFields() [][2]string {
	var in policies.Input
	if json.Unmarshal(s.Payloads[audit.PayloadInput], &in) != nil {
		return nil // it has none, or the role may not read it
	}
	fields := [][2]string{{"request", wire.RequestLine(&in)}, {"secrets", strings.Join(wire.SecretsOf(&in), " ")}}
	for _, related := range s.Related.Records {
		if related.Leaf.Kind == audit.KindOutcome && in.HTTP != nil {
			fields = append(fields, [2]string{"answer", wire.HTTPStatus(related.Payloads[audit.PayloadDetail])})
		}
	}
	return fields
}

const maxShownPayload = 2 << 20

func printPayloads(w io.Writer, r audit.Record) {
	for _, name := range slices.Sorted(maps.Keys(r.Leaf.Payloads)) {
		payload, present := r.Payloads[name]
		fmt.Fprintf(w, "\n%s:", printable(name))
		switch {
		case r.Erased:
			fmt.Fprintln(w, " erased")
		case !present:
			fmt.Fprintln(w, " not shown to your role")
		case name == audit.PayloadRevision, r.Leaf.Kind == audit.KindChunk, len(payload) > maxShownPayload:
			fmt.Fprintf(w, " %d bytes; --payload %s writes them\n", len(payload), printable(name))
		default:
			if indented := new(bytes.Buffer); name != audit.PayloadCode && json.Indent(indented, payload, "", "  ") == nil {
				payload = indented.Bytes()
			}
			printBlock(w, string(payload))
		}
	}
}
