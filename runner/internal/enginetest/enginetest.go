// Package enginetest starts real sandboxes for tests. It needs an engine in
// DOCKER_HOST and a Python base image in BASE, which "make test" provides.
package enginetest

import (
	"context"
	"crypto/rand"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
)

// Engine opens the engine as a gateway of its own. All that it makes is removed
// when the test ends.
func Engine(t testing.TB) *docker.Engine {
	t.Helper()
	return Open(t, docker.Options{})
}

// Open is [Engine] with options.
func Open(t testing.TB, o docker.Options) *docker.Engine {
	t.Helper()
	if o.Gateway == "" {
		o.Gateway = "test-" + rand.Text()
	}
	engine, err := docker.Open(o)
	if err != nil {
		t.Fatal(err)
	}
	if err := engine.Ping(t.Context()); err != nil {
		t.Fatalf("%v; run the tests with \"make test\"", err)
	}
	t.Cleanup(func() {
		ctx := context.Background()
		if _, err := engine.Sweep(ctx, time.Now().AddDate(1, 0, 0)); err != nil {
			t.Error(err)
		}
		if _, err := engine.Prune(ctx, func(string) bool { return false }); err != nil {
			t.Error(err)
		}
		engine.Close()
	})
	return engine
}

// Container returns the default profile's container for a tier.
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
		Namespaces:      runner.Namespaces{PID: "private", IPC: "none", UTS: "private", User: "private", Cgroup: "private"},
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
	return StartOn(t, Engine(t), launch)
}

// StartOn starts a sandbox that is closed when the test ends.
func StartOn(t testing.TB, backend runner.Backend, launch runner.Launch) runner.Sandbox {
	t.Helper()
	sandbox, err := backend.Start(t.Context(), launch)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := sandbox.Close(); err != nil {
			t.Errorf("closing the sandbox: %v", err)
		}
	})
	return sandbox
}
