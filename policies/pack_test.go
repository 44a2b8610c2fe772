package policies

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/rego"
)

func TestPackPassesItsTestsWithFullCoverage(t *testing.T) {
	suite, err := OpenSuite(folder(t))
	if err != nil {
		t.Fatal(err)
	}
	tests, err := builtinFiles(ruleTestFile)
	if err != nil {
		t.Fatal(err)
	}
	maps.Copy(suite.files, tests)
	results, err := suite.RunRego(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	tested := map[string]bool{}
	for _, result := range results {
		tested[result.File] = true
		if !result.Passed {
			t.Errorf("%s:%d: %s: %s", result.File, result.Line, result.Name, result.Detail)
		}
	}
	for _, rule := range builtinRules(t) {
		if file := strings.TrimSuffix(rule.file, ".rego") + "_test.rego"; !tested[file] {
			t.Errorf("%s has no tests in %s", rule.id, file)
		}
	}
	coverage, err := suite.coverage(builtinPrefix)
	if err != nil || coverage.Percent != 100 || len(coverage.Missed) > 0 {
		t.Errorf("coverage is %+v, %v", coverage, err)
	}
}

type builtinRule struct {
	id, file string
	optional bool
	about    *ast.Annotations
}

func builtinRules(t *testing.T) []builtinRule {
	t.Helper()
	files, err := builtinFiles(ruleFile)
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
		rules = append(rules, builtinRule{parts[3] + "." + parts[4], name, parts[2] == "optional", module.Annotations[0]})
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
	rules := builtinRules(t)
	for _, rule := range rules {
		mode := "enforced"
		if rule.optional {
			mode = "off"
		} else if slices.Contains(neverRelaxed(), rule.id) {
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
	families := strings.Fields("mounts network capabilities privileges user filesystem namespaces devices limits image isolation command egress quota")
	for _, rule := range builtinRules(t) {
		if family, _, _ := strings.Cut(rule.id, "."); !slices.Contains(families, family) {
			t.Errorf("%s is in no family", rule.id)
		}
		if _, err := (knownRules{rule.file: ""}).parseID(rule.id, false); err != nil {
			t.Errorf("%s is not where data files look for it: %v", rule.file, err)
		}
	}
}

func TestGoAndRegoAgreeOnWhatIsNeverRelaxed(t *testing.T) {
	results, err := rego.New(rego.Compiler(load(t).engine.compiler), rego.Query(`concat(" ", data.sallyport.never_relaxed)`)).Eval(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.Join(neverRelaxed(), " "), results[0].Expressions[0].Value); diff != "" {
		t.Error(diff)
	}
}
