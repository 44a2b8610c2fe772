// Package enginetest starts real sandboxes for tests. It needs an engine in
// DOCKER_HOST and a Python base image in BASE, which "make test" provides.
package enginetest

import (
	"context"
	"crypto/rand"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Open opens the engine, as a gateway of its own unless o names one. All that it makes is removed when the test ends.
func Open(t testing.TB, o docker.Options) *docker.Engine {
	t.Helper()
	if o.Gateway == "" {
		o.Gateway = "test-" + rand.Text()
	}
	engine, err := docker.Open(o)
	must(t, err)
	if err := engine.Ping(t.Context()); err != nil {
		t.Fatalf("%v; run the tests with \"make test\"", err)
	}
	t.Cleanup(func() {
		ctx := context.Background()
		if _, err := engine.Sweep(ctx, time.Now().AddDate(1, 0, 0)); err != nil {
			t.Error(err)
		}
		disks, err := engine.ListDisks(ctx)
		for id := range disks {
			err = errors.Join(err, engine.RemoveDisk(ctx, id))
		}
		if err != nil {
			t.Error(err)
		}
		if _, err := engine.Prune(ctx, func(string) bool { return false }); err != nil {
			t.Error(err)
		}
		engine.Close()
	})
	return engine
}

// Container returns the default profile's container for a tier. It claims no user namespace, which every back end accepts.
func Container(tier string) runner.Container {
	return runner.Container{
		Isolation:       tier,
		Hostname:        "sandbox",
		Network:         "none",
		User:            "65534:65534",
		ReadOnly:        true,
		NoNewPrivileges: true,
		Seccomp:         "default",
		CapDrop:         []string{"ALL"},
		Namespaces:      runner.Namespaces{PID: "private", IPC: "none", UTS: "private", User: runner.UserNamespaceHost, Cgroup: "private"},
		Tmpfs:           []runner.Tmpfs{{Target: "/tmp", SizeBytes: 16 << 20}, {Target: runner.Workspace, SizeBytes: 16 << 20}},
		Limits:          runner.ContainerLimits{MemoryBytes: 64 << 20, Millicores: 500, PIDs: 16},
		Overhead:        runner.DefaultOverhead(tier),
	}
}

// Launch returns a launch of the default profile's container on the sandbox image.
func Launch(t testing.TB, tier string) runner.Launch {
	t.Helper()
	return runner.Launch{Decision: "test", Image: Image(t), Container: Container(tier), Deadline: time.Now().Add(5 * time.Minute)}
}

// Start starts the default profile's sandbox, after any edits to its launch.
func Start(t testing.TB, tier string, edits ...func(*runner.Launch)) runner.Sandbox {
	t.Helper()
	launch := Launch(t, tier)
	for _, edit := range edits {
		edit(&launch)
	}
	return StartOn(t, Open(t, docker.Options{}), launch)
}

// StartOn starts a sandbox that is closed when the test ends.
func StartOn(t testing.TB, backend runner.Backend, launch runner.Launch) runner.Sandbox {
	t.Helper()
	sandbox, err := backend.Start(t.Context(), launch)
	must(t, err)
	t.Cleanup(func() {
		if err := sandbox.Close(); err != nil {
			t.Errorf("closing the sandbox: %v", err)
		}
	})
	return sandbox
}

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
	must(t, err)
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
