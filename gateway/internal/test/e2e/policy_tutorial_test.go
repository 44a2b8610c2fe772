package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// policyShown turns the output that a page shows into a pattern. Its lines come in
// order, "..." stands for anything, and columns may have any width.
func policyShown(text string) *regexp.Regexp {
	pattern := regexp.QuoteMeta(strings.TrimSpace(text))
	pattern = strings.NewReplacer(`\.\.\.`, `.*`, "\n", `\n`).Replace(pattern)
	return regexp.MustCompile(`(?s)` + regexp.MustCompile(` +`).ReplaceAllString(pattern, ` +`))
}

func TestPolicyTutorial(t *testing.T) {
	t.Parallel()
	followPage(t, "policy-tutorial.md")
}

func TestPolicyExample(t *testing.T) {
	t.Parallel()
	followPage(t, "policy-example.md")
}

// followPage runs a page's shell blocks in order, and compares what they print with the text blocks that follow them.
func followPage(t *testing.T, name string) {
	page, err := os.ReadFile(filepath.Join(repositoryRoot, "docs", name))
	gt.Must(t, err)
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?").FindAllStringSubmatch(string(page), -1)
	if len(steps) < 12 {
		t.Fatalf("found only %d steps", len(steps))
	}
	g, work := gt.Start(t, gt.Options{}), t.TempDir()
	for _, step := range steps {
		script, waits := strings.CutSuffix(step[1], "sleep 2\n")
		if script == "sallyport serve\n" {
			g.Stop()
			g = serveCold(t, g.Dir)
			continue
		}
		run := func() printed {
			cmd := exec.CommandContext(t.Context(), "bash", "-ec",
				"exec 2>&1; touch .token; export SALLYPORT_TOKEN=$(cat .token)\n"+script+`echo "$SALLYPORT_TOKEN" > .token`)
			cmd.Dir = work
			cmd.Env = append(os.Environ(), "SALLYPORT_DIR="+g.Dir, "SALLYPORT_URL="+g.URL, "PATH="+filepath.Dir(gt.Binary(t))+":"+os.Getenv("PATH"))
			return capture(t, cmd)
		}
		if strings.Contains(script, "--kind shadow") {
			gt.Eventually(t, "a disagreement", func() bool { return strings.Contains(run().stdout, "deny") })
		}
		if got := run(); got.code != 0 || !policyShown(step[2]).MatchString(got.stdout) {
			t.Fatalf("%s\nexited %d with:\n%s\nand the page shows:\n%s", script, got.code, got.stdout, step[2])
		}
		if waits && strings.Contains(script, "shadow:") {
			gt.Eventually(t, "the shadow policy", func() bool { return len(g.Records(audit.Filter{Kind: audit.KindPolicy, Action: "shadow"})) > 0 })
		} else if waits {
			policyAwait(t, g, policyDigest(t, g.Dir+"/policies"))
		}
	}
}
