//go:build oci && microvm

package oci_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
	sandboximage "github.com/sallyport-dev/sallyport/runner/image"
	"github.com/sallyport-dev/sallyport/runner/internal/backendtest"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/oci"
	"github.com/sallyport-dev/sallyport/runner/oci/boot"
	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

func bootDir() string { return filepath.Join(sharedDataDir, "boot") }

// emulated is the machine of all these tests, which run the same with or without KVM.
var emulated = sync.OnceValues(func() (runner.VM, error) {
	guest, err := sandboximage.FindGuest(context.Background())
	if err != nil {
		return runner.VM{}, err
	}
	vm, err := boot.Prepare(bootDir(), os.Getenv("KERNEL"), guest)
	vm.Accelerator, vm.KernelMemoryBytes = runner.AcceleratorEmulation, 128<<20
	return vm, err
})

// vmRig starts virtual machines, with QEMU in a container of a runtime.
type vmRig struct {
	*rig
	vm runner.VM
}

func newVMRig(t *testing.T, program string) vmRig {
	t.Helper()
	vm, err := emulated()
	if err != nil {
		t.Fatalf(`%v; run these tests with "make test-microvm"`, err)
	}
	r := vmRig{&rig{t: t, gateway: "test" + rand.Text(), tier: runner.IsolationMicroVM}, vm}
	r.open(oci.Options{VM: emulated, BootDir: bootDir(), Launcher: launcher.Config{DataDir: sharedDataDir, Runtimes: map[string]string{runner.IsolationContainer: program}}})
	return r
}

func (r vmRig) launch(edits ...func(*runner.Launch)) runner.Launch {
	launch := launchOf(r.t, r.tier, edits...)
	launch.Container = launch.Container.InVM(r.vm)
	return launch
}

func (r vmRig) start(edits ...func(*runner.Launch)) runner.Sandbox {
	r.t.Helper()
	sandbox := enginetest.StartOn(r.t, r, r.launch(edits...))
	check(r.t, runner.ConfirmTier(r.t.Context(), sandbox, r.tier))
	return sandbox
}

func TestMicroVMBackend(t *testing.T) {
	t.Parallel()
	r := newVMRig(t, "crun")
	backendtest.Suite{Backend: r, Image: image(t), Tier: r.tier}.Run(t)
}

// The lines of testdata/view.py that are left out describe the kernel, or limits that only the host's cgroup has.
func TestMicroVMLooksAsAContainerDoes(t *testing.T) {
	t.Parallel()
	view := enginetest.Python(string(must(os.ReadFile("testdata/view.py"))))
	look := func(t *testing.T, sandbox runner.Sandbox) []string {
		return slices.DeleteFunc(strings.Split(enginetest.Output(t, sandbox, view), "\n"), func(line string) bool {
			return regexp.MustCompile(`^(hidden|memory|oom|/sys/fs/cgroup|mount /\.sallyport)`).MatchString(line)
		})
	}
	for program, edit := range map[string]func(*runner.Launch){"runc": func(*runner.Launch) {}, "/usr/bin/crun": workspace(16, nil)} {
		inVM := newVMRig(t, program).start(edit, fullCPU)
		theirs := look(t, newRig(t, "crun", launcher.Config{}).start(edit))
		if diff := cmp.Diff(theirs, look(t, inVM)); diff != "" || len(theirs) < 30 {
			t.Errorf("of %d lines (-container +VM):\n%s", len(theirs), diff)
		}
		wantOutput(t, inVM, `for file in /proc/sysrq-trigger /proc/sys/kernel/core_pattern /sys/fs/cgroup/pids.max /sys/fs/cgroup/memory.max; do
	test -w $file && echo $file; done; find /dev -type b; ls /sys/class/net; cat /sys/fs/cgroup/pids.max /sys/fs/cgroup/memory.max; unshare -U true 2>&1 | grep -c permitted`,
			"lo\n28\n75497472\n1")
	}
}

func fullCPU(l *runner.Launch) { l.Container.Limits.Millicores = 1000 }

func TestMicroVMsQEMUIsContained(t *testing.T) {
	t.Parallel()
	r := newVMRig(t, "crun")
	r.start(workspace(16, &runner.Disk{ID: "a"}))
	pid := r.guests()[0]
	proc := fmt.Sprint("/proc/", pid)
	fields := string(must(os.ReadFile(proc + "/status")))
	for _, want := range []string{"Name:\tqemu", "CapEff:\t0000000000000000", "CapBnd:\t0000000000000000", "NoNewPrivs:\t1"} {
		if !strings.Contains(fields, want) {
			t.Errorf("%q is not in\n%s", want, fields)
		}
	}
	if uid, filters := status(pid, "Uid"), status(pid, "Seccomp_filters")-status(os.Getpid(), "Seccomp_filters"); uid < int(launcher.DefaultIDs().First) || filters != 2 {
		t.Errorf("it runs as %d, with %d filters", uid, filters)
	}
	for _, kind := range []string{"user", "net", "mnt", "pid", "ipc"} {
		if must(os.Readlink(proc+"/ns/"+kind)) == must(os.Readlink("/proc/self/ns/"+kind)) {
			t.Errorf("it has the host's %s namespace", kind)
		}
	}
	for _, path := range []string{"/etc", "/var", "/run", "/home", "/root", "/tmp", "/bin/sh", "/usr/bin/sh", "/dev/kvm"} {
		if _, err := os.Lstat(proc + "/root" + path); !errors.Is(err, fs.ErrNotExist) {
			t.Errorf("its root has %s: %v", path, err)
		}
	}
	for line := range strings.Lines(string(must(os.ReadFile(proc + "/mounts")))) {
		if f := strings.Fields(line); !strings.HasPrefix(f[3], "ro") && !regexp.MustCompile(`^/(proc|dev|sys/fs/cgroup)(/|$)`).MatchString(f[1]) {
			t.Errorf("it can write to %s", line)
		}
	}
	if limits := strings.Join(strings.Fields(string(must(os.ReadFile(proc+"/limits")))), " "); !strings.Contains(limits, "Max file size 16777216 16777216") {
		t.Errorf("it could make its disk larger: %s", limits)
	}
	if devices := r.loops(); len(devices) > 0 {
		t.Errorf("the host has the disk on %v", devices)
	}
}

func TestMicroVMsHaveTheirOwnRandomnessAndTheRightTime(t *testing.T) {
	t.Parallel()
	r, seen := newVMRig(t, "crun"), map[string]bool{runner.BootID(): true}
	for range 2 {
		sandbox := r.start(fullCPU)
		before := time.Now().Unix()
		got := strings.Fields(shell(t, sandbox, "cat /proc/sys/kernel/random/boot_id /proc/sys/kernel/random/uuid; date +%s"))
		// The clock is behind by the time that its setting took to arrive.
		if now := must(strconv.ParseInt(got[2], 10, 64)); now < before-5 || now > time.Now().Unix() || seen[got[0]] || seen[got[1]] {
			t.Errorf("at %d, after %v: %q", before, seen, got)
		}
		seen[got[0]], seen[got[1]] = true, true
	}
}

func TestMicroVMCarriesLargeFilesAndOutlivesFullMemory(t *testing.T) {
	t.Parallel()
	sandbox := newVMRig(t, "crun").start(fullCPU)
	content := make([]byte, 8<<20)
	rand.Read(content)
	check(t, sandbox.Put(t.Context(), runner.Entry{Path: "large", Size: int64(len(content)), Mode: 0o644}, bytes.NewReader(content)))
	if ran := enginetest.Run(t, sandbox, enginetest.Python("all = [b'x' * 2**20 for _ in range(999)]")); ran.Status != runner.StatusOutOfMemory {
		t.Errorf("got %+v", ran)
	}
	_, reader, err := sandbox.Get(t.Context(), "large")
	check(t, err)
	defer reader.Close()
	if !bytes.Equal(must(io.ReadAll(reader)), content) {
		t.Error("the file came back changed")
	}
}

// patchesTheKernel turns packet time stamps on and off while another process sends packets. Each change rewrites the kernel's code.
const patchesTheKernel = `
import os, socket, time
SO_TIMESTAMP = 29
if os.fork() == 0:
    s = socket.socket(type=socket.SOCK_DGRAM)
    s.bind(("127.0.0.1", 0))
    while True:
        s.sendto(b"x", s.getsockname())
        s.recv(1)
for _ in range(100):
    with socket.socket(type=socket.SOCK_DGRAM) as s:
        s.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMP, 1)
        time.sleep(0.001)
    time.sleep(0.001)
print(os.cpu_count())
`

// A second processor makes the kernel panic only by chance, so the test also counts them.
func TestMicroVMThatIsEmulatedHasOneProcessorAndSurvivesKernelPatches(t *testing.T) {
	t.Parallel()
	sandbox := newVMRig(t, "crun").start(func(l *runner.Launch) { l.Container.Limits.Millicores = 2000 })
	if ran := enginetest.Run(t, sandbox, enginetest.Python(patchesTheKernel)); ran.Status != runner.StatusExited || ran.Stdout != "1\n" {
		t.Errorf("got %+v", ran)
	}
}

func TestMicroVMThatFailsEndsClearlyAndLeavesNothing(t *testing.T) {
	t.Parallel()
	// The script stops unless it is on another kernel than the test.
	panics := `test "$(cat /proc/sys/kernel/random/boot_id)" != ` + runner.BootID() +
		` && python3 -c 'import ctypes; ctypes.CDLL(None).umount(b"/proc/sysrq-trigger")' && echo c >/proc/sysrq-trigger`
	for _, c := range []struct {
		name, script, detail string
		signal               syscall.Signal
		cause                runner.EndCause
	}{
		{"panic", panics, "the sandbox ended while the program ran: the kernel of its virtual machine panicked", 0, runner.EndDied},
		{"kill", "sleep 999", "the sandbox ended while the program ran: its virtual machine stopped", syscall.SIGKILL, runner.EndDied},
		{"hang", "sleep 999", "did not report the program's end in time, and the sandbox has ended: it stopped answering, and was removed", syscall.SIGSTOP, runner.EndUnresponsive},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			r := newVMRig(t, "crun")
			sandbox := r.start(fullCPU, func(l *runner.Launch) { l.Container.User, l.Container.CapAdd = "0:0", []string{"SYS_ADMIN"} })
			pid, program := r.guests()[0], enginetest.Command("sh", "-c", c.script)
			if c.signal == syscall.SIGSTOP {
				program.Limits.TimeoutMS = 5000
			}
			result, err := sandbox.Run(t.Context(), program, runner.IO{Env: map[string]string{"PATH": "/usr/bin"}, Last: true,
				Started: func() { _ = syscall.Kill(pid, c.signal) }})
			check(t, err)
			if result.Status != runner.StatusFailed || !strings.HasSuffix(result.Detail, c.detail) || sandbox.EndCause() != c.cause {
				t.Fatalf("got %+v, and the cause %q", result, sandbox.EndCause())
			}
			enginetest.Eventually(t, "QEMU and its cgroup are gone", func() bool { return len(cgroupsOf(r.gateway)) == 0 && syscall.Kill(pid, 0) != nil })
		})
	}
}

func TestMicroVMStartsOnlyAsItWasAdmitted(t *testing.T) {
	t.Parallel()
	r := newVMRig(t, "crun")
	refused := func(launch runner.Launch, reason string) {
		t.Helper()
		_, err := r.Start(t.Context(), launch)
		wantError(t, err, runner.ErrUnenforced, reason)
	}
	refused(r.launch(func(l *runner.Launch) {
		l.Container.Mounts = []runner.Mount{{Type: "bind", Source: t.TempDir(), Target: "/in", Kind: "folder", ReadOnly: true}}
	}), "shares no folder with the host")
	for reason, edit := range map[string]func(*runner.Container){
		"needs a kernel":             func(c *runner.Container) { c.VM = nil },
		"no other tier has one":      func(c *runner.Container) { c.Isolation = runner.IsolationContainer },
		"the overhead is not":        func(c *runner.Container) { c.Overhead.MemoryBytes-- },
		"has no accelerator":         func(c *runner.Container) { c.VM.Accelerator = "kvm,tcg" },
		"not named by their digests": func(c *runner.Container) { c.VM.Kernel = "../kernel" },
		"is out of range":            func(c *runner.Container) { c.VM.KernelMemoryBytes = -1 },
		"no such file":               func(c *runner.Container) { c.VM.Initrd = "sha256:" + strings.Repeat("0", 64) },
	} {
		launch := r.launch()
		edit(&launch.Container)
		refused(launch, reason)
	}

	// The files are checked at each start, also after one that passed.
	dir := t.TempDir()
	check(t, os.CopyFS(dir, os.DirFS(bootDir())))
	check(t, r.Close())
	r.open(oci.Options{VM: emulated, BootDir: dir, Launcher: launcher.Config{DataDir: sharedDataDir}})
	check(t, r.start().Close())
	for what, digest := range map[string]string{"kernel": r.vm.Kernel, "initial disk": r.vm.Initrd} {
		name := filepath.Join(dir, strings.Replace(digest, ":", "-", 1))
		content := must(os.ReadFile(name))
		check(t, os.WriteFile(name, append(content[:len(content)-1:len(content)-1], ^content[len(content)-1]), 0o600))
		refused(r.launch(), "the virtual machine's "+what+" has the digest")
		check(t, os.WriteFile(name, content, 0o600))
	}
}
