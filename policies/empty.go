package policies

import "github.com/sallyport-dev/sallyport/runner"

// fillEmpty replaces each nil list and map, which JSON would store as null, with
// the empty one that Rego sees. It writes nothing that the caller may share.
func (in *Input) fillEmpty() {
	if in.Principal.Labels == nil {
		in.Principal.Labels = map[string]string{}
	}
	if drop := in.Request.Container.CapDrop; drop != nil && *drop == nil {
		in.Request.Container.CapDrop = &[]string{}
	}
	if in.Transfer != nil && in.Transfer.Entries == nil {
		transfer := *in.Transfer
		transfer.Entries = []TransferEntry{}
		in.Transfer = &transfer
	}
	fillProgram(&in.Request.Program)
	fillProgram(&in.Spec.Program)
	fillContainer(&in.Spec.Container)
	fill(&in.Image.Signers)
	fill(&in.Image.Attestations)
	fill(&in.Image.Volumes)
	fill(&in.Host.Sockets, &in.Host.Tiers, &in.Command.Programs)
	fill(&in.Command.Calls)
	fill(&in.Command.Pipelines)
	fill(&in.Command.Redirections)
}

func fillProgram(p *runner.Program) {
	fill(&p.Args, &p.Env, &p.Collect, &p.Egress)
	fill(&p.Files)
}

func fillContainer(c *runner.Container) {
	fill(&c.CapAdd, &c.CapDrop, &c.Devices, &c.Unsupported)
	fill(&c.Mounts)
	fill(&c.Tmpfs)
}

func fill[T any](lists ...*[]T) {
	for _, list := range lists {
		if *list == nil {
			*list = []T{}
		}
	}
}
