package docker_test

import (
	"crypto/sha256"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/docker/docker/api/types/image"
	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

// onDisk gives a launch the workspace profile's disk and root.
func onDisk(launch runner.Launch, disk *runner.Disk) runner.Launch {
	c := &launch.Container
	c.User, c.ReadOnly, c.Tmpfs, c.Limits.DiskBytes = "0:0", false, nil, 64<<20
	c.CapAdd = []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"}
	c.Unenforced = []string{runner.UnenforcedDisk, runner.UnenforcedUserNamespace}
	launch.Image.GuestFrom, launch.Disk = new(launch.Image.GuestSource()), disk
	return launch
}

func wantShell(t *testing.T, sandbox runner.Sandbox, script, want string) {
	t.Helper()
	if got := enginetest.Output(t, sandbox, enginetest.Command("sh", "-ec", script)); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func (r *rig) wantChanges(disk string, want ...runner.Change) {
	r.t.Helper()
	var got []runner.Change
	must(0, r.Changes(r.t.Context(), disk, func(c runner.Change) error { got = append(got, c); return nil }))
	if diff := cmp.Diff(want, got); diff != "" {
		r.t.Errorf("the changes of %s (-want +got):\n%s", disk, diff)
	}
}

func file(kind, path, content string) runner.Change {
	return runner.Change{Path: path, Kind: kind, Type: runner.TypeFile, Mode: 0o644,
		SizeBytes: int64(len(content)), SHA256: fmt.Sprintf("%x", sha256.Sum256([]byte(content)))}
}

func TestADiskOutlivesItsGateway(t *testing.T) {
	t.Parallel()
	ctx, first := t.Context(), newRig(t, docker.Options{})
	launch := onDisk(enginetest.Launch(t, plain), &runner.Disk{ID: "a"})
	sandbox := enginetest.StartOn(t, first, launch)
	wantShell(t, sandbox, `echo kept >file; cp /etc/passwd /etc/new; echo u:x:777:777::/:/bin/sh >>/etc/new; mv /etc/new /etc/passwd`, "")
	made := first.containers()[0].ID
	wantError(t, first.RemoveDisk(ctx, "a"), nil, "is in use")

	next := newRig(t, docker.Options{Gateway: first.gateway})
	_, err := next.Start(ctx, launch)
	wantError(t, err, nil, "exists already")
	launch.Disk = &runner.Disk{ID: "a", Resume: true}
	_, err = next.Start(ctx, launch)
	wantError(t, err, nil, "is in use")
	must(next.RemoveOthers(ctx))
	<-sandbox.Done()
	must(0, sandbox.Close())
	must(next.Sweep(ctx, launch.Deadline.Add(time.Hour)))
	must(next.Prune(ctx, func(string) bool { return false }))

	const look = `cat file; id -nu 777; getent hosts "$(uname -n)" | tr -s ' '`
	sandbox = enginetest.StartOn(t, next, launch)
	must(next.RemoveOthers(ctx))
	wantShell(t, sandbox, look, "kept\nu\n127.0.0.1 sandbox")
	if all := next.containers(); len(all) != 1 || all[0].ID != made {
		t.Errorf("with the same settings, the containers are %+v", all)
	}
	must(0, sandbox.Close())

	launch.Container.Hostname = "other"
	sandbox = enginetest.StartOn(t, next, launch)
	wantShell(t, sandbox, look, "kept\nu\n127.0.0.1 other")
	wantShell(t, sandbox, "truncate -s 2M /etc/group", "")
	must(0, sandbox.Close())
	for _, launch.Container.User = range []string{"0:0", "1:1"} {
		_, err = next.Start(ctx, launch)
		wantError(t, err, runner.ErrFileType, "/etc/group")
	}
	if sizes := must(next.ListDisks(ctx)); len(sizes) != 1 || sizes["a"] <= 0 || len(next.containers()) != 1 {
		t.Errorf("the disks are %v, in %d containers", sizes, len(next.containers()))
	}

	must(0, next.RemoveDisk(ctx, "a"))
	must(0, next.RemoveDisk(ctx, "a"))
	_, err = next.Start(ctx, launch)
	wantError(t, err, runner.ErrNoDisk, "")
	next.wantNoContainers()
}

func TestChangesAndSnapshots(t *testing.T) {
	t.Parallel()
	ctx, r := t.Context(), newRig(t, docker.Options{})
	launch := onDisk(enginetest.Launch(t, plain), &runner.Disk{ID: "a"})
	launch.Container.Tmpfs = []runner.Tmpfs{{Target: "/new/tmpfs", SizeBytes: 1 << 20}}
	launch.Container.Mounts = []runner.Mount{{Type: "volume", Target: "/new/volume"}}
	sandbox := enginetest.StartOn(t, r, launch)
	// The edit keeps the file's size and time.
	edited := enginetest.Output(t, sandbox, enginetest.Command("sh", "-ec", `umask 22
		cp -p /etc/group /new/tmpfs/; tr a b </new/tmpfs/group >/etc/group; touch -r /new/tmpfs/group /etc/group; cat /etc/group
		touch /etc/passwd; chmod 700 /opt; rm -r /etc/apt; mkdir d; echo 1 >d/one; ln d/one d/two; ln -s /etc/passwd link; echo v >/new/volume/v`))
	changes := []runner.Change{
		file("changed", "/etc/group", edited+"\n"),
		file("added", "/new/volume/v", "v\n"),
		{Path: "/opt", Kind: "changed", Type: "folder", Mode: 0o700},
		{Path: "/workspace/d", Kind: "added", Type: "folder", Mode: 0o755},
		file("added", "/workspace/d/one", "1\n"),
		file("added", "/workspace/d/two", "1\n"),
		{Path: "/workspace/link", Kind: "added", Type: "link", Mode: 0o777, Link: "/etc/passwd"},
		{Path: "/etc/apt", Kind: "deleted"},
	}
	r.wantChanges("a", changes...)

	must(0, r.Snapshot(ctx, "a", "copy"))
	wantError(t, r.Snapshot(ctx, "a", "copy"), nil, "exists already")
	wantError(t, r.Snapshot(ctx, "none", "x"), runner.ErrNoDisk, "")
	wantShell(t, sandbox, "echo later >d/one; truncate -s 1T /aa", "")
	wantError(t, r.Snapshot(ctx, "a", "x"), runner.ErrNoSpace, "cannot be copied")
	wantError(t, r.Changes(ctx, "a", func(runner.Change) error { return nil }), runner.ErrChangesCut, `at "/aa"`)
	must(0, sandbox.Close())
	must(0, r.RemoveDisk(ctx, "a"))
	if !must(r.ImagesInUse(ctx))[launch.Image.Config] {
		t.Error("the snapshot's image is not in use")
	}

	launch.Disk, launch.Container.Tmpfs = &runner.Disk{ID: "b", From: "copy"}, nil
	sandbox = enginetest.StartOn(t, r, launch)
	layer := r.containers()[0].ImageID
	must(0, r.RemoveDisk(ctx, "copy"))
	wantShell(t, sandbox, "cat d/two; rm link", "1")
	must(0, sandbox.Close())
	r.wantChanges("b", slices.Delete(changes, 6, 7)...)
	must(0, r.RemoveDisk(ctx, "b"))
	if slices.ContainsFunc(must(r.api.ImageList(ctx, image.ListOptions{All: true})), func(i image.Summary) bool { return i.ID == layer }) {
		t.Error("the snapshot's layer is left")
	}
}

func TestADiskOnABareImage(t *testing.T) {
	t.Parallel()
	r := newRig(t, docker.Options{})
	launch := onDisk(launchOf(t, plain, bareImage(t, v1.Config{})), &runner.Disk{ID: "a"})
	launch.Container.User, launch.Container.CapAdd = "65534:65534", nil
	sandbox := enginetest.StartOn(t, r, launch)
	for _, name := range []string{"/tmp/x", "/workspace/x"} {
		must(0, sandbox.Put(t.Context(), runner.Entry{Path: name, Mode: 0o644}, nil))
	}
	must(0, sandbox.Close())
	must(0, r.Close()) // which removes the volumes that nothing uses

	r = newRig(t, docker.Options{Gateway: r.gateway})
	must(r.RemoveOthers(t.Context()))
	must(r.Prune(t.Context(), func(string) bool { return false }))
	launch.Disk.Resume, launch.Image.Open = true, nil
	sandbox = enginetest.StartOn(t, r, launch)
	wantLook(t, sandbox)
	r.wantChanges("a", file("added", "/tmp/x", ""), file("added", "/workspace/x", ""))

	other := onDisk(enginetest.Launch(t, plain), &runner.Disk{ID: "b", From: "a"})
	_, err := r.Start(t.Context(), other)
	wantError(t, err, runner.ErrUnenforced, "belongs to another image")
}

func TestAKeptContainersMemoryKillIsReportedOnce(t *testing.T) {
	t.Parallel()
	r, launch := newRig(t, docker.Options{}), onDisk(enginetest.Launch(t, plain), &runner.Disk{ID: "a"})
	launch.Container.ShmBytes = 1 << 30
	sandbox := enginetest.StartOn(t, r, launch)
	if ran := enginetest.Run(t, sandbox, enginetest.Command("dd", "if=/dev/zero", "of=/dev/shm/x", "bs=1M", "count=256")); ran.Status != runner.StatusOutOfMemory {
		t.Errorf("out of memory: %+v", ran)
	}
	must(0, sandbox.Close())
	launch.Disk.Resume = true
	got := must(enginetest.StartOn(t, r, launch).Run(t.Context(), enginetest.Command("/bin/sleep", "60"), runner.IO{
		Env: map[string]string{"PATH": ""}, Started: func() { _ = r.api.ContainerKill(t.Context(), r.containers()[0].ID, "KILL") }}))
	if got.Status != runner.StatusFailed {
		t.Errorf("killed from outside: %+v", got)
	}
}
