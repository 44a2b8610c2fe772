//go:build cluster

package kube_test

import (
	"errors"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func TestRootOnADisk(t *testing.T) {
	w := watch(t, onNode("node-1")).awaitNodes(t, "node-1")
	launch := w.launch(t)
	launch.Image.GuestFrom = new(launch.Image)
	c := &launch.Container
	c.ReadOnly, c.Tmpfs, c.Limits.DiskBytes, c.ShmBytes = false, nil, 32<<20, 1<<20
	c.Unenforced = append(c.Unenforced, runner.UnenforcedDisk, runner.UnenforcedUserNamespace)
	want := func(sandbox runner.Sandbox, script, want string) {
		t.Helper()
		if got := enginetest.Output(t, sandbox, enginetest.Command("sh", "-ec", script)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	want(enginetest.StartOn(t, w, launch), `touch /tmp/x /workspace/x /dev/shm/x /var/tmp/x
		getent passwd 65534 | cut -d: -f6; echo $(($(stat -fc %b*%S /dev/shm)))`, "/tmp\n1048576")

	c.User, c.CapAdd = "0:0", []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"}
	sandbox, err := w.Start(t.Context(), launch)
	if !errors.Is(err, runner.ErrUnenforced) || !strings.Contains(err.Error(), `pod-security.kubernetes.io/enforce to "baseline"`) {
		t.Fatalf("in a restricted namespace, got %v", err)
	}
	level := func(name string) {
		kubectl(t, "label", "--overwrite", "namespace", namespace, "pod-security.kubernetes.io/enforce="+name)
	}
	level("baseline")
	defer level("restricted")
	eventually(t, "the new level applies", func() bool {
		sandbox, err = w.Start(t.Context(), launch)
		return !errors.Is(err, runner.ErrUnenforced)
	})
	if err != nil {
		t.Fatal(err)
	}
	defer sandbox.Close()
	want(sandbox, `grep CapEff /proc/self/status; touch /etc/x; chown 7 /etc/x; ls -A /.sallyport/closed
		for file in /.sallyport/guest /.sallyport/closed/termination-log /proc/[0-9]*/root/.sallyport/closed/termination-log; do
			if (: >>$file) 2>/dev/null; then echo $file; fi
		done`, "CapEff:\t00000000000000fb")
	wantGuestSafe(t, sandbox)

	want(sandbox, "head -c 40M /dev/zero >/big", "")
	awaitEnd(t, sandbox)
}
