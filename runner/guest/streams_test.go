package guest_test

import (
	"bytes"
	"errors"
	"io"
	"strings"
	"sync"
	"testing"
	"testing/iotest"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

func TestAReaderThatPausesGetsTheWholeResult(t *testing.T) {
	const timeout = 3 * time.Second
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		var all sync.WaitGroup
		for name, c := range map[string]struct {
			source string
			bytes  int
			status runner.Status
		}{
			"had ended":            {"head -c 170000 /dev/zero", 170_000, runner.StatusExited},
			"waited on the reader": {"head -c 900000 /dev/zero", 900_000, runner.StatusExited},
			"slept meanwhile":      {"printf x; sleep 999", 1, runner.StatusTimeout},
		} {
			all.Go(func() {
				var output bytes.Buffer
				pause := sync.OnceFunc(func() { time.Sleep(timeout + time.Second/2) })
				got := run(t, sandbox, shell(c.source).with(func(j *job) {
					j.Limits.TimeoutMS = timeout.Milliseconds()
					j.Stdout = writerFunc(func(p []byte) (int, error) { pause(); return output.Write(p) })
				}))
				equal(t, "the status of a program that "+name, got.Status, c.status)
				equal(t, "the output of a program that "+name, output.Len(), c.bytes)
			})
		}
		all.Wait()
	})
}

func TestFailedInputDoesNotEndInEOF(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		for _, terminal := range []bool{false, true} {
			got := run(t, sandbox, shell("cat >/dev/null; : >whole").with(func(j *job) {
				j.TTY, j.Stdin = terminal, io.MultiReader(strings.NewReader("half\n"), iotest.ErrReader(errors.New("the disk is full")))
			}))
			equal(t, "status", got.Status, runner.StatusFailed)
			equal(t, "detail", got.Detail, "the program's input could not be delivered in full")
			equal(t, "files made after the end of input", succeed(t, sandbox, command("ls")), "")
		}
	})
}

func TestARunsFileKeepsTheModeOfTheOneItReplaces(t *testing.T) {
	eachSandbox(t, func(t *testing.T, sandbox runner.Sandbox) {
		succeed(t, sandbox, shell("echo old >tool; chmod 750 tool"))
		got := succeed(t, sandbox, shell("stat -c %a tool new; cat tool").file("tool", "new").file("new", ""))
		equal(t, "modes and content", got, "750\n644\nnew")
	})
}

// checkStartUpIsFree primes an interpreter whose start takes more CPU time than its program may.
func checkStartUpIsFree(t *testing.T, sandbox runner.Sandbox) {
	t.Helper()
	j := python(wasWarm).env("HOME=/workspace").with(func(j *job) { j.Limits.CPUTimeMS = 1000 })
	succeed(t, sandbox, command("sh", "-c", `d=$(python3 -m site --user-site); mkdir -p $d; echo "$0" >$d/usercustomize.py`,
		"import time\nwhile time.process_time() < 1.1: pass").env("HOME=/workspace"))
	prime(t, sandbox, j)
	got := run(t, sandbox, j)
	if got.Status != runner.StatusExited || got.stdout != "True\n" || got.CPUTime >= time.Second {
		t.Errorf("after a slow start-up: %+v", got)
	}
}
