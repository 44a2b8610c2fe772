package gateway_test

import (
	"os"
	"regexp"
	"testing"
)

func TestTheArchitecturePageFollowsRealCode(t *testing.T) {
	page, err := os.ReadFile("../docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	// A file, and in the table of steps the function in it.
	named := regexp.MustCompile("`([\\w/]+\\.go)`(?: \\| `(\\w+)`)?").FindAllSubmatch(page, -1)
	if len(named) < 18 {
		t.Fatalf("found %d files in the page", len(named))
	}
	for _, match := range named {
		file, function := string(match[1]), string(match[2])
		source, err := os.ReadFile("../" + file)
		if err != nil || function != "" && !regexp.MustCompile(`(?m)^func (\(.*\) )?`+function+`[(\[]`).Match(source) {
			t.Errorf("the page names %s %s, which does not exist", file, function)
		}
	}
}
