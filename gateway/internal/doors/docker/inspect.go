package docker

import (
	"cmp"
	"fmt"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/runner"
)

// engineVersion is the Docker release whose API the door names. It says nothing of the real engine.
const engineVersion = "27.5.0-sallyport"

func ping(k *call) error {
	header := k.Response().Header()
	header.Set("Docker-Experimental", "false")
	header.Set("Swarm", "inactive")
	// So that "docker build" asks the door, and is told why not.
	header.Set("Builder-Version", "1")
	return k.String(http.StatusOK, "OK")
}

func (d *Door) version(k *call) error {
	details := object{"ApiVersion": apiVersion, "MinAPIVersion": oldestAPI, "Os": "linux", "Arch": d.Arch()}
	return rest.Reply(k, http.StatusOK, object{
		"Platform": object{"Name": "Sallyport"}, "Version": engineVersion,
		"ApiVersion": apiVersion, "MinAPIVersion": oldestAPI, "Os": "linux", "Arch": d.Arch(),
		"Components": []object{{"Name": "Engine", "Version": engineVersion, "Details": details}, {"Name": "Sallyport", "Version": d.Version}},
	})
}

// info describes the caller's share. Its memory and processors are the caller's ceilings, not the host's.
func (d *Door) info(k *call) error {
	allowance, err := d.Gate.Allowance(k.ctx, k.who)
	if err != nil {
		return err
	}
	containers, running := k.space.list(), 0
	for _, c := range containers {
		if c.snapshot().status == statusRunning {
			running++
		}
	}
	return rest.Reply(k, http.StatusOK, object{
		"ID": "sallyport", "Name": "sallyport", "OperatingSystem": "Sallyport", "ServerVersion": engineVersion, "OSType": "linux", "Architecture": d.Arch(),
		"Containers": len(containers), "ContainersRunning": running, "ContainersPaused": 0, "ContainersStopped": len(containers) - running,
		"Images": len(k.space.knownImages()), "MemTotal": allowance.Ceilings.MemoryBytes, "NCPU": (allowance.Ceilings.Millicores + 999) / 1000,
		"MemoryLimit": true, "SwapLimit": true, "CpuCfsPeriod": true, "CpuCfsQuota": true, "PidsLimit": true,
		"Driver": "sallyport", "LoggingDriver": "json-file", "SecurityOptions": []string{"name=seccomp,profile=builtin"},
		"Swarm": object{"LocalNodeState": "inactive"}, "Plugins": object{},
	})
}

// inspectContainer shows what was admitted. Nothing in it comes from the engine.
func inspectContainer(k *call) error {
	c := k.container
	// The command is shown twice.
	if err := k.share.ReserveAnswer(k.ctx, 2*int64(c.bodyBytes)); err != nil {
		return err
	}
	s, o := c.snapshot(), c.order
	spec, decision := s.sandbox.Spec, s.sandbox.Decision
	args := spec.Program.Args
	// The program is the entrypoint and then the command, either of which may be the image's.
	cmd := o.cmd
	if len(o.entrypoint)+len(cmd) == 0 {
		cmd = s.sandbox.Settings().Cmd
	}
	labels := o.labels
	if labels == nil {
		labels = map[string]string{}
	}
	return rest.Reply(k, http.StatusOK, object{
		"Id": c.id, "Name": "/" + c.name, "Created": c.created.UTC(), "Path": args[0], "Args": args[1:],
		"Image": decision.Image.Config, "Platform": "linux", "Driver": "sallyport", "RestartCount": 0,
		"State": object{
			"Status": s.status, "Running": s.status == statusRunning, "Paused": false, "Restarting": false, "Dead": false, "Pid": 0,
			"ExitCode": s.exit.code, "OOMKilled": s.exit.outOfMemory, "Error": s.exit.reason, "StartedAt": s.started.UTC(), "FinishedAt": s.finished.UTC(),
		},
		"Config": object{
			"Image": o.image, "Hostname": spec.Container.Hostname, "User": spec.Container.User, "WorkingDir": spec.Program.WorkDir,
			"Entrypoint": args[:max(len(args)-len(cmd), 0)], "Cmd": cmd, "Env": append(append([]string{}, s.sandbox.Settings().Env...), o.env...), "Labels": labels,
			"Tty": o.tty, "OpenStdin": o.openStdin, "StdinOnce": o.stdinOnce, "AttachStdin": o.attachIn, "AttachStdout": o.attachOut, "AttachStderr": o.attachErr,
			"StopSignal": o.stopSignal, "StopTimeout": o.stopTimeout,
		},
		"HostConfig":      describeHost(o, spec),
		"Mounts":          describeMounts(spec.Container),
		"NetworkSettings": object{"Ports": object{}, "IPAddress": "", "Networks": object{spec.Container.Network: object{}}},
		"Sallyport":       object{"Decision": decision.ID, "Profile": decision.Profile, "Isolation": spec.Container.Isolation, "ExpiresAt": s.sandbox.Expires.UTC()},
	})
}

func describeHost(o *order, spec runner.Spec) object {
	c, tmpfs, options := spec.Container, map[string]string{}, []string{}
	no := func(on bool) string { return map[bool]string{false: "no"}[on] }
	for _, t := range c.Tmpfs {
		tmpfs[t.Target] = fmt.Sprintf("rw,%sexec,%ssuid,%sdev,size=%d", no(t.Exec), no(t.SUID), no(t.Dev), t.SizeBytes)
	}
	if c.NoNewPrivileges {
		options = append(options, "no-new-privileges")
	}
	if c.Seccomp != "default" {
		options = append(options, "seccomp="+c.Seccomp)
	}
	return object{
		"NetworkMode": c.Network, "IpcMode": c.Namespaces.IPC, "ReadonlyRootfs": c.ReadOnly, "Privileged": c.Privileged,
		"CapAdd": c.CapAdd, "CapDrop": c.CapDrop, "SecurityOpt": options, "Tmpfs": tmpfs, "Binds": o.binds,
		"Memory": c.Limits.MemoryBytes, "MemorySwap": c.Limits.MemoryBytes + c.Limits.SwapBytes,
		"NanoCpus": c.Limits.Millicores * 1e6, "PidsLimit": c.Limits.PIDs,
		"Ulimits":    []object{{"Name": "nofile", "Soft": spec.Program.Limits.OpenFiles, "Hard": spec.Program.Limits.OpenFiles}},
		"AutoRemove": o.autoRemove, "RestartPolicy": object{"Name": "no"}, "PortBindings": object{},
		// docker-py reads logs only from a driver of this name.
		"LogConfig": object{"Type": cmp.Or(map[string]string{"none": "none"}[o.logDriver], "json-file"), "Config": object{}},
	}
}

// describeMounts leaves out each source, which was resolved on the host.
func describeMounts(c runner.Container) []object {
	mounts := []object{}
	for _, m := range c.Mounts {
		mounts = append(mounts, object{"Type": m.Type, "Source": "", "Destination": m.Target, "RW": !m.ReadOnly})
	}
	return mounts
}
