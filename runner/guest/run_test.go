package guest_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func TestOutputIsKeptByteForByte(t *testing.T) {
	eachTier(t, func(t *testing.T, tier string) {
		sandbox, cpuLimits := enginetest.Start(t, tier), "30\n31\n"
		if tier == runner.IsolationGVisor {
			cpuLimits = "unlimited\nunlimited\n" // the gateway holds it, by the host's count
		}
		for name, c := range map[string]struct {
			job            job
			stdout, stderr string
		}{
			"invalid UTF-8":     {shell(`printf '\377\000a'; printf '\376' >&2`), "\xff\x00a", "\xfe"},
			"no last newline":   {shell(`printf '\n\na\n\n\nb'`), "\n\na\n\n\nb", ""},
			"split characters":  {python(`print("€" * 100000, end="")`), strings.Repeat("€", 100_000), ""},
			"multi-line -c":     {command("python3", "-c", "if 1:\n  print('a b')\n"), "a b\n", ""},
			"BOM and CRLF":      {python("\ufeffif 1:\r\n  print(1)\r\n"), "1\n", ""},
			"output by name":    {shell(`echo a >/dev/stdout; echo b >/dev/stderr`), "a\n", "b\n"},
			"exact environment": {command("/usr/bin/env").with(func(j *job) { j.Program.Env = []string{"HOME"} }), "HOME=/tmp\n", ""},
			"no environment":    {command("env").with(func(j *job) { j.Program.Env = nil }), "", ""},
			"long arguments":    {command("sh", "-c", `echo ${#0} ${#1}`, strings.Repeat("a", 100_000), strings.Repeat("b", 90_000)), "100000 90000\n", ""},
			"working folder":    {command("pwd").with(func(j *job) { j.WorkDir = "/tmp" }), "/tmp\n", ""},
			"descriptors":       {command("ls", "/proc/self/fd"), "0\n1\n2\n3\n", ""},
			"limits":            {shell(`ulimit -St; ulimit -Ht; ulimit -Hn; ulimit -Hc; umask`), cpuLimits + "64\n0\n0022\n", ""},
			"signals": {
				command("env", "--list-signal-handling", "sh", "-c", `yes | head -n1`), "y\n", "",
			},
		} {
			got := run(t, sandbox, c.job)
			if got.Status != runner.StatusExited || got.ExitCode != 0 || got.stdout != c.stdout || got.stderr != c.stderr {
				t.Errorf("%s gave %.500s", name, fmt.Sprintf("%+v", got))
			}
		}
	})
}

func TestStatuses(t *testing.T) {
	cpu := func(j *job) { j.Limits.CPUTimeMS = 1000 }
	output := func(j *job) { j.Limits.OutputBytes = 5 }
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		type end struct {
			status         runner.Status
			code           int
			signal         string
			stdout, stderr string
		}
		for name, c := range map[string]struct {
			job  job
			want end
		}{
			"exit code":         {shell("exit 137"), end{status: runner.StatusExited, code: 137}},
			"signal":            {shell("echo a; kill -SEGV $$"), end{runner.StatusSignaled, 0, "SIGSEGV", "a\n", ""}},
			"its own SIGKILL":   {shell("kill -KILL $$"), end{status: runner.StatusSignaled, signal: "SIGKILL"}},
			"its own SIGXCPU":   {shell("kill -XCPU $$"), end{status: runner.StatusSignaled, signal: "SIGXCPU"}},
			"CPU":               {shell("echo a; while :; do :; done").with(cpu), end{runner.StatusCPULimit, 0, "SIGXCPU", "a\n", ""}},
			"SIGXCPU ignored":   {shell("trap '' XCPU; while :; do :; done").with(cpu), end{status: runner.StatusCPULimit, signal: "SIGXCPU"}},
			"SIGXCPU caught":    {shell("trap 'exit 0' XCPU; while :; do :; done").with(cpu), end{status: runner.StatusCPULimit, signal: "SIGXCPU"}},
			"output at the cap": {shell("printf 12345; printf 12345 >&2").with(output), end{runner.StatusExited, 0, "", "12345", "12345"}},
			"missing":           {command("nonesuch"), end{runner.StatusExited, 127, "", "", "sallyport: nonesuch: command not found\n"}},
			"missing path":      {command("./a"), end{runner.StatusExited, 127, "", "", "sallyport: ./a: no such file or directory\n"}},
			"not executable":    {command("/etc/passwd"), end{runner.StatusExited, 126, "", "", "sallyport: /etc/passwd: permission denied\n"}},
			"found on PATH":     {command("passwd").env("PATH=/etc"), end{runner.StatusExited, 126, "", "", "sallyport: passwd: permission denied\n"}},
			"missing folder": {
				command("true").with(func(j *job) { j.WorkDir = "/a" }),
				end{runner.StatusExited, 126, "", "", "sallyport: cannot work in /a: no such file or directory\n"},
			},
		} {
			got := run(t, sandbox, c.job)
			equal(t, name, end{got.Status, got.ExitCode, got.Signal, got.stdout, got.stderr}, c.want)
			equal(t, name+" has a detail", got.Detail != "", got.Status != runner.StatusExited)
		}
		for source, want := range map[string]string{"printf 123456": "12345", "printf 123456 >&2": "12345", "exec yes": "y\ny\ny"} {
			got := run(t, sandbox, shell(source).with(output))
			equal(t, source, got.Status, runner.StatusOutputLimit)
			equal(t, "output of "+source, got.stdout+got.stderr, want)
		}
	})
}

func TestCPUTimeCannotBeSpreadOverProcesses(t *testing.T) {
	const burn = "import os, signal, time\ndef burn():\n  while time.process_time() < 0.15: pass\n  os._exit(0)\n"
	eachTier(t, func(t *testing.T, tier string) {
		sandbox := enginetest.Start(t, tier, unthrottled)
		sources := map[string]string{
			"in turn":          "while True:\n  os.fork() or burn()\n  os.wait()",
			"as orphans":       "while True:\n  r, w = os.pipe()\n  os.fork() or (os.setsid(), os.fork() or burn(), os._exit(0))\n  os.close(w); os.read(r, 1); os.close(r); os.wait()",
			"side by side":     "for _ in range(3):\n  if not os.fork():\n    while time.process_time() < 0.7: pass\n    break\ntime.sleep(999)",
			"never waited for": "signal.signal(signal.SIGCHLD, signal.SIG_IGN)\nwhile True:\n  r, w = os.pipe()\n  os.fork() or burn()\n  os.close(w); os.read(r, 1); os.close(r)",
		}
		most := int64(2000)
		if tier == runner.IsolationGVisor {
			// Its clock also counts the time that the three wait for one another, and an old engine reports once a second.
			sources["side by side"], most = strings.Replace(sources["side by side"], "time.process_time() < 0.7", "True", 1), 4000
		}
		for name, source := range sources {
			got := run(t, sandbox, python(burn+source).with(func(j *job) { j.Limits.CPUTimeMS = 1000 }))
			if ms := got.CPUTime.Milliseconds(); got.Status != runner.StatusCPULimit || ms < 1000 || ms > most {
				t.Errorf("%s gave %+v", name, got)
			}
		}
	})
}

func TestStdin(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		for _, size := range []int{0, 1, 32 << 10, 32<<10 + 1, 64<<10 + 1, mebibyte} {
			input := bytes.Repeat([]byte{0xff}, size)
			got := succeed(t, sandbox, command("cat").with(func(j *job) { j.Stdin = bytes.NewReader(input) }))
			equal(t, fmt.Sprint(size, " bytes came back"), got == string(input), true)
		}
		equal(t, "output without stdin", succeed(t, sandbox, command("cat")), "")

		input, typed := io.Pipe()
		output, wait := background(t, sandbox, shell("cat; echo closed").with(func(j *job) { j.Stdin = input }))
		_, err := io.WriteString(typed, "one\n")
		must(t, err)
		output.await(t, "one\n")
		must(t, typed.Close())
		equal(t, "status", wait().Status, runner.StatusExited)
		equal(t, "output after the half-close", output.String(), "one\nclosed\n")

		endless, open := io.Pipe()
		defer open.Close()
		succeed(t, sandbox, command("true").with(func(j *job) { j.Stdin = endless }))

		unread := command("sleep", "999").with(func(j *job) { j.Stdin, j.Limits.TimeoutMS = bytes.NewReader(make([]byte, mebibyte)), 300 })
		equal(t, "status with unread input", run(t, sandbox, unread).Status, runner.StatusTimeout)
		succeed(t, sandbox, command("true"))
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }

func TestAKillTakesEveryDescendantAndNothingElse(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		succeed(t, sandbox, shell("tail -f /dev/null &"))
		input, typed := io.Pipe()
		other, waitOther := background(t, sandbox, shell("echo ready; exec cat").with(func(j *job) { j.Stdin = input }))
		other.await(t, "ready")

		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		j := python(`
import os, resource, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
def escape():
    if os.fork():
        return os.wait()
    os.setsid()
    if os.fork():
        os._exit(0)
    try:
        resource.setrlimit(resource.RLIMIT_RSS, (1, 1))
    except ValueError:
        pass
    os.execve("/bin/sleep", ["sleep", "999"], {})
escape(); escape()
if not os.fork():
    while True:  # stays ahead of a list of process ids
        time.sleep(0.01)
        os.fork() and os._exit(0)
        os.setsid()
print("scattered")
os.kill(os.getpid(), signal.SIGSTOP)`)
		j.Stdout = writerFunc(func(p []byte) (int, error) { cancel(); return len(p), nil })
		result, err := sandbox.Run(ctx, j.Program, j.IO)
		must(t, err)
		equal(t, "status", result.Status, runner.StatusCancelled)
		equal(t, "what is left", processNames(t, sandbox), "tail\ncat\n")

		got := run(t, sandbox, shell("echo before; setsid sleep 999 & sleep 999").with(func(j *job) { j.Limits.TimeoutMS = 3000 }))
		equal(t, "status", got.Status, runner.StatusTimeout)
		equal(t, "output before the time-out", got.stdout, "before\n")
		equal(t, "what is left", processNames(t, sandbox), "tail\ncat\n")

		must(t, typed.Close())
		equal(t, "the other program's status", waitOther().Status, runner.StatusExited)
	})
}

func TestBackgroundProcessesDoNotDelayTheResult(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		got := succeed(t, sandbox, shell(`mkfifo go; (read x <go; seq 100000 && touch survived) & echo done`))
		equal(t, "output", got, "done\n")
		succeed(t, sandbox, shell("echo >go"))
		eventually(t, "the background to write to its old pipe", func() bool {
			_, err := sandbox.Stat(t.Context(), "survived")
			return err == nil
		})
		eventually(t, "the orphan to be reaped", func() bool { return processNames(t, sandbox) == "" })
		succeed(t, sandbox, shell("sleep 999 &").with(func(j *job) { j.Last = true }))
		eventually(t, "a last program's leavings to end", func() bool { return processNames(t, sandbox) == "" })
		succeed(t, sandbox, shell("yes &").with(func(j *job) { j.Limits.OutputBytes, j.Stdout = 1<<40, io.Discard }))
	})
}

func TestTheEndOfAMainProgramEndsAllOthers(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		succeed(t, sandbox, shell("setsid sleep 999 &"))
		output, wait := background(t, sandbox, shell("echo ready; sleep 999"))
		output.await(t, "ready")
		succeed(t, sandbox, shell("sleep 999 & echo kept >file").with(func(j *job) { j.Main = true }))
		equal(t, "what is left", processNames(t, sandbox), "")
		equal(t, "the other run's signal", wait().Signal, "SIGKILL")
		equal(t, "the file", succeed(t, sandbox, command("cat", "file")), "kept\n")
	})
}

func TestAStuckOrBrokenWriterDoesNotKeepTheProgramAlive(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		j := command("yes")
		j.Stdout = writerFunc(func(p []byte) (int, error) {
			if ctx.Err() == nil {
				cancel()
				eventually(t, "the kill", func() bool { return processNames(t, sandbox) == "" })
			}
			return len(p), nil
		})
		result, err := sandbox.Run(ctx, j.Program, j.IO)
		must(t, err)
		equal(t, "status", result.Status, runner.StatusCancelled)

		j.Stdout = writerFunc(func([]byte) (int, error) { return 0, io.ErrClosedPipe })
		equal(t, "status", run(t, sandbox, j).Status, runner.StatusCancelled)
		succeed(t, sandbox, command("true"))
	})
}

func TestSignalsAndTerminals(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		controls, started := make(chan runner.Control, 1), 0
		_, wait := background(t, sandbox, command("sleep", "999").with(func(j *job) {
			j.Controls, j.Started = controls, func() { started++; controls <- runner.Control{Signal: 15} }
		}))
		equal(t, "signal", wait().Signal, "SIGTERM")
		equal(t, "calls of Started", started, 1)

		input, typed := io.Pipe()
		defer typed.Close()
		output, wait := background(t, sandbox, python(`
import os, signal, sys
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
print(all(map(os.isatty, range(3))), *os.get_terminal_size(), file=sys.stderr)
signal.sigwait([signal.SIGWINCH])
print(*os.get_terminal_size())
print(input().upper())
signal.pause()`).with(func(j *job) { j.TTY, j.Controls, j.Stdin = true, controls, input }))
		output.await(t, "True 80 24\r\n")
		controls <- runner.Control{Rows: 50, Cols: 132}
		output.await(t, "132 50\r\n")
		_, err := io.WriteString(typed, "typed\n")
		must(t, err)
		output.await(t, "typed\r\nTYPED\r\n")
		_, err = io.WriteString(typed, "\x03")
		must(t, err)
		equal(t, "signal after Control-C", wait().Signal, "SIGINT")

		controls <- runner.Control{Rows: 11, Cols: 22}
		sized := command("stty", "size").with(func(j *job) { j.TTY, j.Controls = true, controls })
		equal(t, "the first size", succeed(t, sandbox, sized), "11 22\r\n")
		reopened := shell("t=$(readlink /proc/self/fd/0); exec <&- >&- 2>&-; sleep 0.1; echo back >$t").with(func(j *job) { j.TTY = true })
		equal(t, "output after closing the terminal", succeed(t, sandbox, reopened), "back\r\n")
		lines := succeed(t, sandbox, command("seq", "20000").with(func(j *job) { j.TTY = true }))
		equal(t, "lines through a terminal", strings.Count(lines, "\r\n"), 20_000)
		counted := succeed(t, sandbox, command("wc", "-c").with(func(j *job) { j.TTY, j.Stdin = true, strings.NewReader("abc") }))
		equal(t, "the end of input reached the program", strings.HasSuffix(counted, "3\r\n"), true)
	})
}

func TestRunsThatDoNotStart(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		touch := command("touch", "ran")
		for name, c := range map[string]struct {
			job  job
			want error
		}{
			"no command":     {command(), fs.ErrInvalid},
			"NUL":            {command("touch", "ran\x00"), fs.ErrInvalid},
			"NUL in a value": {touch.env("A=\x00"), fs.ErrInvalid},
			"no time-out":    {touch.with(func(j *job) { j.Limits.TimeoutMS = 0 }), fs.ErrInvalid},
			"no CPU limit":   {touch.with(func(j *job) { j.Limits.CPUTimeMS = -1 }), fs.ErrInvalid},
			"long patterns":  {touch.with(func(j *job) { j.Collect = []string{strings.Repeat("**/", 9999)} }), fs.ErrInvalid},
			"file outside":   {touch.file("a/../../tmp/x", ""), fs.ErrInvalid},
			"read-only file": {touch.file("/etc/x", ""), fs.ErrPermission},
			"file in a file": {touch.file("a", "").file("a/b", ""), runner.ErrFileType},
			"file too large": {touch.file("big", strings.Repeat("x", 17*mebibyte)), runner.ErrNoSpace},
		} {
			if _, err := sandbox.Run(t.Context(), c.job.Program, c.job.IO); !errors.Is(err, c.want) {
				t.Errorf("%s gave %v, want %v", name, err, c.want)
			}
		}
		equal(t, "the workspace", succeed(t, sandbox, command("ls", "-A")), "a\n")
	})
}
