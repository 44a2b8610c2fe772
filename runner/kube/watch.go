package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// maxConcurrentCanaries bounds the nodes under test at once.
	maxConcurrentCanaries = 8
	// firstRetry is the pause after a canary that did not pass. It doubles up to the interval.
	firstRetry = 5 * time.Second
)

// canaryState has the results of the canaries of one tier on one node.
type canaryState struct {
	passed      time.Time
	nodeCgroups bool
	// leaks is set when a connection got through, and only a pass clears it.
	leaks   bool
	problem error

	testing bool
	due     time.Time
	retry   time.Duration
}

func (p *canaryState) isPending() bool { return p == nil || p.passed.IsZero() && p.problem == nil }

// Watch tracks the nodes until ctx ends, and tests each when it appears and
// then at intervals. It calls admit before it starts a canary's Pods.
func (c *Cluster) Watch(ctx context.Context, admit runner.AdmitCanary) {
	var tests sync.WaitGroup
	defer tests.Wait()
	slots := make(chan struct{}, maxConcurrentCanaries)
	for {
		// Facts and Ping report an API server that does not answer.
		if c.refresh(ctx) == nil {
			for _, t := range c.dueCanaries() {
				tests.Go(func() {
					slots <- struct{}{}
					defer func() { <-slots }()
					if ctx.Err() == nil {
						c.runCanary(ctx, t, admit)
					}
				})
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(refreshInterval):
		}
	}
}

// canaryTarget is the node and tier that one canary tests.
type canaryTarget struct {
	name, tier string
	node       *node
	state      *canaryState
}

func (c *Cluster) dueCanaries() (due []canaryTarget) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, n := range c.nodes {
		for _, tier := range c.tiers() {
			if n.canaries[tier] == nil {
				n.canaries[tier] = &canaryState{}
			}
			// An unschedulable node cannot run a canary. The sandboxes on it keep running.
			if p := n.canaries[tier]; c.policyErr == nil && !n.unschedulable && !p.testing && time.Now().After(p.due) {
				p.testing = true
				due = append(due, canaryTarget{name, tier, n, p})
			}
		}
	}
	return due
}

func (c *Cluster) runCanary(ctx context.Context, t canaryTarget, admit runner.AdmitCanary) {
	var nodeCgroups bool
	admitted, err := admit(ctx, t.name, t.tier)
	if err == nil {
		if nodeCgroups, err = c.canary(ctx, t, admitted); errors.Is(err, runner.ErrCanaryLeak) {
			c.evictAfterLeak(t, err) // before the result is recorded, which may be slow
		}
		err = errors.Join(err, admitted.End(err))
	}
	if ctx.Err() != nil {
		return
	}
	c.recordCanary(t, nodeCgroups, err)
	if admitted.Counted != nil {
		admitted.Counted()
	}
}

func (c *Cluster) recordCanary(t canaryTarget, nodeCgroups bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := t.state
	if err != nil {
		c.options.Log.Error("a node did not pass its canary", "node", t.name, "tier", t.tier, "error", err)
		p.testing, p.problem, p.retry = false, err, min(max(2*p.retry, firstRetry), c.options.CanaryInterval)
		p.due = time.Now().Add(p.retry)
		return
	}
	if p.passed.IsZero() || p.problem != nil {
		c.options.Log.Info("a node passed its canary", "node", t.name, "tier", t.tier)
	}
	*p = canaryState{passed: time.Now(), nodeCgroups: nodeCgroups, due: time.Now().Add(c.options.CanaryInterval)}
}

func (c *Cluster) evictAfterLeak(t canaryTarget, leak error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.state.leaks, t.state.problem = true, leak
	t.node.evict(reasonNetworkOpen)
}
