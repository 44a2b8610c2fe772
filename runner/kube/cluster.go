// Package kube runs each sandbox as a Kubernetes Pod.
//
// A Pod passes the "restricted" standard, or as root "baseline". It names its image by digest, has no token and has a deadline. It is
// created with a scheduling gate, and gets a program only if the cluster stored exactly what was sent. It runs
// only on a node where a recent canary has shown that the deny-all NetworkPolicy is enforced. What a Pod cannot
// enforce is named in [runner.Facts.Unenforced], and a launch that does not carry those names is refused. The
// guest is reached over pods/exec, so no input or output of a program reaches a node's log.
package kube

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/sallyport-dev/sallyport/runner"
)

// The names of the restrictions that a Pod cannot enforce.
const (
	// unenforcedNetwork: a Pod has an interface, and only a NetworkPolicy closes it.
	unenforcedNetwork = "network"
	// unenforcedPIDs: only the node's podPidsLimit bounds its processes.
	unenforcedPIDs = "pids"
	// unenforcedTmpfs: its folders in memory cannot be noexec, nosuid or nodev.
	unenforcedTmpfs = "tmpfs_options"
	// unenforcedCgroups: on cgroup v1 it shares the node's cgroup namespace.
	unenforcedCgroups = "cgroup_namespace"
)

func alwaysUnenforced() []string { return []string{unenforcedNetwork, unenforcedPIDs, unenforcedTmpfs} }

const defaultCanaryInterval = 10 * time.Minute

// Options configure a [Cluster]. Only Namespace is required.
type Options struct {
	// Namespace holds sandboxes and nothing else.
	Namespace string
	// Kubeconfig is a file's path. Without it, this process must run in a Pod.
	Kubeconfig string
	// RuntimeClasses maps tiers to RuntimeClasses. The container tier needs none.
	RuntimeClasses map[string]string
	// NodeSelector narrows the nodes. Unless it names a processor, they have this process's.
	NodeSelector map[string]string
	// CanaryInterval is how often a node that has passed is tested again.
	CanaryInterval time.Duration
	// AllowMetadata lists the keys of labels and annotations that the cluster may add to a Pod.
	AllowMetadata []string
	// ImagePullSecrets name Secrets in the namespace. With none, a Pod gets those of the default service account.
	ImagePullSecrets []string
	Log              *slog.Logger
}

// Cluster is a [runner.Backend]. It starts nothing until [Cluster.Watch] has tested a node.
type Cluster struct {
	runner.NoDisks
	options Options
	api     *api

	// refreshing lets one caller at a time read the nodes, so that an old answer never replaces a newer one.
	refreshing chan struct{}

	mu          sync.Mutex
	refreshedAt time.Time
	nodes       map[string]*node
	// policyErr says what is wrong with the namespace's NetworkPolicies, or is nil.
	policyErr error
}

var _ runner.Backend = (*Cluster)(nil)

// Open makes a client. It does not need the cluster to be up.
func Open(o Options) (*Cluster, error) {
	o.Log = cmp.Or(o.Log, slog.New(slog.DiscardHandler))
	o.CanaryInterval = cmp.Or(o.CanaryInterval, defaultCanaryInterval)
	selector := map[string]string{corev1.LabelOSStable: "linux", corev1.LabelArchStable: runtime.GOARCH}
	maps.Copy(selector, o.NodeSelector)
	o.NodeSelector = selector
	api, err := connect(o.Kubeconfig, o.Namespace)
	if err != nil {
		return nil, err
	}
	return &Cluster{options: o, api: api, refreshing: make(chan struct{}, 1), nodes: map[string]*node{}}, nil
}

func (c *Cluster) tiers() []string { return Assumed(c.options).Tiers }

// Ping reports whether the API server has answered in the last few seconds.
func (c *Cluster) Ping(ctx context.Context) error { return c.refresh(ctx) }

// Close releases idle connections. It ends no sandbox.
func (c *Cluster) Close() error {
	c.api.http.CloseIdleConnections()
	return nil
}

// Provide has nothing to do, since a node pulls for itself.
func (*Cluster) Provide(context.Context, runner.Image) error { return nil }

// ImagesInUse returns none, since the kubelet keeps a node's images.
func (*Cluster) ImagesInUse(context.Context) (map[string]bool, error) { return nil, nil }

// Prune removes nothing, since the kubelet does that.
func (*Cluster) Prune(context.Context, func(string) bool) ([]string, error) { return nil, nil }

// Assumed returns the facts that are known without asking a cluster.
func Assumed(o Options) runner.Facts {
	facts := runner.FactsForTiers(func(tier string) bool { return tier == runner.IsolationContainer || o.RuntimeClasses[tier] != "" })
	facts.Remote, facts.Unenforced, facts.Arch = true, alwaysUnenforced(), cmp.Or(o.NodeSelector[corev1.LabelArchStable], runtime.GOARCH)
	facts.UserNamespace = runner.UserNamespaceHost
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
	for _, name := range slices.Sorted(maps.Keys(c.nodes)) {
		n := c.nodes[name]
		s.MemoryBytes += n.memoryBytes
		s.Kernel = strings.TrimSpace(s.Kernel + " " + n.kernel)
		s.Testing = s.Testing || c.policyErr == nil &&
			slices.ContainsFunc(s.Tiers, func(tier string) bool { return n.unschedulable[tier] == nil && n.canaries[tier].isPending() })
		if slices.ContainsFunc(s.Tiers, func(tier string) bool { return c.checkNode(n, tier, true) == nil }) {
			s.Nodes = append(s.Nodes, name)
		} else {
			s.Ineligible[name] = c.whyIneligible(n, true, s.Tiers...)
		}
	}
	switch {
	case len(s.Nodes) == 0:
		s.Lacks = []string{c.whyNoNode(true, s.Tiers...)}
	// Each tier may have nodes of its own, and the list is one for all tiers.
	case slices.ContainsFunc(s.Tiers, func(tier string) bool { return c.hasNode(tier, true) && !c.hasNode(tier, false) }):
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
	} else if _, err := c.eligibleNodes(defaultTier, true); err != nil {
		found = append(found, runner.Diagnosis{Check: "cluster.tier", Detail: fmt.Sprintf("the default tier, %s, has no node: %v", defaultTier, err),
			Fix: "give the tier a node, or choose another default"})
	}
	return s.Facts, found
}
