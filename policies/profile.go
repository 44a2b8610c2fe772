package policies

import (
	"cmp"
	"math"
	"path"
	"slices"

	"github.com/sallyport-dev/sallyport/runner"
)

// pageBytes is the unit, and the minimum size, of a tmpfs. A size of 0 would mean no limit.
const pageBytes = 4096

// profile is the value of data.sallyport.profile.
type profile struct {
	Name      string           `json:"name"`
	Container runner.Container `json:"container"`
	Limits    Limits           `json:"limits"`
	TmpfsExec bool             `json:"tmpfs_exec"`
}

// apply builds in.Spec from the request, with the profile's value for whatever the request left
// unset. It never changes what the request did set: the rules deny that if it is not allowed.
func (p *profile) apply(in *Input) {
	in.Profile = p.Name
	if in.Sandbox == nil {
		c := p.container(&in.Request, in.Image.Volumes)
		c.Overhead = overhead(in, c.Isolation)
		markUnenforced(&c, in.Host.Unenforced)
		in.Spec.Container = c
	}
	if in.Request.Program.StdinStreamed {
		in.Request.Program.StdinBytes = p.Limits.TransferBytes
	}
	in.Spec.Program = in.Request.Program
	in.Spec.Program.Limits = p.programLimits(&in.Request, in.Spec.Container.Limits.Millicores)
}

func (p *profile) container(request *Request, volumes []string) runner.Container {
	c, asked := p.Container, &request.Container
	c.Isolation = valueOr(asked.Isolation, c.Isolation)
	c.Hostname = valueOr(asked.Hostname, c.Hostname)
	c.Network = valueOr(asked.Network, c.Network)
	c.User = valueOr(asked.User, c.User)
	c.ReadOnly = valueOr(asked.ReadOnly, c.ReadOnly)
	c.Privileged = valueOr(asked.Privileged, c.Privileged)
	c.NoNewPrivileges = valueOr(asked.NoNewPrivileges, c.NoNewPrivileges)
	c.Seccomp = valueOr(asked.Seccomp, c.Seccomp)
	c.CapDrop = slices.Clone(valueOr(asked.CapDrop, c.CapDrop))
	c.CapAdd = slices.Clone(asked.CapAdd)
	c.Devices = slices.Clone(asked.Devices)
	c.Unsupported = slices.Clone(asked.Unsupported)
	c.Namespaces = runner.Namespaces{
		PID:    cmp.Or(asked.Namespaces["pid"], c.Namespaces.PID),
		IPC:    cmp.Or(asked.Namespaces["ipc"], c.Namespaces.IPC),
		UTS:    cmp.Or(asked.Namespaces["uts"], c.Namespaces.UTS),
		User:   cmp.Or(asked.Namespaces["user"], c.Namespaces.User),
		Cgroup: cmp.Or(asked.Namespaces["cgroup"], c.Namespaces.Cgroup),
	}
	c.Limits = runner.ContainerLimits{
		MemoryBytes: valueOr(request.Limits.MemoryBytes, p.Limits.MemoryBytes),
		SwapBytes:   valueOr(request.Limits.SwapBytes, p.Limits.SwapBytes),
		Millicores:  valueOr(request.Limits.Millicores, p.Limits.Millicores),
		PIDs:        valueOr(request.Limits.PIDs, p.Limits.PIDs),
	}
	c.Mounts = mounts(request)
	c.Tmpfs = p.tmpfs(request, volumes, c.Mounts)
	p.sizeTmpfs(c.Tmpfs, c.Limits.MemoryBytes)
	fillContainer(&c)
	return c
}

// overhead is the back end's overhead for a tier. An input from the log has no Overheads, so a replay
// takes it from the recorded spec if the tier is the same.
func overhead(in *Input, tier string) runner.Overhead {
	var recorded runner.Overhead
	if in.Spec.Container.Isolation == tier {
		recorded = in.Spec.Container.Overhead
	}
	return cmp.Or(in.Host.Overheads[tier], recorded, runner.DefaultOverhead(tier))
}

// markUnenforced makes the container show what the back end will really enforce, for the rules to check.
func markUnenforced(c *runner.Container, unenforced []string) {
	c.Unenforced = slices.Clone(unenforced)
	if c.Network == "none" && slices.Contains(unenforced, "network") {
		c.Network = "policy"
	}
}

func valueOr[T any](asked *T, otherwise T) T {
	if asked != nil {
		return *asked
	}
	return otherwise
}

// mounts lists the request's own mounts before its caches, so that they keep their indexes.
func mounts(request *Request) []runner.Mount {
	var all []runner.Mount
	for _, mount := range request.Container.Mounts {
		mount.Cache = "" // Only a cache is exempt from the list of host paths.
		all = append(all, mount)
	}
	for _, cache := range request.Caches {
		cache.ReadOnly = true
		all = append(all, cache)
	}
	return all
}

// tmpfs lists the request's own first, then the profile's, then the image's volumes.
func (p *profile) tmpfs(request *Request, volumes []string, mounts []runner.Mount) []runner.Tmpfs {
	all := append(make([]runner.Tmpfs, 0, 2), request.Container.Tmpfs...)
	add := func(target string) {
		if !slices.ContainsFunc(all, func(t runner.Tmpfs) bool { return t.Target == target }) {
			all = append(all, runner.Tmpfs{Target: target, Exec: p.TmpfsExec})
		}
	}
	add("/tmp")
	if !request.NoWorkspace {
		add(runner.Workspace)
	}
	for _, volume := range slices.Sorted(slices.Values(volumes)) {
		target := path.Join("/", volume)
		if !slices.ContainsFunc(mounts, func(m runner.Mount) bool { return m.Target == target }) {
			add(target)
		}
	}
	return all
}

// sizeTmpfs gives the profile's size to each tmpfs that has none, or less if
// together they would leave the program under a quarter of its memory.
func (p *profile) sizeTmpfs(all []runner.Tmpfs, memory int64) {
	memory = max(memory, 0)
	var sized, unsized int64
	for _, t := range all {
		if t.SizeBytes == 0 {
			unsized++
		}
		sized += min(max(t.SizeBytes, 0), memory-sized)
	}
	for i := range all {
		if all[i].SizeBytes == 0 {
			room := max(memory/4*3-sized, (memory-sized)/2)
			all[i].SizeBytes = max(min(p.Limits.TmpfsBytes, room/unsized)/pageBytes, 1) * pageBytes
		}
	}
}

func (p *profile) programLimits(request *Request, millicores int64) runner.ProgramLimits {
	ttl := valueOr(request.Limits.TTLMS, p.Limits.TTLMS)
	timeout, cpuTime := p.Limits.TimeoutMS, p.Limits.CPUTimeMS
	if request.Main {
		// A main process may keep all its cores busy for the sandbox's whole lifetime.
		cores := max((millicores-1)/1000+1, 1)
		timeout, cpuTime = ttl, min(max(ttl, 0), math.MaxInt64/cores)*cores
	}
	return runner.ProgramLimits{
		CPUTimeMS:     valueOr(request.Limits.CPUTimeMS, cpuTime),
		TimeoutMS:     valueOr(request.Limits.TimeoutMS, timeout),
		OpenFiles:     valueOr(request.Limits.OpenFiles, p.Limits.OpenFiles),
		OutputBytes:   p.Limits.OutputBytes,
		CollectBytes:  p.Limits.CollectBytes,
		TransferBytes: p.Limits.TransferBytes,
		TTLMS:         ttl,
		IdleMS:        min(cmp.Or(p.Limits.IdleMS, ttl), ttl),
	}
}
