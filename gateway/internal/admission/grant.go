package admission

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// grantLifetime is how long a grant may lie unused.
const grantLifetime = 10 * time.Second

// statusDone is the outcome of a transfer, a pull or a connection that went well.
const statusDone = "done"

// Grant is the permission to do one recorded thing, once, soon. Each of its
// methods uses it up and sees to it that an outcome is recorded.
type Grant struct {
	gate     *Gate
	ruling   *ruling
	decision client.Decision
	claim    *claim
	// memory is what recording its streams holds.
	memory *Reservation
	used   atomic.Bool
	expiry *time.Timer
}

func (g *Gate) grant(r *ruling, decision client.Decision, claim *claim) *Grant {
	grant := &Grant{gate: g, ruling: r, decision: decision, claim: claim, memory: g.recording.reservation(r.who.Name)}
	g.work.Add(1)
	if r.req.In != nil {
		r.req.In.addCalls(1)
	}
	grant.expiry = time.AfterFunc(grantLifetime, grant.Abandon)
	return grant
}

// Spec is what was admitted. The caller must not change what it refers to.
func (g *Grant) Spec() runner.Spec { return g.ruling.input.Spec }

// Abandon gives up a grant that has not been used.
func (g *Grant) Abandon() {
	if g.used.CompareAndSwap(false, true) {
		_ = g.finish(audit.StatusNotStarted, outcome{}) // finish logs its own failure
	}
}

// use spends the grant on one of the given actions.
func (g *Grant) use(actions ...string) error {
	if action := g.ruling.req.Action; !slices.Contains(actions, action) {
		return fmt.Errorf("a grant to %s cannot be used to %s", action, actions[0])
	}
	if !g.used.CompareAndSwap(false, true) {
		return problem.New(http.StatusServiceUnavailable, "grant_expired", "the decision was not acted on in time").Retry(1).Under(g.decision)
	}
	g.expiry.Stop()
	return nil
}

// reserve waits for memory with which to record. More than a principal's share takes all of it.
func (g *Grant) reserve(ctx context.Context, bytes int) error {
	err := g.memory.grow(ctx, amount{bytes: min(int64(bytes), recordingBytesEach)})
	return shareProblem(err, g.ruling.who.Name, "memory for recording")
}

// outcome is what an outcome record holds beside its status.
type outcome struct {
	output  *Output
	detail  map[string]any
	chunks  []ledger.Entry
	partial []string
}

// leaveOut names something that the record lacks, if it does.
func (o *outcome) leaveOut(what string, lacking bool) {
	if lacking && !slices.Contains(o.partial, what) {
		o.partial = append(o.partial, what)
	}
}

// finish gives back what the grant held and records its outcome. It is called exactly once.
// If that fails, the log keeps the outcome and writes it when it can.
func (g *Grant) finish(status string, o outcome) error {
	gate, r := g.gate, g.ruling
	defer gate.work.Done()
	defer gate.options.Metrics.Stage(metrics.StageOutcome, time.Now())
	defer g.memory.Release()
	g.claim.release()
	if r.req.In != nil {
		r.req.In.addCalls(-1)
	}
	gate.options.Metrics.Outcomes.WithLabelValues(r.req.Action, status).Inc()
	entry, payloads := ledger.Entry{Leaf: ledger.Outcome(r.recorded, status), Chunks: o.chunks}, map[string]any{}
	entry.Leaf.Partial = o.partial
	if o.output != nil {
		payloads[audit.PayloadOutput] = o.output
	}
	if len(o.detail) > 0 {
		payloads[audit.PayloadDetail] = o.detail
	}
	if _, err := gate.append(context.Background(), entry, payloads); err != nil {
		gate.options.Logger.Error("an outcome is not recorded yet", "decision", r.id, "status", status, "error", err)
		return problem.New(http.StatusServiceUnavailable, "outcome_unrecorded",
			"the work was done, but its outcome is withheld because the audit log cannot be written; it will be in the log once that is mended").Under(g.decision)
	}
	return nil
}

// conclude records how work ended that has no program's result, and returns the caller's view of err.
func (g *Grant) conclude(err error, o outcome) error {
	if err == nil {
		return g.finish(statusDone, o)
	}
	// A program or a sandbox that ends here never began, whatever the reason, so a retry may run it.
	p, status := g.gate.explain(err).Under(g.decision), audit.StatusNotStarted
	if r := g.ruling; r.req.Transfer != nil || r.req.Connection != nil || r.req.Action == policies.ActionPull {
		if status = string(runner.StatusFailed); errors.Is(err, context.Canceled) {
			status = string(runner.StatusCancelled)
		}
	}
	if o.detail == nil {
		o.detail = map[string]any{}
	}
	o.detail["code"], o.detail["detail"] = p.Code, p.Detail
	_ = g.finish(status, o) // the first failure is the one to report
	return p
}

// Pull has the back end fetch the admitted image. Progress may be nil.
func (g *Grant) Pull(ctx context.Context, progress func(client.Progress)) error {
	if err := g.use(policies.ActionPull); err != nil {
		return err
	}
	ctx, cancel := until(ctx, g.gate.stopping)
	defer cancel()
	_, err := g.provide(ctx, progress)
	return g.conclude(err, outcome{})
}

// Traffic is how many bytes a connection carried, from the program's side.
type Traffic struct {
	Sent, Received int64
}

// Connect has relay make the admitted connection and carry its bytes. The
// context ends when the container does.
func (g *Grant) Connect(ctx context.Context, relay func(context.Context, policies.Connection) (Traffic, error)) error {
	if err := g.use(policies.ActionConnect); err != nil {
		return err
	}
	ctx, cancel := until(ctx, g.ruling.req.In.life)
	defer cancel()
	traffic, err := relay(ctx, *g.ruling.input.Connection)
	return g.conclude(err, outcome{detail: map[string]any{"sent_bytes": traffic.Sent, "received_bytes": traffic.Received}})
}

// until returns a context that also ends when other does.
func until(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	if other.Err() != nil {
		cancel()
	}
	return ctx, func() { stop(); cancel() }
}
