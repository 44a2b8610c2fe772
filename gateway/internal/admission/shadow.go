package admission

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
)

// shadowLimits bound the decisions that wait for the candidate policy, each with its whole input.
func shadowLimits() limits {
	return limits{total: amount{1024, 16 << 20}, share: amount{512, 4 << 20}, headroom: amount{128, 2 << 20}, light: amount{16, 1 << 20}}
}

// shadowQueue evaluates the candidate policy in the background, one decision at a time,
// so even a runaway candidate delays no caller and takes one core at most.
type shadowQueue struct {
	room *scheduler

	// mu is held during an evaluation, and failing says that the last one failed.
	mu      sync.Mutex
	failing bool
}

// compareShadow has the candidate policy decide the same input, later. A decision
// for which the queue has no room is counted as skipped; a replay can still cover it.
func (g *Gate) compareShadow(r *evaluation) {
	room := g.shadows.room.reservation(r.who.Name)
	lacksContent := r.shadow.ContentReads().Any && r.input.Content == nil
	if lacksContent || !room.tryGrow(amount{1, r.req.Size() + content.Size(r.input.Content)}) {
		g.options.Metrics.ShadowSkipped.Inc()
		return
	}
	// The copy leaves the request's code and files behind, but for their text in the input.
	queued := &evaluation{id: r.id, who: r.who, req: Request{action: r.req.action}, input: r.input, verdict: r.verdict, shadow: r.shadow}
	g.work.Go(func() {
		defer room.Release()
		switch verdict, ok := g.evaluateShadow(queued); {
		case !ok:
			g.options.Metrics.ShadowSkipped.Inc()
		case verdict.Allow != queued.verdict.Allow || verdict.Asked() != queued.verdict.Asked() || !slices.Equal(verdict.Rules(), queued.verdict.Rules()):
			g.recordDisagreement(queued, verdict)
		}
	})
}

// evaluateShadow returns the candidate's verdict, or false if the decision is skipped.
func (g *Gate) evaluateShadow(r *evaluation) (policies.Verdict, bool) {
	q := &g.shadows
	q.mu.Lock()
	defer q.mu.Unlock()
	// Shutdown waits for a working candidate, but not for one timeout after another.
	if q.failing && g.stopping.Err() != nil {
		return policies.Verdict{}, false
	}
	verdict, err := r.shadow.Evaluate(context.Background(), &r.input)
	overloaded := errors.Is(err, policies.ErrOverloaded)
	if q.failing = err != nil; q.failing && !overloaded {
		g.options.Logger.Warn("the shadow policy failed", "decision", r.id, "error", err)
	}
	return verdict, !overloaded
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
