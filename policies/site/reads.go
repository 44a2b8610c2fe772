package site

import (
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// incompleteParts are the parts of the input that a limit can leave incomplete, by their names in data.config.site_reads.
func incompleteParts() map[string][]ast.Ref {
	ref := ast.MustParseRef
	return map[string][]ast.Ref{
		"command":      {ref("input.command.programs"), ref("input.command.calls"), ref("input.command.pipelines"), ref("input.command.redirections")},
		"attestations": {ref("input.image.attestations")},
		"predicates":   {ref("input.image.attestations[_].predicate")},

		source.ReadsContent:  {ref("input.content")},
		source.ReadsText:     {ref("input.content[_].text"), ref("input.content[_].command")},
		source.ReadsFindings: {ref("input.content[_].imports"), ref("input.content[_].from_imports"), ref("input.content[_].secrets")},
		source.ReadsDigests:  {ref("input.content[_].sha256")},
		source.ReadsUnread:   {ref("input.content[_].unread"), ref("input.content[_].unread_reason")},
	}
}

// traceSiteRules returns the incomplete parts that each of a site's packages reads,
// and an error for each comparison or finding that cannot be what its author meant.
func traceSiteRules(compiler *ast.Compiler, data ast.Value) (map[string][]string, error) {
	found := map[string]error{}
	parts, comparisons := incompleteParts(), comparisonChecker{data: data, problems: found}
	reads := map[string][]string{}
	for _, module := range source.SiteModules(compiler.Modules) {
		if !source.InSitePackage(module) {
			continue // A helper is followed from the rules that use it.
		}
		name := string(module.Package.Path[len(module.Package.Path)-1].Value.(ast.String))
		flow := dataflow{compiler: compiler, compare: comparisons.check, results: map[*ast.Rule]origins{}}
		flow.read = func(path ast.Ref, whole bool) {
			for part, refs := range parts {
				if !slices.Contains(reads[name], part) && slices.ContainsFunc(refs, func(ref ast.Ref) bool { return mayRead(path, whole, ref) }) {
					reads[name] = append(reads[name], part)
				}
			}
		}
		for _, rule := range module.Rules {
			if !source.IsEntryPoint(rule) {
				continue
			}
			findings := flow.rule(rule, nil)
			flow.readWhole(findings)
			for _, finding := range findings {
				if finding.object != nil && finding.nesting == 1 {
					for _, problem := range checkFinding(finding.object, rule) {
						found[problem.Error()] = problem
					}
				}
			}
		}
		slices.Sort(reads[name])
	}
	problems := slices.SortedFunc(maps.Values(found), func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return reads, errors.Join(problems...)
}

// mayRead reports whether reading path may read target.
func mayRead(path ast.Ref, whole bool, target ast.Ref) bool {
	for i := range min(len(path), len(target)) {
		if !path[i].Equal(target[i]) && (i == 0 || path[i].IsGround() && target[i].IsGround()) {
			return false
		}
	}
	return whole || len(path) >= len(target)
}
