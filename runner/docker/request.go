package docker

import (
	"fmt"
	"path"
	"strings"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
)

const (
	nanoPerMilli = 1_000_000
	hostsPath    = "/etc/hosts"
	sharedMemory = "/dev/shm"
	pinPath      = "/dev/.sallyport"
)

// prepared has the engine's own names for the runtime, image and volumes of a launch. None of it comes from a caller.
type prepared struct {
	owner   owner
	runtime string
	// unconfined says that the engine's default is no seccomp filter. Otherwise its default, which may be stricter than its built-in one, applies.
	unconfined bool
	// systemdSwap says that systemd holds the limit on swap.
	systemdSwap bool
	image       localImage
	// guest is the volume that holds the guest, when the image does not.
	guest populatedVolume
	// skipNetwork says that the engine is to skip its network set-up.
	skipNetwork bool
	system      systemFiles
}

// createRequest is the body of the engine's create call, and what follows it.
type createRequest struct {
	config *container.Config
	host   *container.HostConfig
	// placed is copied into the root before the start.
	placed []placedFile
}

// request builds the engine's create request. The launch must have passed [checkLaunch]. Every
// field that the engine would otherwise fill from the image is set.
func request(launch runner.Launch, at prepared) createRequest {
	c := launch.Container
	return createRequest{
		placed: at.system.placed,
		config: &container.Config{
			Image:       at.image.id,
			Entrypoint:  guest.Args(launch.Deadline),
			User:        c.User,
			Hostname:    c.Hostname,
			WorkingDir:  "/",
			Env:         guestEnv(at.image.env),
			Healthcheck: &container.HealthConfig{Test: []string{"NONE"}},
			StopSignal:  "SIGKILL",
			Labels:      at.owner.containerLabels(launch.Decision, launch.Deadline),
			// The guest's input ends with our connection, and the guest with its input.
			OpenStdin: true, StdinOnce: true,
			AttachStdin: true, AttachStdout: true, AttachStderr: true,
			NetworkDisabled: at.skipNetwork,
		},
		host: &container.HostConfig{
			Runtime:        at.runtime,
			NetworkMode:    container.NetworkMode(c.Network),
			IpcMode:        container.IpcMode(c.Namespaces.IPC),
			CgroupnsMode:   container.CgroupnsModePrivate,
			ReadonlyRootfs: c.ReadOnly,
			CapAdd:         c.CapAdd,
			CapDrop:        c.CapDrop,
			SecurityOpt:    securityOptions(c, at),
			Resources:      resources(c, at),
			Mounts:         append(mounts(c, at), pin(launch, at)...),
			Tmpfs:          tmpfs(c, at),
			Init:           new(false), // the guest must be PID 1
			AutoRemove:     launch.Disk == nil,
			ExtraHosts:     extraHosts(c, at),
			LogConfig:      container.LogConfig{Type: "none"},
		},
	}
}

// guestEnv unsets each variable of the image, which a bare name does. A program
// gets its variables through the guest.
func guestEnv(image []string) []string {
	env := []string{"GOMAXPROCS=1"}
	for _, variable := range image {
		if name, _, _ := strings.Cut(variable, "="); name != "" && name != "GOMAXPROCS" {
			env = append(env, name)
		}
	}
	return env
}

func securityOptions(c runner.Container, at prepared) (options []string) {
	if c.NoNewPrivileges {
		options = append(options, "no-new-privileges")
	}
	if c.Seccomp == "unconfined" {
		options = append(options, "seccomp=unconfined")
	} else if at.unconfined {
		options = append(options, "seccomp=builtin")
	}
	return options
}

// leastSwap is one page on every architecture.
const leastSwap = 64 << 10

func resources(c runner.Container, at prepared) container.Resources {
	memory, withSwap := c.MemoryLimits()
	if at.systemdSwap && memory == withSwap {
		// runc does not tell systemd of a swap limit of 0, so systemd's next reload would lift it.
		memory -= leastSwap
	}
	ulimits := []*container.Ulimit{{Name: "core"}}
	if c.Isolation != runner.IsolationContainer {
		ulimits = append(ulimits, &container.Ulimit{Name: "nproc", Soft: c.TaskLimit(), Hard: c.TaskLimit()})
	}
	return container.Resources{
		Memory:     memory,
		MemorySwap: withSwap,
		NanoCPUs:   c.Limits.Millicores * nanoPerMilli,
		PidsLimit:  new(c.Limits.PIDs + c.Overhead.PIDs),
		Ulimits:    ulimits,
	}
}

func mounts(c runner.Container, at prepared) (all []mount.Mount) {
	bind := func(source, target string, readOnly bool) {
		// A recursive bind would bring the mounts below it along, and writable.
		all = append(all, mount.Mount{Type: mount.TypeBind, Source: source, Target: target,
			ReadOnly: readOnly, BindOptions: &mount.BindOptions{NonRecursive: true}})
	}
	for _, m := range c.Mounts {
		if !m.Anonymous() {
			bind(m.Source, path.Clean(m.Target), m.ReadOnly)
		}
	}
	for _, target := range at.system.bound {
		bind(path.Join(at.system.volume.folder, path.Base(target)), target, true)
	}
	if at.guest.name != "" {
		all = append(all, readOnlyVolume(at.guest, runner.GuestDir, at.owner))
	}
	return all
}

// pin mounts the volume of a kept container's system files. The engine does not count
// the binds as a use of it, and the container needs them each time that it starts.
func pin(launch runner.Launch, at prepared) []mount.Mount {
	if launch.Disk == nil || len(at.system.bound) == 0 {
		return nil
	}
	return []mount.Mount{readOnlyVolume(at.system.volume, pinPath, at.owner)}
}

func readOnlyVolume(v populatedVolume, target string, o owner) mount.Mount {
	// If the volume has been removed the engine makes an empty one. Without
	// NoCopy it would fill that from this image, for every later container.
	return mount.Mount{Type: mount.TypeVolume, Source: v.name, Target: target,
		ReadOnly: true, VolumeOptions: &mount.VolumeOptions{NoCopy: true, Labels: o.labels()}}
}

// closedVolumes covers the image's volumes, to each of which the engine would give unlimited space on its disk.
func closedVolumes(image localImage, mounts []mount.Mount) map[string]string {
	all := map[string]string{}
	for _, target := range image.volumes {
		all[target] = "ro,noexec,nosuid,nodev,size=4096"
	}
	for _, m := range mounts {
		delete(all, m.Target)
	}
	return all
}

func tmpfs(c runner.Container, at prepared) map[string]string {
	all := closedVolumes(at.image, mounts(c, at))
	// The engine cannot leave one of the image's volumes on the root, so where that must be writable it is in memory.
	for _, folder := range diskFolders(c) {
		if _, closed := all[folder]; closed {
			all[folder] = runner.Tmpfs{SizeBytes: c.Limits.DiskBytes, Exec: true}.Options(c.User)
		}
	}
	if c.ShmBytes > 0 && !c.Covers(sharedMemory) {
		all[sharedMemory] = fmt.Sprintf("rw,noexec,nosuid,nodev,size=%d,mode=1777", c.ShmBytes)
	}
	for _, t := range c.Tmpfs {
		all[path.Clean(t.Target)] = t.Options(c.User)
	}
	return all
}
