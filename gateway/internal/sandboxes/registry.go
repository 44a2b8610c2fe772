// Package sandboxes finds a principal's long-lived sandboxes by id. Nobody can
// see, or learn of, another principal's.
package sandboxes

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
)

// remembered is how many ended sandboxes can still say why they ended.
const remembered = 1024

const stateEnded = "ended"

// Registry holds the sandboxes made through REST and MCP.
type Registry struct {
	peers Peers

	mu      sync.Mutex
	running map[string]*admission.Container
	ended   *simplelru.LRU[string, endedSandbox]
}

// endedSandbox is all that is kept of a sandbox that was removed.
type endedSandbox struct {
	owner       string
	description client.Sandbox
}

// New returns an empty registry. peers is nil for a gateway that stands alone.
func New(peers Peers) *Registry {
	ended, _ := simplelru.NewLRU[string, endedSandbox](remembered, nil) // fails only for a size below 1
	return &Registry{peers: peers, running: map[string]*admission.Container{}, ended: ended}
}

// Add keeps a sandbox until it has ended, and its description for a while after. It ends one that the other replicas cannot be told of.
func (r *Registry) Add(c *admission.Container) error {
	r.keep(c)
	if r.peers == nil {
		return nil
	}
	err := r.peers.AddSandbox(c.Owner.Name, Describe(c))
	if err != nil {
		c.Delete()
	}
	return err
}

func (r *Registry) keep(c *admission.Container) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.running[c.ID] = c
	go func() {
		<-c.Removed()
		r.mu.Lock()
		defer r.mu.Unlock()
		delete(r.running, c.ID)
		r.ended.Add(c.ID, endedSandbox{c.Owner.Name, Describe(c)})
	}()
}

// Holds reports whether a sandbox, whoever's it is, runs or ran here.
func (r *Registry) Holds(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.running[id] != nil || r.ended.Contains(id)
}

// lookup describes one of owner's sandboxes. The container is nil if it was removed, or is on another replica.
func (r *Registry) lookup(ctx context.Context, owner, id string) (*admission.Container, client.Sandbox, error) {
	r.mu.Lock()
	c := r.running[id]
	ended, known := r.ended.Peek(id)
	r.mu.Unlock()
	switch {
	case c != nil && c.Owner.Name == owner:
		return c, Describe(c), nil
	case known && ended.owner == owner:
		return nil, ended.description, nil
	}
	sandbox, err := r.elsewhere(ctx, owner, id)
	return nil, sandbox, err
}

// Find returns one of owner's sandboxes on this replica, which may be ending.
func (r *Registry) Find(ctx context.Context, owner, id string) (*admission.Container, error) {
	c, sandbox, err := r.lookup(ctx, owner, id)
	if c != nil || err != nil {
		return c, err
	}
	return nil, unusable(sandbox)
}

// Inspect describes one of owner's sandboxes, on any replica.
func (r *Registry) Inspect(ctx context.Context, owner, id string) (client.Sandbox, error) {
	_, sandbox, err := r.lookup(ctx, owner, id)
	return sandbox, err
}

// Delete ends one of owner's sandboxes. One that has ended already is no error.
func (r *Registry) Delete(ctx context.Context, owner, id string) error {
	c, sandbox, err := r.lookup(ctx, owner, id)
	if c != nil {
		c.Delete()
		return nil
	}
	if err != nil || sandbox.State == stateEnded {
		return err
	}
	return unusable(sandbox)
}

// List describes owner's running sandboxes on all replicas, oldest first.
func (r *Registry) List(ctx context.Context, owner string) (client.SandboxList, error) {
	list := []client.Sandbox{}
	if r.peers != nil {
		others, err := r.peers.SandboxesElsewhere(ctx, owner)
		if err != nil {
			return client.SandboxList{}, err
		}
		list = append(list, others...)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, c := range r.running {
		if c.Owner.Name == owner && c.Ended() == "" {
			list = append(list, Describe(c))
		}
	}
	slices.SortFunc(list, func(a, b client.Sandbox) int { return cmp.Compare(a.ID, b.ID) })
	return client.SandboxList{Sandboxes: list}, nil
}

// Describe is a sandbox as its owner sees it.
func Describe(c *admission.Container) client.Sandbox {
	sandbox := client.Sandbox{
		ID: c.ID, State: "running", EndReason: string(c.Ended()), Profile: c.Decision.Profile,
		Isolation: c.Spec.Container.Isolation, Image: c.Decision.Image,
		CreatedAt: c.Created.UTC(), ExpiresAt: c.Expires.UTC(), IdleTimeoutMS: c.Spec.Program.Limits.IdleMS,
	}
	if sandbox.EndReason != "" {
		sandbox.State = stateEnded
	}
	return sandbox
}
