package policies

import (
	"slices"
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

// uncheckedParts returns the parts of an input that some built-in rules do not read.
type uncheckedParts func(*Input) []string

// gapsOf returns what a revision's built-in rules are too old to check. Only a stored one or a bundle has any.
func gapsOf(compiler *ast.Compiler) (gaps []uncheckedParts) {
	lacks := func(rule string) bool {
		return len(compiler.GetRulesExact(ast.MustParseRef("data.sallyport.rules."+rule+".deny"))) == 0
	}
	if lacks("limits.disk") {
		gaps = append(gaps, beforeDisks)
	}
	if lacks("secrets.granted") {
		gaps = append(gaps, beforeSecrets)
	}
	return gaps
}

func beforeSecrets(in *Input) []string {
	mountsSecret := slices.ContainsFunc(in.Spec.Container.Mounts, func(m runner.Mount) bool {
		return m.Source != "" && slices.ContainsFunc(in.Host.SecretFiles, func(file string) bool {
			return strings.HasPrefix(file+"/", strings.TrimSuffix(m.Source, "/")+"/")
		})
	})
	return runner.Unmet([]runner.Requirement{
		{Met: len(in.Spec.Program.Secrets) == 0 && (in.HTTP == nil || len(in.HTTP.Secrets)+len(in.HTTP.Misplaced) == 0), Reason: "secrets"},
		{Met: len(in.HostSecrets) == 0, Reason: "a connection to a secret's host"},
		{Met: !mountsSecret, Reason: "a mount that holds a secret's file"},
	})
}

func beforeDisks(in *Input) []string {
	request, c := &in.Request, &in.Spec.Container
	return runner.Unmet([]runner.Requirement{
		{Met: c.Limits.DiskBytes == 0 && request.Limits.DiskBytes == nil, Reason: "a disk"},
		{Met: in.Snapshot == nil && in.Resume == nil, Reason: "an earlier sandbox's files"},
		{Met: request.Program.User == "" && (in.Spec.Program.User == "" || in.Spec.Program.User == c.User), Reason: "a program's user"},
		{Met: len(request.Program.Ports) == 0, Reason: "ports"},
		{Met: request.Container.ShmBytes == nil, Reason: "the size of /dev/shm"},
		{Met: len(c.Refused) == 0, Reason: "what the back end refuses"},
	})
}

// denyUnchecked denies an input that older rules allowed only because they do not read all of it.
func denyUnchecked(gaps []uncheckedParts, in *Input, verdict *Verdict) {
	var unchecked []string
	for _, gap := range gaps {
		unchecked = append(unchecked, gap(in)...)
	}
	if verdict.Allow && len(unchecked) > 0 {
		verdict.Allow = false
		verdict.Violations = append(verdict.Violations, Violation{
			Rule:    ruleInput,
			Message: "this policy's built-in rules are too old to check " + strings.Join(unchecked, ", "),
			Hint:    "the operator can load or bundle the policy again with this release",
		})
	}
}
