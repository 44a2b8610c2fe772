package guest_test

import (
	"context"
	"io/fs"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func cell(code string) job {
	return command("python3").env("PYTHONUNBUFFERED").with(func(j *job) { j.Cell, j.IO.Script = true, []byte(code) })
}

// notebook runs cells with one interpreter's command.
type notebook struct {
	sandbox     runner.Sandbox
	interpreter string
}

func (n notebook) cell(code string) job {
	return cell(code).with(func(j *job) { j.Args[0] = n.interpreter })
}

func (n notebook) run(t *testing.T, j job) (got outcome, displays string) {
	t.Helper()
	var shown strings.Builder
	j.Displays = &shown
	return run(t, n.sandbox, j), shown.String()
}

func plain(text string) string { return `{"text/plain": "` + text + `"}` + "\n" }

func TestCells(t *testing.T) {
	eachTier(t, func(t *testing.T, tier string) {
		n := notebook{enginetest.Start(t, tier, unthrottled, withSharedMemory), "python3"}
		t.Run("code", n.checkCode)
		t.Run("interruptions", n.checkInterruptions)
		t.Run("noted signals", n.checkNotedSignals)
		t.Run("endings", n.checkEndings)
		t.Run("contexts", n.checkContexts)
	})
}

func (n notebook) checkCode(t *testing.T) {
	const rich = `
class Rich:
    def __repr__(self): return "rich"
    def _repr_html_(self): return "<b>"
    def _repr_png_(self): return b"\x89PNG", {"width": 1}
    def _repr_latex_(self): raise ValueError
    def _repr_json_(self): return {"a": 1}
    def _repr_mimebundle_(self, include, exclude): return {"x/y": "z"}
display(1, "é"); Rich()`
	first, _ := n.run(t, n.cell("x = 41").file("json.py", "raise SystemExit('not the real one')").file("helper.py", "y = 2"))
	equal(t, "the first cell", first.Interpreter, runner.InterpreterStarted)
	must(t, n.sandbox.Remove(t.Context(), "json.py"))
	for _, c := range []struct {
		code, stdout, stderr, displays string
		exit                           int
	}{
		{code: "x += 1\nx", displays: plain("42")},
		{code: ""},
		{code: "None"},
		{code: "import helper, os, sys; __name__, helper.y, sys.stdin.read()", displays: plain("('__main__', 2, '')")},
		{code: "print('a', end=''); print('b', end='', file=sys.stderr)", stdout: "a", stderr: "b"},
		{code: "import ctypes; _ = os.system('echo sh'), ctypes.CDLL(None).printf(b'c')", stdout: "sh\nc"},
		{code: "print('x' * 300_000)", stdout: strings.Repeat("x", 300_000) + "\n"},
		{code: "len('" + strings.Repeat("x", 300_000) + "')", displays: plain("300000")},
		{code: "def fail():\n    raise ValueError('no')"},
		{code: "\nfail(); pass", exit: 1, stderr: "Traceback (most recent call last):\n" +
			"  File \"<cell 11>\", line 2, in <module>\n    fail(); pass\n" +
			"  File \"<cell 10>\", line 2, in fail\n    raise ValueError('no')\nValueError: no\n"},
		{code: "x = 0\nreturn", exit: 1, stderr: "  File \"<cell 12>\", line 2\n    return\nSyntaxError: 'return' outside function\n"},
		{code: "import asyncio\nawait asyncio.sleep(0)\nraise KeyError", exit: 1,
			stderr: "Traceback (most recent call last):\n  File \"<cell 13>\", line 3, in <module>\n    raise KeyError\nKeyError\n"},
		{code: "task = asyncio.ensure_future(asyncio.sleep(0, x))"},
		{code: "await task", displays: plain("42")},
		{code: "async def one(): return 1\nasyncio.run(one())", displays: plain("1")},
		{code: "exit(3)", exit: 3},
		{code: "sys.exit('why')", exit: 1, stderr: "why\n"},
		{code: "sys.stdin.read(), x", displays: plain("('', 42)")},
		{code: "import concurrent.futures as f, pickle\ndef double(n): return 2 * n\n" +
			"with f.ProcessPoolExecutor(2) as pool: r = list(pool.map(double, [1, x]))\nr, pickle.loads(pickle.dumps(double))(2)", displays: plain("([2, 84], 4)")},
		{code: "pid = os.fork()\nos.waitpid(pid, 0)[1] if pid else print('child')", stdout: "child\n", displays: plain("0")},
		{code: "os.system('ls /proc/self/fd | xargs') or None", stdout: "0 1 2 3\n"},
		{code: rich, displays: plain("1") + plain(`'\u00e9'`) +
			`{"text/plain": "rich", "text/html": "<b>", "image/png": "iVBORw==", "application/json": "{\"a\": 1}", "x/y": "z"}` + "\n"},
		{code: "Rich", displays: plain("<class '__main__.Rich'>")},
	} {
		got, displays := n.run(t, n.cell(c.code))
		var stderr string // versions differ in the lines that point at a column
		for line := range strings.Lines(got.stderr) {
			if strings.Trim(line, " ^~\n") != "" {
				stderr += line
			}
		}
		if got.Status != runner.StatusExited || got.Interpreter != runner.InterpreterKept || got.Detail != "" ||
			got.ExitCode != c.exit || got.stdout != c.stdout || stderr != c.stderr || displays != c.displays {
			t.Errorf("%.80q gave %+v, %.200q, %q and %.200q", c.code, got.Result, got.stdout, got.stderr, displays)
		}
	}
	got, _ := n.run(t, n.cell("os.rename('in', 'out')").file("in", "data").with(func(j *job) { j.Collect = []string{"out"} }))
	if len(got.Files) != 1 || string(got.Files[0].Content) != "data" {
		t.Errorf("collecting gave %+v", got)
	}
	// Between cells, output goes to nobody, and does not block.
	succeed(t, n.sandbox, n.cell("os.system('(until [ -e go ]; do sleep 0.01; done; head -c 999999 /dev/zero; touch done) &')"))
	succeed(t, n.sandbox, shell("touch go; until [ -e done ]; do sleep 0.01; done"))
	fails(t, "a terminal", refusal(t, n.sandbox, n.cell("").with(func(j *job) { j.TTY = true })), fs.ErrInvalid)
}

func (n notebook) checkInterruptions(t *testing.T) {
	succeed(t, n.sandbox, n.cell("import asyncio, subprocess, time; kept = 1"))
	check := func(what string, got outcome, status runner.Status, detail string) {
		t.Helper()
		if got.Status != status || got.Interpreter != runner.InterpreterKept || strings.Contains(got.stderr, "<kernel>") ||
			!strings.Contains(got.Detail, detail) || !strings.HasSuffix(got.Detail, "variables were kept") {
			t.Errorf("%s gave %+v and %q", what, got.Result, got.stderr)
		}
		equal(t, "the variable after "+what, succeed(t, n.sandbox, n.cell("print(kept)")), "1\n")
	}
	for _, code := range []string{"time.sleep(999)", "await asyncio.sleep(999)", "subprocess.run(['sleep', '999'])"} {
		got, _ := n.run(t, n.cell(code).with(func(j *job) { j.Limits.TimeoutMS = 100 }))
		check(code, got, runner.StatusTimeout, "100ms")
	}
	got, _ := n.run(t, n.cell("while True: pass").with(func(j *job) { j.Limits.CPUTimeMS = 300 }))
	check("a loop", got, runner.StatusCPULimit, "CPU time")
	succeed(t, n.sandbox, n.cell("time.sleep(0.15)").with(func(j *job) { j.Limits.CPUTimeMS = 250 })) // earlier cells do not count
	got, _ = n.run(t, n.cell("while True: print('x' * 999)").with(func(j *job) { j.Limits.OutputBytes = 5000 }))
	check("a flood", got, runner.StatusOutputLimit, "stdout passed")
	got, displays := n.run(t, n.cell("while True: display('x' * 99_999)").with(func(j *job) { j.Limits.CollectBytes = 5000 }))
	check("many displays", got, runner.StatusOutputLimit, "what the cell displayed passed its limit of 5000 bytes")
	equal(t, "the size of the displays", len(displays), 5000)
	_, displays = n.run(t, n.cell("kept"))
	equal(t, "the next display", displays, plain("1"))

	ctx, cancel := context.WithCancel(t.Context())
	got, _ = n.run(t, n.cell("time.sleep(999)").with(func(j *job) {
		j.ctx, j.Started = ctx, func() {
			fails(t, "a second cell", refusal(t, n.sandbox, n.cell("kept = 2")), runner.ErrTooManyExecs)
			cancel()
		}
	}))
	check("a cancel", got, runner.StatusCancelled, "cancelled")

	controls := make(chan runner.Control, 1)
	controls <- runner.Control{Signal: 2}
	got, _ = n.run(t, n.cell("time.sleep(999)").with(func(j *job) { j.Controls = controls }))
	if got.ExitCode != 1 || !strings.HasSuffix(got.stderr, "KeyboardInterrupt\n") {
		t.Errorf("an early signal gave %+v", got)
	}
}

// Python notes a signal, and acts on it later. One that is noted just before a blocking call does not end that call.
// Here another thread takes the signal, which leaves the interpreter in the same state every time.
func (n notebook) checkNotedSignals(t *testing.T) {
	succeed(t, n.sandbox, n.cell(`
import os, select, signal, threading, time
threading.Thread(target=time.sleep, args=(999,), daemon=True).start()
signal.signal(signal.SIGUSR1, signal.default_int_handler)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGUSR1])`))
	for _, call := range []string{"time.sleep(999)", "os.read(os.pipe()[0], 1)", "select.select([], [], [])", "threading.Event().wait()"} {
		got, _ := n.run(t, n.cell(call).with(func(j *job) { j.Limits.TimeoutMS = 100 }))
		if got.Status != runner.StatusTimeout || got.Interpreter != runner.InterpreterKept {
			t.Fatalf("a timeout in %s gave %+v", call, got)
		}
	}
	for _, signal := range []int{2, 10} {
		controls := make(chan runner.Control, 1)
		defer time.AfterFunc(100*time.Millisecond, func() { controls <- runner.Control{Signal: signal} }).Stop()
		got, _ := n.run(t, n.cell("time.sleep(999)").with(func(j *job) { j.Controls = controls }))
		if got.ExitCode != 1 || !strings.HasSuffix(got.stderr, "KeyboardInterrupt\n") {
			t.Errorf("the signal %d gave %+v", signal, got)
		}
	}
	succeed(t, n.sandbox, n.cell("_ = signal.pthread_sigmask(signal.SIG_SETMASK, [])"))
}

func (n notebook) checkEndings(t *testing.T) {
	for _, c := range []struct {
		job    job
		status runner.Status
		exit   int
	}{
		{n.cell("import os; os.system('sleep 999 &'); os._exit(5)"), runner.StatusExited, 5},
		{n.cell("import os; os.abort()"), runner.StatusSignaled, 0},
		{n.cell("all = [b'x' * 2**20 for _ in range(9999)]"), runner.StatusOutOfMemory, 0},
		{n.cell("import signal, time; signal.signal(2, signal.SIG_IGN); print('xx'); time.sleep(999)").
			with(func(j *job) { j.Limits.OutputBytes = 1 }), runner.StatusOutputLimit, 0},
	} {
		if c.status == runner.StatusOutOfMemory && enginetest.Tiers()[0] == runner.IsolationGVisor {
			continue // there it may end the sandbox
		}
		got, _ := n.run(t, c.job)
		if got.Status != c.status || got.ExitCode != c.exit || got.Interpreter != runner.InterpreterEnded || !strings.Contains(got.Detail, "variables were lost") {
			t.Errorf("%q gave %+v", c.job.IO.Script, got)
		}
		equal(t, "what is left", processNames(t, n.sandbox), "")
	}
	got, _ := n.run(t, n.cell("x = 1"))
	equal(t, "the next interpreter", got.Interpreter, runner.InterpreterStarted)

	succeed(t, n.sandbox, command("true").with(func(j *job) { j.Main = true }))
	equal(t, "what a main program leaves", processNames(t, n.sandbox), "")
	got = run(t, n.sandbox, cell("").with(func(j *job) { j.Args[0] = "no-python" }))
	if got.ExitCode != 127 || got.Detail != "the interpreter could not be started" {
		t.Errorf("no interpreter gave %+v", got)
	}
	got, _ = n.run(t, n.cell("x"))
	if got.Interpreter != runner.InterpreterRestarted || !strings.Contains(got.stderr, "NameError") || !strings.Contains(got.Detail, "were lost") {
		t.Errorf("the cell after a kill gave %+v", got)
	}
}

func (n notebook) checkContexts(t *testing.T) {
	value := func(text string) string { return `{"text/plain": "` + text + `", "role": "value"}` + "\n" }
	succeed(t, n.sandbox, n.cell("x = 0"))
	for _, c := range []struct {
		context, code, variable, displays string
		end                               bool
		state                             runner.Interpreter
	}{
		{context: "a", code: "import os; x = 1; os.getenv('V')", variable: "V=v=1", displays: value("'v=1'"), state: runner.InterpreterStarted},
		{context: "b", code: "x = 2; display(x)", displays: plain("2"), state: runner.InterpreterStarted},
		{context: "a", code: "x, os.getenv('V')", displays: value("(1, None)"), state: runner.InterpreterKept},
		{context: "a", end: true, state: runner.InterpreterEnded},
		{context: "a", code: "raise SystemExit('x' in dir() or 'gone')", state: runner.InterpreterStarted, displays: `{"role": "error", "name": "SystemExit", "value": "gone", ` +
			`"traceback": "Traceback (most recent call last):\n  File \"<cell 1>\", line 1, in <module>\n    raise SystemExit('x' in dir() or 'gone')\nSystemExit: gone\n"}` + "\n"},
		{context: "never used", end: true, state: runner.InterpreterEnded},
		{context: "b", code: "x", displays: value("2"), state: runner.InterpreterKept},
		{context: "a", end: true, state: runner.InterpreterEnded},
		{context: "b", end: true, state: runner.InterpreterEnded},
		{code: "x", displays: plain("0"), state: runner.InterpreterKept},
	} {
		got, displays := n.run(t, n.cell(c.code).env(c.variable).with(func(j *job) { j.Context, j.EndContext = c.context, c.end }))
		equal(t, c.code+": displays", displays, c.displays)
		equal(t, c.code+": interpreter", got.Interpreter, c.state)
		equal(t, c.code+": detail", got.Detail, "")
	}
}
