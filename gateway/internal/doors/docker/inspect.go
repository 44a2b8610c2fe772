package docker

import (
	"cmp"
	"fmt"
	"maps"
	"net/http"
	"strconv"

	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

// engineVersion is the Docker release whose API the door names. It says nothing of the real engine.
const engineVersion = "27.5.0-sallyport"

func ping(k *call) error {
	header := k.Response().Header()
	header.Set("Docker-Experimental", "false")
	header.Set("Swarm", "inactive")
	// So that "docker build" calls the door, and gets an error that explains the refusal.
	header.Set("Builder-Version", "1")
	return k.String(http.StatusOK, "OK")
}

func (d *door) version(k *call) error {
	details := object{"ApiVersion": apiVersion, "MinAPIVersion": oldestAPI, "Os": "linux", "Arch": d.Arch()}
	return rest.Reply(k, http.StatusOK, object{
		"Platform": object{"Name": "Sallyport"}, "Version": engineVersion,
		"ApiVersion": apiVersion, "MinAPIVersion": oldestAPI, "Os": "linux", "Arch": d.Arch(),
		"Components": []object{{"Name": "Engine", "Version": engineVersion, "Details": details}, {"Name": "Sallyport", "Version": d.Version}},
	})
}

// info describes the caller's share. Its memory and processors are the caller's ceilings, not the host's.
func (d *door) info(k *call) error {
	allowance, err := d.Service.Gate.Allowance(k.ctx, k.who.Principal)
	if err != nil {
		return err
	}
	containers, running := k.tenant.Sandboxes(), 0
	for _, c := range containers {
		if c.State().Status == sandboxes.StatusRunning {
			running++
		}
	}
	return rest.Reply(k, http.StatusOK, object{
		"ID": "sallyport", "Name": "sallyport", "OperatingSystem": "Sallyport", "ServerVersion": engineVersion, "OSType": "linux", "Architecture": d.Arch(),
		"Containers": len(containers), "ContainersRunning": running, "ContainersPaused": 0, "ContainersStopped": len(containers) - running,
		"Images": len(k.tenant.Images()), "MemTotal": allowance.Ceilings.MemoryBytes, "NCPU": (allowance.Ceilings.Millicores + 999) / 1000,
		"MemoryLimit": true, "SwapLimit": true, "CpuCfsPeriod": true, "CpuCfsQuota": true, "PidsLimit": true,
		"Driver": "sallyport", "LoggingDriver": "json-file", "SecurityOptions": []string{"name=seccomp,profile=builtin"},
		"Swarm": object{"LocalNodeState": "inactive"}, "Plugins": object{},
	})
}

// inspectContainer shows what was admitted. Nothing in it comes from the engine.
func inspectContainer(k *call) error {
	c := k.sandbox
	// The command is shown twice.
	if err := k.share.ReserveResponse(k.ctx, 2*int64(c.RequestBytes)); err != nil {
		return err
	}
	s, r := c.State(), settingsOf(c)
	spec, decision := s.Container.Spec, s.Container.Decision
	args := spec.Program.Args
	// The program is the entrypoint and then the command, either of which may be the image's.
	cmd := r.cmd
	if len(r.entrypoint)+len(cmd) == 0 {
		cmd = s.Container.Settings().Cmd
	}
	labels, reason := map[string]string{}, s.Exit.Reason
	maps.Copy(labels, r.labels)
	if s.Exit.Refusal != nil {
		reason = message(s.Exit.Refusal)
	}
	return rest.Reply(k, http.StatusOK, object{
		"Id": c.ID, "Name": "/" + c.Name(), "Created": c.Created.UTC(), "Path": args[0], "Args": args[1:],
		"Image": decision.Image.Config, "Platform": "linux", "Driver": "sallyport", "RestartCount": 0,
		"State": object{
			"Status": s.Status, "Running": s.Status == sandboxes.StatusRunning, "Paused": false, "Restarting": false, "Dead": false, "Pid": 0,
			"ExitCode": s.Exit.Code, "OOMKilled": s.Exit.OutOfMemory, "Error": reason, "StartedAt": s.Started.UTC(), "FinishedAt": s.Finished.UTC(),
		},
		"Config": object{
			"Image": r.image, "Hostname": spec.Container.Hostname, "User": programUser(spec), "WorkingDir": spec.Program.WorkDir,
			"Entrypoint": args[:max(len(args)-len(cmd), 0)], "Cmd": cmd, "Env": append(append([]string{}, s.Container.Settings().Env...), r.env...), "Labels": labels,
			"Tty": r.tty, "OpenStdin": r.openStdin, "StdinOnce": r.stdinOnce, "AttachStdin": r.attachIn, "AttachStdout": r.attachOut, "AttachStderr": r.attachErr,
			"StopSignal": r.stopSignal, "StopTimeout": r.stopTimeout, "ExposedPorts": exposedPorts(spec),
		},
		"HostConfig":      describeHost(r, spec),
		"Mounts":          describeMounts(spec.Container),
		"NetworkSettings": object{"Ports": describePorts(r.publishedIn(s)), "IPAddress": "", "Networks": object{spec.Container.Network: object{}}},
		"Sallyport":       object{"Decision": decision.ID, "Profile": decision.Profile, "Isolation": spec.Container.Isolation, "ExpiresAt": s.Container.Expiry().UTC()},
	})
}

// programUser is who runs the main program. In a workspace that need not be the container's user.
func programUser(spec runner.Spec) string { return cmp.Or(spec.Program.User, spec.Container.User) }

func describeHost(r *createRequest, spec runner.Spec) object {
	c, tmpfs, options := spec.Container, map[string]string{}, []string{}
	storage := map[string]string{}
	if c.Limits.DiskBytes > 0 {
		storage["size"] = strconv.FormatInt(c.Limits.DiskBytes, 10)
	}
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
		"CapAdd": c.CapAdd, "CapDrop": c.CapDrop, "SecurityOpt": options, "Tmpfs": tmpfs, "Binds": r.binds,
		"Memory": c.Limits.MemoryBytes, "MemorySwap": c.Limits.MemoryBytes + c.Limits.SwapBytes,
		"NanoCpus": c.Limits.Millicores * 1e6, "PidsLimit": c.Limits.PIDs,
		"Ulimits":    []object{{"Name": "nofile", "Soft": spec.Program.Limits.OpenFiles, "Hard": spec.Program.Limits.OpenFiles}},
		"AutoRemove": r.autoRemove, "RestartPolicy": object{"Name": "no"}, "PortBindings": describePorts(r.askedPorts()),
		"ShmSize": c.ShmBytes, "StorageOpt": storage,
		// docker-py reads logs only from a driver of this name.
		"LogConfig": object{"Type": cmp.Or(map[string]string{"none": "none"}[r.logDriver], "json-file"), "Config": object{}},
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
