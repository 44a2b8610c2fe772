package core

import (
	"context"
	"errors"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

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
