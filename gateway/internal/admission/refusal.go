package admission

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

// The rate at which one principal's refusals get a record each. Above it they are only
// counted in the next record, so that a caller cannot fill the disk with bad requests.
// Past the principal's log budget, each record costs a whole burst.
const (
	refusalsPerSecond = 20
	refusalBurst      = 500
)

// Refuse records that a known caller's request failed before policy saw it,
// and returns the problem to send. Route must not contain a raw URL.
func (g *Gate) Refuse(ctx context.Context, who Caller, route string, err error) *problem.Error {
	return g.refuse(ctx, who, audit.Leaf{Door: who.Door}, route, err)
}

// RefuseIn is [Gate.Refuse] for what a container's program asked. The record may quote
// the program, so it belongs to the container's decision and is erased with it.
func (g *Gate) RefuseIn(ctx context.Context, c *Container, route string, err error) *problem.Error {
	return g.refuse(ctx, Caller{Principal: c.Owner, Tags: c.Tags()}, audit.Leaf{Door: DoorInternal, Parent: c.ID}, route, err)
}

func (g *Gate) refuse(ctx context.Context, who Caller, leaf audit.Leaf, route string, err error) *problem.Error {
	p := g.problemFor(err)
	if endedBySuspension(ctx) && p.Decision == nil {
		p = Suspended() // any other error is only what cutting the call off caused
	}
	if p.Decision != nil {
		if p.Cause != nil && p.Status >= http.StatusInternalServerError && !errors.Is(err, runner.ErrNotListening) {
			g.options.Logger.Error("admitted work failed", "decision", p.Decision.ID, "code", p.Code, "error", p.Cause)
		}
		return p
	}
	g.options.Metrics.Refusals.WithLabelValues(p.Code).Inc()
	cost := 1
	if g.CheckLogBudget(context.WithoutCancel(ctx), who.Principal, 0) != nil {
		cost = refusalBurst
	}
	skipped, due := g.account(who.Name).refusalDue(g.options.Now(), cost)
	if !due {
		return p
	}
	leaf.Kind, leaf.ID, leaf.Principal, leaf.Status = audit.KindRefusal, ledger.NewID(), who.Name, p.Code
	detail := map[string]any{"route": route, "status": p.Status, "field": p.Field, "detail": p.Detail, "unrecorded_before": skipped}
	_, err = g.append(ctx, ledger.Entry{Leaf: leaf}, map[string]any{audit.PayloadDetail: detail, audit.PayloadCaller: who.Payload()})
	if errors.Is(err, ledger.ErrErased) {
		_, err = g.append(ctx, ledger.Entry{Leaf: leaf}, nil)
	}
	if err != nil {
		g.options.Logger.Error("a refusal was not recorded", "principal", who.Name, "code", p.Code, "error", err)
	} else if p.Cause != nil {
		g.options.Logger.Error("request refused", "record", leaf.ID, "code", p.Code, "error", p.Cause)
	}
	return p
}

func (a *account) refusalDue(now time.Time, cost int) (skipped int, due bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if !a.refusals.AllowN(now, cost) {
		a.unrecorded++
		return 0, false
	}
	skipped, a.unrecorded = a.unrecorded, 0
	return skipped, true
}
