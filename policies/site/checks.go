package site

import (
	"errors"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// checkSitePackages requires a site's Rego to be in sallyport.site.NAME, where it can
// only add denials.
func checkSitePackages(modules map[string]*ast.Module) error {
	root := ast.MustParseRef(source.SitePackage)
	var problems []error
	for _, module := range source.SiteModules(modules) {
		if path := module.Package.Path; !path.HasPrefix(root) || len(path) != len(root)+1 {
			problems = append(problems, source.ErrorAt(module.Package.Location,
				"%v is built in, or would never be evaluated; name it sallyport.site.NAME", module.Package))
		}
	}
	return errors.Join(problems...)
}

// checkSiteRules finds the rules that could never deny: those that nothing
// evaluates, and those that read data which does not exist.
func checkSiteRules(compiler *ast.Compiler, data ast.Value) error {
	var rules []*ast.Rule
	for _, module := range source.SiteModules(compiler.Modules) {
		rules = append(rules, module.Rules...)
	}
	var problems []error
	used := map[*ast.Rule]bool{}
	for _, rule := range rules {
		if source.IsEntryPoint(rule) {
			source.Reach(compiler, rule, used)
			if rule.Head.RuleKind() != ast.MultiValue || len(rule.Head.Ref()) != 1 {
				problems = append(problems, source.ErrorAt(rule.Location, `%[1]v must be a set; write "%[1]v contains {...} if ..."`, rule.Head.Ref()[0]))
			}
		}
		problems = append(problems, missingData(compiler, data, rule)...)
	}
	for _, rule := range rules {
		if !used[rule] {
			problems = append(problems, source.ErrorAt(rule.Location,
				`%v would never be evaluated: the gateway reads only "deny" and "ask", and neither uses it (tests go in NAME_test.rego)`, rule.Head.Ref()))
		}
	}
	return errors.Join(problems...)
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
			problems = append(problems, source.ErrorAt(rule.Location,
				`%v does not exist; a site's own data goes under "site" in a data file, and is read as data.config.site`, named))
		}
		return false
	})
	return problems
}
