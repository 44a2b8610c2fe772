package policies_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"

	"github.com/sallyport-dev/sallyport/policies"
)

type builtinRule struct {
	id       string
	optional bool
	about    *ast.Annotations
}

func builtinRules(t *testing.T) []builtinRule {
	t.Helper()
	files, err := policies.BuiltinRules()
	if err != nil {
		t.Fatal(err)
	}
	var rules []builtinRule
	for name, text := range files {
		module := ast.MustParseModuleWithOpts(text, ast.ParserOptions{ProcessAnnotation: true})
		parts := strings.Split(module.Package.Path.String(), ".")
		if len(parts) != 5 {
			continue
		}
		if len(module.Annotations) == 0 || module.Annotations[0].Title == "" || module.Annotations[0].Custom["example"] == nil {
			t.Fatalf("%s needs METADATA with a title and an example", name)
		}
		rules = append(rules, builtinRule{parts[3] + "." + parts[4], parts[2] == "optional", module.Annotations[0]})
	}
	slices.SortFunc(rules, func(a, b builtinRule) int { return strings.Compare(a.id, b.id) })
	return rules
}

func TestRuleReferenceIsGeneratedFromMetadata(t *testing.T) {
	var page strings.Builder
	page.WriteString(`# Built-in rules

<!-- Generated from the rules' METADATA by: go test ./policies -run RuleReference -update -->

[Policy](policy.md) explains modes, exceptions and the settings named here. Two more ids can appear in a
verdict, and neither can be relaxed: ` + "`policy.error`" + ` (a rule failed or ran out of time) and
` + "`policy.input`" + ` (the input is incomplete).

| Rule | Requires | Default |
|---|---|---|
`)
	results, err := rego.New(rego.Compiler(load(t).Compiler()), rego.Query("data.sallyport.never_relaxed")).Eval(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	rules, neverRelaxed := builtinRules(t), results[0].Expressions[0].Value.([]any)
	for _, rule := range rules {
		mode := "enforced"
		if rule.optional {
			mode = "off"
		} else if slices.Contains(neverRelaxed, any(rule.id)) {
			mode = "enforced, never relaxed"
		}
		fmt.Fprintf(&page, "| [`%s`](#%s) | %s | %s |\n", rule.id, strings.ReplaceAll(rule.id, ".", ""), rule.about.Title, mode)
	}
	for _, rule := range rules {
		fmt.Fprintf(&page, "\n## %s\n\n%s\n\n- Denied: %s\n", rule.id, rule.about.Description, rule.about.Custom["example"])
		if setting := rule.about.Custom["settings"]; setting != nil {
			fmt.Fprintf(&page, "- Setting: `%s`\n", setting)
		}
	}
	golden(t, "../docs/rules.md", page.String())
}

func TestRuleIDsBeginWithAFamily(t *testing.T) {
	families := strings.Fields("mounts network capabilities privileges user filesystem namespaces devices limits image isolation command content egress secrets ports quota budget")
	for _, rule := range builtinRules(t) {
		if family, _, _ := strings.Cut(rule.id, "."); !slices.Contains(families, family) {
			t.Errorf("%s is in no family", rule.id)
		}
	}
}
