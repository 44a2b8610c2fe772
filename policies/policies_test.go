package policies

import (
	"os"
	"path/filepath"
	"testing"
	"time"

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

func load(t testing.TB, files ...string) *Revision {
	t.Helper()
	revision, err := Load(folder(t, files...))
	if err != nil {
		t.Fatal(err)
	}
	revision.engine.timeout, revision.engine.maxWait = time.Minute, time.Minute // The race detector must not look like a runaway rule.
	return revision
}

// plainRun is what the gateway makes of a Python snippet with nothing else set.
func plainRun() *Input {
	return &Input{
		Version: InputVersion, Action: ActionRun, Door: "rest", Time: testTime,
		Principal: Principal{Name: "coder", Role: "agent"},
		Request: Request{Program: runner.Program{
			Language: "python", Script: "/workspace/main.py", ScriptBytes: 8,
			Args: []string{"python3", "/workspace/main.py"}, WorkDir: runner.Workspace, Env: []string{"HOME", "PATH"},
		}},
		Image: Image{
			Repository: "registry.example/team/python", Manifest: testDigest, Config: "sha256:c0",
			Verified: true, Signers: []Signer{{Key: "sha256:5e"}},
		},
		Command: OpaqueCommand("python3"),
		Host: Host{
			StateDir: "/var/lib/sallyport", Sockets: []string{"/srv/engine/api"},
			Isolation: "container", Tiers: []string{"container", "gvisor"},
		},
	}
}

const testDigest = "sha256:9f2c0000000000000000000000000000000000000000000000000000000000aa"

func decide(t testing.TB, revision *Revision, in *Input) Verdict {
	t.Helper()
	verdict, err := revision.Evaluate(t.Context(), in)
	if err != nil {
		t.Fatal(err)
	}
	return verdict
}
