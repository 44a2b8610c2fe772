package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// The compiler is the one that runs this test, lent to the sandbox as a cache.
func TestBuildCompilesWithNoProfileNamed(t *testing.T) {
	t.Parallel()
	root, err := exec.Command("go", "env", "GOROOT").Output()
	gt.Must(t, err)
	g := gt.Start(t, gt.Options{
		Config: fmt.Sprintf(`caches: {go: {source: %q, target: /opt/go, env: {PATH: "/opt/go/bin:/usr/bin:/bin", CGO_ENABLED: "0"}}}`, strings.TrimSpace(string(root))),
		Files:  map[string]string{"policies/data.yaml": "principals: {modest: {profiles: [default]}}"},
	})
	request := shell("go build -o answer answer.go && ./answer 2>&1")
	request.Caches, request.Files = []string{"go"}, []client.File{{Path: "answer.go", Content: "package main\n\nfunc main() { println(6 * 7) }\n"}}

	response, err := g.Agent.Run(t.Context(), request)
	gt.Must(t, err)
	wantExit(t, *response.Result, 0, "42\n")
	if d := response.Decision; d.Profile != "build" || !strings.Contains(d.ProfileReason, `"go build" is a build`) {
		t.Errorf("got the profile %q, because %q", d.Profile, d.ProfileReason)
	}

	decision, err := g.Client("modest", "agent").Check(t.Context(), request)
	gt.Must(t, err)
	if !decision.Allow || decision.Profile != "default" {
		t.Errorf("for a principal who may not build: %+v", decision)
	}

	request.Profile = "default"
	if result := mustRun(t, g.Agent, request); result.Stdout != "" || result.ExitCode != nil && *result.ExitCode == 0 {
		t.Errorf("it compiled under default: %s", toJSON(t, result))
	} else {
		t.Logf("under default: %s %.200s", result.Status, result.Stderr)
	}
}

func TestBuildCachesAreDeclaredAndReadOnly(t *testing.T) {
	t.Parallel()
	// Only the mount stands between the program and this folder.
	dir := t.TempDir()
	gt.Must(t, os.Chmod(dir, 0o777))
	gt.Must(t, os.WriteFile(filepath.Join(dir, "entry"), []byte("kept\n"), 0o644))
	g := gt.Start(t, gt.Options{Config: fmt.Sprintf("caches: {things: {source: %q, target: /cache, env: {THINGS: /cache}}}", dir)})
	request := patient(shell(`cat "$THINGS/entry"; touch "$THINGS/planted" 2>&1 | grep -o 'Read-only file system'`))
	request.Caches = []string{"things"}
	wantExit(t, mustRun(t, g.Agent, request), 0, "kept\nRead-only file system\n")

	request.Caches = []string{"undeclared"}
	_, err := g.Agent.Run(t.Context(), request)
	if rules := gt.Rules(*gt.Problem(t, err, http.StatusForbidden, client.CodeDenied).Decision); !slices.Equal(rules, []string{"mounts.cache"}) {
		t.Errorf("got the rules %v", rules)
	}
}
