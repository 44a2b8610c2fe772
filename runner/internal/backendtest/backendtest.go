// Package backendtest tests, from inside real sandboxes, what must be true of every [runner.Backend].
package backendtest

import (
	"slices"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

type suite struct {
	backend runner.Backend
	image   runner.Image
	tier    string
	// unenforced is what the back end reports that it cannot enforce.
	unenforced []string
	// helpers counts the back end's processes in a sandbox, besides the guest.
	helpers int
}

// Run tests one tier of a back end, with an image that has Python and a shell.
func Run(t *testing.T, backend runner.Backend, image runner.Image, tier string) {
	suite{backend: backend, image: image, tier: tier}.run(t)
}

// RunOnPods is [Run] for a cluster whose nodes allow a Pod under 200 processes. For
// each name in unenforced it tests that the weaker thing is what a sandbox gets.
func RunOnPods(t *testing.T, backend runner.Backend, image runner.Image, unenforced []string) {
	suite{backend: backend, image: image, tier: runner.IsolationContainer, unenforced: unenforced, helpers: 1}.run(t)
}

// PodContainer returns the default profile's container as policy adjusts it for a cluster.
func PodContainer(unenforced []string) runner.Container {
	c := enginetest.Container(runner.IsolationContainer)
	c.Network, c.Unenforced = "policy", unenforced
	return c
}

// ifEnforced chooses what to expect, by whether the back end enforces something.
func ifEnforced[T any](s suite, name string, enforced, otherwise T) T {
	if slices.Contains(s.unenforced, name) {
		return otherwise
	}
	return enforced
}

func (s suite) container() runner.Container {
	return ifEnforced(s, "network", enginetest.Container(s.tier), PodContainer(s.unenforced))
}

func (s suite) run(t *testing.T) {
	t.Run("confinement", s.confinement)
	t.Run("a tmpfs executes when the spec says so", s.executableTmpfs)
	t.Run("limits", s.limits)
	t.Run("CPU share", s.cpuShare)
	t.Run("memory", s.memory)
	t.Run("processes", s.processes)
	t.Run("deadline", s.deadline)
	t.Run("nothing reaches the next run", s.nothingRemains)
}

func (s suite) launch() runner.Launch {
	return runner.Launch{Decision: "test", Image: s.image, Container: s.container(), Deadline: time.Now().Add(5 * time.Minute)}
}

func (s suite) start(t *testing.T) runner.Sandbox {
	t.Helper()
	return enginetest.StartOn(t, s.backend, s.launch())
}

// prelude lets a probe print the error with which a call fails.
const prelude = `
import errno, os
def attempt(call, *args):
    try:
        call(*args)
        return "succeeded"
    except OSError as e:
        return errno.errorcode[e.errno]
def field(path, name):
    return next(line.split()[1] for line in open(path) if line.startswith(name + ":"))
`

func probe(t *testing.T, sandbox runner.Sandbox, source, want string) {
	t.Helper()
	if got := enginetest.Output(t, sandbox, enginetest.Python(prelude+source)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
