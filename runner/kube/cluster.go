// Package kube runs each sandbox as a Kubernetes Pod.
//
// A Pod passes the "restricted" standard, names its image by digest, has no token and has a deadline. It is
// created with a scheduling gate, and gets a program only if the cluster stored exactly what was sent. It runs
// only on a node where a recent canary has shown that the deny-all NetworkPolicy is enforced. What a Pod cannot
// enforce is named in [runner.Facts.Unenforced], and a launch that does not carry those names is refused. The
// guest is reached over pods/exec, so no input or output of a program reaches a node's log.
package kube

import (
	"cmp"
	"context"
	"log/slog"
	"maps"
	"runtime"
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
	Log           *slog.Logger
}

// Cluster is a [runner.Backend]. It starts nothing until [Cluster.Watch] has tested a node.
type Cluster struct {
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
