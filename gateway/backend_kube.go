package gateway

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/kube"
)

// actionCanary marks the two records of a node's test: one before its Pods start, and one with its result.
const actionCanary = "canary"

type clusterBackend struct{ *kube.Cluster }

func (s *State) openCluster() (backend, error) {
	k := s.config.Kubernetes
	if k.Kubeconfig != "" {
		k.Kubeconfig = s.path(k.Kubeconfig)
	}
	cluster, err := kube.Open(kube.Options{
		Namespace: k.Namespace, Kubeconfig: k.Kubeconfig, RuntimeClasses: k.RuntimeClasses, NodeSelector: k.NodeSelector,
		CanaryInterval: time.Duration(k.CanaryInterval), AllowMetadata: k.AllowMetadata, Log: s.logger,
	})
	if err != nil {
		return nil, err
	}
	return clusterBackend{cluster}, nil
}

func (b clusterBackend) describe(ctx context.Context) (hostFacts, error) {
	f, err := b.Facts(ctx)
	return hostFacts{Tiers: f.Tiers, Arch: f.Arch, MemoryBytes: f.MemoryBytes, Unenforced: f.Unenforced, Lacks: f.Lacks, Testing: f.Testing}, err
}

// Provide has nothing to do: a node pulls for itself.
func (clusterBackend) Provide(context.Context, runner.Image) error { return nil }

// RemoveOthers only sweeps. Other gateways may be alive, and a dead one's Pods end by themselves.
func (b clusterBackend) RemoveOthers(ctx context.Context) ([]string, error) {
	return b.Sweep(ctx, time.Now())
}

// errOnlyInStore keeps a node from asking a registry, which no trust file may name, for an image that is not there.
func errOnlyInStore(repository string) error {
	return problem.New(http.StatusUnprocessableEntity, "image_not_in_registry",
		`image %s is signed in the gateway's own store, which a cluster's nodes cannot read; `+
			`the operator can move it to a registry with "sallyport image sign --push" and "sallyport image remove"`, repository)
}

// watchNodes runs a cluster's canaries until the core closes.
func (c *core) watchNodes() {
	if cluster, ok := c.engine.(clusterBackend); ok {
		cluster.Watch(c.running, c.admitCanary)
	}
}

// awaitNode holds the pool back until a cluster can take a Pod, since each failed try is a record.
func (c *core) awaitNode(ctx context.Context) error {
	for c.config.Kubernetes.Enabled() && len(c.host.facts().Lacks) > 0 {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(reloadInterval):
		}
	}
	return nil
}

// admitCanary verifies the sandbox image and records the test before it starts. Policy is
// not asked: a canary runs only the guest's own probe, and policy's answers rest on it.
func (c *core) admitCanary(ctx context.Context, node, tier string) (kube.Canary, error) {
	image, err := c.trust.Verify(ctx, c.trust.sandbox.Load().pinned())
	if err != nil {
		return kube.Canary{}, withCause(err)
	}
	id, detail := ledger.NewID(), map[string]string{"node": node, "tier": tier}
	leaf := audit.Leaf{Kind: audit.KindConfig, Action: actionCanary, ID: id, Image: image.Manifest}
	end := func(result error) error {
		leaf.ID, leaf.Parent, leaf.Status = "", id, "passed"
		if result != nil {
			leaf.Status, detail["error"] = "inconclusive", result.Error()
		}
		if errors.Is(result, kube.ErrLeak) {
			leaf.Status = "failed"
		}
		return c.record(context.WithoutCancel(ctx), leaf, detail, nil)
	}
	order := kube.Canary{Decision: id, Image: runner.Image{Repository: image.Repository, Manifest: image.Manifest, Config: image.Config}, End: end}
	order.Counted = func() { c.host.refresh(ctx) }
	return order, c.record(ctx, leaf, detail, nil)
}
