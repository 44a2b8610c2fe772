package suite

import (
	"io/fs"
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

func TestPackPassesItsTestsWithFullCoverage(t *testing.T) {
	suite, err := Open(policytest.Folder(t))
	if err != nil {
		t.Fatal(err)
	}
	tests, pack := map[string]string{}, os.DirFS("../pack")
	err = fs.WalkDir(pack, ".", func(name string, _ fs.DirEntry, err error) error {
		if err != nil || source.KindOf(name) != source.RuleTest {
			return err
		}
		content, err := fs.ReadFile(pack, name)
		tests[name] = string(content)
		return err
	})
	modules, parseErr := source.Parse(tests)
	if err != nil || parseErr != nil {
		t.Fatal(err, parseErr)
	}
	maps.Copy(suite.modules, modules)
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
	for name, module := range suite.modules {
		// A rule's package is data.sallyport.GROUP.FAMILY.NAME.
		if source.KindOf(name) == source.Rule && len(module.Package.Path) == 5 && !tested[strings.TrimSuffix(name, ".rego")+"_test.rego"] {
			t.Errorf("%s has no tests beside it", name)
		}
	}
	coverage, err := suite.coverage(source.BuiltinPrefix)
	if err != nil || coverage.Percent != 100 || len(coverage.Missed) > 0 {
		t.Errorf("coverage is %+v, %v", coverage, err)
	}
}
