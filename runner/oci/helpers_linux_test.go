//go:build oci

package oci_test

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/oci"
	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

// sharedDataDir has the sandbox image, so that it is unpacked once.
var sharedDataDir string

// TestMain is the launcher too, when one of the tests starts it as that.
func TestMain(m *testing.M) {
	if len(os.Args) > 1 && os.Args[1] == "launcher" {
		if err := launcher.RunChild(slog.New(slog.DiscardHandler)); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	sharedDataDir = must(os.MkdirTemp("", "launcher-data"))
	defer os.RemoveAll(sharedDataDir)
	m.Run()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want %v with %q", err, kind, text)
	}
}

// rig is a back end with a launcher of its own.
type rig struct {
	*oci.Backend
	t             *testing.T
	gateway, tier string
}

// eachRuntime runs a test with the distribution's crun, which is the oldest, and with the three runtimes on PATH.
// SALLYPORT_TEST_RUNTIMES names others, for a machine on which not all of them can run.
func eachRuntime(t *testing.T, config launcher.Config, test func(*testing.T, *rig)) {
	for program := range strings.FieldsSeq(cmp.Or(os.Getenv("SALLYPORT_TEST_RUNTIMES"), "/usr/bin/crun crun runc runsc")) {
		t.Run(strings.Replace(program, "/usr/bin/", "system-", 1), func(t *testing.T) { test(t, newRig(t, program, config)) })
	}
}

func newRig(t *testing.T, program string, config launcher.Config) *rig {
	t.Helper()
	r := &rig{t: t, gateway: "test" + rand.Text(), tier: runner.IsolationContainer}
	if program == "runsc" {
		r.tier = runner.IsolationGVisor
	}
	config.Runtimes = map[string]string{r.tier: program}
	if config.DataDir == "" {
		config.DataDir = sharedDataDir
	}
	r.open(oci.Options{Launcher: config})
	return r
}

func (r *rig) open(o oci.Options) {
	t := r.t
	t.Helper()
	o.Gateway, o.Program = r.gateway, "/proc/self/exe"
	r.Backend = must(oci.Open(o))
	t.Cleanup(func() {
		if err := r.Close(); err != nil {
			t.Error(err)
		}
		if left := cgroupsOf(r.gateway); len(left) > 0 {
			t.Errorf("left behind: %v", left)
		}
	})
	if err := r.Ping(t.Context()); err != nil {
		t.Fatalf(`%v; run these tests as root, with "make test-oci"`, err)
	}
}

var (
	imageMu      sync.Mutex
	sandboxImage runner.Image
)

// image returns the sandbox image, which is already in the shared data folder.
func image(t *testing.T) runner.Image {
	t.Helper()
	imageMu.Lock()
	defer imageMu.Unlock()
	if sandboxImage.Manifest == "" {
		engine := must(docker.Open(docker.Options{Gateway: "enginetest"}))
		defer engine.Close()
		exported, cleanup, err := engine.Export(context.Background(), enginetest.Image(t).Config)
		check(t, err)
		defer cleanup()
		archived := enginetest.Archived(t, exported)
		check(t, newRig(t, "crun", launcher.Config{}).Provide(t.Context(), archived))
		sandboxImage = runner.Image{Manifest: archived.Manifest, Config: archived.Config}
	}
	return sandboxImage
}

func launchOf(t *testing.T, tier string, edits ...func(*runner.Launch)) runner.Launch {
	t.Helper()
	launch := enginetest.Launch(t, tier)
	launch.Image, launch.Container.Namespaces.User = image(t), runner.UserNamespacePrivate
	for _, edit := range edits {
		edit(&launch)
	}
	return launch
}

func (r *rig) start(edits ...func(*runner.Launch)) runner.Sandbox {
	r.t.Helper()
	return enginetest.StartOn(r.t, r, launchOf(r.t, r.tier, edits...))
}

func shell(t *testing.T, sandbox runner.Sandbox, script string) string {
	t.Helper()
	return enginetest.Output(t, sandbox, enginetest.Command("sh", "-c", script))
}

func wantOutput(t *testing.T, sandbox runner.Sandbox, script, want string) {
	t.Helper()
	if got := shell(t, sandbox, script); got != want {
		t.Errorf("%s: got %q, want %q", script, got, want)
	}
}

// cgroupsOf finds a gateway's containers in every hierarchy.
func cgroupsOf(gateway string) []string {
	pattern := "sallyport-launcher-*/" + gateway + "-*"
	return append(must(filepath.Glob("/sys/fs/cgroup/"+pattern)), must(filepath.Glob("/sys/fs/cgroup/*/"+pattern))...)
}

// guests returns the host's id of the first process in each of the rig's containers.
func (r *rig) guests() (pids []int) {
	for _, dir := range cgroupsOf(r.gateway) {
		if _, err := os.Stat(dir + "/pids.max"); err == nil {
			// Ids wrap round, so the lowest may be a child's.
			all := strings.Fields(string(must(os.ReadFile(dir + "/cgroup.procs"))))
			first := slices.IndexFunc(all, func(pid string) bool {
				return !slices.Contains(all, strconv.Itoa(status(must(strconv.Atoi(pid)), "PPid")))
			})
			pids = append(pids, must(strconv.Atoi(all[first])))
		}
	}
	return pids
}

// status returns the first word of a field of a process's status.
func status(pid int, field string) int {
	_, rest, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprintf("/proc/%d/status", pid)))), "\n"+field+":")
	return must(strconv.Atoi(strings.Fields(rest)[0]))
}
