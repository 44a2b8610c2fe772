package core

import (
	"context"
	"errors"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	factsInterval = 5 * time.Second
	sweepInterval = 30 * time.Second
	pruneInterval = 6 * time.Hour

	spendingPruneInterval = 10 * time.Minute
)

// StartHousekeeping starts the background work of a gateway that serves. The process must hold the folder's lock.
func (c *Core) StartHousekeeping() {
	c.exportGauges()
	c.Every(reloadInterval, c.reload)
	if remote := c.policy.remote; remote != nil {
		c.Go(remote.run)
	}
	c.Every(reloadInterval, c.Trust.poll)
	c.Every(sandboxes.ReapInterval, c.Service.ReapStopped)
	c.Every(factsInterval, c.BackendState.Refresh)
	c.WatchBackend()
	// This process holds the folder's lock, so any other's containers are left over.
	c.background.Go(func() { c.reportSweep(c.Backend.RemoveOthers(c.Running)) })
	c.Every(sweepInterval, func(ctx context.Context) { c.reportSweep(c.Backend.Sweep(ctx, time.Now())) })
	c.Every(pruneInterval, c.Prune)
	c.Every(spendingPruneInterval, c.pruneSpending)
	if c.Replica != nil {
		c.Every(c.Replica.Interval(), c.Gate.Republish)
		c.Every(sandboxes.ExpiryInterval, c.Service.PublishExpiries)
	}
}

// Ready reports whether a request could be recorded and run.
func (c *Core) Ready(ctx context.Context) error {
	if err := c.Ledger.Healthy(ctx); err != nil {
		return errors.Join(ledger.ErrUnavailable, err)
	}
	if len(c.BackendState.Facts().Lacks) > 0 {
		return runner.ErrUnenforced
	}
	ctx, cancel := context.WithTimeout(ctx, engineTimeout)
	defer cancel()
	if err := c.Backend.Ping(ctx); err != nil {
		return errors.Join(runner.ErrUnavailable, err)
	}
	return nil
}

func (c *Core) pruneSpending(ctx context.Context) {
	if err := c.Ledger.PruneSpending(ctx); err != nil && ctx.Err() == nil {
		c.Logger.Error("pruning the spending of old periods", "error", err)
	}
}

func (c *Core) reportSweep(removed []string, err error) {
	if len(removed) > 0 {
		c.Metrics.Orphans.Add(float64(len(removed)))
		c.Logger.Warn("removed containers that should have been gone", "containers", removed)
	}
	if err != nil && c.Running.Err() == nil && c.BackendState.up.Load() {
		c.Logger.Error("sweeping", "error", err)
	}
}

// Prune is the scheduled form of "image prune". It also keeps what requests have used lately, and
// all that the operator signed, which could not be fetched again.
func (c *Core) Prune(ctx context.Context) {
	if c.BackendState.Facts().Remote {
		return
	}
	pruned, err := c.Folder.Prune(ctx, c.Backend, c.Trust.verifier, false)
	if len(pruned.Engine)+len(pruned.Store) > 0 {
		c.Logger.Info("removed unused images and volumes", "engine", pruned.Engine, "store", len(pruned.Store))
	}
	if err != nil && ctx.Err() == nil && c.BackendState.up.Load() {
		c.Logger.Error("pruning images", "error", err)
	}
}
