package admission

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/policies"
)

// shadowLimits bound the decisions that wait for the candidate policy, each with its whole input.
func shadowLimits() limits {
	return limits{total: amount{1024, 16 << 20}, share: amount{512, 4 << 20}, headroom: amount{128, 2 << 20}, light: amount{16, 1 << 20}}
}

// shadowQueue evaluates the candidate policy in the background. It has one worker,
// so even a runaway candidate delays no caller and takes one core at most.
type shadowQueue struct {
	room *scheduler

	mu      sync.Mutex
	waiting []*shadowJob
	served  bool
}

type shadowJob struct {
	*evaluation
	room *Reservation
}

// compareShadow has the candidate policy decide the same input, later. A decision
// for which the queue has no room is counted as skipped; a replay can still cover it.
func (g *Gate) compareShadow(r *evaluation) {
	q := &g.shadows
	// The copy leaves the request's code and files behind.
	job := &shadowJob{&evaluation{id: r.id, who: r.who, input: r.input, verdict: r.verdict, shadow: r.shadow}, q.room.reservation(r.who.Name)}
	job.req.action = r.req.action
	if !job.room.tryGrow(amount{1, r.req.size()}) {
		g.options.Metrics.ShadowSkipped.Inc()
		return
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, job)
	if !q.served {
		q.served = true
		g.work.Go(g.serveShadow)
	}
}

// next returns nil, and retires the worker, when nothing waits.
func (q *shadowQueue) next() *shadowJob {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.served = len(q.waiting) > 0; !q.served {
		return nil
	}
	job := q.waiting[0]
	q.waiting = slices.Delete(q.waiting, 0, 1)
	return job
}

func (g *Gate) serveShadow() {
	failing := false
	for r := g.shadows.next(); r != nil; r = g.shadows.next() {
		// Shutdown waits for a working candidate, but not for one timeout after another.
		if failing && g.stopping.Err() != nil {
			g.options.Metrics.ShadowSkipped.Inc()
			r.room.Release()
			continue
		}
		verdict, err := r.shadow.Evaluate(context.Background(), &r.input)
		if failing = err != nil; errors.Is(err, policies.ErrOverloaded) {
			g.options.Metrics.ShadowSkipped.Inc()
			r.room.Release()
			continue
		}
		if failing {
			g.options.Logger.Warn("the shadow policy failed", "decision", r.id, "error", err)
		}
		if verdict.Allow == r.verdict.Allow && slices.Equal(policies.RuleIDs(verdict.Violations), policies.RuleIDs(r.verdict.Violations)) {
			r.room.Release()
			continue
		}
		g.work.Go(func() {
			defer r.room.Release()
			g.recordDisagreement(r.evaluation, verdict)
		})
	}
}

// recordDisagreement records that the candidate gave another verdict, or the same one by other rules.
func (g *Gate) recordDisagreement(r *evaluation, verdict policies.Verdict) {
	leaf := r.leaf(audit.KindShadow, r.shadow, verdict)
	leaf.Parent = r.id
	g.options.Metrics.ShadowDisagreements.WithLabelValues(leaf.Verdict).Inc()
	if _, err := g.append(context.Background(), ledger.Entry{Leaf: leaf}, map[string]any{audit.PayloadMessages: verdict}); err != nil {
		g.options.Logger.Error("a shadow disagreement was not recorded", "decision", r.id, "error", err)
	}
}
