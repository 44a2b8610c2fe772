package core

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// engineTimeout bounds a ping of the engine, or a request for its facts.
const engineTimeout = 10 * time.Second

// BackendWatch caches the back end's facts. A gateway starts and decides without
// its engine; whatever it then allows fails with "engine_unavailable".
type BackendWatch struct {
	core *Core
	last atomic.Pointer[runner.Facts]
	up   atomic.Bool
	// refreshing keeps older facts from replacing newer ones.
	refreshing sync.Mutex
}

func newBackendWatch(ctx context.Context, c *Core) *BackendWatch {
	h := &BackendWatch{core: c}
	assumed := c.AssumedFacts()
	h.last.Store(&runner.Facts{Remote: assumed.Remote, Tiers: []string{c.Config.Isolation.Default}, Sockets: assumed.Sockets, UserNamespace: assumed.UserNamespace,
		DiskLimit: assumed.DiskLimit, KeptDisks: assumed.KeptDisks, VM: assumed.VM})
	h.up.Store(true)
	h.Refresh(ctx)
	if !slices.Contains(h.Facts().Tiers, c.Config.Isolation.Default) {
		c.Logger.Error("the engine lacks the default isolation tier, so requests for it are denied", "tier", c.Config.Isolation.Default)
	}
	return h
}

// Refresh fetches the back end's facts again.
func (h *BackendWatch) Refresh(ctx context.Context) {
	h.refreshing.Lock()
	defer h.refreshing.Unlock()
	asking, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	facts, err := h.core.Backend.Facts(asking)
	if ctx.Err() != nil {
		return
	}
	if wasUp := h.up.Swap(err == nil); err != nil && wasUp {
		h.core.Logger.Error("the container engine does not answer", "error", err)
	}
	// A cluster knows its tiers and what it cannot enforce even while it is unreachable.
	if err != nil && len(facts.Tiers) == 0 {
		return
	}
	before := h.last.Swap(&facts)
	if err == nil && len(facts.Lacks) > 0 && !facts.Testing && !slices.Equal(before.Lacks, facts.Lacks) {
		h.core.Logger.Error("nothing will start until the engine can enforce what every sandbox needs", "lacks", facts.Lacks)
	}
}

// Facts returns the back end's facts as of the last refresh.
func (h *BackendWatch) Facts() *runner.Facts { return h.last.Load() }

func (h *BackendWatch) current() policies.Host { return h.core.Host(*h.Facts()) }
