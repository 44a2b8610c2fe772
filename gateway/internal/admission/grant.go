package admission

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// grantLifetime is how long a grant may stay unused.
const grantLifetime = 10 * time.Second

// statusDone is the outcome of a transfer, a pull or a connection that succeeded.
const statusDone = "done"

// Grant permits one recorded action, once, within [grantLifetime]. Each method
// that acts consumes the grant and records an outcome.
type Grant struct {
	gate     *Gate
	eval     *evaluation
	decision decision.Decision
	claim    *claim
	// memory is the reservation for the buffers that record its streams.
	memory *Reservation
	used   atomic.Bool
	expiry *time.Timer
	// live is cancelled when the gate closes or the principal is suspended. unwatch ends that watch.
	live    context.Context
	unwatch func()
}

func (g *Gate) grant(r *evaluation, recorded decision.Decision, claim *claim) *Grant {
	grant := &Grant{gate: g, eval: r, decision: recorded, claim: claim, memory: g.recording.reservation(r.who.Name)}
	grant.live, grant.unwatch = g.untilSuspended(g.stopping, r.who.Name)
	g.work.Add(1)
	if r.req.in != nil {
		r.req.in.addCalls(1)
	}
	grant.expiry = time.AfterFunc(grantLifetime, grant.Abandon)
	return grant
}

// Decision is the allow that the grant rests on.
func (g *Grant) Decision() decision.Decision { return g.decision }

// Spec is what was admitted. The caller must not change what it refers to.
func (g *Grant) Spec() runner.Spec { return g.eval.input.Spec }

// Abandon gives up a grant that has not been used.
func (g *Grant) Abandon() {
	if g.used.CompareAndSwap(false, true) {
		_ = g.finish(audit.StatusNotStarted, outcome{}) // finish logs its own failure
	}
}

// use consumes the grant, which must be for one of the given actions.
func (g *Grant) use(actions ...string) error {
	if action := g.eval.req.action; !slices.Contains(actions, action) {
		return fmt.Errorf("a grant to %s cannot be used to %s", action, actions[0])
	}
	if !g.used.CompareAndSwap(false, true) {
		return problem.New(http.StatusServiceUnavailable, "grant_expired", "the decision was not acted on in time").Retry(1).Under(g.decision)
	}
	if g.expiry.Stop(); endedBySuspension(g.live) {
		return g.finishWith(Suspended(), outcome{})
	}
	return nil
}

// useFor is [Grant.use] for a get that must be for one operation.
func (g *Grant) useFor(operation string) error {
	if transfer := g.eval.req.transfer; transfer == nil || transfer.Operation != operation {
		return fmt.Errorf("the grant is not for the %s of a sandbox", operation)
	}
	return g.use(policies.ActionGet)
}

// reserve waits for memory for recording. A need larger than a principal's share takes the whole share.
func (g *Grant) reserve(ctx context.Context, bytes int) error {
	err := g.memory.grow(ctx, amount{bytes: min(int64(bytes), recordingBytesEach)})
	return shareProblem(err, g.eval.who.Name, "memory for recording")
}

// outcome is what an outcome record holds beside its status.
type outcome struct {
	output *wire.Output
	detail map[string]any
	// payloads are further ones, by name.
	payloads map[string]any
	chunks   []ledger.Entry
	partial  []string
	// mayWait says that nobody waits for the record.
	mayWait bool
}

// set adds a member to the detail.
func (o *outcome) set(name string, value any) {
	if o.detail == nil {
		o.detail = map[string]any{}
	}
	o.detail[name] = value
}

// addPayload ends a payload. A short one is in the outcome record itself.
func (o *outcome) addPayload(w *chunkWriter) {
	recorded := w.close()
	if o.chunks = append(o.chunks, recorded.last...); recorded.size > 0 && int64(len(recorded.preview)) == recorded.size {
		o.payloads = map[string]any{w.name: recorded.preview}
	}
}

// leaveOut marks the record as lacking something, if lacking is true.
func (o *outcome) leaveOut(what string, lacking bool) {
	if lacking && !slices.Contains(o.partial, what) {
		o.partial = append(o.partial, what)
	}
}

// finish releases what the grant reserved and records its outcome. It is called exactly once.
// If the write fails, the log keeps the outcome and retries.
func (g *Grant) finish(status string, o outcome) error {
	gate, r := g.gate, g.eval
	defer gate.work.Done()
	defer gate.options.Metrics.Stage(metrics.StageOutcome, time.Now())
	defer g.memory.Release()
	if g.unwatch(); endedBySuspension(g.live) {
		o.set("code", client.CodeSuspended)
	}
	g.claim.release()
	if r.req.in != nil {
		r.req.in.addCalls(-1)
	}
	gate.options.Metrics.Outcomes.WithLabelValues(r.req.action, status).Inc()
	entry, payloads := ledger.Entry{Leaf: ledger.Outcome(r.recorded, status), Chunks: o.chunks}, map[string]any{}
	entry.Leaf.Partial = o.partial
	if entry.Charges = gate.spending.take(r.budgets, gate.options.Now()); status == audit.StatusNotStarted {
		entry.Charges = append(entry.Charges, ledger.Refund(r.runCharges)...)
	}
	maps.Copy(payloads, o.payloads)
	// The pool ends a warm container in the background, just before it asks for the next.
	entry.MayWait = o.mayWait || r.req.action == policies.ActionWarm
	if o.output != nil {
		payloads[audit.PayloadOutput] = o.output
	}
	if len(o.detail) > 0 {
		payloads[audit.PayloadDetail] = o.detail
	}
	if _, err := gate.append(context.Background(), entry, payloads); err != nil {
		gate.options.Logger.Error("an outcome is not recorded yet", "decision", r.id, "status", status, "error", err)
		return problem.New(http.StatusServiceUnavailable, "outcome_unrecorded",
			"the work was done, but its outcome is withheld because the audit log cannot be written; it will be in the log once that is fixed").Under(g.decision)
	}
	return nil
}

// finishWith records the outcome of work that has no program result, and returns err as a problem.
func (g *Grant) finishWith(err error, o outcome) error {
	if err == nil {
		return g.finish(statusDone, o)
	}
	if endedBySuspension(g.live) {
		err = Suspended().Because(context.Canceled)
	}
	// A program or a sandbox that ends here never began, whatever the reason, so a retry may run it.
	p, status := g.gate.problemFor(err).Under(g.decision), audit.StatusNotStarted
	if r := g.eval; r.req.transfer != nil || r.req.connection != nil || r.req.forward != nil ||
		slices.Contains([]string{policies.ActionPull, policies.ActionSnapshot, policies.ActionRenew}, r.req.action) {
		if status = string(runner.StatusFailed); errors.Is(err, context.Canceled) {
			status = string(runner.StatusCancelled)
		}
	}
	o.set("code", p.Code)
	o.set("detail", p.Detail)
	_ = g.finish(status, o) // the first failure is the one to report
	return p
}

// Progress receives the number of bytes of an image that have been fetched. It may be nil.
type Progress func(fetched, total int64)

// Pull has the back end fetch the admitted image.
func (g *Grant) Pull(ctx context.Context, progress Progress) error {
	if err := g.use(policies.ActionPull); err != nil {
		return err
	}
	ctx, cancel := cancelWith(ctx, g.live)
	defer cancel()
	_, err := g.provide(ctx, progress)
	return g.finishWith(err, outcome{})
}

// Traffic is how many bytes a connection carried, from the program's side.
type Traffic struct {
	Sent, Received int64
	// Status is the host's answer to an HTTP request, or 0 if it gave none.
	Status int
}

func (t Traffic) outcome() outcome {
	return outcome{detail: map[string]any{"sent_bytes": t.Sent, "received_bytes": t.Received}}
}

// Connect has relay make the admitted connection and carry its bytes. The
// context ends when the container does.
func (g *Grant) Connect(ctx context.Context, relay func(context.Context, policies.Connection) (Traffic, error)) error {
	if err := g.use(policies.ActionConnect); err != nil {
		return err
	}
	ctx, cancel := cancelWith(ctx, g.eval.req.in.ctx)
	defer cancel()
	traffic, err := relay(ctx, *g.eval.input.Connection)
	o := traffic.outcome()
	if sent := g.eval.input.HTTP; sent != nil {
		o.set("method", sent.Method)
		o.set("path", sent.Path)
		if traffic.Status != 0 {
			o.set("status", traffic.Status)
		}
		if len(sent.Secrets) > 0 {
			o.set("secrets", sent.Secrets)
		}
	}
	if err == nil && g.eval.input.Connection.Opened {
		// The program has its answer. Its next request need not wait for this commit, and can share it.
		o.mayWait = true
		go func() { _ = g.finish(statusDone, o) }() // finish logs its own failure
		return nil
	}
	return g.finishWith(err, o)
}

// cancelWith returns a context that is also cancelled when other is.
func cancelWith(ctx, other context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(other, cancel)
	if other.Err() != nil {
		cancel()
	}
	return ctx, func() { stop(); cancel() }
}
