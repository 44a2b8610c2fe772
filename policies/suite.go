package policies

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/cover"
	"github.com/open-policy-agent/opa/v1/tester"
)

// Suite is a site's folder with its tests: Rego tests in NAME_test.rego, and request
// cases in NAME_test.yaml. It is not safe for concurrent use.
type Suite struct {
	// Revision is what a gateway would load from the folder.
	Revision *Revision
	Cases    []Case

	// files is the revision's, with the Rego tests.
	files map[string]string
	cover *cover.Cover
}

// TestResult is the result of one Rego test or one request case.
type TestResult struct {
	Name   string `json:"name"`
	File   string `json:"file"`
	Line   int    `json:"line"`
	Passed bool   `json:"passed"`
	// Detail says why it failed, or holds what it printed.
	Detail string `json:"detail,omitempty"`
}

// Coverage says how much of the rules the tests have evaluated.
type Coverage struct {
	Percent float64 `json:"percent"`
	// Missed maps a file to the lines that no test reached.
	Missed map[string][]int `json:"missed"`
}

// OpenSuite loads a folder as [Load] does, and checks its tests as strictly.
func OpenSuite(dir string) (*Suite, error) {
	folder, err := readSite(dir)
	if err != nil {
		return nil, err
	}
	files, err := folder.assemble()
	if err != nil {
		return nil, err
	}
	s := &Suite{files: files, cover: cover.New()}
	if s.Revision, err = newRevision(stored{Version: storedVersion, Files: files}, compileStrictly); err != nil {
		return nil, err
	}
	if s.Cases, err = folder.cases(); err != nil {
		return nil, err
	}
	if err := folder.addRego(s.files, ruleTestFile); err != nil {
		return nil, err
	}
	return s, s.checkTests()
}

// checkTests refuses a deny rule in a test file, where it would pass its tests and never be enforced.
func (s *Suite) checkTests() error {
	modules, err := parseModules(s.files)
	if err != nil {
		return err
	}
	for _, module := range siteModules(modules) {
		for _, rule := range module.Rules {
			if kindOf(rule.Location.File) == ruleTestFile && isDeny(rule) {
				return problemAt(rule.Location, "the gateway does not load test files, so this deny rule would never be evaluated; move it")
			}
		}
	}
	compiler, err := strictCompiler()
	if err == nil {
		_, err = compileModules(compiler, modules)
	}
	return err
}

// Evaluate is [Revision.Evaluate], and counts towards the coverage.
func (s *Suite) Evaluate(ctx context.Context, in *Input) (Verdict, error) {
	return s.Revision.evaluate(ctx, in, s.cover)
}

// RunRego runs the Rego tests, with the data and the builtins that a gateway has.
func (s *Suite) RunRego(ctx context.Context) ([]TestResult, error) {
	modules, err := parseModules(s.files)
	if err != nil {
		return nil, err
	}
	store, err := newStore(s.files[dataFile])
	if err != nil {
		return nil, err
	}
	stream, err := tester.NewRunner().
		SetCompiler(ast.NewCompiler().WithCapabilities(capabilities()).WithEnablePrintStatements(true)).
		SetStore(store).SetModules(modules).SetCoverageQueryTracer(s.cover).
		SetTimeout(5*evaluationTimeout).RaiseBuiltinErrors(true).CapturePrintOutput(true).
		RunTests(ctx, nil)
	if err != nil {
		return nil, explain(err)
	}
	results := []TestResult{}
	for result := range stream {
		results = append(results, regoResult(result))
	}
	slices.SortFunc(results, func(a, b TestResult) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
	return results, ctx.Err()
}

func regoResult(r *tester.Result) TestResult {
	var details []string
	switch {
	case r.Error != nil:
		details = append(details, r.Error.Error())
	case r.Skip:
		details = append(details, "a todo_ test does not pass; finish it or remove it")
	case r.Fail:
		details = append(details, "an expression in the test is false or undefined")
		for name, sub := range r.SubResults.Iter {
			if sub.Fail {
				details = append(details, fmt.Sprintf("failed for %s", strings.Join(name, "/")))
			}
		}
	}
	if printed := strings.TrimSpace(string(r.Output)); printed != "" {
		details = append(details, printed)
	}
	return TestResult{Name: r.Name, File: r.Location.File, Line: r.Location.Row, Passed: r.Pass(), Detail: strings.Join(details, "\n")}
}

// Coverage reports on the site's rules, over all the tests and cases run so far.
// With no rules to cover it is 100.
func (s *Suite) Coverage() (Coverage, error) { return s.coverage(sitePrefix) }

func (s *Suite) coverage(prefix string) (Coverage, error) {
	modules, err := parseModules(s.files)
	if err != nil {
		return Coverage{}, err
	}
	covered := map[string]*ast.Module{}
	for name, module := range modules {
		if kindOf(name) == ruleFile && strings.HasPrefix(name, prefix) {
			covered[module.Package.Location.File] = module
		}
	}
	coverage := Coverage{Percent: 100, Missed: map[string][]int{}}
	var reached, missed int
	for name, file := range s.cover.Report(covered).Files {
		if covered[name] == nil {
			continue
		}
		reached, missed = reached+file.CoveredLines, missed+file.NotCoveredLines
		for _, lines := range file.NotCovered {
			for line := lines.Start.Row; line <= lines.End.Row; line++ {
				if !slices.Contains(coverage.Missed[name], line) {
					coverage.Missed[name] = append(coverage.Missed[name], line)
				}
			}
		}
	}
	if missed > 0 {
		coverage.Percent = 100 * float64(reached) / float64(reached+missed)
	}
	return coverage, nil
}

// Expired returns the exceptions that no longer apply at now.
func (s *Suite) Expired(now time.Time) ([]Exception, error) {
	var data struct {
		Config struct {
			Exceptions []Exception `json:"exceptions"`
		} `json:"config"`
	}
	err := json.Unmarshal([]byte(s.files[dataFile]), &data)
	return slices.DeleteFunc(data.Config.Exceptions, func(e Exception) bool {
		expires, err := time.Parse(time.RFC3339, e.Expires)
		return err == nil && now.Before(expires)
	}), err
}
