package backendtest

import (
	"context"
	"strconv"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

const runFromTmpfs = `
import shutil, subprocess
for folder in "/tmp", "/workspace":
    print(attempt(subprocess.run, [shutil.copy("/bin/true", folder)]), end=" ")`

func (s suite) confinement(t *testing.T) {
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
		{"no other process", `print(sum(p.isdigit() and int(p) not in (1, os.getpid()) for p in os.listdir("/proc")))`, strconv.Itoa(s.helpers)},
		{"host name", `print(os.uname().nodename)`, "sandbox"},
	} {
		t.Run(c.name, func(t *testing.T) { probe(t, sandbox, c.source, c.want) })
	}
}

func (s suite) executableTmpfs(t *testing.T) {
	launch := s.launch()
	launch.Container.Tmpfs[0].Exec = true
	probe(t, enginetest.StartOn(t, s.backend, launch), runFromTmpfs, ifEnforced(s, "tmpfs_options", "succeeded EACCES", "succeeded succeeded"))
}

// nothingRemains takes its sandboxes from a pool, where a mistake would reuse one.
func (s suite) nothingRemains(t *testing.T) {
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

	warm := pool.New(pool.Options{Size: 1, Admit: func(context.Context) (*pool.WarmGrant, error) {
		return &pool.WarmGrant{End: func(string) {}, Start: func(ctx context.Context) (runner.Sandbox, runner.Launch, error) {
			launch := s.launch()
			sandbox, err := s.backend.Start(ctx, launch)
			return sandbox, launch, err
		}}, nil
	}})
	defer warm.Close()
	take := func() (sandbox runner.Sandbox) {
		enginetest.Eventually(t, "a member is ready", func() (ok bool) {
			sandbox, _, ok = warm.Take(runner.Launch{Image: s.image, Container: s.container()})
			return ok
		})
		return sandbox
	}
	first := take()
	defer warm.Discard(first)
	probe(t, first, leaveTraces, "")
	probe(t, first, findTraces, "['left'] ['left'] True succeeded "+strconv.Itoa(3+s.helpers))
	second := take()
	defer warm.Discard(second)
	probe(t, second, findTraces, "[] [] False ECONNREFUSED "+strconv.Itoa(2+s.helpers))
}
