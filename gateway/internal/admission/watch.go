package admission

import (
	"context"
	"io/fs"
	"maps"
	"math"
	"net/http"
	"path"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// A watch keeps a listing of its folder, which has at most maxWatchBytes. An entry counts as its names and watchEntryBytes.
const (
	maxWatchBytes   = 2 << 20
	watchEntryBytes = 160
)

// stagingPrefix begins the name under which an upload waits until it is whole.
const stagingPrefix = ".sallyport-"

// EventKind says what happened to a path.
type EventKind int

// The kinds of an [Event]. A path that was renamed is followed by the creation of its new one.
const (
	EventCreated EventKind = iota + 1
	EventWritten
	EventRemoved
	EventRenamed
	EventModeChanged
)

// Event is a change in a watched folder. The entry of a path that is gone is as it was last seen.
type Event struct {
	Kind EventKind
	runner.Entry
}

// Watch follows a folder by comparing listings. It permits nothing: each set of changes
// is a get of its own, so policy sees every path that the caller learns of. It is not for concurrent use.
type Watch struct {
	in    *Container
	root  string
	depth int
	// seen is nil until the first get has been admitted.
	seen map[string]runner.Entry
}

// NewWatch returns a watch that has seen nothing. It follows no link below the folder.
func NewWatch(in *Container, root string, recursive bool) *Watch {
	if recursive {
		return &Watch{in: in, root: root, depth: math.MaxInt}
	}
	return &Watch{in: in, root: root, depth: 1}
}

// Bytes is the memory that the watch holds.
func (w *Watch) Bytes() (size int) {
	for _, e := range w.seen {
		size += listedBytes(e)
	}
	return size
}

func listedBytes(e runner.Entry) int { return watchEntryBytes + len(e.Path) + len(e.Link) }

// watchChanges is what a plan found, and the listing that its watch moves on to.
type watchChanges struct {
	watch  *Watch
	events []Event
	now    map[string]runner.Entry
}

// PlanWatch lists what has changed since the watch's last get, or for its first all that the folder holds.
// The plan is nil if nothing has changed. The caller closes any other.
func (g *Gate) PlanWatch(ctx context.Context, who auth.Principal, w *Watch) (*Plan, error) {
	p, err := g.newPlan(ctx, who, w.in, policies.ActionGet, w.root)
	if err != nil {
		return nil, err
	}
	p.facts.Operation = policies.OperationWatch
	now, err := w.scan(ctx)
	if err != nil {
		p.failure = err // even that the folder is too large is for a caller whom policy allows
		return p, nil
	}
	events := compareListings(w.seen, now)
	if len(events) == 0 && w.seen != nil {
		p.Close()
		return nil, nil
	}
	for i, event := range events {
		if err == nil && (i == 0 || events[i-1].Path != event.Path) {
			err = p.add(ctx, event.Entry)
		}
	}
	p.changes = &watchChanges{watch: w, events: events, now: now}
	return p.walked(err)
}

// Events returns the changes of a watch's get, after which the watch has seen them. Its first get has none.
func (f *Files) Events() []Event {
	changes := f.plan.changes
	first := changes.watch.seen == nil
	if changes.watch.seen = changes.now; first {
		return nil
	}
	return changes.events
}

func (w *Watch) scan(ctx context.Context) (map[string]runner.Entry, error) {
	ctx, cancel := cancelWith(ctx, w.in.ctx)
	defer cancel()
	listing, size := make(map[string]runner.Entry, len(w.seen)), 0
	return listing, listTree(ctx, w.in.sandbox, w.root, w.depth, func(e runner.Entry) error {
		if size += listedBytes(e); size > maxWatchBytes {
			return problem.New(http.StatusRequestEntityTooLarge, "watch_too_large", "the folder holds too much to watch, which is about 10,000 entries; watch a smaller one")
		}
		if !strings.HasPrefix(path.Base(e.Path), stagingPrefix) {
			listing[e.Path] = e
		}
		return nil
	})
}

// fileIdentity is what a rename leaves as it was.
type fileIdentity struct {
	mode           fs.FileMode
	size, modified int64
	link           string
}

func identityOf(e runner.Entry) fileIdentity {
	return fileIdentity{e.Mode, e.Size, e.ModTime.UnixNano(), e.Link}
}

// compareListings returns the paths that have gone, deepest first, and then those that are new or have changed, in order.
func compareListings(before, now map[string]runner.Entry) []Event {
	var gone, present []Event
	for _, name := range slices.Sorted(maps.Keys(before)) {
		if is, ok := now[name]; !ok || is.Mode.Type() != before[name].Mode.Type() {
			gone = append(gone, Event{EventRemoved, before[name]})
		}
	}
	slices.Reverse(gone)
	unclaimed := map[fileIdentity][]int{}
	for i, event := range gone {
		unclaimed[identityOf(event.Entry)] = append(unclaimed[identityOf(event.Entry)], i)
	}
	for _, name := range slices.Sorted(maps.Keys(now)) {
		is := now[name]
		was, known := before[name]
		if !known || was.Mode.Type() != is.Mode.Type() {
			present = append(present, Event{EventCreated, is})
			if same := unclaimed[identityOf(is)]; len(same) > 0 {
				gone[same[0]].Kind, unclaimed[identityOf(is)] = EventRenamed, same[1:]
			} else if is.Mode.IsRegular() && is.Size > 0 {
				present = append(present, Event{EventWritten, is})
			}
			continue
		}
		if !is.Mode.IsDir() && (was.Size != is.Size || !was.ModTime.Equal(is.ModTime) || was.Link != is.Link) {
			present = append(present, Event{EventWritten, is})
		}
		if was.Mode != is.Mode {
			present = append(present, Event{EventModeChanged, is})
		}
	}
	return append(gone, present...)
}
