package admission

import (
	"io/fs"
	"maps"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/runner"
)

func TestEventsLeadFromOneListingToTheNext(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	listing := func() map[string]runner.Entry {
		entries := map[string]runner.Entry{}
		for _, name := range []string{"/a", "/b", "/b/c", "/d"} {
			switch e := (runner.Entry{Path: name, Mode: fs.FileMode(0o600 + random.IntN(2))}); random.IntN(4) {
			case 0:
				e.Mode |= fs.ModeDir
				entries[name] = e
			case 1, 2:
				e.Size, e.ModTime = random.Int64N(2), time.Unix(random.Int64N(2), 0)
				entries[name] = e
			}
		}
		return entries
	}
	kinds := map[EventKind]int{}
	for range 2000 {
		before, now := listing(), listing()
		state := maps.Clone(before)
		for _, event := range compareListings(before, now) {
			was, known := state[event.Path]
			if kinds[event.Kind]++; known == (event.Kind == EventCreated) {
				t.Fatalf("from %v to %v: %v", before, now, event)
			}
			switch event.Kind {
			case EventRemoved, EventRenamed:
				delete(state, event.Path)
				continue
			case EventCreated:
				was = event.Entry
			case EventWritten:
				was.Size, was.ModTime = event.Size, event.ModTime
			case EventModeChanged:
				was.Mode = event.Mode
			}
			state[event.Path] = was
		}
		if diff := cmp.Diff(now, state); diff != "" || len(compareListings(now, now)) > 0 {
			t.Fatalf("from %v (-want +got):\n%s", before, diff)
		}
	}
	if len(kinds) != 5 {
		t.Errorf("only these kinds came up: %v", kinds)
	}
}
