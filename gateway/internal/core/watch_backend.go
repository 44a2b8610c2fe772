package core

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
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
	h.last.Store(&runner.Facts{Remote: c.AssumedFacts().Remote, Tiers: []string{c.Config.Isolation.Default}})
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

func (h *BackendWatch) current() policies.Host { return h.core.Folder.Host(*h.Facts()) }

// actionCanary marks the two records of a node's test: one before its Pods start, and one with its result.
const actionCanary = "canary"

// WatchBackend runs the back end's canaries in the background, until the core closes.
func (c *Core) WatchBackend() {
	c.background.Go(func() { c.Backend.Watch(c.Running, c.admitCanary) })
}

// awaitNode delays the pool until a cluster can take a Pod, since each failed attempt adds a record.
func (c *Core) awaitNode(ctx context.Context) error {
	for c.BackendState.Facts().Remote && len(c.BackendState.Facts().Lacks) > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reloadInterval):
		}
	}
	return nil
}

// admitCanary verifies the sandbox image and records the test before it starts. Policy is
// not asked: a canary runs only the guest's own probe, and policy's decisions depend on its result.
func (c *Core) admitCanary(ctx context.Context, node, tier string) (runner.Canary, error) {
	image, err := c.Trust.Verify(ctx, c.Trust.sandbox.Load().Pinned())
	if err != nil {
		return runner.Canary{}, signing.WithCause(err)
	}
	id, detail := ledger.NewID(), map[string]string{"node": node, "tier": tier}
	leaf := audit.Leaf{Kind: audit.KindConfig, Action: actionCanary, ID: id, Image: image.Manifest}
	end := func(result error) error {
		leaf.ID, leaf.Parent, leaf.Status = "", id, "passed"
		if result != nil {
			leaf.Status, detail["error"] = "inconclusive", result.Error()
		}
		if errors.Is(result, runner.ErrCanaryLeak) {
			leaf.Status = "failed"
		}
		return c.record(context.WithoutCancel(ctx), leaf, detail, nil)
	}
	canary := runner.Canary{Decision: id, Image: runner.Image{Repository: image.Repository, Manifest: image.Manifest, Config: image.Config}, End: end}
	canary.Counted = func() { c.BackendState.Refresh(ctx) }
	return canary, c.record(ctx, leaf, detail, nil)
}
