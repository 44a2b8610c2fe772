//go:build oci && microvm

package oci_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

func (r vmRig) wantChanges(disk string, want map[string]runner.Change) {
	r.t.Helper()
	got, err := r.changes(disk)
	check(r.t, err)
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("the changes of %s (-want +got):\n%s", disk, diff)
	}
}

func TestMicroVMDiskIsListedAndCopiedWhileInUse(t *testing.T) {
	t.Parallel()
	r := newVMRig(t, "crun")
	sandbox := r.start(workspace(64, &runner.Disk{ID: "a"}), fullCPU)
	shell(t, sandbox, `printf one >f; printf odd >"$(printf 'b\377')"; rm /usr/bin/date; touch /etc/issue; head -c 30000000 /dev/zero >gone; sync; rm gone`)
	want := map[string]runner.Change{"/workspace/f": file(runner.ChangeAdded, "one"), "/workspace/b\xff": file(runner.ChangeAdded, "odd"), "/usr/bin/date": {Kind: runner.ChangeDeleted}}
	r.wantChanges("a", want)
	check(t, r.Snapshot(t.Context(), "a", "copy"))
	if used := must(r.ListDisks(t.Context()))["copy"]; used > 16<<20 {
		t.Errorf("the copy takes %d bytes, and so has what was deleted", used)
	}
	shell(t, sandbox, "printf two >f")
	check(t, sandbox.Close())
	want["/workspace/f"] = file(runner.ChangeAdded, "two")
	r.wantChanges("a", want)
	wantOutput(t, r.start(workspace(64, &runner.Disk{ID: "b", From: "copy"}), fullCPU), "cat f; ! test -e /usr/bin/date", "one")
}

func TestMicroVMFilesOutliveTheMachine(t *testing.T) {
	t.Parallel()
	r := newVMRig(t, "crun")
	// The disk is larger than the machine's memory.
	sandbox := r.start(workspace(320, &runner.Disk{ID: "a"}), fullCPU)
	wantOutput(t, sandbox, `touch late; dd if=/dev/zero of=/tmp/full bs=1M 2>&1 | grep -o 'No space.*'; rm /tmp/full; sync; echo kept >f; chown 1000:2000 f`, "No space left on device")
	r.killLauncher()
	<-sandbox.Done()
	r.waitForLauncher()

	// What a program writes in the background is written out when the sandbox is closed.
	sandbox = r.start(workspace(320, &runner.Disk{ID: "a", Resume: true}), fullCPU)
	wantOutput(t, sandbox, "cat f; stat -c %u:%g f; (sleep 1; echo late >late) >/dev/null 2>&1 &", "kept\n1000:2000")
	enginetest.Eventually(t, "the file is written", func() bool { return must(sandbox.Stat(t.Context(), "late")).Size > 0 })
	check(t, sandbox.Close())
	got, err := r.changes("a")
	if check(t, err); got["/workspace/late"] != file(runner.ChangeAdded, "late\n") {
		t.Errorf("got %+v", got)
	}
}

func TestMicroVMDiskIsNeverMountedByTheHost(t *testing.T) {
	t.Parallel()
	r := newVMRig(t, "crun")
	inContainer := func(disk *runner.Disk) runner.Launch {
		return launchOf(t, runner.IsolationContainer, workspace(16, disk))
	}
	first := enginetest.StartOn(t, r, inContainer(&runner.Disk{ID: "a"}))
	shell(t, first, "echo earlier >f")
	check(t, first.Close())
	second := r.start(workspace(16, &runner.Disk{ID: "a", Resume: true}), fullCPU)
	wantOutput(t, second, "cat f", "earlier")
	check(t, second.Close())
	for _, disk := range []*runner.Disk{{ID: "a", Resume: true}, {ID: "b", From: "a"}} {
		_, err := r.Start(t.Context(), inContainer(disk))
		wantError(t, err, runner.ErrUnenforced, "a virtual machine has used the disk")
	}

	// A guest that has taken over its kernel can leave any bytes.
	data := must(filepath.Glob(filepath.Join(sharedDataDir, "disks", "*."+r.gateway+".a", "ext4")))[0]
	check(t, os.WriteFile(data, []byte(strings.Repeat("not ext4", 2<<20)), 0o600))
	_, err := r.changes("a")
	wantError(t, err, nil, `the virtual machine that reads the disk said "mounting ext4`)
	_, err = r.Start(t.Context(), r.launch(workspace(16, &runner.Disk{ID: "a", Resume: true})))
	wantError(t, err, nil, "mounting ext4 at /disk")
	if devices := r.loops(); len(devices) > 0 {
		t.Errorf("the host has the disk on %v", devices)
	}
	check(t, r.RemoveDisk(t.Context(), "a"))
}
