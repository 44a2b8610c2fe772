package policies_test

import (
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/runner"
)

const testTime = "2027-01-15T12:00:00Z"

func load(t testing.TB, files ...string) *policies.Revision {
	t.Helper()
	revision, err := site.Load(policytest.Folder(t, files...))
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
	return policytest.JSON(t, map[string]any{"version": 1, "files": files})
}
