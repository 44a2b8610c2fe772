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

// The README sends a newcomer through all of these with one gateway, so no page may spoil the next.
func TestDocumentedPaths(t *testing.T) {
	t.Parallel()
	r := newPageReader(t, gt.Options{Files: map[string]string{"policies/docker.yaml": acceptWorkspaces}})
	for _, page := range []string{"agents.md", "policy-tutorial.md", "evidence.md", "incident.md"} {
		r.follow(page)
	}
}

func TestPolicyExample(t *testing.T) {
	t.Parallel()
	newPageReader(t, gt.Options{}).follow("policy-example.md")
}

// shownOutput turns the output that a page shows into a pattern. Its lines come in
// order, "..." stands for anything, and columns may have any width.
func shownOutput(text string) *regexp.Regexp {
	pattern := regexp.QuoteMeta(strings.TrimSpace(text))
	pattern = strings.NewReplacer(`\.\.\.`, `.*`, "\n", `\n`).Replace(pattern)
	return regexp.MustCompile(`(?s)` + regexp.MustCompile(` +`).ReplaceAllString(pattern, ` +`))
}

// pageReader types the commands of pages into a shell, which keeps its folder and its variables.
type pageReader struct {
	t       *testing.T
	gateway *gt.Gateway
	dir     string
}

func newPageReader(t *testing.T, o gt.Options) *pageReader {
	r := &pageReader{t: t, gateway: gt.Start(t, o), dir: t.TempDir()}
	gt.WriteFile(t, filepath.Join(r.dir, ".variables"), "")
	return r
}

// follow runs a page's shell blocks in order, and compares what they print with the text blocks that follow them.
func (r *pageReader) follow(name string) {
	page := contractRead(r.t, filepath.Join(repositoryRoot, "docs", name))
	steps := regexp.MustCompile("(?s)```sh\n(.*?)```\n(?:\n```text\n(.*?)```)?").FindAllStringSubmatch(page, -1)
	if len(steps) < 3 {
		r.t.Fatalf("%s has only %d steps", name, len(steps))
	}
	for _, step := range steps {
		if got := r.step(step[1]); !shownOutput(step[2]).MatchString(got) {
			r.t.Fatalf("%s\nprinted:\n%s\nand %s shows:\n%s", step[1], got, name, step[2])
		}
	}
}

// step runs one block, and does what the page asks for in words. Where the page sleeps, it waits for the reload.
func (r *pageReader) step(script string) string {
	switch {
	case script == "sallyport serve\n":
		r.gateway.Stop()
		r.gateway = serveCold(r.t, r.gateway.Dir)
		return ""
	case strings.Contains(script, "audit restore"):
		r.gateway.Stop()
	case strings.Contains(script, "--kind shadow"):
		gt.Eventually(r.t, "a disagreement", func() bool { return strings.Contains(r.run(script), "deny") })
	case strings.Contains(script, "changes --admin"):
		gt.Eventually(r.t, "the suspended workspace", func() bool {
			return len(r.gateway.Records(audit.Filter{Kind: audit.KindOutcome, Status: "principal_suspended"})) > 0
		})
	}
	before, after, sleeps := strings.Cut(script, "sleep 2\n")
	output := r.run(before)
	if !sleeps {
		return output
	}
	policyAwait(r.t, r.gateway, policyDigest(r.t, r.gateway.Dir+"/policies"))
	if strings.Contains(before, "shadow:") {
		gt.Eventually(r.t, "the shadow policy", func() bool { return len(r.gateway.Records(audit.Filter{Kind: audit.KindPolicy, Action: "shadow"})) > 0 })
	}
	return output + r.run(after)
}

func (r *pageReader) run(script string) string {
	cmd := exec.CommandContext(r.t.Context(), "bash", "-ec", "exec 2>&1; . ./.variables; set -a\n"+script+"(unset SALLYPORT_URL; export -p) > .variables")
	cmd.Dir = r.dir
	cmd.Env = append(os.Environ(), "SALLYPORT_DIR="+r.gateway.Dir, "SALLYPORT_URL="+r.gateway.URL, "PATH="+filepath.Dir(gt.Binary(r.t))+":"+os.Getenv("PATH"))
	got := capture(r.t, cmd)
	if got.code != 0 {
		r.t.Fatalf("%s\nexited %d with:\n%s", script, got.code, got.stdout)
	}
	return got.stdout
}
