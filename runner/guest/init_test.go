package guest_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func TestTheProgramCannotHarmTheGuest(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		got := succeed(t, sandbox, python(`
import ctypes, os, platform, resource, signal
libc = ctypes.CDLL(None)
tkill, tgkill, queue = (200, 234, 129) if platform.machine() == "x86_64" else (130, 131, 138)
info = (ctypes.c_int * 32)(0, 0, -1)
def refused(what, attempt, *args):
    try:
        if attempt(*args) != -1:
            print("allowed:", what, args)
    except OSError:
        pass
for thread in map(int, os.listdir("/proc/1/task")):
    for number in range(1, 65):
        refused("kill", os.kill, thread, number)
        refused("tkill", libc.syscall, tkill, thread, number)
        refused("tgkill", libc.syscall, tgkill, 1, thread, number)
        refused("sigqueue", libc.syscall, queue, thread, number, info)
    refused("prlimit", resource.prlimit, thread, resource.RLIMIT_NOFILE, (0, 0))
    refused("ptrace", libc.ptrace, 16, thread, 0, 0)
for name in "fd/0", "fd/1", "mem":
    refused("open", os.open, "/proc/1/" + name, os.O_RDWR)
    libc.chmod(b"/proc/1/" + name.encode(), 0o600)
    refused("open after chmod", os.open, "/proc/1/" + name, os.O_RDWR)
libc.kill(-1, signal.SIGKILL)
print("done")`))
		equal(t, "output", got, "done\n")
		equal(t, "a second guest's exit code", run(t, sandbox, command("/.sallyport/guest", "--deadline", "0")).ExitCode, 1)
	})
}

// The kernel signals a pipe's owner on a program's behalf, past the filter.
func TestNoSignalEndsTheGuest(t *testing.T) {
	t.Parallel()
	sandbox := enginetest.Start(t, runner.IsolationContainer)
	succeed(t, sandbox, python(`
import fcntl, os
r, w = os.pipe()
fcntl.fcntl(r, fcntl.F_SETOWN, 1)
fcntl.fcntl(r, fcntl.F_SETFL, os.O_ASYNC)
for number in set(range(1, 65)) - {9, 19}:  # the kernel forces these two, as from outside
    fcntl.fcntl(r, fcntl.F_SETSIG, number)
    os.write(w, b"x")
    os.read(r, 1)`))
	succeed(t, sandbox, command("true"))
}

func TestTheGuestWorksAtTheProcessLimit(t *testing.T) { eachSandbox(t, workAtTheProcessLimit) }

func workAtTheProcessLimit(t *testing.T, sandbox runner.Sandbox) {
	prime(t, sandbox, python("")) // it must not take one of the program's
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	output, wait := background(t, sandbox, command("python3", "-c", `
import os, time
count = 1
try:
    while True:
        os.fork() or os.execv("/bin/sleep", ["sleep", "999"])
        count += 1
except BlockingIOError:
    print(count)
    time.sleep(999)`).with(func(j *job) { j.ctx = ctx }))
	output.await(t, "\n")
	equal(t, "processes", output.String(), "16\n")

	var calls sync.WaitGroup
	for i := range 40 {
		calls.Go(func() {
			name := "file" + strconv.Itoa(i)
			err := sandbox.Put(t.Context(), runner.Entry{Path: name}, strings.NewReader(strings.Repeat("x", 300_000)))
			if _, getErr := read(t, sandbox, name); err != nil || getErr != nil {
				t.Error(err, getErr)
			}
			another := command("true")
			if _, err := sandbox.Run(t.Context(), another.Program, another.IO); !errors.Is(err, runner.ErrTooManyExecs) {
				t.Errorf("a run at the limit gave %v", err)
			}
		})
	}
	calls.Wait()
	cancel()
	equal(t, "status", wait().Status, runner.StatusCancelled)
	equal(t, "what is left", processNames(t, sandbox), "")

	bomb := python("import os\nwhile True:\n  try: os.fork() or os.setsid()\n  except OSError: pass")
	equal(t, "a fork bomb's status", run(t, sandbox, bomb.with(func(j *job) { j.Limits.CPUTimeMS = 500 })).Status, runner.StatusCPULimit)
	equal(t, "what is left", processNames(t, sandbox), "")
}

// gVisor lets a fork finish after its caller was killed, so a child can appear after the search for it.
func TestAKillReachesAChildThatIsBeingForked(t *testing.T) {
	eachTier(t, func(t *testing.T, tier string) {
		sandbox := enginetest.Start(t, tier, unthrottled)
		// Many mappings make a fork slow, and each child begins the next one at once.
		forker := python(`
import mmap, os, time
maps = [mmap.mmap(-1, 4096, mmap.MAP_PRIVATE, 1 + n % 2) for n in range(20000)]
print(flush=True)
while not os.fork(): pass
time.sleep(999)`)
		for range 3 {
			ctx, cancel := context.WithCancel(t.Context())
			output, wait := background(t, sandbox, forker.with(func(j *job) { j.ctx = ctx }))
			output.await(t, "\n")
			cancel()
			equal(t, "status", wait().Status, runner.StatusCancelled)
			equal(t, "what is left", processNames(t, sandbox), "")
		}
	})
}

func TestAProgramCanUseItsWholeLimits(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		prime(t, sandbox, python(""))
		succeed(t, sandbox, shell(`for i in $(seq 15); do sleep 1 & done; wait`))
		got := run(t, sandbox, python(`x = b"x" * (52 << 20)`))
		if got.Status != runner.StatusExited || got.ExitCode != 0 || got.PeakMemoryBytes < 52*mebibyte {
			t.Errorf("52 MiB of 64 gave %+v", got)
		}
	})
}

func TestOutOfMemory(t *testing.T) {
	const hog = "print('before', flush=True)\nx = []\nwhile True: x.append(b'x' * (1 << 20))"
	eachTier(t, func(t *testing.T, tier string) {
		for name, j := range map[string]job{
			"the program":    python(hog),
			"under a shell":  shell(`python3 -c "$0"; exit $?`).with(func(j *job) { j.Args = append(j.Args, hog) }),
			"with full disk": shell(`cat /dev/zero >/tmp/a; cat /dev/zero >b; exec python3 -c "$0"`).with(func(j *job) { j.Args = append(j.Args, hog) }),
		} {
			sandbox := enginetest.Start(t, tier)
			got := run(t, sandbox, j)
			equal(t, name, got.Status, runner.StatusOutOfMemory)
			equal(t, "output before the kill", got.stdout, "before\n")
			if tier == runner.IsolationContainer { // under gVisor the whole sandbox may end
				equal(t, "a later SIGKILL", run(t, sandbox, shell("kill -9 $$")).Status, runner.StatusSignaled)
			}
		}
	})
}

func TestTheGuestsOwnWorkIsNotLimited(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		got := succeed(t, sandbox, python(`
import resource
print(resource.prlimit(1, resource.RLIMIT_CPU), open("/proc/self/oom_score_adj").read().strip(), open("/proc/1/oom_score_adj").read().strip() != "1000")`))
		equal(t, "output", got, "(-1, -1) 1000 True\n")
	})
}

func TestConcurrentRunsAreKeptApartAndBounded(t *testing.T) {
	eachTier(t, func(t *testing.T, tier string) {
		sandbox := enginetest.Start(t, tier, unthrottled, func(l *runner.Launch) {
			l.Container.Limits.PIDs, l.Container.Limits.MemoryBytes = 64, 256*mebibyte
		})
		var checks []func()
		for i := range 32 {
			input, typed := io.Pipe()
			output, wait := background(t, sandbox, shell(fmt.Sprintf("echo %d; read x; echo $x; exit %[1]d", i)).with(func(j *job) { j.Stdin = input }))
			output.await(t, "\n")
			checks = append(checks, func() {
				defer typed.Close()
				fmt.Fprintln(typed, -i)
				equal(t, "exit code", wait().ExitCode, i)
				equal(t, "output", output.String(), fmt.Sprintf("%d\n%d\n", i, -i))
			})
		}
		j := command("true")
		if _, err := sandbox.Run(t.Context(), j.Program, j.IO); !errors.Is(err, runner.ErrTooManyExecs) {
			t.Errorf("one run too many gave %v", err)
		}
		var all sync.WaitGroup
		for _, check := range checks {
			all.Go(check)
		}
		all.Wait()
		succeed(t, sandbox, j)
	})
}

func TestTheSandboxEndsAtItsDeadline(t *testing.T) {
	eachTier(t, func(t *testing.T, tier string) {
		sandbox := enginetest.Start(t, tier, func(l *runner.Launch) { l.Deadline = time.Now().Add(15 * time.Second) })
		j := command("sleep", "999")
		equal(t, "status", run(t, sandbox, j).Status, runner.StatusFailed)
		<-sandbox.Done()
		_, errRun := sandbox.Run(t.Context(), j.Program, j.IO)
		_, errStat := sandbox.Stat(t.Context(), "/")
		if !errors.Is(errRun, runner.ErrDead) || !errors.Is(errStat, runner.ErrDead) {
			t.Errorf("calls afterwards gave %v and %v", errRun, errStat)
		}
	})
}

func TestClosingCancelsARun(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		output, wait := background(t, sandbox, shell("echo ready; sleep 999"))
		output.await(t, "ready")
		must(t, sandbox.Close())
		equal(t, "status", wait().Status, runner.StatusCancelled)
	})
}
