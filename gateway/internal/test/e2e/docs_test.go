package e2e

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

const repositoryRoot = "../../../.."

// docExample returns the first fenced block of a page under docs that is in a language and holds some text.
func docExample(t *testing.T, page, language, holding string) string {
	t.Helper()
	text, err := os.ReadFile(filepath.Join(repositoryRoot, "docs", page))
	gt.Must(t, err)
	for _, block := range regexp.MustCompile("(?s)```"+language+"\n(.*?)```").FindAllStringSubmatch(string(text), -1) {
		if strings.Contains(block[1], holding) {
			return block[1]
		}
	}
	t.Fatalf("%s has no %s block with %q", page, language, holding)
	return ""
}

// runExample runs a documented example with the gateway's address and an agent's token in its environment.
func runExample(t *testing.T, g *gt.Gateway, want string, command ...string) {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), command[0], command[1:]...)
	cmd.Env = append(os.Environ(), "SALLYPORT_URL="+g.URL, "SALLYPORT_TOKEN="+g.Agent.Token, "PATH="+filepath.Dir(gt.Binary(t))+":"+os.Getenv("PATH"))
	cmd.Dir = t.TempDir()
	if out := capture(t, cmd); out.code != 0 || !strings.Contains(out.stdout, want) {
		t.Errorf("want %q, got %+v", want, out)
	}
}

func TestDocumentedConfigurationIsTheDefault(t *testing.T) {
	t.Parallel()
	documented, empty := gt.Start(t, gt.Options{Config: docExample(t, "configuration.md", "yaml", "listen:")}), gt.Start(t, gt.Options{Config: "engine: {}"})
	settings := func(g *gt.Gateway) string {
		return string(g.Records(audit.Filter{Kind: audit.KindConfig, Action: "start"})[0].Payloads[audit.PayloadDetail])
	}
	if settings(documented) != settings(empty) {
		t.Errorf("documented: %s\ndefault:    %s", settings(documented), settings(empty))
	}
}

func TestDocumentedCommandLine(t *testing.T) {
	t.Parallel()
	runExample(t, gt.Start(t, gt.Options{}), "42\nHELLO\n", "sh", "-ec", docExample(t, "clients.md", "sh", "sallyport run"))
}

// anchorsOf returns the anchors that GitHub gives a page: one for each heading, and those that are written in HTML.
func anchorsOf(page string) (anchors []string) {
	page = regexp.MustCompile("(?s)```.*?```").ReplaceAllString(page, "")
	for _, found := range regexp.MustCompile(`(?m)^#+ (.*)|<a id="(.*?)">`).FindAllStringSubmatch(page, -1) {
		words := regexp.MustCompile(`[^\w -]`).ReplaceAllString(strings.ToLower(found[1]+found[2]), "")
		anchors = append(anchors, "#"+strings.ReplaceAll(words, " ", "-"))
	}
	return anchors
}

func TestDocumentedLinksLeadSomewhere(t *testing.T) {
	t.Parallel()
	pages, err := filepath.Glob(repositoryRoot + "/docs/*.md")
	gt.Must(t, err)
	for _, page := range append(pages, repositoryRoot+"/README.md") {
		for _, link := range regexp.MustCompile(`\]\(([\w./-]*)(#[\w-]+)?\)`).FindAllStringSubmatch(contractRead(t, page), -1) {
			target := filepath.Join(filepath.Dir(page), cmp.Or(link[1], filepath.Base(page)))
			if _, err := os.Stat(target); err != nil {
				t.Errorf("%s: %v", page, err)
			} else if link[2] != "" && !slices.Contains(anchorsOf(contractRead(t, target)), link[2]) {
				t.Errorf("%s links to %s%s, which is no heading", page, link[1], link[2])
			}
		}
	}
}
