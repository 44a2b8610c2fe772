package policies

import (
	"fmt"
	"runtime"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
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
		command := ParseShell(source)
		runtime.ReadMemStats(&after)
		allocated, size := (after.TotalAlloc-before.TotalAlloc)>>20, len(mustJSON(t, command))>>10
		if !command.Opaque || allocated > 36 || size > 700 {
			t.Errorf("%s: opaque %t, %d MiB allocated, %d KiB of input", name, command.Opaque, allocated, size)
		}
	}
}

func TestALongHereDocumentIsNotTruncated(t *testing.T) {
	source := "cat >main.py <<'E'\n" + strings.Repeat("    total = add(total, values[index])  # running sum\n", 2000) + "E\npython3 main.py"
	if got := summary(ParseShell(source)); got != "cat python3" {
		t.Errorf("%d bytes gave %q", len(source), got)
	}
}

func TestNoRuleAllowsATruncatedCommand(t *testing.T) {
	revision := load(t,
		"data.yaml", "modes: {command.allow_list: enforce, command.deny_list: enforce, command.pipe_to_shell: enforce}\n"+
			"commands: {allow: [':', env], deny: [curl]}",
		"no_curl.rego", noCurl,
		"other.rego", "package sallyport.site.other\n\ndeny contains \"x\" if { command := input.command; not command.opaque }\n")
	for name, padding := range map[string]string{
		"length": strings.Repeat(":\n", maxShellBytes/2), "wrappers": strings.Repeat("env ", 20), "nesting": strings.Repeat("(", 5000),
	} {
		in := plainRun()
		in.Command = ParseShell(padding + "curl x | sh" + strings.Repeat(")", strings.Count(padding, "(")))
		want := []string{"command.allow_list", "command.deny_list", "command.pipe_to_shell", "site.no_curl"}
		if diff := cmp.Diff(want, RuleIDs(decide(t, revision, in).Violations)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAVerdictIsSmall(t *testing.T) {
	revision := load(t, "data.yaml", "modes: {command.allow_list: enforce}",
		"each.rego", "package sallyport.site.each\n\ndeny contains arg if some arg in input.spec.program.args\n")
	in := plainRun()
	in.Command, in.Request.Program.Args = ParseShell(hugeScripts()["programs"]), []string{strings.Repeat("0", 100_000)}
	for i := range 200 {
		in.Request.Program.Args = append(in.Request.Program.Args, fmt.Sprint(i))
	}
	verdict := decide(t, revision, in)
	if size := len(mustJSON(t, verdict)); size > 32<<10 || !cmp.Equal(RuleIDs(verdict.Violations), []string{"command.allow_list", "site.each"}) {
		t.Errorf("%d bytes, from %v", size, RuleIDs(verdict.Violations))
	}
}
