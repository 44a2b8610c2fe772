package runner_test

import (
	"errors"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

func validLaunch() runner.Launch {
	return runner.Launch{
		Deadline: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC),
		Image:    runner.Image{Manifest: "sha256:" + strings.Repeat("a", 64), Config: "sha256:" + strings.Repeat("b", 64)},
		Container: runner.Container{
			User: "7:8", Seccomp: "default",
			Namespaces: runner.Namespaces{PID: "private", IPC: "none", UTS: "private", User: "private", Cgroup: "private"},
			Mounts:     []runner.Mount{{Type: "bind", Kind: "folder", Source: "/srv/in", Target: "/in"}},
			Tmpfs:      []runner.Tmpfs{{Target: "/tmp", SizeBytes: 100}},
			Limits:     runner.ContainerLimits{MemoryBytes: 1000, Millicores: 500, PIDs: 16},
		},
	}
}

func wantRefusal(t *testing.T, err error, reason string) {
	t.Helper()
	if want := runner.ErrUnenforced.Error() + ": " + reason; !errors.Is(err, runner.ErrUnenforced) || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func withDisk(disk *runner.Disk) func(*runner.Launch) {
	return func(l *runner.Launch) {
		l.Container.Limits.DiskBytes, l.Image.GuestFrom, l.Disk = 1<<30, new(validLaunch().Image), disk
	}
}

type edits map[string]func(*runner.Launch)

func TestCheckAccepts(t *testing.T) {
	for name, edit := range (edits{
		"the sample":                  func(*runner.Launch) {},
		"a private IPC namespace":     func(l *runner.Launch) { l.Container.Namespaces.IPC = "private" },
		"no seccomp filter":           func(l *runner.Launch) { l.Container.Seccomp = "unconfined" },
		"unlimited swap":              func(l *runner.Launch) { l.Container.Limits.SwapBytes = -1 },
		"the largest limit":           func(l *runner.Launch) { l.Container.Limits.MemoryBytes = 1 << 50 },
		"a bind of a file":            func(l *runner.Launch) { l.Container.Mounts[0].Kind = "file" },
		"a folder beside the guest's": func(l *runner.Launch) { l.Container.Mounts[0].Target = runner.GuestDir + "2" },
		"a pinned guest image":        func(l *runner.Launch) { l.Image.GuestFrom = new(validLaunch().Image) },
		"a kept disk":                 withDisk(&runner.Disk{ID: "a1", From: "b2"}),
		"a volume on a disk": func(l *runner.Launch) {
			withDisk(nil)(l)
			l.Container.Mounts[0] = runner.Mount{Type: "volume", Target: "/in"}
		},
	}) {
		launch := validLaunch()
		edit(&launch)
		if err := launch.Check(runner.Requirement{Met: true, Reason: "met"}); err != nil {
			t.Errorf("%s: %v", name, err)
		}
	}
}

func TestCheckRefuses(t *testing.T) {
	for reason, cases := range map[string]edits{
		"the image is not named by its digests": {
			"a tag":          func(l *runner.Launch) { l.Image.Manifest = "python:latest" },
			"a short digest": func(l *runner.Launch) { l.Image.Config = "sha256:abc" },
			"the guest's":    func(l *runner.Launch) { l.Image.GuestFrom = &runner.Image{} },
		},
		"the container has no deadline":   {"zero": func(l *runner.Launch) { l.Deadline = time.Time{} }},
		"a container is never privileged": {"set": func(l *runner.Launch) { l.Container.Privileged = true }},
		"a container never shares a namespace": {
			"pid":    func(l *runner.Launch) { l.Container.Namespaces.PID = "host" },
			"ipc":    func(l *runner.Launch) { l.Container.Namespaces.IPC = "container:x" },
			"uts":    func(l *runner.Launch) { l.Container.Namespaces.UTS = "host" },
			"cgroup": func(l *runner.Launch) { l.Container.Namespaces.Cgroup = "" },
		},
		`the user namespace "container:x" is not supported`: {"another's": func(l *runner.Launch) { l.Container.Namespaces.User = "container:x" }},
		`the user namespace "" is not supported`:            {"none": func(l *runner.Launch) { l.Container.Namespaces.User = "" }},
		`the user "nobody" is not uid:gid`:                  {"a name": func(l *runner.Launch) { l.Container.User = "nobody" }},
		`the user "7" is not uid:gid`:                       {"no group": func(l *runner.Launch) { l.Container.User = "7" }},
		`the user "7:8,suid" is not uid:gid`:                {"a suffix": func(l *runner.Launch) { l.Container.User = "7:8,suid" }},
		`the seccomp filter "custom" is not supported`:      {"custom": func(l *runner.Launch) { l.Container.Seccomp = "custom" }},
		"devices are not supported":                         {"one": func(l *runner.Launch) { l.Container.Devices = []string{"/dev/null"} }},
		`the options ["Sysctls"] are not supported`:         {"one": func(l *runner.Launch) { l.Container.Unsupported = []string{"Sysctls"} }},
		"the container was marked as refused: why":          {"one": func(l *runner.Launch) { l.Container.Refused = []string{"why"} }},
		"the size of the disk is out of range": {
			"negative": func(l *runner.Launch) { l.Container.Limits.DiskBytes = -1 },
			"huge":     func(l *runner.Launch) { withDisk(nil)(l); l.Container.Limits.DiskBytes = math.MaxInt64 },
		},
		"the size of /dev/shm is out of range": {
			"negative": func(l *runner.Launch) { l.Container.ShmBytes = -1 },
			"huge":     func(l *runner.Launch) { l.Container.ShmBytes = math.MaxInt64 },
		},
		"a container with a read-only root has no use for a disk":           {"set": func(l *runner.Launch) { withDisk(nil)(l); l.Container.ReadOnly = true }},
		"a container with a disk could replace a guest that is not mounted": {"set": func(l *runner.Launch) { l.Container.Limits.DiskBytes = 1 << 30 }},
		"the kept disk has no size":                                         {"zero": func(l *runner.Launch) { l.Disk = &runner.Disk{ID: "a"} }},
		"a disk's id is not 1 to 64 lower-case letters and digits":          {"none": withDisk(&runner.Disk{}), "a path": withDisk(&runner.Disk{ID: "a", From: "../b"})},
		`the volume at "/in" needs a container with a disk`:                 {"none": func(l *runner.Launch) { l.Container.Mounts[0] = runner.Mount{Type: "volume", Target: "/in"} }},
		"a limit is missing": {
			"memory":           func(l *runner.Launch) { l.Container.Limits.MemoryBytes = 0 },
			"CPU":              func(l *runner.Launch) { l.Container.Limits.Millicores = 0 },
			"processes":        func(l *runner.Launch) { l.Container.Limits.PIDs = -1 },
			"memory overhead":  func(l *runner.Launch) { l.Container.Overhead.MemoryBytes = -1 },
			"process overhead": func(l *runner.Launch) { l.Container.Overhead.PIDs = -1 },
		},
		"a limit is out of range": {
			"memory":           func(l *runner.Launch) { l.Container.Limits.MemoryBytes = 1<<50 + 1 },
			"swap":             func(l *runner.Launch) { l.Container.Limits.SwapBytes = math.MaxInt64 },
			"CPU":              func(l *runner.Launch) { l.Container.Limits.Millicores = 1 << 31 },
			"processes":        func(l *runner.Launch) { l.Container.Limits.PIDs = math.MaxInt64 },
			"memory overhead":  func(l *runner.Launch) { l.Container.Overhead.MemoryBytes = math.MaxInt64 },
			"process overhead": func(l *runner.Launch) { l.Container.Overhead.PIDs = math.MaxInt64 },
		},
		`the mount at "/in" is not a bind of a file or folder`: {
			"a volume":          func(l *runner.Launch) { l.Container.Mounts[0].Type = "volume" },
			"a relative source": func(l *runner.Launch) { l.Container.Mounts[0].Source = "name" },
			"a missing source":  func(l *runner.Launch) { l.Container.Mounts[0].Kind = "missing" },
		},
		`the tmpfs at "/tmp" has no size`:          {"zero": func(l *runner.Launch) { l.Container.Tmpfs[0].SizeBytes = 0 }},
		`the target "tmp" is not an absolute path`: {"tmpfs": func(l *runner.Launch) { l.Container.Tmpfs[0].Target = "tmp" }},
		`a mount at "/" would hide the guest`:      {"root": func(l *runner.Launch) { l.Container.Mounts[0].Target = "/" }},
		`a mount at "/.sallyport" would hide the guest`: {
			"unclean": func(l *runner.Launch) { l.Container.Tmpfs[0].Target = "/tmp/../.sallyport/" },
		},
		`a mount at "/.sallyport/guest" would hide the guest`: {
			"the binary": func(l *runner.Launch) { l.Container.Mounts[0].Target = "/.sallyport/guest" },
		},
		`there are two mounts at "/tmp"`: {"bind and tmpfs": func(l *runner.Launch) { l.Container.Mounts[0].Target = "/tmp/" }},
	} {
		for name, edit := range cases {
			t.Run(reason+"/"+name, func(t *testing.T) {
				launch := validLaunch()
				edit(&launch)
				wantRefusal(t, launch.Check(), reason)
			})
		}
	}
}

func TestCheckGivesEveryReasonWithTheBackEndsOwnLast(t *testing.T) {
	launch, own := validLaunch(), runner.Requirement{Reason: "100% its own"}
	wantRefusal(t, launch.Check(own), "100% its own")
	launch.Container.Privileged, launch.Container.Tmpfs[0].SizeBytes = true, 0
	wantRefusal(t, launch.Check(own), `the tmpfs at "/tmp" has no size; a container is never privileged; 100% its own`)
}

func TestUserIDs(t *testing.T) {
	if uid, gid, ok := (runner.Container{User: "7:2147483647"}).UserIDs(); uid != 7 || gid != math.MaxInt32 || !ok {
		t.Errorf("got %d, %d, %v", uid, gid, ok)
	}
	for _, user := range []string{"", "7", "nobody:8", "-1:8", "7:2147483648"} {
		if _, _, ok := (runner.Container{User: user}).UserIDs(); ok {
			t.Errorf("%q was accepted", user)
		}
	}
}
