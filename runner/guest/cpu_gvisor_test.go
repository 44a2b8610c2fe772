//go:build gvisor

package guest_test

import (
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func TestGVisorDoesNotChargeStartUp(t *testing.T) {
	t.Parallel()
	checkStartUpIsFree(t, enginetest.Start(t, runner.IsolationGVisor))
}

// Twelve processes want to run for a second on half a processor, so they mostly wait, as on a busy host.
func TestGVisorDoesNotChargeWaitingForAProcessor(t *testing.T) {
	t.Parallel()
	sandbox := enginetest.Start(t, runner.IsolationGVisor)
	got := run(t, sandbox, python(`
import os, time
gate, release = os.pipe()
for _ in range(12):
    if not os.fork():
        os.read(gate, 1)
        end = time.monotonic() + 1.5
        while time.monotonic() < end: pass
        os._exit(0)
os.write(release, bytes(12))
for _ in range(12): os.wait()
print(2)`).with(func(j *job) { j.Limits.CPUTimeMS = 2000 }))
	if got.Status != runner.StatusExited || got.stdout != "2\n" || got.CPUTime >= 2*time.Second {
		t.Errorf("got %+v", got)
	}
}

func TestGVisorLimitsWhatIsLeftInTheBackground(t *testing.T) {
	t.Parallel()
	sandbox := enginetest.Start(t, runner.IsolationGVisor)
	succeed(t, sandbox, shell("mkfifo go; (read x <go; ulimit -St >limit; mv limit seen) &").with(func(j *job) { j.Limits.CPUTimeMS = 7000 }))
	equal(t, "its limit", succeed(t, sandbox, shell("echo >go; until [ -e seen ]; do sleep 0.1; done; cat seen")), "7\n")
}
