package core

import (
	"context"
	"fmt"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

// StartPools starts to fill the entries of the setting "pools".
func (c *Core) StartPools() error {
	for i, entry := range c.Config.Pools {
		if err := c.keepWarm(config.PoolName(i), entry, admission.WarmForAnyTTL); err != nil {
			return err
		}
	}
	return nil
}

// WarmExample is the request for which an entry's containers are made ready. It is the commonest: Python code with no further settings.
func WarmExample(parser request.Parser, entry config.Pool) (request.Parsed, error) {
	example, err := parser.Parse(policies.ActionRun, client.Request{Language: "python", Code: "\n", Image: entry.Image, Profile: entry.Profile})
	if entry.Isolation != "" {
		example.Facts.Container.Isolation = &entry.Isolation
	}
	example.Facts.Program.Preload = entry.Preload
	return example, err
}

// keepWarm adds an entry to the pool.
func (c *Core) keepWarm(name string, entry config.Pool, lifetime admission.WarmLifetime) error {
	example, err := WarmExample(c.Parser(), entry)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	c.pool.Add(pool.Entry{Name: name, Size: entry.Size, Preload: entry.Preload, Admit: func(ctx context.Context) (_ *pool.WarmGrant, err error) {
		if err := c.awaitNode(ctx); err != nil {
			return nil, err
		}
		asked := example
		// Only the Docker door shows an image's files in /workspace, so such an image is meant for it. Its programs use no preload.
		if entry.Image != "" && len(entry.Preload) == 0 {
			if asked.Facts.NoWorkspace, err = c.Service.WarmWithoutWorkspace(ctx, example); err != nil {
				return nil, err
			}
		}
		return c.Gate.AdmitWarm(ctx, asked, lifetime)
	}})
	return nil
}
