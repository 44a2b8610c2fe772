package export

import (
	"bufio"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

const columns = "index time id kind principal door action verdict status rules warnings exceptions parent image policy erased dry_run partial"

func cells(r audit.Record) []string {
	l := r.Leaf
	return []string{
		strconv.FormatInt(r.Index, 10), l.Time.Format(time.RFC3339Nano), l.ID, l.Kind, l.Principal, l.Door, l.Action, l.Verdict,
		l.Status + r.Outcome, strings.Join(l.Rules, " "), strings.Join(l.Warnings, " "), strings.Join(l.Exceptions, " "),
		l.Parent, l.Image, l.Policy, strconv.FormatBool(r.Erased), strconv.FormatBool(l.IsDryRun()), strings.Join(l.Partial, " "),
	}
}

// writeRow quotes every cell, which encoding/csv cannot be told to do.
func writeRow(out *bufio.Writer, row []string) error {
	for i, cell := range row {
		row[i] = `"` + strings.ReplaceAll(escapeCell(cell), `"`, `""`) + `"`
	}
	_, err := out.WriteString(strings.Join(row, ",") + "\r\n")
	return err
}

// escapeCell makes a cell plain text on one line. It writes what is not printable as
// an escape, and puts an apostrophe before what would begin a formula: at the
// start, and after a semicolon, where some locales begin another cell.
func escapeCell(cell string) string {
	var text strings.Builder
	atCellStart := true
	for _, r := range cell {
		if atCellStart && strings.ContainsRune("=+-@＝＋－＠", r) {
			text.WriteByte('\'')
		}
		if unicode.IsPrint(r) {
			text.WriteRune(r)
		} else {
			text.WriteString(strings.Trim(strconv.QuoteRuneToASCII(r), "'"))
		}
		atCellStart = r == ';' || atCellStart && (r == ' ' || r == '"')
	}
	return text.String()
}
