package sandboxes

import (
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// maxCalls limits one principal's calls in progress. Its streams leave room for the calls that end them.
const maxCalls = 2 * maxStreams

// Tenant is everything that one principal owns. It has no reference to any other tenant.
type Tenant struct {
	service *Service
	// execs counts those that are running.
	execs atomic.Int64
	// watches counts its watches, and scanning is full while one of them reads its folder.
	watches  atomic.Int64
	scanning chan struct{}
	// settings and input are the bytes kept for its sandboxes and execs, and for their unread input.
	settings, input atomic.Int64
	output          outputBudget
	// The service's lock guards these two.
	calls    int
	lastCall time.Time

	mu sync.Mutex
	// sandboxes and streams are oldest first.
	sandboxes []*Sandbox
	streams   []*Stream
	// creating has the names of the sandboxes that are being created.
	creating map[string]bool
	images   []KnownImage
}

// Enter counts a call against its principal's limit, and returns its tenant, which is kept until [Tenant.Leave].
func (s *Service) Enter(principal string) (*Tenant, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := s.tenantLocked(principal)
	if t.calls >= maxCalls {
		return nil, problem.New(http.StatusTooManyRequests, "too_many_calls", "you have %d calls in progress; wait for some to end", maxCalls).Retry(1)
	}
	t.calls++
	return t, nil
}

// tenantLocked finds or makes a tenant. One with no call and no sandbox may be dropped as soon as s.mu is released.
func (s *Service) tenantLocked(principal string) *Tenant {
	if s.tenants[principal] == nil {
		s.tenants[principal] = &Tenant{service: s, creating: map[string]bool{}, scanning: make(chan struct{}, 1)}
	}
	return s.tenants[principal]
}

// tenant is for a call that only looks at what a principal has.
func (s *Service) tenant(principal string) *Tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.tenantLocked(principal)
}

// Leave ends a call.
func (t *Tenant) Leave() {
	t.service.mu.Lock()
	defer t.service.mu.Unlock()
	t.calls, t.lastCall = t.calls-1, t.service.Now()
}

// activeTenants drops the tenants that own nothing, and returns the others.
func (s *Service) activeTenants(now time.Time) []*Tenant {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.tenants, func(_ string, t *Tenant) bool {
		t.mu.Lock()
		defer t.mu.Unlock()
		return t.calls == 0 && len(t.sandboxes) == 0 && (len(t.images) == 0 || now.Sub(t.lastCall) > imageRetention)
	})
	return slices.Collect(maps.Values(s.tenants))
}

// reserve takes a new sandbox's name and memory until [Tenant.drop].
func (t *Tenant) reserve(sb *Sandbox) error {
	if err := t.charge(sb.cost()); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.checkName(sb.Name()); err != nil {
		t.refund(sb.cost())
		return err
	}
	t.creating[sb.Name()] = true
	return nil
}

// checkName is called with the tenant's lock held.
func (t *Tenant) checkName(name string) error {
	if t.creating[name] || slices.ContainsFunc(t.sandboxes, func(other *Sandbox) bool { return other.Name() == name }) {
		return problem.New(http.StatusConflict, "name_in_use", `Conflict. The container name "/%s" is already in use; remove that container, or choose another name`, name)
	}
	return nil
}

// Rename gives a sandbox with a main program a name that no other has.
func (sb *Sandbox) Rename(name string) error {
	sb.tenant.mu.Lock()
	err := sb.tenant.checkName(name)
	if err == nil {
		sb.name.Store(&name)
	}
	sb.tenant.mu.Unlock()
	if err != nil {
		return err
	}
	return sb.save()
}

func (t *Tenant) add(sb *Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.creating, sb.Name())
	t.sandboxes = append(t.sandboxes, sb)
}

// drop is called once for each sandbox that was reserved or added.
func (t *Tenant) drop(sb *Sandbox) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.refund(sb.cost())
	delete(t.creating, sb.Name())
	t.sandboxes = slices.DeleteFunc(t.sandboxes, func(other *Sandbox) bool { return other == sb })
}

// list returns the sandboxes that have a main program, or those that have none. A door shows one kind.
func (t *Tenant) list(withMain bool) []*Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(t.sandboxes), func(sb *Sandbox) bool { return (sb.Template != nil) != withMain })
}

// Sandboxes returns those that have a main program, oldest first.
func (t *Tenant) Sandboxes() []*Sandbox { return t.list(true) }

// byID returns a sandbox that has no main program, and so is known by its decision's id, or nil.
func (t *Tenant) byID(id string) *Sandbox {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.sandboxes, func(sb *Sandbox) bool { return sb.ID == id && sb.Template == nil }); i >= 0 {
		return t.sandboxes[i]
	}
	return nil
}

func (t *Tenant) countCreating() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.creating)
}

// Find returns one of [Tenant.Sandboxes] by its id, its name, or a unique prefix of its id.
func (t *Tenant) Find(name string) (*Sandbox, error) {
	var named, prefixed []*Sandbox
	for _, sb := range t.Sandboxes() {
		switch {
		case sb.ID == name:
			return sb, nil
		case sb.Name() == name:
			named = append(named, sb)
		case strings.HasPrefix(sb.ID, name):
			prefixed = append(prefixed, sb)
		}
	}
	switch {
	case len(named) > 0:
		return named[0], nil
	case len(prefixed) == 1:
		return prefixed[0], nil
	case len(prefixed) > 1:
		return nil, problem.New(http.StatusBadRequest, "ambiguous_id", "several of your containers have an id that begins with %s; give more of it", name)
	}
	return nil, errNoContainer(name)
}

// errNoContainer has Docker's words, which some clients look for.
func errNoContainer(name string) error {
	return problem.New(http.StatusNotFound, "container_not_found", "No such container: %s", problem.Shorten(name))
}
