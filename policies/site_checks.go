package policies

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

const sitePackage = "data.sallyport.site"

func siteModules(modules map[string]*ast.Module) []*ast.Module {
	var found []*ast.Module
	for _, name := range slices.Sorted(maps.Keys(modules)) {
		if strings.HasPrefix(name, sitePrefix) {
			found = append(found, modules[name])
		}
	}
	return found
}

func problemAt(at *ast.Location, format string, args ...any) error {
	return fmt.Errorf("%s:%d: %s", at.File, at.Row, fmt.Sprintf(format, args...))
}

// checkSitePackages requires a site's Rego to be in sallyport.site.NAME, where it can
// only add denials.
func checkSitePackages(modules map[string]*ast.Module) error {
	root := ast.MustParseRef(sitePackage)
	var problems []error
	for _, module := range siteModules(modules) {
		if path := module.Package.Path; !path.HasPrefix(root) || len(path) != len(root)+1 {
			problems = append(problems, problemAt(module.Package.Location,
				"%v is built in, or would never be evaluated; name it sallyport.site.NAME", module.Package))
		}
	}
	return errors.Join(problems...)
}

// checkSiteRules finds the rules that could never deny: those that nothing
// evaluates, and those that read data which does not exist.
func checkSiteRules(compiler *ast.Compiler, data ast.Value) error {
	var rules []*ast.Rule
	for _, module := range siteModules(compiler.Modules) {
		rules = append(rules, module.Rules...)
	}
	var problems []error
	used := map[*ast.Rule]bool{}
	for _, rule := range rules {
		if isDeny(rule) {
			reach(compiler, rule, used)
			if rule.Head.RuleKind() != ast.MultiValue || len(rule.Head.Ref()) != 1 {
				problems = append(problems, problemAt(rule.Location, `deny must be a set; write "deny contains {...} if ..."`))
			}
		}
		problems = append(problems, missingData(compiler, data, rule)...)
	}
	for _, rule := range rules {
		if !used[rule] {
			problems = append(problems, problemAt(rule.Location,
				`%v would never be evaluated: the gateway reads only "deny", and no deny rule uses it (tests go in NAME_test.rego)`, rule.Head.Ref()))
		}
	}
	return errors.Join(problems...)
}

func isDeny(rule *ast.Rule) bool { return rule.Head.Ref()[0].Equal(ast.VarTerm("deny")) }

// reach adds a rule to seen, with every rule that it can lead to.
func reach(compiler *ast.Compiler, rule *ast.Rule, seen map[*ast.Rule]bool) {
	for ; rule != nil && !seen[rule]; rule = rule.Else {
		seen[rule] = true
		for dependency := range compiler.Graph.Dependencies(rule) {
			reach(compiler, dependency.(*ast.Rule), seen)
		}
	}
}

func missingData(compiler *ast.Compiler, data ast.Value, rule *ast.Rule) (problems []error) {
	ast.WalkRefs(rule, func(ref ast.Ref) bool {
		if !ref.HasPrefix(ast.DefaultRootRef) || len(compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{})) > 0 {
			return false
		}
		// Below data.config.site.NAME a member may well be absent on purpose.
		named := ref.GroundPrefix()
		named = named[:min(len(named), 4)]
		if _, err := data.Find(named[1:]); err != nil {
			problems = append(problems, problemAt(rule.Location,
				`%v does not exist; a site's own data goes under "site" in a data file, and is read as data.config.site`, named))
		}
		return false
	})
	return problems
}
