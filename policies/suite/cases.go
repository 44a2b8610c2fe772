package suite

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/datafile"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// Case is a REST request, the circumstances in which it is made, and the verdict
// that a site expects. What a file leaves out is empty.
type Case struct {
	Name string `yaml:"name"`
	File string `yaml:"-"`
	Line int    `yaml:"-"`

	Request   json.RawMessage   `yaml:"-"`
	Action    string            `yaml:"action"`
	Door      string            `yaml:"door"`
	Principal string            `yaml:"principal"`
	Labels    map[string]string `yaml:"labels"`
	Time      string            `yaml:"time"`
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
	Case `yaml:",inline"`
	Body any `yaml:"request"`
}

// caseDocument is a list of cases, or one case.
type caseDocument []datafile.Located[writtenCase]

func (d *caseDocument) UnmarshalYAML(decode func(any) error) error {
	if decode(&[]yaml.Node{}) == nil {
		return decode((*[]datafile.Located[writtenCase])(d))
	}
	*d = make(caseDocument, 1)
	return decode(&(*d)[0])
}

func readCases(files site.Files) (all []Case, err error) {
	reader := &datafile.Reader{FreeForm: "request"}
	for _, name := range source.Names(files, source.Cases) {
		err := datafile.Decode(reader, name, files[name], func(document *caseDocument) error {
			for _, written := range *document {
				c, err := checkCase(name, written)
				if err != nil {
					return err
				}
				all = append(all, c)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return all, nil
}

func checkCase(file string, written datafile.Located[writtenCase]) (c Case, err error) {
	c = written.Value.Case
	c.File, c.Line = file, written.Line()
	if c.Name == "" || written.Value.Body == nil || reflect.ValueOf(c.Expect).IsZero() {
		return c, written.ErrorAt("", errors.New(`a case needs a "name", a "request", and something to "expect", such as "allow: true"`))
	}
	if c.Containers < 0 {
		return c, written.ErrorAt("containers", errors.New("containers cannot be below 0"))
	}
	if c.Request, err = json.Marshal(written.Value.Body); err != nil {
		return c, written.ErrorAt("request", fmt.Errorf("the request cannot be written as JSON: %w", err))
	}
	for _, field := range []struct {
		key   string
		value *string
		parse func(string) (string, error)
	}{
		{"action", &c.Action, datafile.OneOf(policies.ActionRun, policies.ActionCreate)},
		{"door", &c.Door, datafile.ParseDoor},
		{"principal", &c.Principal, datafile.ParseName},
		{"time", &c.Time, datafile.ParseTime},
	} {
		if *field.value == "" {
			continue
		}
		if *field.value, err = field.parse(*field.value); err != nil {
			return c, written.ErrorAt(field.key, err)
		}
	}
	return c, nil
}
