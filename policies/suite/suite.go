// Package suite runs a site's tests of its policy, and reports their coverage.
package suite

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

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
	"github.com/sallyport-dev/sallyport/policies/site"
)

// testTimeout is the wall time that one Rego test may take.
const testTimeout = 10 * time.Second

// Suite is a site's folder with its tests: Rego tests in NAME_test.rego, and request
// cases in NAME_test.yaml. It is not safe for concurrent use.
type Suite struct {
	// Revision is what a gateway would load from the folder.
	Revision *policies.Revision
	Cases    []Case

	// modules is the revision's Rego with the tests, and data is the text of its data file.
	modules map[string]*ast.Module
	data    string
	cover   *cover.Cover
}

// Result is the outcome of one Rego test or one request case.
type Result struct {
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

// Open loads a folder as [site.Load] does, and checks its tests as strictly.
func Open(dir string) (*Suite, error) {
	files, err := site.Read(dir)
	if err != nil {
		return nil, err
	}
	s := &Suite{cover: cover.New()}
	if s.Revision, err = site.LoadFiles(files.WithoutTests()); err != nil {
		return nil, err
	}
	if s.Cases, err = readCases(files); err != nil {
		return nil, err
	}
	sources, err := policies.Sources(s.Revision.Bytes())
	if err != nil {
		return nil, err
	}
	if err := source.AddSiteRego(sources, files, source.RuleTest); err != nil {
		return nil, err
	}
	s.data = sources[source.DataFile]
	if s.modules, err = source.Parse(sources); err != nil {
		return nil, err
	}
	return s, s.checkTests()
}

// checkTests refuses a deny rule in a test file, where it would pass its tests and never be enforced.
func (s *Suite) checkTests() error {
	for _, module := range source.SiteModules(s.modules) {
		for _, rule := range module.Rules {
			if source.KindOf(rule.Location.File) == source.RuleTest && source.IsEntryPoint(rule) && len(rule.Head.Args) == 0 {
				return source.ErrorAt(rule.Location, "the gateway does not load test files, so this %v rule would never be evaluated; move it", rule.Head.Ref()[0])
			}
		}
	}
	_, err := source.Compile(s.modules, policies.InputSchema())
	return err
}

// Evaluate is [policies.Revision.Evaluate], and counts towards the coverage.
func (s *Suite) Evaluate(ctx context.Context, in *policies.Input) (policies.Verdict, error) {
	return s.Revision.EvaluateWithTracer(ctx, in, s.cover)
}

// RunRego runs the Rego tests, with the data and the builtins that a gateway has.
func (s *Suite) RunRego(ctx context.Context) ([]Result, error) {
	store, err := source.NewStore(s.data)
	if err != nil {
		return nil, err
	}
	stream, err := tester.NewRunner().
		SetCompiler(ast.NewCompiler().WithCapabilities(source.Capabilities()).WithEnablePrintStatements(true)).
		SetStore(store).SetModules(s.modules).SetCoverageQueryTracer(s.cover).
		SetTimeout(testTimeout).RaiseBuiltinErrors(true).CapturePrintOutput(true).
		RunTests(ctx, nil)
	if err != nil {
		return nil, source.Explain(err)
	}
	results := []Result{}
	for result := range stream {
		results = append(results, regoResult(result))
	}
	slices.SortFunc(results, func(a, b Result) int { return cmp.Or(cmp.Compare(a.File, b.File), a.Line-b.Line) })
	return results, ctx.Err()
}

func regoResult(r *tester.Result) Result {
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
	return Result{Name: r.Name, File: r.Location.File, Line: r.Location.Row, Passed: r.Pass(), Detail: strings.Join(details, "\n")}
}

// Coverage reports on the site's rules, over all the tests and cases run so far.
// With no rules to cover it is 100.
func (s *Suite) Coverage() (Coverage, error) { return s.coverage(source.SitePrefix) }

func (s *Suite) coverage(prefix string) (Coverage, error) {
	covered := map[string]*ast.Module{}
	for name, module := range s.modules {
		if source.KindOf(name) == source.Rule && strings.HasPrefix(name, prefix) {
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
func (s *Suite) Expired(now time.Time) ([]policies.Exception, error) {
	var data struct {
		Config struct {
			Exceptions []policies.Exception `json:"exceptions"`
		} `json:"config"`
	}
	err := json.Unmarshal([]byte(s.data), &data)
	return slices.DeleteFunc(data.Config.Exceptions, func(e policies.Exception) bool {
		expires, err := time.Parse(time.RFC3339, e.Expires)
		return err == nil && now.Before(expires)
	}), err
}
