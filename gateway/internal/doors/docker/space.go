package docker

import (
	"crypto/rand"
	"encoding/hex"
	"maps"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// space is all that one principal can name. Nothing leads from one space to another.
type space struct {
	// calls and execs count those in progress.
	calls, execs atomic.Int64
	// settings and input are the bytes kept of its containers and execs, and of their unread input.
	settings, input atomic.Int64
	output          outputBudget
	// lastCall is guarded by the door's lock.
	lastCall time.Time

	mu sync.Mutex
	// containers are in the order of their creation.
	containers []*container
	// names also has those of the containers that are being created.
	names  map[string]bool
	images []knownImage
	// streams are in the order of their opening.
	streams []*stream
}

// enter returns a principal's space, and the number of its calls with this one. The space stays until [Door.leave].
func (d *Door) enter(principal string) (*space, int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.spaces[principal] == nil {
		d.spaces[principal] = &space{names: map[string]bool{}}
	}
	return d.spaces[principal], d.spaces[principal].calls.Add(1)
}

func (d *Door) leave(s *space) {
	d.mu.Lock()
	defer d.mu.Unlock()
	s.lastCall = d.Now()
	s.calls.Add(-1)
}

// activeSpaces forgets the spaces that hold nothing, and returns the others.
func (d *Door) activeSpaces(now time.Time) []*space {
	d.mu.Lock()
	defer d.mu.Unlock()
	maps.DeleteFunc(d.spaces, func(_ string, s *space) bool {
		s.mu.Lock()
		defer s.mu.Unlock()
		return s.calls.Load() == 0 && len(s.names) == 0 && (len(s.images) == 0 || now.Sub(s.lastCall) > imagesKept)
	})
	return slices.Collect(maps.Values(d.spaces))
}

// newID makes an id in Docker's form. It is not the engine's id of anything.
func newID() string {
	var id [32]byte
	_, _ = rand.Read(id[:]) // it never fails
	return hex.EncodeToString(id[:])
}

var containerName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9_.-]{0,254}$`)

// reserve takes a container's name and memory until [space.drop].
func (s *space) reserve(c *container) error {
	name := c.name
	if !containerName.MatchString(name) {
		return problem.Invalid("--name", "want at most 255 letters, digits, dots, hyphens and underscores, with a letter or digit first")
	}
	if err := s.charge(c.size); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.names[name] {
		s.refund(c.size)
		return problem.New(http.StatusConflict, "name_in_use", `Conflict. The container name "/%s" is already in use; remove that container, or choose another name`, name)
	}
	s.names[name] = true
	return nil
}

func (s *space) add(c *container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.containers = append(s.containers, c)
}

func (s *space) drop(c *container) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refund(c.size)
	delete(s.names, c.name)
	s.containers = slices.DeleteFunc(s.containers, func(other *container) bool { return other == c })
}

func (s *space) list() []*container {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.containers)
}

// creating counts the containers that have a name and no sandbox yet.
func (s *space) creating() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.names) - len(s.containers)
}

// find takes an id, a name, or the start of only one id.
func (s *space) find(name string) (*container, error) {
	var named, begun []*container
	for _, c := range s.list() {
		switch {
		case c.id == name:
			return c, nil
		case c.name == name:
			named = append(named, c)
		case strings.HasPrefix(c.id, name):
			begun = append(begun, c)
		}
	}
	switch {
	case len(named) > 0:
		return named[0], nil
	case len(begun) == 1:
		return begun[0], nil
	case len(begun) > 1:
		return nil, problem.New(http.StatusBadRequest, "ambiguous_id", "several of your containers have an id that begins with %s; give more of it", name)
	}
	return nil, errNoContainer(name)
}

// errNoContainer has Docker's words, which some clients look for.
func errNoContainer(name string) error {
	return problem.New(http.StatusNotFound, "container_not_found", "No such container: %s", shorten(name))
}
