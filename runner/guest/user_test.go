package guest_test

import (
	"bytes"
	"context"
	"io/fs"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

// asRoot gives a container the root of a workspace.
func asRoot(launch *runner.Launch) {
	unthrottled(launch)
	launch.Container.User, launch.Container.ReadOnly = "0:0", false
	launch.Container.CapAdd = []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"}
}

func (j job) as(user string) job { return j.with(func(j *job) { j.User = user }) }

func refusal(t *testing.T, sandbox runner.Sandbox, j job) error {
	_, err := sandbox.Run(t.Context(), j.Program, j.IO)
	return err
}

func TestUsers(t *testing.T) {
	eachTier(t, func(t *testing.T, tier string) {
		sandbox := enginetest.Start(t, tier, asRoot)
		succeed(t, sandbox, shell(`echo 'ada:*:1000:1001::/home/ada:/bin/sh' >>/etc/passwd; printf 'ada:x:1001:\ncrew:x:2000:bob,ada\n' >>/etc/group`))
		t.Run("ids", func(t *testing.T) { checkIDs(t, sandbox) })
		t.Run("owners", func(t *testing.T) { checkOwners(t, sandbox) })
		t.Run("priming", func(t *testing.T) { checkPrimingByUser(t, sandbox) })
		t.Run("limits", func(t *testing.T) { checkLimitsAcrossUsers(t, sandbox) })
		t.Run("cells", func(t *testing.T) {
			equal(t, "the user", succeed(t, sandbox, cell("import os; print(os.getuid(), os.environ['HOME'])").env("HOME=").as("ada")), "1000 /home/ada\n")
			fails(t, "a cell of another user", refusal(t, sandbox, cell("1").as("root")), fs.ErrInvalid)
			equal(t, "the interpreter", run(t, sandbox, cell("1").as("1000")).Interpreter, runner.InterpreterKept)
		})
		t.Run("the supervisor outlives root", func(t *testing.T) {
			run(t, sandbox, shell(`echo rubbish >/proc/1/fd/1; kill -9 1; kill -STOP 1; kill -9 -1`).as("root"))
			if tier == runner.IsolationContainer {
				equal(t, "reading its memory", run(t, sandbox, shell(`cat /proc/1/environ`).as("root")).ExitCode, 1)
			}
			succeed(t, sandbox, shell(`rm /etc/passwd /etc/group; mkfifo /etc/passwd; ln -s /proc/1/environ /etc/group`).as("root"))
			fails(t, "a name without the files", refusal(t, sandbox, command("true").as("root")), runner.ErrNoUser)
			succeed(t, sandbox, shell(`rm /etc/passwd; truncate -s 8M /etc/passwd`).as("0:0"))
			equal(t, "the user", succeed(t, sandbox, command("id", "-u").as("7")), "7\n")
		})
	})
}

func checkIDs(t *testing.T, sandbox runner.Sandbox) {
	show := python("import os; print(*os.getresuid(), *os.getresgid(), os.getgroups(), os.environ['HOME'])").env("HOME=")
	for user, want := range map[string]string{
		"0:0":       "0 0 0 0 0 0 [0] /root",
		"ada":       "1000 1000 1000 1001 1001 1001 [1001, 2000] /home/ada",
		"1000":      "1000 1000 1000 1001 1001 1001 [1001, 2000] /home/ada",
		"ada:crew":  "1000 1000 1000 2000 2000 2000 [2000] /home/ada",
		"4321":      "4321 4321 4321 0 0 0 [0] /tmp",
		"4321:8765": "4321 4321 4321 8765 8765 8765 [8765] /tmp",
	} {
		equal(t, user, succeed(t, sandbox, show.as(user)), want+"\n")
	}
	for _, user := range []string{"bob", "ada:nothing", "-1", "4294967295", "0:4294967296"} {
		fails(t, user, refusal(t, sandbox, show.as(user)), runner.ErrNoUser)
	}
	for _, user := range []string{":", "ada:", ":0", "0:0:0", "a\x00"} {
		fails(t, user, refusal(t, sandbox, show.as(user)), fs.ErrInvalid)
	}
	equal(t, "a HOME that is set", succeed(t, sandbox, shell("echo $HOME").as("ada")), "/tmp\n")
	equal(t, "capabilities", succeed(t, sandbox, shell(`grep -E '^Cap(Inh|Prm|Eff|Amb)' /proc/self/status | cut -f2 | sort -u`).as("ada")), "0000000000000000\n")
	equal(t, "a reopened pipe", succeed(t, sandbox, shell("echo out >/dev/stdout").as("ada")), "out\n")
	equal(t, "a reopened terminal", succeed(t, sandbox, shell("echo out >/dev/stdout").as("ada").with(func(j *job) { j.TTY = true })), "out\r\n")
	succeed(t, sandbox, shell("mkdir -m 700 /tmp/private"))
	equal(t, "a folder of root's", run(t, sandbox, command("true").as("ada").with(func(j *job) { j.WorkDir = "/tmp/private" })).ExitCode, 126)
}

func checkOwners(t *testing.T, sandbox runner.Sandbox) {
	for _, entry := range []runner.Entry{{Path: "a/b/file"}, {Path: "a/folder", Mode: fs.ModeDir}, {Path: "a/link", Link: "/etc/passwd", Mode: fs.ModeSymlink}} {
		entry.Owner = "ada"
		must(t, sandbox.Put(t.Context(), entry, bytes.NewReader(nil)))
	}
	must(t, sandbox.Move(t.Context(), "a", "/tmp/made/a"))
	equal(t, "the owners", succeed(t, sandbox, shell(`find /tmp/made -printf '%U:%G\n' | uniq -c | xargs; stat -c %u /etc/passwd /tmp`)), "6 1000:1001\n0\n0\n")
	fails(t, "an unknown owner", sandbox.Put(t.Context(), runner.Entry{Path: "x", Owner: "bob"}, nil), runner.ErrNoUser)
	j := python(`import os; print({os.stat(name).st_uid for name in (__file__, "in", "in/data")})`).file("in/data", "").as("ada")
	equal(t, "the owners of a run's files", succeed(t, sandbox, j), "{1000}\n")
}

func checkPrimingByUser(t *testing.T, sandbox runner.Sandbox) {
	j := python("import os; print(os.getuid(), end=' ');"+wasWarm).env("HOME=", "PYTHON_CPU_COUNT=1", "OMP_NUM_THREADS=1")
	for _, c := range [][3]string{{"0:0", "0:0", "0 True"}, {"ada", "ada", "1000 True"}, {"0:0", "4321", "4321 False"}, {"4321", "4322", "4322 False"}} {
		ahead := j.as(c[0])
		must(t, sandbox.Prime(t.Context(), ahead.Program, ahead.IO.Env))
		equal(t, c[1]+" after priming for "+c[0], succeed(t, sandbox, j.as(c[1])), c[2]+"\n")
	}
}

func checkLimitsAcrossUsers(t *testing.T, sandbox runner.Sandbox) {
	equal(t, "su", succeed(t, sandbox, command("su", "ada", "-c", "id -u").as("root")), "1000\n")
	// The child leaves the session, and takes ids of which no two are the same.
	const escape = "import os, time\nif os.fork(): time.sleep(999)\nos.setsid(); os.setresgid(5, 6, 7); os.setresuid(1, 2, 3); print('away')\n"
	ctx, cancel := context.WithCancel(t.Context())
	output, wait := background(t, sandbox, python(escape+"time.sleep(999)").as("root").with(func(j *job) { j.ctx = ctx }))
	output.await(t, "away")
	list, err := sandbox.Processes(t.Context())
	must(t, err)
	if len(list) != 2 || list[0].UID != 0 || list[1].UID != 1 {
		t.Errorf("the processes are %+v", list)
	}
	cancel()
	equal(t, "the status", wait().Status, runner.StatusCancelled)
	equal(t, "what is left", processNames(t, sandbox), "")

	// With another job beside it, the container's own counter says nothing about this one.
	succeed(t, sandbox, shell("sleep 999 &"))
	got := run(t, sandbox, python(escape+"while True: pass").as("root").with(func(j *job) { j.Limits.CPUTimeMS, j.Main = 300, true }))
	equal(t, "the status", got.Status, runner.StatusCPULimit)
	equal(t, "what is left", processNames(t, sandbox), "")
}

func TestRootWithoutCapabilities(t *testing.T) {
	eachTier(t, func(t *testing.T, tier string) {
		sandbox := enginetest.Start(t, tier, func(launch *runner.Launch) { launch.Container.User = "0:0" })
		equal(t, "the user", succeed(t, sandbox, shell("id -u; echo $HOME").env("HOME=").file("a/b", "").as("0:0")), "0\n/root\n")
		if got := run(t, sandbox, command("id").as("nobody")); got.ExitCode != 126 || !strings.Contains(got.stderr, "cannot become the user nobody") {
			t.Errorf("another user gave %+v", got)
		}
	})
}
