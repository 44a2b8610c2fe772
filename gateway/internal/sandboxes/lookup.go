package sandboxes

import (
	"cmp"
	"context"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// maxEnded is how many removed sandboxes can still say why they ended.
const maxEnded = 1024

// The states of a sandbox with no main program, and of a process.
const (
	stateRunning   = "running"
	stateSuspended = "suspended"
	stateEnded     = "ended"
)

// endedSandbox is all that is kept of a removed sandbox that had no main program.
type endedSandbox struct {
	owner       string
	description client.Sandbox
}

// local describes one of owner's sandboxes that runs or ran on this replica. The sandbox is nil if it was removed.
func (s *Service) local(owner, id string) (_ *Sandbox, _ client.Sandbox, found bool) {
	if sb := s.tenant(owner).byID(id); sb != nil {
		return sb, describe(sb.State().Container), true
	}
	ended, found := s.ended.Peek(id)
	return nil, ended.description, found && ended.owner == owner
}

// IsLocal reports whether one of owner's sandboxes runs or ran on this replica.
func (s *Service) IsLocal(owner, id string) bool {
	_, _, found := s.local(owner, id)
	return found
}

// lookup describes one of owner's sandboxes. The sandbox is nil if it was removed, or is on another replica.
func (s *Service) lookup(ctx context.Context, owner, id string) (*Sandbox, client.Sandbox, error) {
	if sb, description, found := s.local(owner, id); found {
		return sb, description, nil
	}
	description, err := s.elsewhere(ctx, owner, id)
	return nil, description, err
}

// Sandbox returns one of owner's sandboxes that have no main program, if it is on this replica.
func (s *Service) Sandbox(ctx context.Context, owner, id string) (*Sandbox, error) {
	sb, description, err := s.lookup(ctx, owner, id)
	if sb != nil || err != nil {
		return sb, err
	}
	return nil, unusable(description)
}

// open is [Service.Sandbox], and resumes one that is suspended. The container may be ending.
func (s *Service) open(ctx context.Context, who admission.Caller, id string) (*Sandbox, *admission.Container, error) {
	sb, err := s.Sandbox(ctx, who.Name, id)
	if err != nil {
		return nil, nil, err
	}
	c, err := sb.resumed(ctx, who)
	return sb, c, err
}

// Inspect describes one of owner's sandboxes, on any replica.
func (s *Service) Inspect(ctx context.Context, owner, id string) (client.Sandbox, error) {
	_, description, err := s.lookup(ctx, owner, id)
	return description, err
}

// Delete ends one of owner's sandboxes. One that has ended already is no error.
func (s *Service) Delete(ctx context.Context, owner, id string) error {
	sb, description, err := s.lookup(ctx, owner, id)
	if sb != nil {
		sb.lifecycle.Lock()
		defer sb.lifecycle.Unlock()
		sb.State().Container.Delete()
	} else if err == nil && description.State != stateEnded {
		err = unusable(description)
	}
	return err
}

// List describes owner's running and suspended sandboxes on all replicas, oldest first.
func (s *Service) List(ctx context.Context, owner string) (client.SandboxList, error) {
	others, err := s.sandboxesElsewhere(ctx, owner)
	if err != nil {
		return client.SandboxList{}, err
	}
	list := []client.Sandbox{}
	for _, sb := range s.tenant(owner).list(false) {
		if description := describe(sb.State().Container); description.State != stateEnded {
			list = append(list, description)
		}
	}
	return client.SandboxList{Sandboxes: sortedOnce(append(list, others...), func(s client.Sandbox) string { return s.ID })}, nil
}

// sortedOnce sorts a list by id, and keeps the first of those that have the same one.
func sortedOnce[T any](list []T, id func(T) string) []T {
	slices.SortStableFunc(list, func(a, b T) int { return cmp.Compare(id(a), id(b)) })
	return slices.CompactFunc(list, func(a, b T) bool { return id(a) == id(b) })
}

func describe(c *admission.Container) client.Sandbox {
	sandbox := client.Sandbox{
		ID: c.ID, State: stateRunning, EndReason: string(c.Ended()), Profile: c.Decision.Profile,
		Isolation: c.Spec.Container.Isolation, Image: wire.Image(c.Decision.Image),
		CreatedAt: c.Created.UTC(), ExpiresAt: c.Expiry().UTC(), IdleTimeoutMS: c.Spec.Program.Limits.IdleMS,
		DiskBytes: c.Spec.Container.Limits.DiskBytes, DiskKept: c.Disk != nil, Ports: c.Spec.Program.Ports, Tags: c.Tags(),
		User: cmp.Or(c.Spec.Program.User, c.Spec.Container.User), Egress: c.Spec.Program.Egress,
		MemoryBytes: c.Spec.Container.Limits.MemoryBytes, Millicores: c.Spec.Container.Limits.Millicores,
		Template: c.Options.Template, Home: c.Options.Home, PauseAtExpiry: c.Options.PauseAtExpiry && c.Disk != nil, AutoResume: c.Options.AutoResume,
	}
	switch {
	case sandbox.EndReason == "":
	case c.Suspended():
		sandbox.State = stateSuspended
	case c.Disk != nil:
		sandbox.State, sandbox.EndReason = stateEnded, cmp.Or(string(c.Disk.Ended()), sandbox.EndReason)
	default:
		sandbox.State = stateEnded
	}
	return sandbox
}
