package enginetest

import (
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

// Ran is a program's result, with its output.
type Ran struct {
	runner.Result
	Stdout, Stderr string
}

// Command returns a program with limits that a loaded machine will not reach.
func Command(args ...string) runner.Program {
	return runner.Program{Args: args, WorkDir: runner.Workspace, Env: []string{"PATH"},
		Limits: runner.ProgramLimits{CPUTimeMS: 30_000, TimeoutMS: 90_000, OpenFiles: 64, OutputBytes: 1 << 20}}
}

// Python returns a [Command] that runs source.
func Python(source string) runner.Program { return Command("python3", "-I", "-c", source) }

// Run runs a program that must start.
func Run(t testing.TB, sandbox runner.Sandbox, program runner.Program) Ran {
	t.Helper()
	var stdout, stderr strings.Builder
	result, err := sandbox.Run(t.Context(), program,
		runner.IO{Env: map[string]string{"PATH": "/usr/local/bin:/usr/bin:/bin"}, Stdout: &stdout, Stderr: &stderr})
	if err != nil {
		t.Fatal(err)
	}
	return Ran{result, stdout.String(), stderr.String()}
}

// Output runs a program that must succeed, and returns its output, trimmed.
func Output(t testing.TB, sandbox runner.Sandbox, program runner.Program) string {
	t.Helper()
	ran := Run(t, sandbox, program)
	if ran.Status != runner.StatusExited || ran.ExitCode != 0 {
		t.Fatalf("the program failed: %+v", ran)
	}
	return strings.TrimSpace(ran.Stdout)
}

// Eventually waits for a condition, and fails the test if it does not come.
func Eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !condition(); time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited a minute until %s", what)
		}
	}
}
