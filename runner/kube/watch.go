package kube

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// mostCanaries bounds the nodes under test at once.
	mostCanaries = 8
	// firstRetry is the pause after a canary that did not pass. It doubles up to the interval.
	firstRetry = 5 * time.Second
)

// proof is what canaries have shown of one tier on one node.
type proof struct {
	passed      time.Time
	nodeCgroups bool
	// leaks stays until a pass, whatever comes between.
	leaks   bool
	problem error

	testing bool
	due     time.Time
	retry   time.Duration
}

func (p *proof) isAwaited() bool { return p == nil || p.passed.IsZero() && p.problem == nil }

// Watch follows the nodes until ctx ends, and tests each when it appears and from
// then on. It calls admit before it starts a canary's Pods.
func (c *Cluster) Watch(ctx context.Context, admit runner.AdmitCanary) {
	var tests sync.WaitGroup
	defer tests.Wait()
	room := make(chan struct{}, mostCanaries)
	for {
		// Facts and Ping report an API server that does not answer.
		if c.look(ctx) == nil {
			for _, t := range c.dueTrials() {
				tests.Go(func() {
					room <- struct{}{}
					defer func() { <-room }()
					if ctx.Err() == nil {
						c.try(ctx, t, admit)
					}
				})
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(lookInterval):
		}
	}
}

// trial is one canary's place.
type trial struct {
	name, tier string
	node       *node
	proof      *proof
}

func (c *Cluster) dueTrials() (due []trial) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for name, n := range c.nodes {
		for _, tier := range c.tiers() {
			if n.proofs[tier] == nil {
				n.proofs[tier] = &proof{}
			}
			// A closed node cannot be given a canary; what runs on it stays.
			if p := n.proofs[tier]; c.unguarded == nil && !n.closed && !p.testing && time.Now().After(p.due) {
				p.testing = true
				due = append(due, trial{name, tier, n, p})
			}
		}
	}
	return due
}

func (c *Cluster) try(ctx context.Context, t trial, admit runner.AdmitCanary) {
	var nodeCgroups bool
	admitted, err := admit(ctx, t.name, t.tier)
	if err == nil {
		if nodeCgroups, err = c.canary(ctx, t, admitted); errors.Is(err, runner.ErrCanaryLeak) {
			c.closeLeak(t, err) // ahead of the record, which may be slow
		}
		err = errors.Join(err, admitted.End(err))
	}
	if ctx.Err() != nil {
		return
	}
	c.count(t, nodeCgroups, err)
	if admitted.Counted != nil {
		admitted.Counted()
	}
}

func (c *Cluster) count(t trial, nodeCgroups bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	p := t.proof
	if err != nil {
		c.options.Log.Error("a node did not pass its canary", "node", t.name, "tier", t.tier, "error", err)
		p.testing, p.problem, p.retry = false, err, min(max(2*p.retry, firstRetry), c.options.CanaryInterval)
		p.due = time.Now().Add(p.retry)
		return
	}
	if p.passed.IsZero() || p.problem != nil {
		c.options.Log.Info("a node passed its canary", "node", t.name, "tier", t.tier)
	}
	*p = proof{passed: time.Now(), nodeCgroups: nodeCgroups, due: time.Now().Add(c.options.CanaryInterval)}
}

func (c *Cluster) closeLeak(t trial, leak error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t.proof.leaks, t.proof.problem = true, leak
	t.node.cutOff(whyOpen)
}
