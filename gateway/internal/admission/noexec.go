package admission

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
)

// exitCannotRun is a shell's exit code for a file that it could not execute.
const exitCannotRun = 126

// noexecHint explains a program's failure to run or load a file in a noexec folder, or returns "".
// The kernel says only "permission denied", and to the program, so the gateway goes by what that printed.
func (g *Grant) noexecHint(ended runner.Result, printed []byte) string {
	var folders []string
	for _, t := range g.Spec().Container.Tmpfs {
		if !t.Exec {
			folders = append(folders, t.Target)
		}
	}
	if len(folders) == 0 || !blamesNoexec(printed, folders, ended.ExitCode == exitCannotRun) {
		return ""
	}
	allowance, _ := g.gate.Allowance(context.Background(), g.eval.who.Principal) // it succeeded when the request was decided
	profiles := slices.DeleteFunc(slices.Sorted(maps.Keys(allowance.Profiles)), func(name string) bool {
		return !allowance.Profiles[name].TmpfsExec && allowance.Profiles[name].DiskBytes == 0
	})
	fix := "none of your profiles allows that; the operator can grant build"
	if len(profiles) > 0 {
		fix = "the profile " + strings.Join(profiles, " or ") + " allows that"
	}
	return fmt.Sprintf(`a file in %s cannot be executed or loaded as a library, because the %s profile mounts them noexec; %s. A script can be given to its interpreter, as in "sh tool.sh"`,
		strings.Join(folders, " or "), g.decision.Profile, fix)
}

func blamesNoexec(printed []byte, folders []string, cannotRun bool) bool {
	// Shells and Python, Go, Node, and the loader.
	refusals := []string{"Permission denied", "permission denied", "EACCES", "failed to map segment"}
	if !slices.ContainsFunc(refusals, func(words string) bool { return bytes.Contains(printed, []byte(words)) }) {
		return false
	}
	for line := range strings.Lines(string(printed)) {
		has := func(words string) bool { return strings.Contains(line, words) }
		if slices.ContainsFunc(refusals, has) && (cannotRun || has("./") || slices.ContainsFunc(folders, func(folder string) bool { return has(folder + "/") })) {
			return true
		}
	}
	return false
}
