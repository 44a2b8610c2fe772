package core

import (
	"context"
	"encoding/json"
	"fmt"
	"sync/atomic"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/contracts"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
)

// WatchContracts loads the contracts and follows their folder. Each version is in the log before any verdict under it.
func (c *Core) WatchContracts(ctx context.Context) (*contracts.Validator, error) {
	dir := c.Path(state.ContractsDir)
	var active atomic.Pointer[contracts.Set]
	err := c.watch(ctx, &reloader{
		source: state.ContractsDir,
		fingerprint: func() string {
			files, err := contracts.Read(dir)
			return fmt.Sprint(files.Hashes(), err)
		},
		load: func() (activation, error) { return c.loadContracts(dir, &active) },
		reject: func(ctx context.Context, cause error) error {
			return c.record(ctx, audit.Leaf{Kind: audit.KindContract, Action: actionReject}, map[string]any{"error": cause.Error()}, nil)
		},
	})
	if err != nil {
		return nil, fmt.Errorf("loading the contracts in %s: %w", dir, err)
	}
	return &contracts.Validator{Runner: c.Service, Log: c.Ledger, InForce: active.Load}, nil
}

func (c *Core) loadContracts(dir string, active *atomic.Pointer[contracts.Set]) (activation, error) {
	files, err := contracts.Read(dir)
	if err != nil {
		return nil, err
	}
	set, err := files.Parse()
	if err != nil {
		return nil, err
	}
	revision, err := json.Marshal(map[string]any{"version": 1, "files": files})
	return func(ctx context.Context) error {
		leaf := audit.Leaf{Kind: audit.KindContract, Action: actionActivate}
		err := c.record(ctx, leaf, map[string]any{"files": files.Hashes()}, map[string][]byte{audit.PayloadRevision: revision})
		if err == nil {
			active.Store(set)
		}
		return err
	}, err
}
