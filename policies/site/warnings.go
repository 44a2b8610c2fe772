package site

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// unevaluatedRules warns of each rule that looks as if it should decide something, and that no decision reaches.
func unevaluatedRules(compiler *ast.Compiler, used map[*ast.Rule]bool) (warnings []string) {
	for _, rule := range siteRules(compiler) {
		if !used[rule] && looksLikeADecision(rule) {
			warnings = append(warnings, source.ErrorAt(rule.Location,
				`%v is never evaluated: the gateway reads only "deny" and "ask" in a package sallyport.site.NAME, and none of those uses it`, rule.Ref().GroundPrefix()).Error())
		}
	}
	return warnings
}

// looksLikeADecision is true for the names that OPA's users give to decisions. In a site package it is also
// true for any other rule with a condition or a set, which may be a misspelt deny, unless it is private or a test.
func looksLikeADecision(rule *ast.Rule) bool {
	word, _, _ := strings.Cut(strings.ToLower(rule.Head.Ref()[0].String()), "_")
	switch {
	case len(rule.Head.Args) > 0 || slices.Contains([]string{"", "test", "todo"}, word):
		return false
	case slices.Contains([]string{"deny", "ask", "allow", "violation", "warn"}, word):
		return true
	}
	constant := len(rule.Body) == 1 && rule.Body[0].Equal(ast.NewExpr(ast.BooleanTerm(true)))
	return source.InSitePackage(rule.Module) && (rule.Head.RuleKind() == ast.MultiValue || !constant)
}

// unreadData warns of each top-level folder's data that no rule refers to. It may have been meant as settings.
func unreadData(compiler *ast.Compiler, data map[string]any) (warnings []string) {
	unread := maps.Clone(data)
	delete(unread, source.SettingsRoot)
	for _, rule := range siteRules(compiler) {
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			if len(ref) > 1 && ref.HasPrefix(ast.DefaultRootRef) {
				root, _ := ref[1].Value.(ast.String)
				delete(unread, string(root))
			}
			return false
		})
	}
	for _, root := range slices.Sorted(maps.Keys(unread)) {
		warnings = append(warnings, fmt.Sprintf("no rule reads the data under %s/; if it is meant as settings, name the file settings.yaml", root))
	}
	return warnings
}

// unknownRuleIDs warns of each mode and exception for a rule that is not there, which is what deleting the rule leaves.
func unknownRuleIDs(rules knownRules, config map[string]any) (warnings []string) {
	modes, _ := config["modes"].(map[string]any)
	ids := slices.Collect(maps.Keys(modes))
	exceptions, _ := config["exceptions"].([]any)
	for _, exception := range exceptions {
		members, _ := exception.(map[string]any)
		ids = append(ids, fmt.Sprint(members["rule"]))
	}
	slices.Sort(ids)
	builtin := rules.builtinIDs()
	for _, id := range slices.Compact(ids) {
		if !slices.Contains(builtin, id) && !rules.siteMayReport(id) {
			warnings = append(warnings, fmt.Sprintf(noSuchRule, id))
		}
	}
	return warnings
}
