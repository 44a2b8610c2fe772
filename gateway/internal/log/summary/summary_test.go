package summary_test

import (
	"encoding/json"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/summary"
)

func TestPaddingDoesNotPushACommandOutOfView(t *testing.T) {
	for _, padding := range []string{" ", "\n", "\t", "\r\n", "\u00a0"} {
		code := []byte("true;" + strings.Repeat(padding, 100_000) + "rm -r .")
		if got := summary.Of(audit.Record{Payloads: audit.Payloads{audit.PayloadCode: code}}, audit.Record{}).Command; !strings.HasSuffix(got, "rm -r .") {
			t.Errorf("with %q, got %q", padding, got)
		}
	}
}

// FuzzSearch compares the search of stored output, whole and in two chunks, with a search of its bytes.
func FuzzSearch(f *testing.F) {
	f.Add([]byte("a \"b\" <c>\\\n\u2028"), "\"b\" <", 3)
	f.Add([]byte("\xffneedle"), "needle", 4)
	f.Add([]byte("other"), "stdout", 0)
	f.Fuzz(func(t *testing.T, output []byte, text string, cut int) {
		if text == "" || !utf8.ValidString(text) {
			return
		}
		want := strings.Contains(string(output), text)
		content, encoding := client.Encode(output)
		stored, _ := json.Marshal(map[string]string{"stdout": content, "stdout_encoding": encoding})
		if got := summary.NewSearch(text).In(audit.Record{Payloads: audit.Payloads{audit.PayloadOutput: stored}}); (got != nil) != want {
			t.Errorf("in an outcome, got %+v", got)
		}
		search, cut := summary.NewSearch(text), max(min(cut, len(output)), 0)
		chunk := func(offset int, data []byte) bool {
			return search.In(audit.Record{Leaf: audit.Leaf{Kind: audit.KindChunk, Offset: int64(offset)}, Payloads: audit.Payloads{audit.PayloadStdout: data}}) != nil
		}
		if got := chunk(0, output[:cut]) || chunk(cut, output[cut:]); got != want {
			t.Errorf("in chunks, got %t", got)
		}
		if line := summary.Of(audit.Record{Payloads: audit.Payloads{audit.PayloadCode: output}}, audit.Record{}); line != nil && (strings.Contains(line.Command, "\n") || !utf8.ValidString(line.Command)) {
			t.Errorf("the summary is %q", line.Command)
		}
	})
}
