package console

import (
	"bytes"
	"encoding/json"
	"fmt"
	"html/template"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// maxShownBytes bounds one block of text on a page.
const maxShownBytes = 256 << 10

func formats() template.FuncMap {
	return template.FuncMap{
		"text":    escapeInvisible,
		"whole":   func(text string) string { return escapeUpTo(text, len(text)) },
		"json":    prettyJSON,
		"command": commandLine,
		"count":   humanize.Comma,
		"bytes":   func(n int64) string { return orNoLimit(n, humanize.IBytes(uint64(n))) },
		"ms":      func(n int64) string { return orNoLimit(n, duration(n)) },
		"cpus":    func(millicores int64) string { return strconv.FormatFloat(float64(millicores)/1000, 'f', -1, 64) },
		"time":    func(t time.Time) string { return t.UTC().Format(time.DateTime) },
		"words":   func(s string) string { return strings.ReplaceAll(s, "_", " ") },
		"join":    func(list []string) string { return escapeInvisible(strings.Join(list, ", ")) },
		"short":   func(digest string) string { return fmt.Sprintf("%.12s", strings.TrimPrefix(digest, "sha256:")) },
		"records": recordsURL,
		"clock":   func(t time.Time) string { return t.UTC().Format(time.TimeOnly) },
		"day":     func(t time.Time) string { return t.UTC().Format("Monday, 2 January 2006") },
		"step":    stepName,
		"ending":  endingOf,
		"folded":  newBlock,
		"decoded": decoded,
		"facts":   facts,
		"pairs":   audit.Tags.Pairs,
		"request": wire.RequestLine,
		"secrets": wire.SecretsOf,
		"status":  wire.HTTPStatus,
	}
}

func orNoLimit(n int64, text string) string {
	if n < 0 {
		return "no limit"
	}
	return text
}

func duration(milliseconds int64) string {
	for _, unit := range []struct {
		size int64
		name string
	}{{24 * 3600_000, "d"}, {3600_000, "h"}, {60_000, "min"}, {1000, "s"}} {
		if milliseconds >= unit.size {
			return humanize.FtoaWithDigits(float64(milliseconds)/float64(unit.size), 2) + " " + unit.name
		}
	}
	return strconv.FormatInt(milliseconds, 10) + " ms"
}

// escapeInvisible spells out the characters that would hide or reorder text, so that a
// reader sees what the program saw. The templates do the escaping of HTML.
func escapeInvisible(text string) string { return escapeUpTo(text, maxShownBytes) }

func escapeUpTo(text string, limit int) string {
	var shown strings.Builder
	for i, r := range text {
		switch {
		case i >= limit:
			return shown.String() + fmt.Sprintf("\n… and %d more bytes; \"sallyport audit show\" has them", len(text)-i)
		case r == '\r' && strings.HasPrefix(text[i:], "\r\n"):
		case r == utf8.RuneError && !strings.HasPrefix(text[i:], string(r)):
			fmt.Fprintf(&shown, "⟨%02X⟩", text[i])
		case r == '\n' || r == '\t' || unicode.IsGraphic(r):
			shown.WriteRune(r)
		default:
			fmt.Fprintf(&shown, "⟨U+%04X⟩", r)
		}
	}
	return shown.String()
}

func prettyJSON(value any) string {
	data, isBytes := value.([]byte)
	if !isBytes {
		data, _ = json.Marshal(value) // it was decoded from JSON
	}
	var pretty bytes.Buffer
	if len(data) > 4*maxShownBytes || json.Indent(&pretty, data, "", "  ") != nil {
		return escapeInvisible(string(data))
	}
	return escapeInvisible(pretty.String())
}

// commandLine quotes the arguments that would not read as one word.
func commandLine(args []string) string {
	words := make([]string, len(args))
	for i, arg := range args {
		if words[i] = arg; arg == "" || strings.ContainsAny(arg, " \t\n\"'\\") {
			words[i] = "'" + strings.ReplaceAll(arg, "'", `'\''`) + "'"
		}
	}
	return escapeInvisible(strings.Join(words, " "))
}

// recordsURL is the list with filters given as name, value, name, value.
func recordsURL(pairs ...string) string {
	query := url.Values{}
	for i := 0; i+1 < len(pairs); i += 2 {
		query.Set(pairs[i], pairs[i+1])
	}
	return root + "/records?" + query.Encode()
}

// ending is how a decision's work ended.
type ending struct {
	Text string
	Well bool
}

func endingOf(r audit.Record) ending {
	e := ending{Text: strings.ReplaceAll(r.Outcome, "_", " "), Well: slices.Contains([]string{"exited", "done", "deleted", "paused"}, r.Outcome)}
	if s := r.Summary; s != nil && s.ExitCode != nil {
		e.Text, e.Well = fmt.Sprint(e.Text, " ", *s.ExitCode), *s.ExitCode == 0
	} else if s != nil && s.Signal != "" {
		e.Text += " " + s.Signal
	}
	return e
}
