package guest_test

import (
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/internal/podguest"
)

// execStream is an exec's input and output. It is its own host, which leaves the container to end by itself.
type execStream struct {
	io.Reader
	io.WriteCloser
}

func (execStream) Destroy() error    { return nil }
func (execStream) OutOfMemory() bool { return false }

// The test cluster cannot run gVisor, so Docker's exec stands in for a Pod's.
func TestTheHandOverOfAPod(t *testing.T) {
	docker := func(t *testing.T, args ...string) string {
		t.Helper()
		out, err := exec.Command("docker", args...).CombinedOutput()
		if err != nil {
			t.Fatalf("docker %s: %v: %s", args[0], err, out)
		}
		return strings.TrimSpace(string(out))
	}
	for _, tier := range enginetest.Tiers() {
		t.Run(tier, func(t *testing.T) {
			runtime := map[string]string{runner.IsolationContainer: "runc", runner.IsolationGVisor: "runsc"}[tier]
			id := docker(t, "create", "--runtime", runtime, "--network", "none", "--read-only", "--cap-drop", "ALL", "--memory", "256m",
				"--security-opt", "no-new-privileges", "--tmpfs", runner.Workspace+":mode=1777", "--env", "GOMAXPROCS=1", enginetest.Image(t).Config,
				guest.Path, podguest.Flag, podguest.Await, time.Now().Add(5*time.Minute).Format(time.RFC3339), "/root/log")
			t.Cleanup(func() { docker(t, "rm", "--force", id) })
			docker(t, "start", id)
			// The engine may never tell this client that its container has ended, so the end of the test kills it.
			holder := exec.CommandContext(t.Context(), "docker", "exec", "-i", id, guest.Path, podguest.Flag, podguest.HandOver)
			holder.Stderr = os.Stderr
			stdin, errIn := holder.StdinPipe()
			stdout, errOut := holder.StdoutPipe()
			if err := errors.Join(errIn, errOut, holder.Start()); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = holder.Wait() })
			stream := execStream{stdout, stdin}
			sandbox, err := guest.Connect(t.Context(), stream, stream)
			if err != nil {
				t.Fatal(err)
			}
			if tier == runner.IsolationGVisor { // where there is no counter of the host's to go by
				checkStartUpIsFree(t, sandbox)
			}
			// Neither a signal to all nor the end of a main program takes the holder with it.
			enginetest.Run(t, sandbox, enginetest.Command("sh", "-c", "kill -KILL -1"))
			if _, err := sandbox.Run(t.Context(), enginetest.Command("true"), runner.IO{Env: map[string]string{"PATH": "/bin"}, Main: true}); err != nil {
				t.Fatal(err)
			}
			const openStreams = `for p in /proc/[0-9]*; do [ $p != /proc/$$ ] && (: >>$p/fd/1) 2>/dev/null && echo $p; done; echo done`
			if got := enginetest.Output(t, sandbox, enginetest.Command("sh", "-c", openStreams)); got != "done" {
				t.Errorf("these have streams that a program can open: %q", got)
			}
			if err := sandbox.Close(); err != nil {
				t.Error(err)
			}
			enginetest.Eventually(t, "the container has ended", func() bool { return docker(t, "inspect", "--format", "{{.State.Running}}", id) == "false" })
			if log := docker(t, "logs", id); log != "" {
				t.Errorf("the container's log holds %q", log)
			}
		})
	}
}
