package guest_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"math/rand/v2"
	"net"
	"strconv"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func TestEverydayCalls(t *testing.T) {
	eachTier(t, func(t *testing.T, tier string) {
		sandbox := enginetest.Start(t, tier, unthrottled, withSharedMemory)
		for name, check := range map[string]func(*testing.T, runner.Sandbox){
			"move": checkMove, "remove": checkRemove, "hard links": checkHardLinks, "modes": checkModes,
			"processes": checkProcesses, "dial": checkDial, "cut output": checkCutOutput, "shared memory": checkPutInSharedMemory,
		} {
			t.Run(name, func(t *testing.T) {
				check(t, sandbox)
				succeed(t, sandbox, shell("find /tmp /workspace -mindepth 1 -delete").with(func(j *job) { j.Main = true }))
			})
		}
	})
}

func checkMove(t *testing.T, sandbox runner.Sandbox) {
	ctx, tree := t.Context(), func(folder string) string {
		return succeed(t, sandbox, shell("cd "+folder+` && find . -printf '%p %y %m %l %Ts\n' | sort && cat sub/file`))
	}
	succeed(t, sandbox, shell(`mkdir -p a/sub odd; seq 9999 >a/sub/file; chmod 751 a/sub/file a/sub; ln -s /proc/1/environ a/link
		touch -d @1000 a/sub/file a/sub; touch odd/a; mkfifo odd/fifo; head -c 2000000 /dev/zero >big`))
	before := tree("a")
	must(t, sandbox.Move(ctx, "a", "new/b"))
	must(t, sandbox.Move(ctx, "new/b", "/tmp/new/c"))
	equal(t, "the tree on another mount", tree("/tmp/new/c"), before)
	fails(t, "a missing source", sandbox.Move(ctx, "new/b", "x/y"), fs.ErrNotExist)
	fails(t, "a FIFO", sandbox.Move(ctx, "odd", "/tmp/x/odd"), runner.ErrFileType)
	fails(t, "a full mount", sandbox.Move(ctx, "big", "/dev/shm/big"), runner.ErrNoSpace)
	fails(t, "a file onto a folder", sandbox.Move(ctx, "big", "/tmp/new"), runner.ErrFileType)
	fails(t, "into itself", sandbox.Move(ctx, "odd", "odd/in"), fs.ErrInvalid)
	fails(t, "a read-only source", sandbox.Move(ctx, "/etc/passwd", "x"), fs.ErrPermission)
	fails(t, "from /proc", sandbox.Move(ctx, "/proc/1/environ", "x"), fs.ErrPermission)
	equal(t, "what is left", succeed(t, sandbox, shell("find . /tmp /dev/shm -mindepth 1 -maxdepth 2 | sort | xargs")),
		"./big ./new ./odd ./odd/a ./odd/fifo /tmp/new /tmp/new/c\n")
}

func checkRemove(t *testing.T, sandbox runner.Sandbox) {
	succeed(t, sandbox, shell("mkdir a; touch a/file; ln -s a link"))
	must(t, sandbox.Remove(t.Context(), "link"))
	fails(t, "a folder with a file", sandbox.Remove(t.Context(), "a"), runner.ErrFileType)
	must(t, sandbox.Remove(t.Context(), "a/file"))
	must(t, sandbox.Remove(t.Context(), "a"))
	fails(t, "a missing file", sandbox.Remove(t.Context(), "a"), fs.ErrNotExist)
	fails(t, "a read-only file", sandbox.Remove(t.Context(), "/etc/passwd"), fs.ErrPermission)
}

func checkHardLinks(t *testing.T, sandbox runner.Sandbox) {
	link := func(name, to string) error {
		return sandbox.Put(t.Context(), runner.Entry{Path: name, HardLink: to}, nil)
	}
	succeed(t, sandbox, shell("echo data >file; touch old; ln -s file soft; ln -s /proc/1/fd fds"))
	for _, name := range []string{"sub/new", "old", "old"} {
		must(t, link(name, "file"))
	}
	fails(t, "a symbolic link", link("x", "soft"), runner.ErrFileType)
	fails(t, "a folder", link("x", "sub"), runner.ErrFileType)
	fails(t, "a missing file", link("x", "none"), fs.ErrNotExist)
	fails(t, "another mount", link("/tmp/x", "file"), fs.ErrInvalid)
	fails(t, "the guest's descriptor", link("x", "fds/1"), fs.ErrPermission)
	equal(t, "the files", succeed(t, sandbox, shell("find . -samefile file | sort | xargs; ls -A | xargs")), "./file ./old ./sub/new\nfds file old soft sub\n")
}

func checkModes(t *testing.T, sandbox runner.Sandbox) {
	withMode := func(j job, mode int64) job {
		return j.file("other", "").file("tool.sh", "#!/bin/sh\n").with(func(j *job) { j.Program.Files[1].Mode = mode })
	}
	show := shell("stat -c %a other tool.sh | xargs")
	for _, c := range [][2]int64{{0o777, 0o777}, {0o750, 0o750}, {0, 0o750}} {
		equal(t, "the modes", succeed(t, sandbox, withMode(show, c[0])), "644 "+strconv.FormatInt(c[1], 8)+"\n")
	}
	fails(t, "a set-uid bit", refusal(t, sandbox, withMode(show, 0o4755)), fs.ErrInvalid)
	got := run(t, sandbox, command("./tool.sh"))
	equal(t, "the exit code", got.ExitCode, 126)
	equal(t, "the message", got.stderr, "sallyport: ./tool.sh: permission denied: its folder is mounted noexec\n")
	equal(t, "the message elsewhere", run(t, sandbox, command("/etc/passwd")).stderr, "sallyport: /etc/passwd: permission denied\n")
}

func checkProcesses(t *testing.T, sandbox runner.Sandbox) {
	prime(t, sandbox, python(""))
	if list, err := sandbox.Processes(t.Context()); err != nil || len(list) != 0 {
		t.Errorf("an idle sandbox has %+v, %v", list, err)
	}
	ctx, cancel := context.WithCancel(t.Context())
	const source = "import os; x = b'x' * 2**24; open('/proc/self/comm', 'w').write(') 1 2'); os.system('echo up; exec sleep 999')"
	output, wait := background(t, sandbox, command("python3", "-c", source, strings.Repeat("y", 9999)).with(func(j *job) { j.ctx = ctx }))
	defer wait()
	defer cancel()
	output.await(t, "up")
	var list []runner.Process
	eventually(t, "the sleep", func() bool {
		var err error
		list, err = sandbox.Processes(t.Context())
		must(t, err)
		return len(list) == 2 && list[1].Command == "sleep 999" && list[1].State == "S"
	})
	if p := list[0]; p.ParentPID != 1 || list[1].ParentPID != p.PID || p.UID != 65534 || p.ResidentBytes < 16*mebibyte ||
		len(p.Command) != 512 || !strings.HasPrefix(p.Command, "python3 -c "+source+" yyy") {
		t.Errorf("the processes are %+v", list)
	}
	if stats, err := sandbox.Stats(t.Context()); err != nil || stats.Processes != 2 || stats.MemoryBytes < 16*mebibyte || stats.CPUTime <= 0 {
		t.Errorf("the figures are %+v, %v", stats, err)
	}
}

// servers has one port that answers only after the end of its input, one that ends its output first, and one that accepts nothing.
const servers = `
import socket
echo, early, idle = (socket.create_server((host, port), family=family, backlog=99) for host, port, family in
    (("127.0.0.1", 8001, socket.AF_INET), ("0.0.0.0", 8002, socket.AF_INET), ("127.0.0.1", 8003, socket.AF_INET)))
try: six = socket.create_server(("::1", 8004), family=socket.AF_INET6); print("six")
except OSError: pass
print("up")
with echo.accept()[0] as c: c.sendall(c.makefile("rb").read())
with early.accept()[0] as c: c.shutdown(socket.SHUT_WR); print(c.makefile().read())
import time; time.sleep(999)`

func checkDial(t *testing.T, sandbox runner.Sandbox) {
	ctx, cancel := context.WithCancel(t.Context())
	output, wait := background(t, sandbox, python(servers).with(func(j *job) { j.ctx = ctx }))
	defer wait()
	defer cancel()
	output.await(t, "up")
	dial := func(port int) net.Conn {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel() // the connection outlives it
		conn, err := sandbox.Dial(ctx, port)
		must(t, err)
		return conn
	}
	refused := func(port int) error { _, err := sandbox.Dial(t.Context(), port); return err }
	fails(t, "a closed port", refused(8000), runner.ErrNotListening)
	fails(t, "no port", refused(65536+8001), fs.ErrInvalid)
	defer listen(t, sandbox).Close()
	fails(t, "the proxy's port", refused(3128), runner.ErrNotListening)

	sent := make([]byte, 6*mebibyte)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	conn := dial(8001)
	_, err := conn.Write(sent)
	must(t, err)
	must(t, conn.(interface{ CloseWrite() error }).CloseWrite())
	if got, err := io.ReadAll(conn); err != nil || !bytes.Equal(got, sent) {
		t.Errorf("%d bytes came back: %v", len(got), err)
	}
	must(t, conn.Close())

	conn = dial(8002)
	_, err = io.ReadAll(conn)
	must(t, err)
	_, err = io.WriteString(conn, "after the end")
	must(t, err)
	must(t, conn.Close())
	output.await(t, "after the end")
	if strings.Contains(output.String(), "six") { // the host may have no IPv6
		must(t, dial(8004).Close())
	}

	for range 63 {
		defer dial(8003).Close()
	}
	conn = dial(8003)
	fails(t, "one too many", refused(8003), runner.ErrTooManyExecs)
	must(t, conn.Close())
	must(t, dial(8003).Close())
}

func checkCutOutput(t *testing.T, sandbox runner.Sandbox) {
	got := run(t, sandbox, shell("head -c 999999 /dev/zero; head -c 99 /dev/zero >&2; exit 3").
		with(func(j *job) { j.Limits.OutputBytes, j.Limits.CutOutput = 10, true }))
	if got.Status != runner.StatusExited || got.ExitCode != 3 || len(got.stdout) != 999999 || len(got.stderr) != 99 {
		t.Errorf("got %+v, with %d and %d bytes", got.Result, len(got.stdout), len(got.stderr))
	}
}

func checkPutInSharedMemory(t *testing.T, sandbox runner.Sandbox) {
	for name, warm := range map[string]string{"/dev/shm/file": "True\n", "/tmp/file": "False\n"} {
		prime(t, sandbox, python(""))
		must(t, sandbox.Put(t.Context(), runner.Entry{Path: name}, strings.NewReader("x")))
		equal(t, "warm after a put at "+name, succeed(t, sandbox, python(wasWarm)), warm)
		must(t, sandbox.Remove(t.Context(), name))
	}
}
