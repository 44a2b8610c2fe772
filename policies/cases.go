package policies

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Case is a REST request, the circumstances in which it is made, and the verdict
// that a site expects. What a file leaves out is empty.
type Case struct {
	Name string `json:"name"`
	File string `json:"file"`
	Line int    `json:"line"`

	Request   json.RawMessage   `json:"request"`
	Action    string            `json:"action"`
	Door      string            `json:"door"`
	Principal string            `json:"principal"`
	Labels    map[string]string `json:"labels"`
	Time      string            `json:"time"`
	// Containers is how many the principal holds already.
	Containers int64 `json:"containers"`
	// Unverified says that the image has no trusted signature.
	Unverified bool `json:"unverified"`

	Expect Expectation `json:"expect"`
}

// Expectation is a verdict, in part. A list that is given must match as a whole.
type Expectation struct {
	Allow    *bool    `json:"allow"`
	Rules    []string `json:"rules"`
	Warnings []string `json:"warnings"`
	Profile  string   `json:"profile"`
}

// Judge compares a verdict with what the case expects.
func (c Case) Judge(verdict Verdict) TestResult {
	var faults []string
	rules := RuleIDs(verdict.Violations)
	if c.Expect.Allow != nil && *c.Expect.Allow != verdict.Allow {
		faults = append(faults, fmt.Sprintf("allow is %t, expected %t (denied by %v)", verdict.Allow, *c.Expect.Allow, rules))
	}
	compare := func(what string, got, want []string) {
		if want != nil && !slices.Equal(got, slices.Compact(slices.Sorted(slices.Values(want)))) {
			faults = append(faults, fmt.Sprintf("%s are %v, expected %v", what, got, want))
		}
	}
	compare("rules", rules, c.Expect.Rules)
	compare("warnings", RuleIDs(verdict.Warnings), c.Expect.Warnings)
	if c.Expect.Profile != "" && c.Expect.Profile != verdict.Profile {
		faults = append(faults, fmt.Sprintf("profile is %s, expected %s", verdict.Profile, c.Expect.Profile))
	}
	return TestResult{Name: c.Name, File: c.File, Line: c.Line, Passed: len(faults) == 0, Detail: strings.Join(faults, "\n")}
}

func (s site) cases() ([]Case, error) {
	var all []Case
	aliases := newAliasExpander()
	for _, name := range s.names(caseFile) {
		roots, err := documents(name, s[name], aliases)
		if err != nil {
			return nil, err
		}
		for _, root := range roots {
			nodes := []*yaml.Node{root}
			if root.Kind == yaml.SequenceNode {
				nodes = root.Content
			}
			for _, node := range nodes {
				c, err := readCase(node)
				if err != nil {
					return nil, fmt.Errorf("%s:%w", name, err)
				}
				c.File = name
				all = append(all, c)
			}
		}
	}
	return all, nil
}

func readCase(node *yaml.Node) (Case, error) {
	text, words := scalar(plainText), list(scalar(plainText))
	read, err := record(map[string]setting{
		"name":       {read: text},
		"request":    {read: anything},
		"action":     {read: scalar(oneOf(ActionRun, ActionCreate))},
		"door":       {read: scalar(oneOf("rest", "mcp", "docker"))},
		"principal":  {read: scalar(plainName)},
		"labels":     {read: table(plainText, text)},
		"time":       {read: scalar(moment)},
		"containers": {read: quantity(parseCount, 0)},
		"unverified": {read: scalar(parseFlag)},
		"expect": {read: record(map[string]setting{
			"allow": {read: scalar(parseFlag)}, "rules": {read: words}, "warnings": {read: words}, "profile": {read: text},
		})},
	})(node)
	if err != nil {
		return Case{}, err
	}
	members := read.(map[string]any)
	if expect, _ := members["expect"].(map[string]any); members["name"] == nil || members["request"] == nil || len(expect) == 0 {
		return Case{}, lineError(node, `a case needs a "name", a "request", and something to "expect", such as "allow: true"`)
	}
	c := Case{Line: node.Line}
	encoded, err := json.Marshal(members)
	if err == nil {
		err = json.Unmarshal(encoded, &c)
	}
	if err != nil {
		return Case{}, lineError(node, "the request cannot be written as JSON: %v", err)
	}
	return c, nil
}
