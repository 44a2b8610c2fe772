package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// print writes a result: as JSON with --json, and else through text, whose tabs align as columns.
func (a *app) print(cmd *cobra.Command, result any, text func(w io.Writer)) error {
	if a.json {
		return printJSON(cmd.OutOrStdout(), result)
	}
	columns := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
	text(columns)
	return columns.Flush()
}

// printResult prints the result of a call, or returns the call's error if it failed.
func (a *app) printResult(cmd *cobra.Command, result any, err error, text func(w io.Writer)) error {
	if err != nil {
		return err
	}
	return a.print(cmd, result, text)
}

// printJSON escapes, beyond what JSON asks, every character that a terminal might act on.
func printJSON(w io.Writer, value any) error {
	var encoded bytes.Buffer
	encoder := json.NewEncoder(&encoded)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(value); err != nil {
		return err
	}
	var safe strings.Builder
	for _, r := range encoded.String() {
		if r == '\n' || unicode.IsGraphic(r) {
			safe.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&safe, `\u%04x`, unit)
		}
	}
	_, err := io.WriteString(w, safe.String())
	return err
}

// printable makes untrusted text safe to print on one line: control characters,
// line breaks, tabs, direction marks and bytes that are not UTF-8 are shown as escapes.
func printable(text string) string {
	var safe strings.Builder
	for i, r := range text {
		if r == utf8.RuneError && !strings.HasPrefix(text[i:], string(r)) {
			fmt.Fprintf(&safe, `\x%02x`, text[i])
		} else if unicode.IsGraphic(r) {
			safe.WriteRune(r)
		} else {
			safe.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
	}
	return safe.String()
}

// printableLines is printable for text whose line breaks and tabs are wanted.
func printableLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = printable(strings.ReplaceAll(line, "\t", "    "))
	}
	return strings.Join(lines, "\n")
}

// note says something beside a command's result. Its arguments may be untrusted.
func note(stderr io.Writer, format string, args ...any) {
	fmt.Fprintln(stderr, "sallyport:", printableLines(fmt.Sprintf(format, args...)))
}

// printBlock puts a bar before every line, so that the text cannot imitate another part of the output.
func printBlock(w io.Writer, text string) {
	fmt.Fprintf(w, "\n  | %s\n", strings.ReplaceAll(printableLines(strings.TrimSuffix(text, "\n")), "\n", "\n  | "))
}

func verdictWord(allow, asked bool) string {
	switch {
	case allow:
		return "allowed"
	case asked:
		return "needs approval"
	}
	return "denied"
}

func printDecision(w io.Writer, decision client.Decision) {
	fmt.Fprintf(w, "%s: decision %s, profile %s\n", verdictWord(decision.Allow, len(decision.Asks) > 0), printable(decision.ID), printable(decision.Profile))
	printViolations(w, "", decision.Violations)
	printViolations(w, "", decision.Asks)
	printViolations(w, "warning ", decision.Warnings)
	if decision.Approval != nil {
		fmt.Fprintln(w, printable(decision.Approval.Advice()))
	}
	if len(decision.Fix) > 0 {
		patch, _ := json.Marshal(decision.Fix) // it was decoded from JSON
		fmt.Fprintf(w, "fix: %s\n", printable(string(patch)))
	}
}

func printViolations(w io.Writer, label string, violations []client.Violation) {
	for _, v := range violations {
		fmt.Fprintf(w, "  %s%s: %s\n", label, printable(v.Rule), printable(v.Message))
		if v.Hint != "" {
			fmt.Fprintf(w, "    %s\n", printable(v.Hint))
		}
	}
}

// printRow prints one line of a table whose cells may be untrusted.
func printRow(w io.Writer, cells ...string) {
	for i, cell := range cells {
		cells[i] = printable(cell)
	}
	fmt.Fprintln(w, strings.Join(cells, "\t"))
}
