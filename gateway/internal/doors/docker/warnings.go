package docker

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// warnings says what the profile filled in, and what policy warned of.
func warnings(container *admission.Container) []string {
	all := []string{}
	spec := container.Spec
	if flags := applied(container.Decision.Requested, spec); len(flags) > 0 {
		limits := spec.Program.Limits
		all = append(all, fmt.Sprintf("Sallyport's %s profile applied %s. The container may live for %v, and each exec for %v (decision %s).",
			container.Decision.Profile, strings.Join(flags, " "), time.Duration(limits.TTLMS)*time.Millisecond, time.Duration(limits.TimeoutMS)*time.Millisecond, container.ID))
	}
	if dir := spec.Program.WorkDir; spec.Container.ReadOnly && !writable(spec.Container, dir) {
		all = append(all, problem.Printable(fmt.Sprintf("The working folder %s is read-only, and must exist in the image. Write to /tmp, or add a folder with --tmpfs.", dir)))
	}
	for _, v := range container.Decision.Warnings {
		all = append(all, problem.Printable(v.Rule+": "+v.Message))
	}
	return all
}

func writable(c runner.Container, dir string) bool {
	return slices.ContainsFunc(c.Tmpfs, func(t runner.Tmpfs) bool { return request.Within(dir, t.Target) }) ||
		slices.ContainsFunc(c.Mounts, func(m runner.Mount) bool { return !m.ReadOnly && request.Within(dir, m.Target) })
}

// applied lists, as flags, the settings that the request left to the profile.
func applied(asked policies.Request, spec runner.Spec) (flags []string) {
	c, set := spec.Container, asked.Container
	add := func(unset bool, format string, args ...any) {
		if unset {
			flags = append(flags, problem.Printable(fmt.Sprintf(format, args...)))
		}
	}
	size := func(bytes int64) string {
		return units.CustomSize("%.6g%s", float64(bytes), 1024, []string{"", "k", "m"})
	}
	add(set.Network == nil, "--network %s", c.Network)
	add(set.User == nil, "--user %s", programUser(spec))
	add(set.ReadOnly == nil && c.ReadOnly, "--read-only")
	add(set.CapDrop == nil, "--cap-drop %s", strings.Join(c.CapDrop, ","))
	for _, name := range c.CapAdd {
		add(!slices.Contains(set.CapAdd, name), "--cap-add %s", name)
	}
	add(set.NoNewPrivileges == nil && c.NoNewPrivileges, "--security-opt no-new-privileges")
	add(set.Namespaces["ipc"] == "", "--ipc %s", c.Namespaces.IPC)
	add(asked.Limits.MemoryBytes == nil, "--memory %s", size(c.Limits.MemoryBytes))
	add(asked.Limits.Millicores == nil, "--cpus %g", float64(c.Limits.Millicores)/1000)
	add(asked.Limits.PIDs == nil, "--pids-limit %d", c.Limits.PIDs)
	add(asked.Limits.OpenFiles == nil, "--ulimit nofile=%d", spec.Program.Limits.OpenFiles)
	add(asked.Limits.DiskBytes == nil && c.Limits.DiskBytes > 0, "--storage-opt size=%s", size(c.Limits.DiskBytes))
	add(set.ShmBytes == nil && c.ShmBytes > 0, "--shm-size %s", size(c.ShmBytes))
	for i, t := range c.Tmpfs {
		add(i >= len(set.Tmpfs) || set.Tmpfs[i].SizeBytes == 0, "--tmpfs %s:size=%s", t.Target, size(t.SizeBytes))
	}
	return flags
}
