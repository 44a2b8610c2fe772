package admission

import (
	"context"
	"math"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/policies"
)

// budgets are those against which a principal's spending is counted, under one revision.
type budgets struct {
	principal        string
	revision, shadow *policies.Revision
	list             []policies.Budget
}

// budgetsOf returns a principal's budgets. One that only the shadow policy has is counted too, so that
// the candidate sees what it would have seen, but it has no limits here.
func (g *Gate) budgetsOf(ctx context.Context, who auth.Principal) (budgets, error) {
	b := budgets{principal: who.Name}
	if b.revision, b.shadow = g.options.Policy(); who.Name == poolPrincipal {
		return b, nil
	}
	ctx = context.WithoutCancel(ctx)
	allowance, err := allowanceUnder(ctx, b.revision, who)
	if b.list = allowance.Budgets; err != nil || b.shadow == nil {
		return b, err
	}
	candidate, _ := b.shadow.Allowance(ctx, principal(who)) // a candidate that fails must not affect the request
	for _, budget := range candidate.Budgets {
		if !slices.ContainsFunc(b.list, func(other policies.Budget) bool { return other.Label == budget.Label }) {
			b.list = append(slices.Clip(b.list), policies.Budget{Label: budget.Label, PerMS: budget.PerMS})
		}
	}
	return b, nil
}

// period names, in the store, the period of a budget that holds a moment.
func (b budgets) period(budget policies.Budget, at time.Time) store.Period {
	start, end := budget.Period(at)
	p := store.Period{Holder: "principal " + b.principal, Start: start.UnixMicro(), End: end.UnixMicro()}
	if budget.Label != "" {
		p.Holder = "label " + budget.Label
	}
	return p
}

// TotalUsage returns what a principal holds, and has spent of each of its budgets, on all replicas.
func (g *Gate) TotalUsage(ctx context.Context, who auth.Principal) (usage policies.Usage, err error) {
	var elsewhere store.Usage
	allowance, err := g.Allowance(ctx, who)
	if err == nil && g.options.Peers != nil {
		elsewhere, err = g.options.Peers.UsageElsewhere(ctx, who.Name)
	}
	if err != nil {
		return usage, err
	}
	here := g.Usage(who)
	usage.Containers, usage.MemoryBytes = here.Containers+elsewhere.Containers, here.MemoryBytes+elsewhere.MemoryBytes
	usage.Budgets, err = g.spending.read(ctx, budgets{principal: who.Name, list: allowance.Budgets}, g.options.Now())
	return usage, err
}

// readSpending puts what the caller has spent into a request's input.
func (g *Gate) readSpending(ctx context.Context, r *evaluation) (err error) {
	if r.budgets, err = g.budgetsOf(ctx, r.who.Principal); err != nil || len(r.budgets.list) == 0 {
		r.input.Usage.Budgets, r.runCharges = nil, nil
		return err
	}
	now := g.options.Now()
	if r.input.Usage.Budgets, err = g.spending.read(ctx, r.budgets, now); err != nil {
		return err
	}
	r.runCharges = nil
	if action := r.req.action; action != policies.ActionRun && action != policies.ActionStart && action != policies.ActionExec {
		return nil
	}
	for i, budget := range r.budgets.list {
		charge := ledger.Charge{Period: r.budgets.period(budget, now), Spent: store.Spent{Runs: 1, Earliest: now.UnixMicro(), Latest: now.UnixMicro()}}
		// A verdict that rests on there being a run left holds only if there still is one at the commit.
		if budget.Runs != nil && r.input.Usage.Budgets[i].Runs < *budget.Runs {
			charge.RunLimit = *budget.Runs
		}
		r.runCharges = append(r.runCharges, charge)
	}
	return nil
}

// secondsUntilRoom says when a request that only budgets deny may be sent again. It is 0 if waiting will not help.
func (r *evaluation) secondsUntilRoom() (seconds int) {
	for _, violation := range r.verdict.Violations {
		found := false
		for i, budget := range r.budgets.list {
			spent := r.input.Usage.Budgets[i]
			if limit, used := limitOf(violation.Rule, budget, spent); limit != nil && *limit == 0 {
				return 0
			} else if limit != nil && used >= *limit {
				resets, _ := time.Parse(time.RFC3339, spent.Resets) // the gate wrote it
				found, seconds = true, max(seconds, 1, int(math.Ceil(resets.Sub(r.at).Seconds())))
			}
		}
		if !found {
			return 0
		}
	}
	return seconds
}

// limitOf returns the limit that a rule checks, which is nil if there is none, and what is spent of it.
func limitOf(rule string, budget policies.Budget, spent policies.Spent) (limit *int64, used int64) {
	switch rule {
	case policies.RuleBudgetRuns:
		return budget.Runs, spent.Runs
	case policies.RuleBudgetCPUTime:
		return budget.CPUTimeMS, spent.CPUTimeMS
	case policies.RuleBudgetEgressBytes:
		return budget.EgressBytes, spent.EgressBytes
	}
	return nil, 0
}
