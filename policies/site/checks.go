package site

import (
	"errors"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// checkSitePackages keeps a site's Rego away from the built-in rules and the settings. In
// sallyport.site.NAME it can only add findings, and elsewhere only the site's own rules can refer to it.
func checkSitePackages(modules map[string]*ast.Module) error {
	var problems []error
	for _, module := range source.SiteModules(modules) {
		switch root := source.RootOf(module); {
		case root == source.SettingsRoot:
			problems = append(problems, source.ErrorAt(module.Package.Location,
				"%v is built in: data.config holds the settings; give the package another name", module.Package))
		case root == source.RulesRoot && (!source.InSitePackage(module) || len(module.Package.Path) != 4):
			problems = append(problems, source.ErrorAt(module.Package.Location,
				"%v is built in, or would never be evaluated; name it sallyport.site.NAME, or for a helper anything outside sallyport", module.Package))
		}
	}
	return errors.Join(problems...)
}

// siteRules returns the rules of a site's files, in order.
func siteRules(compiler *ast.Compiler) (rules []*ast.Rule) {
	for _, module := range source.SiteModules(compiler.Modules) {
		rules = append(rules, module.Rules...)
	}
	return rules
}

// isEvaluated reports whether the gateway itself reads a rule.
func isEvaluated(rule *ast.Rule) bool {
	return source.IsEntryPoint(rule) && source.InSitePackage(rule.Module)
}

// usedRules returns the rules that a decision can reach from a site's entry points.
func usedRules(compiler *ast.Compiler) map[*ast.Rule]bool {
	used := map[*ast.Rule]bool{}
	for _, rule := range siteRules(compiler) {
		if isEvaluated(rule) {
			source.Reach(compiler, rule, used)
		}
	}
	return used
}

// checkSiteRules finds the rules in use that cannot work as they are written. It leaves
// unused ones alone, so that deleting a rule never makes the rest fail to load.
func checkSiteRules(compiler *ast.Compiler, data ast.Value, used map[*ast.Rule]bool) error {
	var problems []error
	for _, rule := range siteRules(compiler) {
		if isEvaluated(rule) && (rule.Head.RuleKind() != ast.MultiValue || len(rule.Head.Ref()) != 1) {
			problems = append(problems, source.ErrorAt(rule.Location, `%[1]v must be a set; write "%[1]v contains {...} if ..."`, rule.Head.Ref()[0]))
		}
		if used[rule] {
			problems = append(problems, missingData(compiler, data, rule)...)
		}
	}
	return errors.Join(problems...)
}

func missingData(compiler *ast.Compiler, data ast.Value, rule *ast.Rule) (problems []error) {
	ast.WalkRefs(rule, func(ref ast.Ref) bool {
		if !ref.HasPrefix(ast.DefaultRootRef) || len(compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{})) > 0 {
			return false
		}
		// Further down, as below data.config.site.NAME, a member may well be absent on purpose.
		named := ref.GroundPrefix()
		named = named[:min(len(named), 4)]
		if _, err := data.Find(named[1:]); err != nil {
			problems = append(problems, source.ErrorAt(rule.Location,
				`%v does not exist; FOLDER/data.yaml is read as data.FOLDER, and "site" in a settings file as data.config.site`, named))
		}
		return false
	})
	return problems
}

// checkOverlaps refuses a rule at a path that a data file fills too, as stock OPA does. The data would hide the rule.
func checkOverlaps(compiler *ast.Compiler, data map[string]any) error {
	if _, taken := data[source.RulesRoot]; taken {
		return errors.New("data.sallyport holds rules alone; move the data to a folder with another name")
	}
	conflicts := ast.CheckPathConflicts(compiler, func(path []string) (bool, error) {
		var at any = data
		for _, key := range path {
			object, isObject := at.(map[string]any)
			if !isObject {
				return true, nil
			}
			var found bool
			if at, found = object[key]; !found {
				return false, nil
			}
		}
		return true, nil
	})
	if len(conflicts) > 0 {
		return source.Explain(conflicts)
	}
	return nil
}

// checkFinding checks the members of a finding that is written as an object.
// The built-in rules check those of any other when it is made.
func checkFinding(finding *ast.Term, rule *ast.Rule) (problems []error) {
	object := finding.Value.(ast.Object)
	fail := func(key *ast.Term, format string) {
		at := key.Location
		if at == nil || at.File == "" {
			at = rule.Location
		}
		problems = append(problems, source.ErrorAt(at, format, key))
	}
	for _, key := range object.Keys() {
		name, _ := key.Value.(ast.String)
		switch {
		case !key.IsGround():
		case !slices.Contains([]ast.String{"rule", "field", "message", "msg", "hint", "fix"}, name):
			fail(key, "a finding has no member %v; its members are rule, field, message (or msg), hint and fix")
		case name == "msg" && object.Get(ast.InternedTerm("message")) != nil:
			fail(key, `%v is another name for "message"; keep one`)
		}
	}
	return problems
}
