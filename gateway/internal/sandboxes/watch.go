package sandboxes

import (
	"context"
	"crypto/rand"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
)

const (
	// maxWatches limits one principal's watches.
	maxWatches = 64
	// A watch that is followed rests between two listings for watchInterval, or for watchRest times as long as the last one took.
	watchInterval = 100 * time.Millisecond
	watchRest     = 4
)

// Watch reports the changes in a folder of a sandbox, until it is closed or that container ends.
type Watch struct {
	ID string
	// Folder is absolute.
	Folder string

	sandbox *Sandbox
	in      *admission.Container
	// The tenant's scanning lock guards watch.
	watch *admission.Watch
	// charged is the memory of its listing. The sandbox's lock guards it.
	charged int
}

// Watch starts to watch a folder, under a decision of its own. The caller closes the watch.
func (s *Service) Watch(ctx context.Context, who admission.Caller, id, folder string, recursive bool) (*Watch, error) {
	folder, err := request.SandboxPath("/path", folder)
	if err != nil {
		return nil, err
	}
	sb, in, err := s.open(ctx, who, id)
	if err != nil {
		return nil, err
	}
	w := &Watch{ID: strings.ToLower(rand.Text()), Folder: folder, sandbox: sb, in: in, watch: admission.NewWatch(in, folder, recursive)}
	if err := sb.addWatch(w); err != nil {
		return nil, err
	}
	if _, err := w.Poll(ctx, who); err != nil {
		w.Close()
		return nil, err
	}
	return w, nil
}

func (sb *Sandbox) addWatch(w *Watch) error {
	t := sb.tenant
	for _, other := range t.list(false) {
		other.dropWatches(func(w *Watch) bool { return w.in.Ended() != "" })
	}
	if t.watches.Add(1) > maxWatches {
		w.free()
		return problem.New(http.StatusTooManyRequests, "too_many_watches", "you are watching %d folders; stop one of those watches", maxWatches).Retry(1)
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if closed(sb.removed) {
		w.free()
		return admission.NotFound()
	}
	sb.watches = append(sb.watches, w)
	return nil
}

func (sb *Sandbox) dropWatches(unwanted func(*Watch) bool) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	sb.watches = slices.DeleteFunc(sb.watches, func(w *Watch) bool {
		drop := unwanted(w)
		if drop {
			w.free()
		}
		return drop
	})
}

// free is called once, when the sandbox drops the watch.
func (w *Watch) free() {
	w.sandbox.tenant.watches.Add(-1)
	w.sandbox.tenant.refund(w.charged)
}

// Close ends the watch.
func (w *Watch) Close() { w.sandbox.dropWatches(func(other *Watch) bool { return other == w }) }

// FindWatch returns one of the sandbox's watches by its id.
func (sb *Sandbox) FindWatch(id string) (*Watch, error) {
	sb.mu.Lock()
	defer sb.mu.Unlock()
	for _, w := range sb.watches {
		if w.ID == id && w.in.Ended() == "" {
			return w, nil
		}
	}
	return nil, problem.New(http.StatusNotFound, "watch_not_found", "the sandbox has no watch with that id; a watch ends with its container")
}

// Poll returns what has changed since the last poll. If anything has, that is decided and recorded first.
func (w *Watch) Poll(ctx context.Context, who admission.Caller) (events []admission.Event, err error) {
	t := w.sandbox.tenant
	// A new listing is held beside the old one, so a principal makes one at a time.
	release, err := acquire(ctx, t.scanning)
	if err != nil {
		return nil, err
	}
	defer release()
	plan, err := t.service.Gate.PlanWatch(ctx, who.Principal, w.watch)
	if plan == nil {
		return nil, err
	}
	err = t.service.transfer(ctx, who, plan, func(_ context.Context, files *admission.Files) error {
		events = files.Events()
		return nil
	})
	if err == nil {
		err = w.recharge()
	}
	return events, err
}

// recharge counts the new listing against the principal in place of the old. A watch that does not fit is closed.
func (w *Watch) recharge() error {
	sb, size := w.sandbox, w.watch.Bytes()
	if sb.tenant.charge(size) != nil {
		w.Close()
		return problem.New(http.StatusTooManyRequests, "too_many_watches", "the folders that you are watching hold too much together; stop some of those watches").Retry(1)
	}
	sb.mu.Lock()
	defer sb.mu.Unlock()
	if slices.Contains(sb.watches, w) {
		size, w.charged = w.charged, size
	}
	sb.tenant.refund(size)
	return nil
}

// Follow polls until ctx ends or something fails, and passes each result to deliver, even an empty one.
func (w *Watch) Follow(ctx context.Context, who admission.Caller, deliver func([]admission.Event) error) error {
	s := w.sandbox.tenant.service
	poll := func() (took time.Duration, err error) {
		ctx, share := s.Gate.OpenShare(ctx, who.Principal)
		defer share.Close()
		began := time.Now()
		events, err := w.Poll(ctx, who)
		if took = time.Since(began); err != nil {
			return took, err
		}
		return took, deliver(events)
	}
	for rest := watchInterval; sleep(ctx, rest); {
		took, err := poll()
		if err != nil {
			return err
		}
		rest = max(watchInterval, watchRest*took)
	}
	return ctx.Err()
}

// acquire takes a lock that is a channel with room for one, unless ctx ends first.
func acquire(ctx context.Context, lock chan struct{}) (release func(), err error) {
	select {
	case lock <- struct{}{}:
		return func() { <-lock }, nil
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}
