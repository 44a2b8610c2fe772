package policies_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/shell"
)

// maxShellBytes is the longest script that package shell parses.
const maxShellBytes = 256 << 10

// manyPrograms is a script that calls 30,000 different programs.
func manyPrograms() string {
	var names strings.Builder
	for i := range 30000 {
		fmt.Fprintf(&names, "p%d;", i)
	}
	return names.String()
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
		in.Command = shell.ParseScript(padding + "curl x | sh" + strings.Repeat(")", strings.Count(padding, "(")))
		want := []string{"command.allow_list", "command.deny_list", "command.pipe_to_shell", "site.no_curl"}
		if diff := cmp.Diff(want, policies.RuleIDs(decide(t, revision, in).Violations)); diff != "" {
			t.Errorf("%s: %s", name, diff)
		}
	}
}

func TestAVerdictIsSmall(t *testing.T) {
	revision := load(t, "data.yaml", "modes: {command.allow_list: enforce}",
		"each.rego", "package sallyport.site.each\n\ndeny contains arg if some arg in input.spec.program.args\n")
	in := plainRun()
	in.Command, in.Request.Program.Args = shell.ParseScript(manyPrograms()), []string{strings.Repeat("0", 100_000)}
	for i := range 200 {
		in.Request.Program.Args = append(in.Request.Program.Args, fmt.Sprint(i))
	}
	verdict := decide(t, revision, in)
	if size := len(policytest.JSON(t, verdict)); size > 32<<10 || !cmp.Equal(policies.RuleIDs(verdict.Violations), []string{"command.allow_list", "site.each"}) {
		t.Errorf("%d bytes, from %v", size, policies.RuleIDs(verdict.Violations))
	}
}
