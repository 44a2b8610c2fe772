package policies_test

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/runner"
)

const testTime = "2027-01-15T12:00:00Z"

// folder writes a site. Its arguments are a name, its content, and so on.
func folder(t testing.TB, files ...string) string {
	t.Helper()
	dir := t.TempDir()
	for i := 0; i < len(files); i += 2 {
		name := filepath.Join(dir, files[i])
		if err := os.MkdirAll(filepath.Dir(name), 0o700); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(name, []byte(files[i+1]), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func load(t testing.TB, files ...string) *policies.Revision {
	t.Helper()
	revision, err := site.Load(folder(t, files...))
	if err != nil {
		t.Fatal(err)
	}
	revision.SetTimeLimits(time.Minute, time.Minute) // The race detector must not look like a runaway rule.
	return revision
}

// plainRun is what the gateway makes of a Python snippet with nothing else set.
func plainRun() *policies.Input {
	return &policies.Input{
		Version: policies.InputVersion, Action: policies.ActionRun, Door: "rest", Time: testTime,
		Principal: policies.Principal{Name: "coder", Role: "agent"},
		Request: policies.Request{Program: runner.Program{
			Language: "python", Script: "/workspace/main.py", ScriptBytes: 8,
			Args: []string{"python3", "/workspace/main.py"}, WorkDir: runner.Workspace, Env: []string{"HOME", "PATH"},
		}},
		Image: policies.Image{
			Repository: "registry.example/team/python", Manifest: testDigest, Config: "sha256:c0",
			Verified: true, Signers: []policies.Signer{{Key: "sha256:5e"}},
		},
		Command: shell.Interpreter("python3"),
		Host: policies.Host{
			StateDir: "/var/lib/sallyport", Sockets: []string{"/srv/engine/api"},
			Isolation: "container", Tiers: []string{"container", "gvisor"},
		},
	}
}

const testDigest = "sha256:9f2c0000000000000000000000000000000000000000000000000000000000aa"

func decide(t testing.TB, revision *policies.Revision, in *policies.Input) policies.Verdict {
	t.Helper()
	verdict, err := revision.Evaluate(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	return verdict
}

func mustJSON(t testing.TB, value any) []byte {
	t.Helper()
	text, err := json.Marshal(value)
	if err != nil {
		t.Fatal(err)
	}
	return text
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("want an error with %q, got: %v", want, err)
	}
}

// variedSite uses every kind of setting, and reads the input in every way that Rego can.
func variedSite(t testing.TB) (files []string) {
	t.Helper()
	read, err := site.Read("testdata/varied")
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range read {
		files = append(files, name, text)
	}
	return files
}

// withSources returns a stored revision whose files were edited.
func withSources(t testing.TB, files map[string]string) []byte {
	return mustJSON(t, map[string]any{"version": 1, "files": files})
}
