package admission

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// Container is a started container. It gives no way in: whatever is done in it
// needs a grant of its own, asked for with a [Request] that names it. Its fields are read-only.
type Container struct {
	// ID is that of the decision that admitted it.
	ID               string
	Owner            auth.Principal
	Decision         decision.Decision
	Spec             runner.Spec
	Created, Expires time.Time

	gate    *Gate
	sandbox runner.Sandbox
	image   *signing.Image
	warm    string
	limits  policies.RequestLimits
	// ctx is cancelled, with an EndReason as its cause, when the container is to be removed; removed is closed when it has been.
	ctx     context.Context
	end     context.CancelCauseFunc
	removed chan struct{}

	mu       sync.Mutex
	calls    int
	lastCall time.Time
	// env holds the variables of the create request. It and secrets are dropped when the container is removed.
	env map[string]string
	// secrets holds the values of variables that were given to it or to its programs, to be masked in the log.
	secrets []string
}

func (g *Grant) newContainer(sandbox runner.Sandbox, warm string, lifetime time.Duration) *Container {
	now, r := g.gate.options.Now(), g.eval
	c := &Container{
		ID: r.id, Owner: r.who.Principal, Decision: g.decision, Spec: g.Spec(), Created: now, Expires: now.Add(lifetime),
		gate: g.gate, sandbox: sandbox, image: r.image, warm: warm, limits: r.req.Facts.Limits,
		removed: make(chan struct{}), lastCall: now, env: r.req.Env, secrets: slices.Collect(maps.Values(r.req.Env)),
	}
	c.ctx, c.end = context.WithCancelCause(g.gate.stopping)
	g.gate.mu.Lock()
	defer g.gate.mu.Unlock()
	g.gate.containers[c] = struct{}{}
	return c
}

func (c *Container) openTunnel(ctx context.Context) error {
	if len(c.Spec.Program.Egress) == 0 {
		return nil
	}
	if err := c.placeNodeProxy(ctx); err != nil {
		return err
	}
	listener, err := c.sandbox.Listen(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(c.ctx, func() { _ = listener.Close() })
	c.gate.work.Go(func() { c.gate.options.Tunnel(c.gate, c, listener) })
	return nil
}

// discard has the pool remove the container in the background.
func (c *Container) discard() {
	c.end(EndDeleted)
	c.gate.options.Pool.Discard(c.sandbox)
	c.forget()
}

// variables returns the variables of the create request, or nil once the container is removed.
// The caller must not change them.
func (c *Container) variables() map[string]string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.env
}

// forget unregisters a container that has ended, and drops its secrets, since others may keep the pointer.
func (c *Container) forget() {
	c.mu.Lock()
	c.env, c.secrets = nil, nil
	c.mu.Unlock()
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	delete(c.gate.containers, c)
}

// Create starts a long-lived sandbox, with the request's files in it.
func (g *Grant) Create(ctx context.Context) (*Container, error) {
	if err := g.use(policies.ActionCreate); err != nil {
		return nil, err
	}
	c, err := g.launch(ctx, milliseconds(g.Spec().Program.Limits.TTLMS), nil)
	if err != nil {
		return nil, g.finishWith(err, outcome{})
	}
	if err := g.placeFiles(ctx, c); err != nil {
		c.discard()
		return nil, g.finishWith(problem.FromFile(err), outcome{})
	}
	c.Spec.Program.Files = nil
	g.dropRequest()
	go g.supervise(c)
	return c, nil
}

// dropRequest frees the request and its policy input, which a sandbox's outcome does not need.
// It works on a copy, because shadow evaluation may still be reading the original.
func (g *Grant) dropRequest() {
	r := *g.eval
	r.req = Request{action: r.req.action}
	r.env, r.input, r.verdict, r.revision, r.shadow = nil, policies.Input{}, policies.Verdict{}, nil, nil
	g.eval = &r
}

// supervise waits for a sandbox to end, then removes it and records why.
func (g *Grant) supervise(c *Container) {
	c.end(c.waitForEnd())
	if err := c.sandbox.Close(); err != nil {
		c.gate.options.Logger.Error("a sandbox was not removed; the sweeper will try again", "decision", c.ID, "error", err)
	}
	c.forget()
	detail := map[string]any{"duration_ms": c.gate.options.Now().Sub(c.Created).Milliseconds(), "warm": c.warm}
	_ = g.finish(string(c.Ended()), outcome{detail: detail}) // finish logs its own failure
	close(c.removed)
}

func (c *Container) waitForEnd() EndReason {
	ttl, idleLimit := time.NewTimer(c.Expires.Sub(c.Created)), milliseconds(c.Spec.Program.Limits.IdleMS)
	idle := time.NewTimer(idleLimit)
	if idleLimit >= c.Expires.Sub(c.Created) {
		idle.Stop() // both timers would fire at once, and the reason would be left to chance
	}
	for {
		select {
		case <-c.ctx.Done():
			return c.Ended()
		case <-c.sandbox.Done():
			return EndReason(c.sandbox.EndCause())
		case <-ttl.C:
			return EndExpired
		case <-idle.C:
			left := idleLimit - c.idleFor()
			if left <= 0 {
				return EndIdle
			}
			idle.Reset(left)
		}
	}
}

func (c *Container) addCalls(n int) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.calls += n
	c.lastCall = c.gate.options.Now()
}

func (c *Container) idleFor() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.calls > 0 {
		return 0
	}
	return c.gate.options.Now().Sub(c.lastCall)
}

// Delete ends a long-lived sandbox, and returns when it is gone and that is recorded.
func (c *Container) Delete() {
	c.end(EndDeleted)
	<-c.removed
}

// Removed is closed when a long-lived sandbox is gone, for whatever reason.
func (c *Container) Removed() <-chan struct{} { return c.removed }

// Ended says why the container ended, or "" while it runs.
func (c *Container) Ended() EndReason {
	if c.ctx.Err() == nil {
		return ""
	}
	if reason, ok := errors.AsType[EndReason](context.Cause(c.ctx)); ok {
		return reason
	}
	return EndStopped
}

// Settings are those of the container's image.
func (c *Container) Settings() signing.Settings { return c.image.Settings }

// NotFound is the response about a sandbox that does not exist or is someone else's; the two look alike.
func NotFound() *problem.Error {
	return problem.New(http.StatusNotFound, "sandbox_not_found", "you have no sandbox with that id")
}

func (c *Container) usableBy(who auth.Principal) error {
	if who.Name != c.Owner.Name {
		return NotFound()
	}
	if reason := c.Ended(); reason != "" {
		return reason.Problem()
	}
	return nil
}

func milliseconds(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
