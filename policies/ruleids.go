package policies

import (
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// FixedRuleIDs returns the rule ids that the revision's source has literally: those of
// its packages, and string literals given as a finding's "rule". Any other id in a
// verdict was computed, and so may quote the input.
func (r *Revision) FixedRuleIDs() map[string]bool {
	ids := map[string]bool{RuleError: true, "policy.input": true}
	for _, module := range r.engine.compiler.Modules {
		path := strings.TrimPrefix(module.Package.Path.String(), "data.sallyport.")
		for _, group := range []string{"rules.", "optional."} {
			if id, ok := strings.CutPrefix(path, group); ok {
				ids[id] = true
			}
		}
		if path := module.Package.Path; path.HasPrefix(ast.MustParseRef(source.SitePackage)) {
			if name, ok := path[len(path)-1].Value.(ast.String); ok {
				ids["site."+string(name)] = true
			}
		}
		ast.WalkTerms(module, func(term *ast.Term) bool {
			if finding, ok := term.Value.(ast.Object); ok {
				if rule := finding.Get(ast.InternedTerm("rule")); rule != nil {
					if id, ok := rule.Value.(ast.String); ok {
						ids[string(id)] = true
					}
				}
			}
			return false
		})
	}
	return ids
}
