package doctor

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/runner"
)

// example saves a page's example of a file in a new folder, and returns its path.
func example(t *testing.T, page, name string) string {
	t.Helper()
	text, err := os.ReadFile("../../../../docs/" + page)
	must(t, err)
	_, rest, found := strings.Cut(string(text), "```yaml\n# "+name+"\n")
	if !found {
		t.Fatalf("%s has no example of %s", page, name)
	}
	content, _, _ := strings.Cut(rest, "```")
	path := filepath.Join(t.TempDir(), filepath.Base(name))
	must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

func TestTheManualsExamples(t *testing.T) {
	settings, err := config.Load(example(t, "isolation.md", "config.yaml"))
	must(t, err)
	if got := settings.Isolation.Runtimes; got[runner.IsolationMicroVM] != "kata-fc" || got[runner.IsolationContainer] != "runc" {
		t.Errorf("the runtimes are %v", got)
	}
	revision, err := site.Load(filepath.Dir(example(t, "isolation.md", "policies/data.yaml")))
	must(t, err)
	allowance, err := revision.Allowance(t.Context(), policies.Principal{Name: "untrusted-agent", Role: "agent"})
	must(t, err)
	if allowance.Isolation != runner.IsolationGVisor {
		t.Errorf("the least tier is %q", allowance.Isolation)
	}
}
