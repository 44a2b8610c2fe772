package admission

import (
	"context"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// CheckLogBudget refuses a principal whose budget of recorded bytes has no room for so many more.
func (g *Gate) CheckLogBudget(ctx context.Context, who auth.Principal, more int64) error {
	_, err := g.allowanceWithinBudget(ctx, who, more)
	return err
}

// smallUsage is how much a principal may record in a day, however little free space the disk has.
const smallUsage = 1 << 20

func (g *Gate) fitsLogBudget(who auth.Principal, allowance policies.Allowance, more int64) error {
	if who.Name == poolPrincipal || g.options.Storage == nil {
		return nil // it records only as many starts as callers use up
	}
	budget := allowance.LogBudgetBytes
	recorded, wait := g.options.Storage.RecordedBytes(who.Name, budget-more)
	if recorded+more > budget {
		return problem.New(http.StatusTooManyRequests, "log_budget_spent",
			"%s may add %d bytes to the audit log in 24 hours, has added %d, and this request does not fit; wait, or ask the operator for a larger log_budget",
			who.Name, budget, recorded).Retry(int(max(wait, time.Minute).Seconds()))
	}
	// Whatever the budget, a principal must leave as much disk space free as it has used.
	if wanted := recorded + 2*more; wanted > smallUsage {
		room, err := g.options.Storage.AvailableBytes(wanted)
		if err != nil {
			g.options.Metrics.LogFailures.Inc()
			return err
		}
		if room < wanted {
			return problem.New(http.StatusTooManyRequests, "log_budget_spent",
				"%s has added %d bytes to the audit log in 24 hours, and the rest of its disk is kept for others; wait, or ask the operator to free some space",
				who.Name, recorded).Retry(60)
		}
	}
	return nil
}
