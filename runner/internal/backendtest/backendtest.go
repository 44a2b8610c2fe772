// Package backendtest tests, from inside real sandboxes, what must be true of every [runner.Backend].
package backendtest

import (
	"context"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

// Suite tests one tier of a back end.
type Suite struct {
	Backend runner.Backend
	// Image must have Python and a shell.
	Image runner.Image
	Tier  string
	// Unenforced is what the back end reports that it cannot enforce. For each name the suite tests
	// that the weaker thing is what a sandbox gets. With "pids", nodes must allow a Pod under 200 processes.
	Unenforced []string
	// Helpers counts the back end's processes in a sandbox, besides the guest.
	Helpers int

	// These are from the back end's facts.
	userNamespace string
	vm            *runner.VM
}

// PodContainer returns the default profile's container as policy adjusts it for a cluster.
func PodContainer(unenforced []string) runner.Container {
	c := enginetest.Container(runner.IsolationContainer)
	c.Network, c.Unenforced = "policy", unenforced
	return c
}

// ifEnforced chooses what to expect, by whether the back end enforces something.
func ifEnforced[T any](s Suite, name string, enforced, otherwise T) T {
	if slices.Contains(s.Unenforced, name) {
		return otherwise
	}
	return enforced
}

func (s Suite) container() runner.Container {
	c := ifEnforced(s, "network", enginetest.Container(s.Tier), PodContainer(s.Unenforced))
	c.Namespaces.User = s.userNamespace
	if s.vm != nil && s.Tier == runner.IsolationMicroVM {
		return c.InVM(*s.vm)
	}
	return c
}

// Run runs every test of the suite.
func (s Suite) Run(t *testing.T) {
	facts, err := s.Backend.Facts(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	s.userNamespace, s.vm = facts.UserNamespace, facts.VM
	t.Run("confinement", s.confinement)
	// In the other tiers, /proc belongs to the sandbox's own kernel.
	if s.Tier == runner.IsolationContainer {
		t.Run("the user namespace is the one reported", s.reportedUserNamespace)
	}
	t.Run("a tmpfs executes when the spec says so", s.executableTmpfs)
	t.Run("limits", s.limits)
	t.Run("CPU share", s.cpuShare)
	t.Run("memory", s.memory)
	t.Run("processes", s.processes)
	t.Run("deadline", s.deadline)
	t.Run("nothing reaches the next run", s.nothingRemains)
}

func (s Suite) launch() runner.Launch {
	return runner.Launch{Decision: "test", Image: s.Image, Container: s.container(), Deadline: time.Now().Add(5 * time.Minute)}
}

func (s Suite) start(t *testing.T) runner.Sandbox {
	t.Helper()
	return enginetest.StartOn(t, s.Backend, s.launch())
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

const runFromTmpfs = `
import shutil, subprocess
for folder in "/tmp", "/workspace":
    print(attempt(subprocess.run, [shutil.copy("/bin/true", folder)]), end=" ")`

func (s Suite) confinement(t *testing.T) {
	sandbox := s.start(t)
	for _, c := range []struct{ name, source, want string }{
		{"user", `print(os.getresuid(), os.getresgid(), set(os.getgroups()) - {65534})`,
			"(65534, 65534, 65534) (65534, 65534, 65534) set()"},
		{"no capabilities", `print([int(field("/proc/self/status", c), 16) for c in ("CapInh", "CapPrm", "CapEff", "CapBnd")])`, "[0, 0, 0, 0]"},
		{"no new privileges", `import ctypes; print(ctypes.CDLL(None).prctl(39, 0, 0, 0, 0), attempt(os.setuid, 0))`, "1 EPERM"},
		{"seccomp", `print(field("/proc/self/status", "Seccomp"))`, "2"},
		{"only loopback", `print([line.split(":")[0].strip() for line in open("/proc/net/dev") if ":" in line])`,
			ifEnforced(s, "network", "['lo']", "['lo', 'eth0']")},
		{"localhost resolves and answers", `
import socket
server = socket.create_server(("127.0.0.1", 0))
address = socket.getaddrinfo("localhost", server.getsockname()[1], socket.AF_INET)[0][4]
print(socket.create_connection(address).getpeername()[0])`, "127.0.0.1"},
		{"no raw sockets", `import socket; print(attempt(socket.socket, socket.AF_INET, socket.SOCK_RAW, 1))`, "EPERM"},
		{"no shared memory", `print(attempt(open, "/dev/shm/x", "w") != "succeeded")`, "True"},
		{"read-only root", `print(bool(os.statvfs("/").f_flag & os.ST_RDONLY), attempt(open, "/var/tmp/x", "w"))`, "True EROFS"},
		{"nothing else is writable", `
mounts = {line.split()[1] for line in open("/proc/mounts")}
print(sorted(m for m in mounts if os.path.isdir(m) and m != "/dev/mqueue" and attempt(open, m + "/x", "w") == "succeeded"))`,
			"['/tmp', '/workspace']"},
		{"no tmpfs executes", runFromTmpfs, ifEnforced(s, "tmpfs_options", "EACCES EACCES", "succeeded succeeded")},
		{"no core dumps", `import resource; print(resource.getrlimit(resource.RLIMIT_CORE))`, "(0, 0)"},
		{"no other process", `print(sum(p.isdigit() and int(p) not in (1, os.getpid()) for p in os.listdir("/proc")))`, strconv.Itoa(s.Helpers)},
		{"host name", `print(os.uname().nodename)`, "sandbox"},
	} {
		t.Run(c.name, func(t *testing.T) { probe(t, sandbox, c.source, c.want) })
	}
}

// reportedUserNamespace compares the id maps of two live sandboxes and of the test, which runs beside the back end.
func (s Suite) reportedUserNamespace(t *testing.T) {
	own, err := os.ReadFile("/proc/self/uid_map")
	if err != nil {
		t.Fatal(err)
	}
	uidMap := func() string {
		return enginetest.Output(t, s.start(t), enginetest.Command("cat", "/proc/self/uid_map"))
	}
	host, first, second := strings.TrimSpace(string(own)), uidMap(), uidMap()
	found := runner.UserNamespacePrivate
	switch {
	case first == host || second == host:
		found = runner.UserNamespaceHost
	case first == second:
		found = runner.UserNamespaceShared
	}
	if found != s.userNamespace {
		t.Errorf("the back end reports %q, but the maps are %q and %q, and the host's is %q", s.userNamespace, first, second, host)
	}
}

func (s Suite) executableTmpfs(t *testing.T) {
	launch := s.launch()
	launch.Container.Tmpfs[0].Exec = true
	probe(t, enginetest.StartOn(t, s.Backend, launch), runFromTmpfs, ifEnforced(s, "tmpfs_options", "succeeded EACCES", "succeeded succeeded"))
}

// nothingRemains takes its sandboxes from a pool, where a mistake would reuse one.
func (s Suite) nothingRemains(t *testing.T) {
	const leaveTraces = `
import ctypes, socket, time
for folder in "/tmp", "/workspace":
    open(folder + "/left", "w").close()
assert ctypes.CDLL(None).shmget(4242, 4096, 0o1666) >= 0
server = socket.create_server(("127.0.0.1", 4242))
if os.fork() == 0:
    os.setsid(); os.closerange(0, 3); time.sleep(300)
`
	const findTraces = `
import ctypes, socket
print(os.listdir("/tmp"), os.listdir("/workspace"), ctypes.CDLL(None).shmget(4242, 0, 0) >= 0,
    attempt(socket.create_connection, ("127.0.0.1", 4242)), sum(p.isdigit() for p in os.listdir("/proc")))`

	warm := pool.New(pool.Options{})
	warm.Add(pool.Entry{Size: 1, Admit: func(context.Context) (*pool.WarmGrant, error) {
		return &pool.WarmGrant{End: func(string) {}, Start: func(ctx context.Context) (runner.Sandbox, runner.Launch, error) {
			launch := s.launch()
			sandbox, err := s.Backend.Start(ctx, launch)
			return sandbox, launch, err
		}}, nil
	}})
	defer warm.Close()
	take := func() (sandbox runner.Sandbox) {
		enginetest.Eventually(t, "a member is ready", func() (ok bool) {
			sandbox, _, ok = warm.Take(pool.Request{Launch: runner.Launch{Image: s.Image, Container: s.container()}})
			return ok
		})
		return sandbox
	}
	first := take()
	defer warm.Discard(first)
	probe(t, first, leaveTraces, "")
	probe(t, first, findTraces, "['left'] ['left'] True succeeded "+strconv.Itoa(3+s.Helpers))
	second := take()
	defer warm.Discard(second)
	probe(t, second, findTraces, "[] [] False ECONNREFUSED "+strconv.Itoa(2+s.Helpers))
}

func (s Suite) limits(t *testing.T) {
	for _, c := range []struct {
		want   runner.Status
		source string
		edit   func(*runner.ProgramLimits)
	}{
		{runner.StatusTimeout, "import time; time.sleep(60)", func(l *runner.ProgramLimits) { l.TimeoutMS = 300 }},
		{runner.StatusCPULimit, "while True: pass", func(l *runner.ProgramLimits) { l.CPUTimeMS = 1000 }},
		{runner.StatusOutputLimit, "while True: print('x' * 999)", func(l *runner.ProgramLimits) { l.OutputBytes = 10_000 }},
	} {
		t.Run(string(c.want), func(t *testing.T) {
			program := enginetest.Python(c.source)
			c.edit(&program.Limits)
			if ran := enginetest.Run(t, s.start(t), program); ran.Status != c.want {
				t.Errorf("got %+v", ran.Result)
			}
		})
	}
	sandbox := s.start(t)
	for _, c := range []struct{ name, source, want string }{
		{"open files", `print(attempt(lambda: [os.dup(0) for _ in range(64)]))`, "EMFILE"},
		{"tmpfs size", `
f = open("/tmp/full", "wb", 0)
fill = lambda mib: [f.write(bytes(1 << 20)) for _ in range(mib)]
print(attempt(fill, 15), attempt(fill, 3))
os.remove("/tmp/full")`, "succeeded ENOSPC"},
	} {
		t.Run(c.name, func(t *testing.T) { probe(t, sandbox, c.source, c.want) })
	}
}

// cpuShare looks for the pauses in which a share of 0.3 CPUs leaves a busy program.
// It asks the wall clock, because gVisor counts a pause as CPU time. A busy machine
// only adds pauses, though it may make them as short as a time slice.
func (s Suite) cpuShare(t *testing.T) {
	launch := s.launch()
	launch.Container.Limits.Millicores = 300
	probe(t, enginetest.StartOn(t, s.Backend, launch), `
import time
began = last = time.monotonic()
paused = 0
while last - began < 1:
    now = time.monotonic()
    paused += now - last if now - last > 0.0002 else 0
    last = now
print(paused > 0.5 or paused)`, "True")
}

// memory would pass the second step if the sandbox could swap.
func (s Suite) memory(t *testing.T) {
	sandbox := s.start(t)
	probe(t, sandbox, `print(len(b"x" * (48 << 20)) >> 20)`, "48")
	c := s.container()
	over := strconv.FormatInt((c.Limits.MemoryBytes+c.Overhead.MemoryBytes)*5/4, 10)
	if ran := enginetest.Run(t, sandbox, enginetest.Python(`b"x" * `+over)); ran.Status != runner.StatusOutOfMemory {
		t.Errorf("got %+v", ran)
	}
}

func (s Suite) processes(t *testing.T) {
	const source = `
import os, signal
made = 0
try:
    while made < 200:
        os.posix_spawn("/bin/sleep", ["sleep", "60"], {})
        made += 1
except BlockingIOError:
    print(made, end="", flush=True)
os.kill(os.getpid(), signal.SIGKILL)`
	c := enginetest.Container(s.Tier)
	ran := enginetest.Run(t, s.start(t), enginetest.Python(source))
	made, err := strconv.ParseInt(ran.Stdout, 10, 64)
	if err != nil || made < c.Limits.PIDs-1 || made >= ifEnforced(s, "pids", 2*c.Limits.PIDs, 200) {
		t.Errorf("with a limit of %d processes: %+v", c.Limits.PIDs, ran)
	}
}

func (s Suite) deadline(t *testing.T) {
	for life := 2 * time.Second; ; life *= 2 {
		launch := s.launch()
		launch.Deadline = time.Now().Add(life)
		sandbox, err := s.Backend.Start(t.Context(), launch)
		if err != nil && time.Now().After(launch.Deadline) && life < time.Minute {
			continue // the machine is too busy for so short a life
		}
		if err != nil {
			t.Fatal(err)
		}
		defer sandbox.Close()
		select {
		case <-sandbox.Done():
			if early := time.Until(launch.Deadline); early > time.Second {
				t.Errorf("it ended %v early", early)
			}
		case <-time.After(life + time.Minute):
			t.Error("it outlived its deadline")
		}
		return
	}
}
