package docker

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/system"
	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
)

func sampleLaunch() runner.Launch {
	return runner.Launch{
		Decision: "d1",
		Deadline: time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC),
		Image:    runner.Image{Manifest: "sha256:" + strings.Repeat("a", 64), Config: "sha256:" + strings.Repeat("b", 64)},
		Container: runner.Container{
			Isolation: runner.IsolationContainer, Hostname: "box", Network: "none", User: "7:8",
			ReadOnly: true, NoNewPrivileges: true, Seccomp: "default", CapDrop: []string{"ALL"},
			Namespaces: runner.Namespaces{PID: "private", IPC: "none", UTS: "private", User: "host", Cgroup: "private"},
			Mounts:     []runner.Mount{{Type: "bind", Kind: "folder", Source: "/srv/in", Target: "/in", ReadOnly: true}},
			Tmpfs:      []runner.Tmpfs{{Target: "/tmp", SizeBytes: 100}, {Target: "/build/", SizeBytes: 200, Exec: true}},
			ShmBytes:   300,
			Limits:     runner.ContainerLimits{MemoryBytes: 1000, Millicores: 500, PIDs: 16},
			Overhead:   runner.Overhead{MemoryBytes: 24, PIDs: 10},
		},
	}
}

func TestTheWholeRequest(t *testing.T) {
	launch := sampleLaunch()
	if err := checkLaunch(launch); err != nil {
		t.Fatal(err)
	}
	got := request(launch, prepared{
		owner: owner{"g", "i"}, runtime: "runc",
		image: localImage{id: "id", env: []string{"GODEBUG=x=1", "GOMAXPROCS=9", "=odd"}, volumes: []string{"/build", "/data", "/in"}},
		guest: populatedVolume{name: "gv"}, skipNetwork: true,
		system: systemFiles{volume: populatedVolume{name: "hv", folder: "/volumes/hv"}, bound: []string{"/etc/hosts"}},
	})
	alone := &mount.BindOptions{NonRecursive: true}
	want := createRequest{
		config: &container.Config{
			Image: "id", Entrypoint: guest.Args(launch.Deadline), User: "7:8", Hostname: "box", WorkingDir: "/",
			Env:         []string{"GOMAXPROCS=1", "GODEBUG"},
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}}, StopSignal: "SIGKILL",
			Labels:    map[string]string{labelGateway: "g", labelInstance: "i", labelDecision: "d1", labelDeadline: "2030-01-02T03:04:05Z"},
			OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true, NetworkDisabled: true,
		},
		host: &container.HostConfig{
			Runtime: "runc", NetworkMode: "none", IpcMode: "none", CgroupnsMode: "private", ReadonlyRootfs: true,
			CapDrop: []string{"ALL"}, SecurityOpt: []string{"no-new-privileges"},
			Init: new(false), AutoRemove: true, LogConfig: container.LogConfig{Type: "none"},
			Resources: container.Resources{Memory: 1024, MemorySwap: 1024, NanoCPUs: 5e8, PidsLimit: new(int64(26)),
				Ulimits: []*container.Ulimit{{Name: "core"}}},
			Mounts: []mount.Mount{
				{Type: "bind", Source: "/srv/in", Target: "/in", ReadOnly: true, BindOptions: alone},
				{Type: "bind", Source: "/volumes/hv/hosts", Target: "/etc/hosts", ReadOnly: true, BindOptions: alone},
				{Type: "volume", Source: "gv", Target: "/.sallyport", ReadOnly: true,
					VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: map[string]string{labelGateway: "g", labelInstance: "i"}}},
			},
			Tmpfs: map[string]string{
				"/tmp":     "rw,noexec,nosuid,nodev,size=100,mode=1777,uid=7,gid=8",
				"/build":   "rw,exec,nosuid,nodev,size=200,mode=1777,uid=7,gid=8",
				"/dev/shm": "rw,noexec,nosuid,nodev,size=300,mode=1777",
				"/data":    "ro,noexec,nosuid,nodev,size=4096",
			},
		},
	}
	if diff := cmp.Diff(want, got, cmp.AllowUnexported(createRequest{})); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestRefusalsComeBeforeAnyEngineCall(t *testing.T) {
	type box = runner.Container
	for i, c := range []struct {
		want string
		edit func(*box)
	}{
		{`options ["Sysctls"] are not supported`, func(c *box) { c.Unsupported = []string{"Sysctls"} }},
		{"unenforced: disk", func(c *box) { c.ReadOnly, c.Limits.DiskBytes = false, 1 }},
		{"unenforced: user_namespace", func(c *box) {
			c.User, c.ReadOnly, c.Limits.DiskBytes, c.Unenforced = "00:0", false, 1, []string{runner.UnenforcedDisk}
		}},
		{"never privileged", func(c *box) { c.Privileged = true }},
		{"never shares a namespace", func(c *box) { c.Namespaces.PID = "host" }},
		{"never shares a namespace", func(c *box) { c.Namespaces.IPC = "container:x" }},
		{"never shares a namespace", func(c *box) { c.Namespaces.UTS = "host" }},
		{`user namespace "container:x"`, func(c *box) { c.Namespaces.User = "container:x" }},
		{"never shares a namespace", func(c *box) { c.Namespaces.Cgroup = "" }},
		{`network "host"`, func(c *box) { c.Network = "host" }},
		{`network "container:x"`, func(c *box) { c.Network = "container:x" }},
		{`network ""`, func(c *box) { c.Network = "" }},
		{`user "nobody"`, func(c *box) { c.User = "nobody" }},
		{`user "1:1,suid"`, func(c *box) { c.User = "1:1,suid" }},
		{`seccomp filter "custom"`, func(c *box) { c.Seccomp = "custom" }},
		{"devices are not supported", func(c *box) { c.Devices = []string{"/dev/null"} }},
		{"a limit is missing", func(c *box) { c.Limits.MemoryBytes = 0 }},
		{"a limit is missing", func(c *box) { c.Limits.PIDs = -1 }},
		{"a limit is missing", func(c *box) { c.Limits.Millicores = 0 }},
		{"a limit is missing", func(c *box) { c.Overhead.PIDs = -16 }},
		{"out of range", func(c *box) { c.Limits.Millicores = 1 << 58 }},
		{"out of range", func(c *box) { c.Limits.PIDs = 1<<63 - 1 }},
		{"has no size", func(c *box) { c.Tmpfs[0].SizeBytes = 0 }},
		{"not a bind", func(c *box) { c.Mounts[0].Type = "volume" }},
		{"not a bind", func(c *box) { c.Mounts[0].Kind = "other" }},
		{"not a bind", func(c *box) { c.Mounts[0].Source = "name" }},
		{"not an absolute path", func(c *box) { c.Tmpfs[0].Target = "tmp" }},
		{"hide the guest", func(c *box) { c.Tmpfs[0].Target = "/tmp/../.sallyport/" }},
		{"hide the guest", func(c *box) { c.Mounts[0].Target = guest.Path }},
		{"two mounts", func(c *box) { c.Mounts[0].Target = "/build" }},
	} {
		launch := sampleLaunch()
		c.edit(&launch.Container)
		// This Engine has no connection to use.
		_, err := new(Engine).Start(t.Context(), launch)
		if !errors.Is(err, runner.ErrUnenforced) || !strings.Contains(err.Error(), c.want) {
			t.Errorf("case %d: got %v, want %q", i, err, c.want)
		}
		if got := Refusals(launch.Container); !strings.Contains(strings.Join(got, "; "), c.want) {
			t.Errorf("case %d: got the refusals %q, want %q", i, got, c.want)
		}
	}
	for want, edit := range map[string]func(*runner.Launch){
		"by its digests":       func(l *runner.Launch) { l.Image.Config = "python:latest" },
		"named by its digests": func(l *runner.Launch) { l.Image.GuestFrom = &runner.Image{} },
		"cannot be kept":       func(l *runner.Launch) { l.Container.Isolation, l.Disk = runner.IsolationGVisor, &runner.Disk{ID: "a"} },
		"no deadline":          func(l *runner.Launch) { l.Deadline = time.Time{} },
	} {
		launch := sampleLaunch()
		edit(&launch)
		if err := checkLaunch(launch); !errors.Is(err, runner.ErrUnenforced) || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWhatAnEngineLacks(t *testing.T) {
	for _, c := range []struct {
		api  string
		edit func(*system.Info)
		want []string
	}{
		{"1.41", func(*system.Info) {}, nil},
		{"1.51", func(i *system.Info) { i.SecurityOptions = []string{"name=apparmor", "name=seccomp,profile=builtin"} }, nil},
		{"1.40", func(*system.Info) {}, []string{"the API of Docker 20.10 or later"}},
		{"1.51", func(i *system.Info) { i.SecurityOptions = nil }, []string{"a seccomp filter"}},
		{"1.51", func(i *system.Info) { i.SecurityOptions[0] = "name=seccomp,profile=unconfined" }, nil},
		{"1.51", func(i *system.Info) { i.OSType, i.CgroupDriver = "windows", "none" }, []string{"Linux containers", "control groups"}},
		{"1.51", func(i *system.Info) { i.MemoryLimit, i.SwapLimit = false, false }, []string{"memory limits", "swap limits"}},
		{"1.51", func(i *system.Info) { i.CPUCfsQuota, i.PidsLimit = false, false }, []string{"CPU limits", "process limits"}},
	} {
		info := system.Info{OSType: "linux", SecurityOptions: []string{"name=seccomp,profile=default"},
			MemoryLimit: true, SwapLimit: true, CPUCfsQuota: true, CPUCfsPeriod: true, PidsLimit: true}
		c.edit(&info)
		if got := missingFeatures(info, c.api); !slices.Equal(got, c.want) {
			t.Errorf("got %q, want %q", got, c.want)
		}
	}
}

func TestNetworkSetupIsSkippedOnlyWhereThatIsFaster(t *testing.T) {
	for name, c := range map[string]struct {
		edit func(*runner.Container, *engineFacts)
		want bool
	}{
		"Docker 27":      {func(*runner.Container, *engineFacts) {}, true},
		"Docker 28":      {func(_ *runner.Container, f *engineFacts) { f.APIVersion = "1.48" }, false},
		"rootless":       {func(_ *runner.Container, f *engineFacts) { f.Rootless = true }, false},
		"gVisor":         {func(c *runner.Container, _ *engineFacts) { c.Isolation = runner.IsolationGVisor }, false},
		"a network":      {func(c *runner.Container, _ *engineFacts) { c.Network = "bridge" }, false},
		"its hosts file": {func(c *runner.Container, _ *engineFacts) { c.Mounts[0].Target = "/etc/hosts" }, false},
	} {
		box, facts := sampleLaunch().Container, engineFacts{APIVersion: "1.47"}
		c.edit(&box, &facts)
		if got := canSkipNetworkSetup(box, facts); got != c.want {
			t.Errorf("%s: got %v", name, got)
		}
	}
}
