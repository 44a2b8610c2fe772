//go:build cluster

package kube_test

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/backendtest"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/kube"
)

func TestTheBackEndSuiteOnEachNode(t *testing.T) {
	t.Parallel()
	for _, node := range []string{"node-1", "node-2"} {
		t.Run(node, func(t *testing.T) {
			t.Parallel()
			w := watch(t, onNode(node)).awaitNodes(t, node)
			backendtest.Suite{Backend: w, Image: imageIn("SANDBOX_IMAGE"), Tier: runner.IsolationContainer,
				Unenforced: w.facts(t).Unenforced, Helpers: 1}.Run(t)
		})
	}
}

func TestPods(t *testing.T) {
	t.Parallel()
	w := watch(t, options()).awaitNodes(t, "node-1", "node-2")
	for name, test := range map[string]func(*testing.T){
		"no payload in a log": w.logsHoldNoPayload,
		"the guest is safe":   w.guestIsSafe,
		"another image":       w.anotherImage,
		"a missing image":     w.missingImage,
		"its gateway dies":    w.gatewayDies,
		"a sweep spares work": w.sweepSparesLiveWork,
	} {
		t.Run(name, func(t *testing.T) { t.Parallel(); test(t) })
	}
}

func TestWhatTouchesEveryPod(t *testing.T) {
	w := watch(t, onNode("node-1")).awaitNodes(t, "node-1")
	t.Run("a sweep takes the overdue", w.sweepTakesOverdue)
	t.Run("a mutating webhook", w.webhook)
}

func (w *watched) logsHoldNoPayload(t *testing.T) {
	secret := "payload-" + rand.Text()
	sandbox := enginetest.StartOn(t, w, w.launch(t))
	if err := sandbox.Put(t.Context(), runner.Entry{Path: secret, Mode: 0o644, Size: int64(len(secret))}, strings.NewReader(secret)); err != nil {
		t.Fatal(err)
	}
	program := enginetest.Command("sh", "-c", `cat - "$1"; echo "$1" >&2
for log in /proc/[0-9]*/fd/[12] /dev/termination-log /root/.termination-log; do (echo "$1" >"$log") 2>/dev/null; done`, "sh", secret)
	var stdout bytes.Buffer
	_, err := sandbox.Run(t.Context(), program, runner.IO{Env: map[string]string{"PATH": "/bin:/" + secret}, Stdin: strings.NewReader(secret), Stdout: &stdout})
	if err != nil || !strings.HasPrefix(stdout.String(), secret+secret) {
		t.Fatalf("got %q, %v", &stdout, err)
	}
	// While the Pod lives, since its log goes with it. Its name shows that the search can find things.
	pod, named := podsOf(t, t.Name(), "metadata.name")[0], false
	files, _ := filepath.Glob("/var/lib/node-*/kubelet/pods/*/containers/*/*")
	_ = filepath.WalkDir("/var/log", func(path string, _ fs.DirEntry, _ error) error { files = append(files, path); return nil })
	for _, file := range files {
		content, _ := os.ReadFile(file) // other Pods come and go
		if bytes.Contains(content, []byte(secret)) || strings.Contains(file, pod) && len(content) > 0 {
			t.Errorf("%s holds %.200q", file, content)
		}
		named = named || bytes.Contains(content, []byte(pod))
	}
	if !named || !strings.Contains(strings.Join(files, " "), pod) {
		t.Error("the nodes' logs were not found")
	}
	if strings.Contains(kubectl(t, "get", "pod", pod, "-o", "json"), secret) {
		t.Error("the API server holds the payload")
	}
}

func wantGuestSafe(t *testing.T, sandbox runner.Sandbox) {
	t.Helper()
	const source = `
import os, resource, signal
def refused(call, *args):
    try:
        call(*args)
    except (PermissionError, ConnectionRefusedError):
        return True
    return False
import socket
others = [int(p) for p in os.listdir("/proc") if p.isdigit() and int(p) != os.getpid()]
tasks = [int(task) for p in others for task in os.listdir(f"/proc/{p}/task")]
print(len(others),
    all(refused(os.kill, target, signal.SIGKILL) for target in tasks + [-p for p in others]),
    all(refused(os.readlink, f"/proc/{p}/fd/0") and refused(open, f"/proc/{p}/fd/1") and refused(open, f"/proc/{p}/mem") for p in others),
    all(refused(resource.prlimit, p, resource.RLIMIT_CPU, (0, 0)) for p in others),
    refused(socket.socket(socket.AF_UNIX).connect, "\0sallyport-guest"),
    os.path.exists("/var/run/secrets"), [name for name in os.environ if "KUBERNETES" in name])`
	if got, want := enginetest.Output(t, sandbox, enginetest.Python(source)), "2 True True True True False []"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (w *watched) guestIsSafe(t *testing.T) {
	sandbox := enginetest.StartOn(t, w, w.launch(t))
	wantGuestSafe(t, sandbox)
	// Several times what one frame of an exec holds, both ways.
	content := bytes.Repeat([]byte(rand.Text()), 100_000)
	if err := sandbox.Put(t.Context(), runner.Entry{Path: "big", Mode: 0o644, Size: int64(len(content))}, bytes.NewReader(content)); err != nil {
		t.Fatal(err)
	}
	_, file, err := sandbox.Get(t.Context(), "big")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	if got, err := io.ReadAll(file); err != nil || !bytes.Equal(got, content) {
		t.Errorf("%d of %d bytes came back: %v", len(got), len(content), err)
	}
}

// anotherImage has no guest, and no /root to hide the termination log in.
func (w *watched) anotherImage(t *testing.T) {
	pause := os.Getenv("REGISTRY") + "/pause"
	launch := w.launch(t)
	digest := command(t, "", "crane", "digest", pause+":1")
	launch.Image = runner.Image{Repository: pause, Manifest: digest, Config: digest} // a node uses only the manifest's
	launch.Image.GuestFrom = new(imageIn("SANDBOX_IMAGE"))
	got := enginetest.Output(t, enginetest.StartOn(t, w, launch), enginetest.Command("/busybox", "sh", "-c",
		`for file in /.sallyport/guest /.sallyport/closed/termination-log /tmp/file; do (: >>$file) 2>/dev/null && echo $file; done`))
	if got != "/tmp/file" {
		t.Errorf("writable: %q", got)
	}
}

func (w *watched) missingImage(t *testing.T) {
	launch := w.launch(t)
	launch.Image.Manifest = "sha256:" + strings.Repeat("0", 64)
	if _, err := w.Start(t.Context(), launch); err == nil || !strings.Contains(err.Error(), "not found") {
		t.Errorf("got %v", err)
	}
	eventually(t, "the Pod is gone", func() bool { return len(podsOf(t, t.Name(), "metadata.name")) == 0 })
}

// doomedVariable makes the test binary a gateway that starts one long program, for the decision that it names.
const doomedVariable = "DOOMED_GATEWAY"

func doomedGateway(decision string) error {
	ctx := context.Background()
	cluster, err := kube.Open(onNode("node-1"))
	if err != nil {
		return err
	}
	go cluster.Watch(ctx, func(context.Context, string, string) (runner.Canary, error) {
		return runner.Canary{Image: imageIn("SANDBOX_IMAGE"), End: func(error) error { return nil }}, nil
	})
	var facts kube.Status
	for giveUp := time.Now().Add(3 * time.Minute); len(facts.Nodes) == 0 && time.Now().Before(giveUp); time.Sleep(100 * time.Millisecond) {
		facts, _ = cluster.Status(ctx)
	}
	sandbox, err := cluster.Start(ctx, launchFor(decision, facts))
	if err == nil {
		_, err = sandbox.Run(ctx, enginetest.Command("sh", "-c", "echo running; sleep 600"), runner.IO{Env: map[string]string{"PATH": "/bin"}, Stdout: os.Stdout})
	}
	return err
}

func (w *watched) gatewayDies(t *testing.T) {
	gateway := exec.Command(os.Args[0])
	gateway.Env = append(os.Environ(), doomedVariable+"="+t.Name())
	stdout, err := gateway.StdoutPipe()
	if err := errors.Join(err, gateway.Start()); err != nil {
		t.Fatal(err)
	}
	output := make([]byte, 4096)
	n, _ := stdout.Read(output)
	if err := gateway.Process.Kill(); err != nil || string(output[:n]) != "running\n" {
		t.Fatalf("the gateway said %q: %v", output[:n], err)
	}
	_ = gateway.Wait()
	eventually(t, "the Pod has ended by itself", func() bool {
		return strings.Join(podsOf(t, t.Name(), "status.containerStatuses[0].state.terminated.exitCode"), "") != ""
	})
	eventually(t, "a sweep has removed it", func() bool {
		if _, err := w.Sweep(t.Context(), time.Now()); err != nil {
			t.Fatal(err)
		}
		return len(podsOf(t, t.Name(), "metadata.name")) == 0
	})
}

func (w *watched) sweepSparesLiveWork(t *testing.T) {
	sandbox := enginetest.StartOn(t, w, w.launch(t))
	other, err := kube.Open(options())
	if err == nil {
		_, err = other.Sweep(t.Context(), time.Now())
	}
	if err != nil {
		t.Fatal(err)
	}
	enginetest.Output(t, sandbox, enginetest.Command("true"))
	if deleted := podsOf(t, t.Name(), "metadata.deletionTimestamp"); len(deleted) > 0 {
		t.Errorf("it was deleted at %s", deleted)
	}
}

func (w *watched) sweepTakesOverdue(t *testing.T) {
	launch := w.launch(t)
	sandbox := enginetest.StartOn(t, w, launch)
	if removed, err := w.Sweep(t.Context(), launch.Deadline.Add(time.Second)); err != nil || len(removed) == 0 {
		t.Fatalf("removed %q: %v", removed, err)
	}
	awaitEnd(t, sandbox)
}
