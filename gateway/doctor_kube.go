package gateway

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admin/doctor"
)

// examineCluster has a canary test each node, and then proves each tier on those that pass.
func (c *core) examineCluster(ctx context.Context, prober doctor.Prober, note func(...Finding) bool) {
	cluster := c.engine.(clusterBackend)
	c.background.Go(c.watchNodes)
	facts, err := cluster.Facts(ctx)
	// A canary has a time limit of its own.
	for err == nil && facts.Testing && ctx.Err() == nil {
		time.Sleep(reloadInterval)
		facts, err = cluster.Facts(ctx)
	}
	const mend = "docs/kubernetes.md says what a cluster needs"
	if err != nil {
		note(doctor.Failed("cluster", err.Error(), mend))
		return
	}
	if len(facts.Lacks) > 0 {
		note(doctor.Failed("cluster", strings.Join(facts.Lacks, "; "), mend))
		return
	}
	note(doctor.Passed("cluster", "no connection got into or out of a canary on %s", strings.Join(facts.Nodes, ", ")))
	for _, node := range slices.Sorted(maps.Keys(facts.Unfit)) {
		note(doctor.Warned("cluster.node", fmt.Sprintf("%s takes no sandbox: %s", node, facts.Unfit[node]), "mend it, or leave it out with kubernetes.node_selector"))
	}
	if tier := c.config.Isolation.Default; !slices.Contains(facts.Tiers, tier) {
		note(doctor.Failed("cluster.tier", "no RuntimeClass is named for the default tier, "+tier, "name one in kubernetes.runtime_classes"))
	}
	c.host.refresh(ctx) // the last canary may not have done so yet
	prober.Kernel, prober.Unenforced = strings.Join(facts.Kernels, " "), facts.Unenforced
	for _, tier := range facts.Tiers {
		note(prober.Tier(ctx, tier, tier == c.config.Isolation.Default)...)
	}
}
