package policies

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// Rule describes one rule of a stored revision.
type Rule struct {
	// Title and Description are those of its package's METADATA, if it has any.
	Title, Description string
	// Mode is the one that data sets for it, if any. A rule that is Optional is off without one.
	Mode     string
	Optional bool
	// Source is the text of the files that define it.
	Source string
}

// Rules returns the rules of a revision's [Sources], by id. It cannot know an id that a rule computes.
func Rules(files map[string]string) map[string]Rule {
	var data struct {
		Config struct{ Modes map[string]string }
	}
	_ = json.Unmarshal([]byte(files[source.DataFile]), &data) // a revision with no modes has none
	rules := map[string]Rule{}
	for _, name := range slices.Sorted(maps.Keys(files)) {
		module, err := ast.ParseModuleWithOpts(name, files[name], ast.ParserOptions{RegoVersion: ast.RegoV1, ProcessAnnotation: true})
		if err != nil {
			// The compiler does not read METADATA, so a revision may have some that is malformed.
			if module, err = ast.ParseModuleWithOpts(name, files[name], ast.ParserOptions{RegoVersion: ast.RegoV1}); err != nil {
				continue
			}
		}
		ids := packageRuleID(module)
		if literal := literalRuleIDs(module); source.InSitePackage(module) && len(literal) > 0 {
			ids = literal
		}
		for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
			rule := rules[id]
			rule.Source, rule.Mode, rule.Optional = rule.Source+files[name], data.Config.Modes[id], strings.HasPrefix(name, source.BuiltinPrefix+"optional/")
			if i := slices.IndexFunc(module.Annotations, func(a *ast.Annotations) bool { return a.Scope == "package" }); i >= 0 {
				rule.Title, rule.Description = module.Annotations[i].Title, module.Annotations[i].Description
			}
			rules[id] = rule
		}
	}
	return rules
}

// FixedRuleIDs returns the rule ids that the revision's source has literally: those of
// its packages, and string literals given as a finding's "rule". Any other id in a
// verdict was computed, and so may quote the input.
func (r *Revision) FixedRuleIDs() map[string]bool {
	ids := map[string]bool{RuleError: true, ruleInput: true}
	for _, module := range r.engine.compiler.Modules {
		for _, id := range append(packageRuleID(module), literalRuleIDs(module)...) {
			ids[id] = true
		}
	}
	return ids
}

// packageRuleID returns the id that a module's package gives its findings, if it is a rule's.
func packageRuleID(module *ast.Module) []string {
	path := module.Package.Path
	for _, group := range []string{"rules.", "optional.", "metered."} {
		if id, ok := strings.CutPrefix(path.String(), "data.sallyport."+group); ok {
			return []string{id}
		}
	}
	if name, ok := path[len(path)-1].Value.(ast.String); ok && source.InSitePackage(module) {
		return []string{"site." + string(name)}
	}
	return nil
}

func literalRuleIDs(module *ast.Module) (ids []string) {
	ast.WalkTerms(module, func(term *ast.Term) bool {
		if finding, ok := term.Value.(ast.Object); ok {
			if rule := finding.Get(ast.InternedTerm("rule")); rule != nil {
				if id, ok := rule.Value.(ast.String); ok {
					ids = append(ids, string(id))
				}
			}
		}
		return false
	})
	return ids
}
