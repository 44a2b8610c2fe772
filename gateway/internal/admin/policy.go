package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/policies/suite"
)

// OpenForPolicy is [Open] for the commands that work on a policy folder. An author
// or a CI job may have no state folder, and the default configuration then applies.
func OpenForPolicy(dir string, logger *slog.Logger) (*Admin, error) {
	if _, err := os.Stat(filepath.Join(dir, state.ConfigFile)); !errors.Is(err, fs.ErrNotExist) {
		return Open(dir, logger)
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return &Admin{&state.Folder{Dir: request.ResolvePath(dir), Config: config.Default(), Logger: cmp.Or(logger, slog.New(slog.DiscardHandler))}}, nil
}

func (a *Admin) hasStateFolder() bool {
	_, err := os.Stat(a.Path(state.ConfigFile))
	return err == nil
}

// policyFolder is dir, or the state's own folder if dir is empty.
func (a *Admin) policyFolder(dir string) (string, error) {
	if dir == "" && !a.hasStateFolder() {
		return "", fmt.Errorf(`%s is not a state folder; name a policy folder, or run "sallyport init"`, a.Dir)
	}
	return cmp.Or(dir, a.Path(state.PoliciesDir)), nil
}

func (a *Admin) openSuite(dir string) (*suite.Suite, error) {
	dir, err := a.policyFolder(dir)
	if err != nil {
		return nil, err
	}
	return suite.Open(dir)
}

// ScaffoldPolicy writes a new rule and its tests into dir, and returns their paths.
// In the state's own folder, which a gateway enforces at once, the rule only warns.
func (a *Admin) ScaffoldPolicy(dir, name string) ([]string, error) {
	dir, err := a.policyFolder(dir)
	if err != nil {
		return nil, err
	}
	absolute, err := filepath.Abs(dir)
	if err != nil {
		return nil, err
	}
	return site.Scaffold(dir, name, request.ResolvePath(absolute) == request.ResolvePath(a.Path(state.PoliciesDir)))
}

// PolicyCheck is the result of checking a folder that compiles.
type PolicyCheck struct {
	// Policy is the digest that a gateway would record for it.
	Policy  string               `json:"policy"`
	Cases   int                  `json:"cases"`
	Expired []policies.Exception `json:"expired"`
}

// CheckPolicy compiles a folder and its tests as a gateway would; "" means the state folder's policies/.
func (a *Admin) CheckPolicy(dir string, now time.Time) (PolicyCheck, error) {
	folder, err := a.openSuite(dir)
	if err != nil {
		return PolicyCheck{}, err
	}
	for _, c := range folder.Cases {
		if _, err := a.parseCase(c); err != nil {
			return PolicyCheck{}, fmt.Errorf("%s:%d: %w", c.File, c.Line, err)
		}
	}
	expired, err := folder.Expired(now)
	return PolicyCheck{Policy: folder.Revision.Digest(), Cases: len(folder.Cases), Expired: expired}, err
}

// PolicyTests is the result of a folder's tests.
type PolicyTests struct {
	Results  []suite.Result `json:"results"`
	Failed   int            `json:"failed"`
	Coverage suite.Coverage `json:"coverage"`
}

// TestPolicy runs a folder's Rego tests and request cases; "" means the state folder's policies/.
func (a *Admin) TestPolicy(ctx context.Context, dir string, now time.Time) (tests PolicyTests, err error) {
	folder, err := a.openSuite(dir)
	if err != nil {
		return tests, err
	}
	if tests.Results, err = folder.RunRego(ctx); err != nil {
		return tests, err
	}
	for _, c := range folder.Cases {
		tests.Results = append(tests.Results, a.testCase(ctx, folder, c, now))
	}
	for _, result := range tests.Results {
		if !result.Passed {
			tests.Failed++
		}
	}
	tests.Coverage, err = folder.Coverage()
	return tests, cmp.Or(err, ctx.Err())
}

// testCase fails a case whose evaluation ends in an error, even one that expects a denial.
func (a *Admin) testCase(ctx context.Context, folder *suite.Suite, c suite.Case, now time.Time) suite.Result {
	in, err := a.buildCaseInput(ctx, folder.Revision, c, now, assumeVerified)
	var verdict policies.Verdict
	if err == nil {
		verdict, err = folder.Evaluate(ctx, in)
	}
	if err != nil {
		return suite.Result{Name: c.Name, File: c.File, Line: c.Line, Detail: err.Error()}
	}
	return c.Check(verdict)
}
