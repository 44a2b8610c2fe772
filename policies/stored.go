package policies

import (
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/runner"
)

// predatesShm reports whether the input comes from the log, and was decided by a release that gave no /dev/shm,
// kept each spelling of root and never switched users. Its spec is built that way again, so that it replays as it was decided.
func predatesShm(in *Input) bool {
	decided := in.Spec.Program.Limits.OutputBytes > 0
	return decided && in.Spec.Container.ShmBytes == 0 && in.Request.Container.ShmBytes == nil
}

// knowsDisks reports whether a revision's built-in rules check what [denyUnchecked] lists. Those of a stored one may not.
func knowsDisks(compiler *ast.Compiler) bool {
	return len(compiler.GetRulesExact(ast.MustParseRef("data.sallyport.rules.limits.disk.deny"))) > 0
}

// denyUnchecked denies an input that such older rules allowed only because they do not read all of it.
func denyUnchecked(in *Input, verdict *Verdict) {
	request, c := &in.Request, &in.Spec.Container
	unchecked := runner.Unmet([]runner.Requirement{
		{Met: c.Limits.DiskBytes == 0 && request.Limits.DiskBytes == nil, Reason: "a disk"},
		{Met: in.Snapshot == nil && in.Resume == nil, Reason: "an earlier sandbox's files"},
		{Met: request.Program.User == "" && (in.Spec.Program.User == "" || in.Spec.Program.User == c.User), Reason: "a program's user"},
		{Met: len(request.Program.Ports) == 0, Reason: "ports"},
		{Met: request.Container.ShmBytes == nil, Reason: "the size of /dev/shm"},
		{Met: len(c.Refused) == 0, Reason: "what the back end refuses"},
	})
	if verdict.Allow && len(unchecked) > 0 {
		verdict.Allow = false
		verdict.Violations = append(verdict.Violations, Violation{
			Rule:    ruleInput,
			Message: "this policy's built-in rules are too old to check " + strings.Join(unchecked, ", "),
			Hint:    "the operator can load or bundle the policy again with this release",
		})
	}
}
