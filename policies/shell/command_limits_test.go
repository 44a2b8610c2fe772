package shell

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
)

func hugeScripts() map[string]string {
	fill := func(piece string) string { return strings.Repeat(piece, maxShellBytes/len(piece)-8) }
	var names strings.Builder
	for i := range 30000 {
		fmt.Fprintf(&names, "p%d;", i)
	}
	return map[string]string{
		"pipeline": fill("a|") + "a", "list": fill("a;"), "chain": fill("a&&") + "a", "programs": names.String(),
		"words": fill("a "), "empty words": "a " + fill("'' "), "variables": "a " + fill("$a"), "assignments": fill("a=a "),
		"substitutions": "a " + fill("$(a)"), "backquotes": "a " + fill("`a`"), "sum": "a $((" + fill("1+") + "1))",
		"redirections": "a " + fill(">a"), "here-documents": "a " + fill("<<a "), "subshells": fill("("), "nesting": fill("\"$("),
		"wrappers": strings.Repeat("env ", 15) + strings.Repeat("a ", 60000), "xargs": strings.Repeat("xargs ", 15) + strings.Repeat("a ", 60000),
		"eval": fill("eval "), "find": "find " + fill("-exec find "), "escapes": "a '" + fill("\x01") + "'",
		"late error": strings.Repeat("a|", 21000) + ")", "padded": "a " + strings.Repeat("a ", 65000) + ")",
	}
}

func TestReadingACommandTakesLittleMemory(t *testing.T) {
	for name, source := range hugeScripts() {
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		command := ParseScript(source)
		runtime.ReadMemStats(&after)
		allocated, size := (after.TotalAlloc-before.TotalAlloc)>>20, len(policytest.JSON(t, command))>>10
		if !command.Opaque || allocated > 36 || size > 700 {
			t.Errorf("%s: opaque %t, %d MiB allocated, %d KiB of input", name, command.Opaque, allocated, size)
		}
	}
}

func TestALongHereDocumentIsNotTruncated(t *testing.T) {
	source := "cat >main.py <<'E'\n" + strings.Repeat("    total = add(total, values[index])  # running sum\n", 2000) + "E\npython3 main.py"
	if got := summary(ParseScript(source)); got != "cat python3" {
		t.Errorf("%d bytes gave %q", len(source), got)
	}
}

func BenchmarkParseHugeScript(b *testing.B) {
	for name, source := range hugeScripts() {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				ParseScript(source)
			}
		})
	}
}
