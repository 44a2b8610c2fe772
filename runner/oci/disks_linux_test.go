//go:build oci

package oci_test

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
	"github.com/sallyport-dev/sallyport/runner/oci/launcher"
)

// workspace gives a launch root, the seven capabilities and a disk.
func workspace(mib int64, disk *runner.Disk) func(*runner.Launch) {
	return func(l *runner.Launch) {
		c := &l.Container
		c.User, c.ReadOnly, c.Tmpfs, c.Limits.DiskBytes = "0:0", false, nil, mib<<20
		c.CapAdd = strings.Fields("CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID")
		l.Image.GuestFrom, l.Disk = new(l.Image.GuestSource()), disk
	}
}

// loops returns the loop devices that have one of the rig's kept disks.
func (r *rig) loops() (devices []string) {
	for _, name := range must(filepath.Glob("/sys/block/loop*/loop/backing_file")) {
		if file, _ := os.ReadFile(name); strings.Contains(string(file), r.gateway) {
			devices = append(devices, name)
		}
	}
	return devices
}

func (r *rig) wantNoLoops() {
	r.t.Helper()
	enginetest.Eventually(r.t, "no loop device is left", func() bool { return len(r.loops()) == 0 })
}

func (r *rig) killLauncher() {
	r.t.Helper()
	check(r.t, syscall.Kill(status(r.guests()[0], "PPid"), syscall.SIGKILL))
}

func (r *rig) waitForLauncher() {
	r.t.Helper()
	enginetest.Eventually(r.t, "a new launcher answers", func() bool { return r.Ping(r.t.Context()) == nil && len(cgroupsOf(r.gateway)) == 0 })
}

func TestFilesAndOwnersOutliveAKilledLauncher(t *testing.T) {
	eachRuntime(t, launcher.Config{}, func(t *testing.T, r *rig) {
		t.Parallel()
		sandbox := r.start(workspace(64, &runner.Disk{ID: "a"}))
		shell(t, sandbox, `echo kept >f; chown 1000:2000 f; chmod 4750 f; echo tmp >/tmp/f; rm /usr/bin/date; echo "::2 mine" >>/etc/hosts
cp /bin/true /tmp/true; /tmp/true; ln f /opt/hard; ! touch /.sallyport/x`)
		if mounts := string(must(os.ReadFile("/proc/self/mountinfo"))); len(r.loops()) != 1 || strings.Contains(mounts, launcher.RunDir) {
			t.Errorf("the host has the devices %v and the mounts:\n%s", r.loops(), mounts)
		}
		r.killLauncher()
		<-sandbox.Done()
		r.waitForLauncher()
		sandbox = r.start(workspace(64, &runner.Disk{ID: "a", Resume: true}))
		wantOutput(t, sandbox, "echo $(cat f /tmp/f) $(stat -c '%u %g %a %h' f) $(stat -c %u . /bin/sh) $(tail -1 /etc/hosts); ! test -e /usr/bin/date",
			"kept tmp 1000 2000 4750 2 0 0 ::2 mine")
		check(t, sandbox.Close())
		r.wantNoLoops()
	})
}

func TestADiskServesOtherHostIDs(t *testing.T) {
	r := newRig(t, "crun", launcher.Config{})
	first := r.start(workspace(16, &runner.Disk{ID: "a"}))
	shell(t, first, "mkdir -m 700 d; echo mine >d/f; chown -R 7:8 d")
	before := status(r.guests()[0], "Uid")
	check(t, first.Close())
	second := r.start(workspace(16, &runner.Disk{ID: "a", Resume: true}), func(l *runner.Launch) { l.Container.User, l.Container.CapAdd = "7:8", nil })
	wantOutput(t, second, "echo too >>d/f; touch g /tmp/g; echo $(cat d/f) $(stat -c %u:%g d/f g)", "mine too 7:8 7:8")
	if after := status(r.guests()[0], "Uid") - 7; after == before {
		t.Errorf("both containers had the ids from %d", before)
	}
}

func TestAFullDiskIsAnErrorAndNoMore(t *testing.T) {
	eachRuntime(t, launcher.Config{}, func(t *testing.T, r *rig) {
		t.Parallel()
		// The disk is larger than the memory, also with gVisor's overhead.
		wantOutput(t, r.start(workspace(192, nil)), `cat /dev/zero 2>&1 >/tmp/full | grep -o 'No space.*'; size=$(stat -c %s /tmp/full)
test $size -gt $((176 << 20)) -a $size -lt $((192 << 20)) || echo $size; rm /tmp/full; echo again >f; cat f`, "No space left on device\nagain")
	})
}

func TestADiskWithNoBlockOrInodeLeftResumes(t *testing.T) {
	const fill = `
import contextlib, os
with open("full", "ab", 0) as full:
    for _ in range(2):
        with contextlib.suppress(OSError):
            while True: full.write(bytes(4096))
        os.fsync(full.fileno())
print(os.statvfs(".").f_bavail, os.statvfs(".").f_ffree)`
	r := newRig(t, "crun", launcher.Config{})
	for round := range 4 {
		sandbox := r.start(workspace(16, &runner.Disk{ID: "a", Resume: round > 0}))
		shell(t, sandbox, "touch full; mkdir -p d; cd d; seq 3000 | xargs touch 2>/dev/null; true")
		if got := enginetest.Output(t, sandbox, enginetest.Python(fill)); got != "0 0" {
			t.Errorf("free blocks and inodes: %s", got)
		}
		check(t, sandbox.Close())
	}
	wantOutput(t, r.start(workspace(16, &runner.Disk{ID: "a", Resume: true})), "rm -r d full; echo again >f; cat f", "again")
}

func TestRootReachesNeitherTheHostNorAnotherSandbox(t *testing.T) {
	canary := filepath.Join(t.TempDir(), "canary")
	check(t, os.WriteFile(canary, []byte("host"), 0o666))
	eachRuntime(t, launcher.Config{}, func(t *testing.T, r *rig) {
		t.Parallel()
		other := r.start(workspace(16, &runner.Disk{ID: "a"}))
		shell(t, other, "echo other >/workspace/canary")
		theirs := fmt.Sprintf("/proc/%d/root/workspace/canary", r.guests()[0])
		wantOutput(t, r.start(workspace(16, nil)), fmt.Sprintf(`ln -s %[1]s link
for path in %[1]s /../..%[1]s /proc/1/root%[1]s link %[2]s /workspace/canary; do
	cat $path 2>/dev/null; test -e $path && echo found $path; (echo overwritten >$path) 2>/dev/null
done; find /dev -type b; mknod block b 7 0 2>/dev/null && echo made a device; echo $(id -u)`, canary, theirs), "0")
		wantOutput(t, other, "cat /workspace/canary", "other")
		if got := string(must(os.ReadFile(canary))); got != "host" {
			t.Errorf("the host's canary has %q", got)
		}
	})
}

func TestADiskIsUsedOnlyAsItWasMade(t *testing.T) {
	r, bare, ctx := newRig(t, "crun", launcher.Config{}), busybox(t, nil), t.Context()
	start := func(edits ...func(*runner.Launch)) error {
		_, err := r.Start(ctx, launchOf(t, r.tier, edits...))
		return err
	}
	resume := &runner.Disk{ID: "a", Resume: true}
	wantError(t, start(workspace(16, resume)), runner.ErrNoDisk, "")
	wantError(t, start(workspace(16, &runner.Disk{ID: "b", From: "a"})), runner.ErrNoDisk, "")
	wantError(t, start(workspace(1, nil)), runner.ErrUnenforced, "between 16 MiB")
	wantError(t, r.Snapshot(ctx, "../images", "b"), runner.ErrNoDisk, "cannot name")
	// The runtime fails, since it cannot mount a folder over a file.
	wantError(t, start(workspace(16, &runner.Disk{ID: "b"}), func(l *runner.Launch) {
		l.Container.Tmpfs = []runner.Tmpfs{{Target: "/etc/hosts/x", SizeBytes: 1 << 20}}
	}), nil, "crun failed")

	sandbox := r.start(using(bare), workspace(16, &runner.Disk{ID: "a"}))
	wantError(t, start(using(bare), workspace(16, &runner.Disk{ID: "a"})), nil, "exists already")
	wantError(t, start(using(bare), workspace(32, resume)), runner.ErrUnenforced, "16777216 bytes")
	wantError(t, start(workspace(16, resume)), runner.ErrUnenforced, bare.Manifest)
	wantError(t, start(workspace(16, &runner.Disk{ID: "b", From: "a"})), runner.ErrUnenforced, bare.Manifest)
	wantError(t, start(using(bare), workspace(16, resume), func(l *runner.Launch) { l.Deadline = time.Now().Add(100 * time.Millisecond) }), nil, "in use")
	brief, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	wantError(t, r.RemoveDisk(brief, "a"), context.DeadlineExceeded, "")
	wantOutput(t, sandbox, "echo alive", "alive")
	check(t, sandbox.Close())

	stranger, keep := newRig(t, "crun", launcher.Config{}), func(digest string) bool { return digest != bare.Manifest && digest != bare.Config }
	wantError(t, stranger.Snapshot(ctx, "a", "b"), runner.ErrNoDisk, "")
	check(t, stranger.RemoveDisk(ctx, "a"))
	must(r.Sweep(ctx, time.Now().Add(time.Hour)))
	if theirs, ours := must(stranger.ListDisks(ctx)), must(r.ListDisks(ctx)); len(theirs) != 0 || len(ours) != 1 || ours["a"] == 0 {
		t.Errorf("another gateway has %v, and this one %v", theirs, ours)
	}
	if removed := must(stranger.Prune(ctx, keep)); len(removed) > 0 || !must(r.ImagesInUse(ctx))[bare.Manifest] {
		t.Errorf("the image under a disk is not in use; removed %v", removed)
	}
	check(t, r.RemoveDisk(ctx, "a"))
	if left, removed := must(r.ListDisks(ctx)), must(r.Prune(ctx, keep)); len(left) > 0 || len(removed) != 1 {
		t.Errorf("left the disks %v, and removed the images %v", left, removed)
	}
	if facts := must(r.Facts(ctx)); facts.DiskLimit != runner.DiskOwn || len(facts.KeptDisks) != len(facts.Tiers) || facts.DiskBytes <= 0 {
		t.Errorf("got %+v", facts)
	}
}

// counting writes each number to one file and then to another, so that at any moment the first is at most one ahead.
const counting = `(i=0; while :; do i=$((i + 1)); echo $i >>first; echo $i >>/opt/second; done) >/dev/null 2>&1 &
until test -s /opt/second; do :; done`

func TestASnapshotIsOneMomentWithoutWhatWasDeleted(t *testing.T) {
	eachRuntime(t, launcher.Config{}, func(t *testing.T, r *rig) {
		t.Parallel()
		sandbox := r.start(workspace(128, &runner.Disk{ID: "a"}))
		shell(t, sandbox, "dd if=/dev/zero of=gone bs=1M count=40 conv=fsync; rm gone; "+counting)
		check(t, r.Snapshot(t.Context(), "a", "s"))
		wantError(t, r.Snapshot(t.Context(), "a", "s"), nil, "exists already")
		wantOutput(t, sandbox, "echo later >later; cat later", "later")
		check(t, sandbox.Close())
		check(t, r.RemoveDisk(t.Context(), "a"))
		if disks := must(r.ListDisks(t.Context())); len(disks) != 1 || disks["s"] > 20<<20 {
			t.Errorf("got %v", disks)
		}
		for _, id := range []string{"b", "c"} {
			wantOutput(t, r.start(workspace(128, &runner.Disk{ID: id, From: "s"})),
				"echo $(ls) $((($(tail -1 first) - $(tail -1 /opt/second)) >> 1)); touch own", "first 0")
		}
	})
}

func TestASnapshotThatIsCutShortLeavesNoCopyAndNothingFrozen(t *testing.T) {
	r := newRig(t, "crun", launcher.Config{})
	sandbox := r.start(workspace(256, &runner.Disk{ID: "a"}))
	shell(t, sandbox, "head -c 100M /dev/zero >big; "+counting)
	// interrupt acts once the copy has begun, and so while the disk is frozen. It tries again if the copy wins.
	interrupt := func(act func(cancel func())) error {
		for {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			done := make(chan error, 1)
			go func() { done <- r.Snapshot(ctx, "a", "s") }()
			for len(done) == 0 && ctx.Err() == nil {
				for _, name := range must(filepath.Glob(sharedDataDir + "/disks-scratch/*/ext4")) {
					if info, err := os.Stat(name); err == nil && info.Size() > 0 && info.Size() < 100<<20 {
						act(cancel)
						return <-done
					}
				}
			}
			check(t, <-done)
			check(t, r.RemoveDisk(t.Context(), "s"))
		}
	}
	if err := interrupt(func(cancel func()) { cancel() }); err == nil {
		check(t, r.RemoveDisk(t.Context(), "s"))
	} else {
		wantError(t, err, context.Canceled, "")
	}
	wantOutput(t, sandbox, "echo thawed >f; cat f", "thawed")
	pid := status(r.guests()[0], "PPid")
	wantError(t, interrupt(func(func()) { check(t, syscall.Kill(pid, syscall.SIGKILL)) }), runner.ErrUnavailable, "")
	<-sandbox.Done()
	r.waitForLauncher()
	r.wantNoLoops()
	if disks, left := must(r.ListDisks(t.Context())), must(os.ReadDir(sharedDataDir+"/disks-scratch")); len(disks) != 1 || len(left) > 0 {
		t.Errorf("there are the disks %v, and %v is left", disks, left)
	}
	wantOutput(t, r.start(workspace(256, &runner.Disk{ID: "a", Resume: true})), "echo again >>f; echo $(cat f)", "thawed again")
}
