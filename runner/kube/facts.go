package kube

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sallyport-dev/sallyport/runner"
)

// Assumed returns the facts that are known without asking a cluster.
func Assumed(o Options) runner.Facts {
	facts := runner.FactsForTiers(func(tier string) bool { return tier == runner.IsolationContainer || o.RuntimeClasses[tier] != "" })
	facts.Remote, facts.Unenforced, facts.Arch = true, alwaysUnenforced(), cmp.Or(o.NodeSelector[corev1.LabelArchStable], runtime.GOARCH)
	return facts
}

// Status is a cluster's facts, and the state of each ready node.
type Status struct {
	runner.Facts
	// Nodes are those that accept sandboxes now. Ineligible has the reason for each of the others.
	Nodes      []string
	Ineligible map[string]string
}

// Facts implements [runner.Backend].
func (c *Cluster) Facts(ctx context.Context) (runner.Facts, error) {
	status, err := c.Status(ctx)
	return status.Facts, err
}

// Status reads the nodes and the NetworkPolicies. With an error it still returns what was last known.
func (c *Cluster) Status(ctx context.Context) (Status, error) {
	err := c.refresh(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	s := Status{Facts: Assumed(c.options), Ineligible: map[string]string{}}
	var ownCgroups bool
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		n := c.nodes[name]
		s.MemoryBytes += n.memoryBytes
		s.Kernel = strings.TrimSpace(s.Kernel + " " + n.kernel)
		s.Testing = s.Testing || c.policyErr == nil && !n.unschedulable &&
			slices.ContainsFunc(s.Tiers, func(tier string) bool { return n.canaries[tier].isPending() })
		if slices.ContainsFunc(s.Tiers, func(tier string) bool { return c.checkNode(n, tier, true) == nil }) {
			s.Nodes = append(s.Nodes, name)
			ownCgroups = ownCgroups || c.checkNode(n, runner.IsolationContainer, false) == nil
		} else {
			s.Ineligible[name] = c.checkNode(n, runner.IsolationContainer, true).Error()
		}
	}
	switch {
	case len(s.Nodes) == 0:
		s.Lacks = []string{c.whyNoNode(runner.IsolationContainer, true)}
	case !ownCgroups:
		s.Unenforced = slices.Insert(s.Unenforced, 0, unenforcedCgroups)
	}
	return s, err
}

// Diagnose implements [runner.Backend]. [Cluster.Watch] must be running.
func (c *Cluster) Diagnose(ctx context.Context, defaultTier string) (runner.Facts, []runner.Diagnosis) {
	s, err := c.Status(ctx)
	// A canary has a time limit of its own.
	for err == nil && s.Testing && ctx.Err() == nil {
		time.Sleep(250 * time.Millisecond)
		s, err = c.Status(ctx)
	}
	if err != nil {
		s.Lacks = []string{err.Error()}
	}
	if len(s.Lacks) > 0 {
		return runner.Facts{}, []runner.Diagnosis{{Check: "cluster", Detail: strings.Join(s.Lacks, "; "), Fix: "docs/kubernetes.md says what a cluster needs"}}
	}
	found := []runner.Diagnosis{{Check: "cluster", Detail: "no connection got into or out of a canary on " + strings.Join(s.Nodes, ", ")}}
	for _, node := range slices.Sorted(maps.Keys(s.Ineligible)) {
		found = append(found, runner.Diagnosis{Check: "cluster.node", Detail: fmt.Sprintf("%s takes no sandbox: %s", node, s.Ineligible[node]),
			Fix: "fix it, or leave it out with kubernetes.node_selector", Warning: true})
	}
	if !slices.Contains(s.Tiers, defaultTier) {
		found = append(found, runner.Diagnosis{Check: "cluster.tier", Detail: "no RuntimeClass is named for the default tier, " + defaultTier,
			Fix: "name one in kubernetes.runtime_classes"})
	}
	return s.Facts, found
}
