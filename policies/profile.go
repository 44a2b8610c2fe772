package policies

import (
	"cmp"
	"math"
	"slices"

	"github.com/sallyport-dev/sallyport/runner"
)

// profile is the value of data.sallyport.profile.
type profile struct {
	Name      string           `json:"name"`
	Container runner.Container `json:"container"`
	Limits    Limits           `json:"limits"`
	TmpfsExec bool             `json:"tmpfs_exec"`
	Root      bool             `json:"root"`
	CutOutput bool             `json:"cut_output"`
}

// apply builds in.Spec from the request, with the profile's value for whatever the request left
// unset. It never changes what the request did set: the rules deny that if it is not allowed.
func (p *profile) apply(in *Input) {
	in.Profile = p.Name
	if in.Sandbox == nil {
		c := p.container(in)
		c.Overhead, c.VM, c.HeldByVM = overhead(in, c.Isolation), nil, nil
		if c.Isolation == runner.IsolationMicroVM && in.Host.VM != nil {
			c = c.InVM(*in.Host.VM)
		}
		p.markUnenforced(&c, &in.Host)
		c.Refused = refusals(in, c)
		in.Spec.Container = c
	}
	if in.Request.Program.StdinStreamed {
		in.Request.Program.StdinBytes = p.Limits.TransferBytes
	}
	program := in.Request.Program
	program.User, program.Limits = p.programUser(in), p.programLimits(&in.Request, in.Spec.Container.CPUs())
	in.Spec.Program = program
}

func (p *profile) container(in *Input) runner.Container {
	c, request, asked := p.Container, &in.Request, &in.Request.Container
	c.Isolation = valueOr(asked.Isolation, c.Isolation)
	c.Hostname = valueOr(asked.Hostname, c.Hostname)
	c.Network = valueOr(asked.Network, c.Network)
	c.Privileged = valueOr(asked.Privileged, c.Privileged)
	c.NoNewPrivileges = valueOr(asked.NoNewPrivileges, c.NoNewPrivileges)
	c.Seccomp = valueOr(asked.Seccomp, c.Seccomp)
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
	p.applyUser(&c, in)
	p.applyFiles(&c, in)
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
func (p *profile) markUnenforced(c *runner.Container, host *Host) {
	c.Unenforced = slices.Clone(host.Unenforced)
	if c.Network == "none" && slices.Contains(host.Unenforced, "network") {
		c.Network = "policy"
	}
	if c.Limits.DiskBytes > 0 && !c.ReadOnly && host.DiskLimit == "" {
		c.Unenforced = append(c.Unenforced, runner.UnenforcedDisk)
	}
	if c.VM != nil && c.VM.Accelerator != runner.AcceleratorKVM {
		c.Unenforced = append(c.Unenforced, runner.UnenforcedVirtualization)
	}
	// Without root in the profile, it takes a waiver of user.non_root to be root, and that is the operator's consent.
	if p.Root && c.User == rootUser && c.Namespaces.User == runner.UserNamespaceHost && c.Isolation == runner.IsolationContainer {
		c.Unenforced = append(c.Unenforced, runner.UnenforcedUserNamespace)
	}
}

// refusals asks the back end why it would not start a container. An input from the log has no back end, and keeps its reasons.
func refusals(in *Input, c runner.Container) []string {
	if in.Host.Refusals == nil {
		return in.Spec.Container.Refused
	}
	return in.Host.Refusals(c)
}

func valueOr[T any](asked *T, otherwise T) T {
	if asked != nil {
		return *asked
	}
	return otherwise
}

func (p *profile) programLimits(request *Request, cores int64) runner.ProgramLimits {
	ttl := valueOr(request.Limits.TTLMS, p.Limits.TTLMS)
	longest, timeout, cpuTime := ttl, p.Limits.TimeoutMS, p.Limits.CPUTimeMS
	if request.MaxTTLMS > 0 {
		longest = max(ttl, request.MaxTTLMS)
	}
	if request.Main || request.Background {
		// Such a process may keep all its cores busy for the sandbox's whole lifetime.
		timeout, cpuTime = longest, min(max(longest, 0), math.MaxInt64/cores)*cores
	}
	return runner.ProgramLimits{
		CPUTimeMS:     valueOr(request.Limits.CPUTimeMS, cpuTime),
		TimeoutMS:     valueOr(request.Limits.TimeoutMS, timeout),
		OpenFiles:     valueOr(request.Limits.OpenFiles, p.Limits.OpenFiles),
		OutputBytes:   p.Limits.OutputBytes,
		CutOutput:     p.CutOutput,
		CollectBytes:  p.Limits.CollectBytes,
		TransferBytes: p.Limits.TransferBytes,
		TTLMS:         ttl,
		IdleMS:        min(cmp.Or(p.Limits.IdleMS, longest), longest),
	}
}
