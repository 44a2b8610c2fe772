package suite

import (
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/datafile"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// Case is a REST request, the circumstances in which it is made, and the verdict
// that a site expects. What a file leaves out is empty.
type Case struct {
	Name string `yaml:"name"`
	File string
	Line int

	Request json.RawMessage
	// Action is that of the request: run or create.
	Action string `yaml:"action" parse:"action"`
	// InSandbox is the action, if any, that is decided in the sandbox which the request creates. A file gives it as the action.
	InSandbox string
	// Port is that of a forward.
	Port      int64             `yaml:"port"`
	Door      string            `yaml:"door" parse:"door"`
	Principal string            `yaml:"principal" parse:"name"`
	Labels    map[string]string `yaml:"labels"`
	Time      string            `yaml:"time" parse:"time"`
	// Containers is how many the principal is already using.
	Containers int64 `yaml:"containers"`
	// Unverified says that the image has no trusted signature.
	Unverified bool `yaml:"unverified"`

	Expect Expectation `yaml:"expect"`
}

// Expectation is the parts of a verdict that a case checks. A list that is given must match as a whole.
type Expectation struct {
	Allow    *bool    `yaml:"allow"`
	Rules    []string `yaml:"rules"`
	Warnings []string `yaml:"warnings"`
	Profile  string   `yaml:"profile"`
}

// Check compares a verdict with what the case expects.
func (c Case) Check(verdict policies.Verdict) Result {
	var mismatches []string
	rules := policies.RuleIDs(verdict.Violations)
	if c.Expect.Allow != nil && *c.Expect.Allow != verdict.Allow {
		mismatches = append(mismatches, fmt.Sprintf("allow is %t, expected %t (denied by %v)", verdict.Allow, *c.Expect.Allow, rules))
	}
	compare := func(what string, got, want []string) {
		if want != nil && !slices.Equal(got, slices.Compact(slices.Sorted(slices.Values(want)))) {
			mismatches = append(mismatches, fmt.Sprintf("%s are %v, expected %v", what, got, want))
		}
	}
	compare("rules", rules, c.Expect.Rules)
	compare("warnings", policies.RuleIDs(verdict.Warnings), c.Expect.Warnings)
	if c.Expect.Profile != "" && c.Expect.Profile != verdict.Profile {
		mismatches = append(mismatches, fmt.Sprintf("profile is %s, expected %s", verdict.Profile, c.Expect.Profile))
	}
	return Result{Name: c.Name, File: c.File, Line: c.Line, Passed: len(mismatches) == 0, Detail: strings.Join(mismatches, "\n")}
}

// writtenCase is a case as a file has it, with its request in YAML.
type writtenCase struct {
	datafile.Position
	Case
	Body map[string]any `yaml:"request"`
}

// readCases reads each document of the case files, which is a list of cases or one case.
func readCases(files site.Files) ([]Case, error) {
	d := &datafile.Decoder{Noun: "setting", Parsers: map[string]datafile.Parser{
		"action": datafile.OneOf(policies.ActionRun, policies.ActionCreate, policies.ActionForward, policies.ActionSnapshot),
		"door":   datafile.ParseDoor,
		"name":   datafile.ParseName,
		"time":   datafile.ParseTime,
	}}
	var all []Case
	for _, name := range source.Names(files, source.Cases) {
		for _, root := range d.Documents(name, files[name]) {
			for _, node := range datafile.Items(root) {
				written := writtenCase{Case: Case{File: name, Line: node.Line}}
				if d.Decode(node, &written) {
					all = append(all, written.checked(d))
				}
			}
		}
	}
	return all, d.Err()
}

func (c writtenCase) checked(d *datafile.Decoder) Case {
	if c.Name == "" || c.Body == nil || reflect.ValueOf(c.Expect).IsZero() {
		d.Fail(c.At(), `a case needs a "name", a "request", and something to "expect", such as "allow: true"`)
	}
	if c.Containers < 0 {
		d.Fail(c.At("containers"), "containers cannot be below 0")
	}
	if (c.Action == policies.ActionForward) != (c.Port != 0) || c.Port < 0 || c.Port > math.MaxUint16 {
		d.Fail(c.At(), `a case has a "port", from 1 to 65535, if and only if its action is forward`)
	}
	if c.Action == policies.ActionForward || c.Action == policies.ActionSnapshot {
		c.Action, c.InSandbox = policies.ActionCreate, c.Action
	}
	var err error
	if c.Request, err = json.Marshal(c.Body); err != nil {
		d.Fail(c.At("request"), "the request cannot be written as JSON: %v", err)
	}
	return c.Case
}
