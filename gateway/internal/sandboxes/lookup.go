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

const stateEnded = "ended"

// endedSandbox is all that is kept of a removed sandbox that had no main program.
type endedSandbox struct {
	owner       string
	description client.Sandbox
}

// containers returns those of owner's sandboxes that have no main program, and so are known by their decision's id.
func (s *Service) containers(owner string) (all []*admission.Container) {
	s.mu.Lock()
	t := s.tenantLocked(owner)
	s.mu.Unlock()
	for _, sb := range t.list(false) {
		all = append(all, sb.State().Container)
	}
	return all
}

// local describes one of owner's sandboxes that runs or ran on this replica. The container is nil if it was removed.
func (s *Service) local(owner, id string) (_ *admission.Container, _ client.Sandbox, found bool) {
	for _, c := range s.containers(owner) {
		if c.ID == id {
			return c, describe(c), true
		}
	}
	ended, found := s.ended.Peek(id)
	return nil, ended.description, found && ended.owner == owner
}

// IsLocal reports whether one of owner's sandboxes runs or ran on this replica.
func (s *Service) IsLocal(owner, id string) bool {
	_, _, found := s.local(owner, id)
	return found
}

// lookup describes one of owner's sandboxes. The container is nil if it was removed, or is on another replica.
func (s *Service) lookup(ctx context.Context, owner, id string) (*admission.Container, client.Sandbox, error) {
	if c, description, found := s.local(owner, id); found {
		return c, description, nil
	}
	description, err := s.elsewhere(ctx, owner, id)
	return nil, description, err
}

// container returns the container of one of owner's sandboxes on this replica, which may be ending.
func (s *Service) container(ctx context.Context, owner, id string) (*admission.Container, error) {
	c, description, err := s.lookup(ctx, owner, id)
	if c != nil || err != nil {
		return c, err
	}
	return nil, unusable(description)
}

// Inspect describes one of owner's sandboxes, on any replica.
func (s *Service) Inspect(ctx context.Context, owner, id string) (client.Sandbox, error) {
	_, description, err := s.lookup(ctx, owner, id)
	return description, err
}

// Delete ends one of owner's sandboxes. One that has ended already is no error.
func (s *Service) Delete(ctx context.Context, owner, id string) error {
	c, description, err := s.lookup(ctx, owner, id)
	if c != nil {
		c.Delete()
	} else if err == nil && description.State != stateEnded {
		err = unusable(description)
	}
	return err
}

// List describes owner's running sandboxes on all replicas, oldest first.
func (s *Service) List(ctx context.Context, owner string) (client.SandboxList, error) {
	list := []client.Sandbox{}
	if s.Peers != nil {
		others, err := s.Peers.SandboxesElsewhere(ctx, owner)
		if err != nil {
			return client.SandboxList{}, err
		}
		list = append(list, others...)
	}
	for _, c := range s.containers(owner) {
		if c.Ended() == "" {
			list = append(list, describe(c))
		}
	}
	slices.SortFunc(list, func(a, b client.Sandbox) int { return cmp.Compare(a.ID, b.ID) })
	return client.SandboxList{Sandboxes: list}, nil
}

func describe(c *admission.Container) client.Sandbox {
	sandbox := client.Sandbox{
		ID: c.ID, State: "running", EndReason: string(c.Ended()), Profile: c.Decision.Profile,
		Isolation: c.Spec.Container.Isolation, Image: wire.Image(c.Decision.Image),
		CreatedAt: c.Created.UTC(), ExpiresAt: c.Expires.UTC(), IdleTimeoutMS: c.Spec.Program.Limits.IdleMS,
	}
	if sandbox.EndReason != "" {
		sandbox.State = stateEnded
	}
	return sandbox
}
