//go:build linux

package launcher

import (
	"fmt"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/profiles/seccomp"
	"github.com/moby/sys/capability"
	"github.com/opencontainers/runtime-spec/specs-go"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
)

const (
	// specVersion is one that every supported runtime knows.
	specVersion = "1.0.2"
	// cpuPeriod is in microseconds.
	cpuPeriod          = 100_000
	decisionAnnotation = "dev.sallyport.decision"
	// dockerShmBytes is what a private IPC namespace comes with.
	dockerShmBytes = 64 << 20
)

// prepared is what the launcher has made for a launch. None of it comes from the gateway.
type prepared struct {
	bundle, cgroup string
	// userNamespace is the path of the container's.
	userNamespace string
	uids, gids    []specs.LinuxIDMapping
	oomScore      int
	// binds have their sources in the bundle.
	binds []specs.Mount
}

// buildSpec returns the runtime's configuration for a launch that has passed [launcher.check].
// Beside what the launch says, it has all that Docker gives a container unasked.
func buildSpec(launch runner.Launch, at prepared) (*specs.Spec, error) {
	c := launch.Container
	uid, gid, _ := c.UserIDs()
	held, err := capabilities(c)
	if err != nil {
		return nil, err
	}
	spec := &specs.Spec{
		Version:     specVersion,
		Hostname:    c.Hostname,
		Annotations: map[string]string{decisionAnnotation: launch.Decision},
		Root:        &specs.Root{Path: filepath.Join(at.bundle, rootDir), Readonly: c.ReadOnly},
		Mounts:      mounts(c, at.binds),
		Process: &specs.Process{
			Args: guest.Args(launch.Deadline), Env: []string{"GOMAXPROCS=1", "HOME=/"}, Cwd: "/",
			User:            specs.User{UID: uint32(uid), GID: uint32(gid), AdditionalGids: []uint32{uint32(gid)}},
			Capabilities:    &specs.LinuxCapabilities{Bounding: held},
			NoNewPrivileges: c.NoNewPrivileges,
			OOMScoreAdj:     &at.oomScore,
		},
		Linux: &specs.Linux{
			CgroupsPath: at.cgroup, Resources: resources(c), UIDMappings: at.uids, GIDMappings: at.gids,
			Namespaces: []specs.LinuxNamespace{{Type: specs.UserNamespace, Path: at.userNamespace}, {Type: specs.PIDNamespace}, {Type: specs.NetworkNamespace},
				{Type: specs.IPCNamespace}, {Type: specs.UTSNamespace}, {Type: specs.MountNamespace}, {Type: specs.CgroupNamespace}},
			Sysctl: map[string]string{"net.ipv4.ip_unprivileged_port_start": "0", "net.ipv4.ping_group_range": fmt.Sprintf("0 %d", rangeSize-2)},
			MaskedPaths: []string{"/proc/acpi", "/proc/asound", "/proc/interrupts", "/proc/kcore", "/proc/keys", "/proc/latency_stats", "/proc/sched_debug",
				"/proc/scsi", "/proc/timer_list", "/proc/timer_stats", "/sys/devices/virtual/powercap", "/sys/firmware"},
			// On cgroup v1, crun would leave the tmpfs that holds the hierarchies writable.
			ReadonlyPaths: []string{"/proc/bus", "/proc/fs", "/proc/irq", "/proc/sys", "/proc/sysrq-trigger", "/sys/fs/cgroup"},
		},
	}
	if uid == 0 {
		spec.Process.Capabilities.Effective, spec.Process.Capabilities.Permitted = held, held
	}
	if c.Isolation == runner.IsolationGVisor {
		// runsc cannot join a user namespace, so it makes one with the same ids. It has a seccomp filter of its own.
		spec.Linux.Namespaces[0].Path = ""
		tasks := uint64(c.TaskLimit())
		spec.Process.Rlimits = []specs.POSIXRlimit{{Type: "RLIMIT_CORE"}, {Type: "RLIMIT_NPROC", Soft: tasks, Hard: tasks}}
	} else if c.Seccomp == "default" {
		if spec.Linux.Seccomp, err = seccomp.GetDefaultProfile(spec); err != nil {
			return nil, err
		}
		// Only the native calls are allowed. The guest refuses the others anyway.
		spec.Linux.Seccomp.Architectures = nil
	}
	return spec, nil
}

// capabilities applies the container's changes to Docker's default set, as Docker does: adding ALL beats dropping ALL.
func capabilities(c runner.Container) (held []string, err error) {
	defaults := strings.Fields("AUDIT_WRITE CHOWN DAC_OVERRIDE FOWNER FSETID KILL MKNOD NET_BIND_SERVICE NET_RAW SETFCAP SETGID SETPCAP SETUID SYS_CHROOT")
	known, err := capability.ListSupported()
	unknown := slices.DeleteFunc(slices.Concat(c.CapAdd, c.CapDrop), func(name string) bool { return name == "ALL" })
	for _, one := range known {
		name := strings.ToUpper(one.String())
		unknown = slices.DeleteFunc(unknown, func(asked string) bool { return asked == name })
		has := slices.Contains(c.CapAdd, name) || slices.Contains(defaults, name) && !slices.Contains(c.CapDrop, name) && !slices.Contains(c.CapDrop, "ALL")
		if slices.Contains(c.CapAdd, "ALL") {
			has = !slices.Contains(c.CapDrop, name)
		}
		if has {
			held = append(held, "CAP_"+name)
		}
	}
	if err == nil && len(unknown) > 0 {
		err = fmt.Errorf("the kernel has no capabilities %q", unknown)
	}
	return held, err
}

func resources(c runner.Container) *specs.LinuxResources {
	memory, withSwap := c.MemoryLimits()
	return &specs.LinuxResources{
		// Every runtime then allows the standard devices, such as /dev/null.
		Devices: []specs.LinuxDeviceCgroup{{Allow: false, Access: "rwm"}},
		Memory:  &specs.LinuxMemory{Limit: &memory, Swap: &withSwap},
		CPU:     &specs.LinuxCPU{Period: new(uint64(cpuPeriod)), Quota: new(c.Limits.Millicores * cpuPeriod / 1000)},
		Pids:    &specs.LinuxPids{Limit: new(c.Limits.PIDs + c.Overhead.PIDs)},
	}
}

func mounts(c runner.Container, binds []specs.Mount) []specs.Mount {
	virtual := func(target, kind, options string) specs.Mount {
		return specs.Mount{Destination: target, Type: kind, Source: kind, Options: strings.Split(options, ",")}
	}
	all := []specs.Mount{
		virtual("/proc", "proc", "nosuid,noexec,nodev"),
		virtual("/dev", "tmpfs", "nosuid,strictatime,mode=755,size=65536k"),
		virtual("/dev/pts", "devpts", "nosuid,noexec,newinstance,ptmxmode=0666,mode=0620,gid=5"),
		virtual("/dev/mqueue", "mqueue", "nosuid,noexec,nodev"),
		virtual("/sys", "sysfs", "nosuid,noexec,nodev,ro"),
		virtual("/sys/fs/cgroup", "cgroup", "nosuid,noexec,nodev,ro"),
	}
	shm := c.ShmBytes
	if shm == 0 && c.Namespaces.IPC == "private" {
		shm = dockerShmBytes
	}
	if shm > 0 && !c.Covers("/dev/shm") {
		all = append(all, virtual("/dev/shm", "tmpfs", fmt.Sprintf("nosuid,noexec,nodev,mode=1777,size=%d", shm)))
	}
	own := slices.Clone(binds)
	for _, t := range c.Tmpfs {
		own = append(own, virtual(path.Clean(t.Target), "tmpfs", t.Options(c.User)))
	}
	// A mount comes after those above it.
	slices.SortFunc(own, func(a, b specs.Mount) int { return strings.Compare(a.Destination, b.Destination) })
	return append(all, own...)
}
