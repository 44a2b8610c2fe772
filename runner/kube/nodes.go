package kube

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	lookInterval = 3 * time.Second
	// staleAfter is the age at which what was last read may no longer start a Pod.
	staleAfter = 5 * lookInterval
	// mostChoices bounds the nodes that one Pod names for the scheduler to choose from.
	mostChoices = 64
	// proofLife is for how many intervals a pass counts, if later canaries show nothing either way.
	proofLife = 3
)

// node is one that is ready. One that restarts, or is lost and comes back, is a new node.
type node struct {
	boot, kernel string
	memoryBytes  int64
	// closed says that it takes no new Pods.
	closed bool
	proofs map[string]*proof // by tier
	pods   map[*host]bool
}

// What an agent is told of a sandbox that the back end has ended.
const (
	whyLost = "its node was lost"
	whyOpen = "its network was no longer known to be closed"
)

func (n *node) cutOff(why string) {
	for h := range n.pods {
		h.cutOff(why)
	}
}

// look brings the nodes and the NetworkPolicies up to date, unless that was just done.
func (c *Cluster) look(ctx context.Context) error {
	select {
	case c.looking <- struct{}{}:
		defer func() { <-c.looking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	began := time.Now()
	if c.lookedWithin(lookInterval / 2) {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	nodes, err := c.listNodes(ctx, c.options.NodeSelector)
	if err != nil {
		return err
	}
	policies, err := call[networkingv1.NetworkPolicyList](ctx, "listing NetworkPolicies",
		c.api.rest.Get().AbsPath("/apis/networking.k8s.io/v1/namespaces", c.options.Namespace, "networkpolicies"))
	if err != nil {
		return err
	}
	c.update(began, nodes, checkPolicies(policies.Items))
	return nil
}

func (c *Cluster) lookedWithin(age time.Duration) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.lookedAt) < age
}

// listNodes returns the nodes that are ready, by name.
func (c *Cluster) listNodes(ctx context.Context, selector labels.Set) (map[string]*corev1.Node, error) {
	list, err := call[corev1.NodeList](ctx, "listing nodes", c.api.rest.Get().Resource("nodes").Param("labelSelector", selector.String()))
	if err != nil {
		return nil, err
	}
	ready := map[string]*corev1.Node{}
	for i, n := range list.Items {
		if slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
			return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
		}) {
			ready[n.Name] = &list.Items[i]
		}
	}
	return ready, nil
}

func (c *Cluster) update(at time.Time, ready map[string]*corev1.Node, unguarded error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.lookedAt, c.unguarded = at, unguarded
	boot := func(n *corev1.Node) string { return string(n.UID) + n.Status.NodeInfo.BootID }
	for name, n := range c.nodes {
		switch {
		case ready[name] == nil || boot(ready[name]) != n.boot:
			c.options.Log.Warn("a node is lost, and its sandboxes with it", "node", name, "sandboxes", len(n.pods))
			n.cutOff(whyLost)
		case unguarded != nil:
			// A policy that comes back is trusted only once a canary has met it.
			n.cutOff(whyOpen)
		default:
			continue
		}
		delete(c.nodes, name)
	}
	for name, seen := range ready {
		if c.nodes[name] == nil {
			c.nodes[name] = &node{boot: boot(seen), kernel: seen.Status.NodeInfo.KernelVersion, proofs: map[string]*proof{}, pods: map[*host]bool{}}
		}
		c.nodes[name].memoryBytes = seen.Status.Allocatable.Memory().Value()
		c.nodes[name].closed = seen.Spec.Unschedulable || slices.ContainsFunc(seen.Spec.Taints, func(t corev1.Taint) bool {
			return t.Key != taintName && t.Effect != corev1.TaintEffectPreferNoSchedule
		})
	}
}

// checkPolicies needs a sandbox to be denied both ways, and allowed nothing. Policies
// add up, and a canary tries only one path.
func checkPolicies(policies []networkingv1.NetworkPolicy) error {
	var denied []networkingv1.PolicyType
	for _, policy := range policies {
		selector, err := metav1.LabelSelectorAsSelector(&policy.Spec.PodSelector)
		if err == nil && !selector.Matches(labels.Set(kindSandbox.labels())) {
			continue
		}
		if err != nil || len(policy.Spec.Ingress)+len(policy.Spec.Egress) > 0 {
			return fmt.Errorf("the NetworkPolicy %q lets traffic into or out of sandboxes; remove it", policy.Name)
		}
		denied = append(denied, policy.Spec.PolicyTypes...)
	}
	if !slices.Contains(denied, networkingv1.PolicyTypeIngress) || !slices.Contains(denied, networkingv1.PolicyTypeEgress) {
		return errors.New("no NetworkPolicy denies all traffic into and out of sandboxes; apply the manifests")
	}
	return nil
}

// unfit says why a node may not take a sandbox of a tier. The lock is held.
func (c *Cluster) unfit(n *node, tier string, nodeCgroups bool) error {
	for _, p := range n.proofs {
		if p.leaks {
			return p.problem
		}
	}
	switch p := n.proofs[tier]; {
	case c.unguarded != nil:
		return c.unguarded
	case n.closed:
		return errors.New("it is cordoned or tainted")
	case p.isAwaited():
		return errors.New("its canary has not finished yet")
	case p.passed.IsZero() || time.Since(p.passed) > proofLife*c.options.CanaryInterval:
		return errors.Join(errors.New("no canary has passed on it lately"), p.problem)
	case p.nodeCgroups && !nodeCgroups:
		return errors.New("it leaves " + gapCgroups + " unenforced")
	}
	return nil
}

func (c *Cluster) fitNodes(tier string, nodeCgroups bool) (names []string, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, n := range c.nodes {
		if c.unfit(n, tier, nodeCgroups) == nil {
			names = append(names, name)
		}
	}
	if len(names) == 0 {
		return nil, runner.Unenforced("%s", c.whyNoNode(tier, nodeCgroups))
	}
	rand.Shuffle(len(names), func(i, j int) { names[i], names[j] = names[j], names[i] })
	return names[:min(len(names), mostChoices)], nil
}

// whyNoNode is called with the lock held.
func (c *Cluster) whyNoNode(tier string, nodeCgroups bool) string {
	const shown = 3
	if c.unguarded != nil {
		return c.unguarded.Error()
	}
	if len(c.nodes) == 0 {
		return "no node with the labels " + labels.Set(c.options.NodeSelector).String() + " is ready"
	}
	reasons := []string{"no node may take a sandbox"}
	for _, name := range slices.Sorted(maps.Keys(c.nodes))[:min(len(c.nodes), shown)] {
		reasons = append(reasons, fmt.Sprintf("%s: %v", name, c.unfit(c.nodes[name], tier, nodeCgroups)))
	}
	return strings.Join(reasons, "; ")
}

// settle ties a Pod to its node, so that it ends if the node is lost or fails a canary.
func (c *Cluster) settle(h *host, name string, unfit func(*node) error) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	n := c.nodes[name]
	if n == nil {
		return runner.Unenforced("the Pod is on the node %q, which is not in use", name)
	}
	if err := unfit(n); err != nil {
		return runner.Unenforced("the Pod is on the node %q: %v", name, err)
	}
	h.node, n.pods[h] = n, true
	return nil
}

func (c *Cluster) leave(h *host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.node != nil {
		delete(h.node.pods, h)
	}
}
