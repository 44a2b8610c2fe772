package admission

import (
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// EndReason says why a container ended. It is the status of a sandbox's outcome.
type EndReason string

// The reasons for which a container ends.
const (
	EndDeleted EndReason = "deleted"
	EndExpired EndReason = "expired"
	EndIdle    EndReason = "idle"
	EndRevoked EndReason = "revoked"
	EndDied    EndReason = "died"
	EndStopped EndReason = "stopped"
	// The gateway ends a container for these three; see [runner.EndCause].
	EndUnresponsive  = EndReason(runner.EndUnresponsive)
	EndProtocolError = EndReason(runner.EndProtocolError)
	EndEvicted       = EndReason(runner.EndEvicted)
	// EndLost is told by other replicas, which record the outcome as unknown.
	EndLost EndReason = "lost"
)

func (r EndReason) Error() string {
	return map[EndReason]string{
		EndDeleted: "it was deleted", EndExpired: "it reached its ttl", EndIdle: "it lay idle for too long",
		EndRevoked: "its token was revoked or expired", EndDied: "its container died", EndStopped: "the gateway stopped",
		EndLost:          "the replica that ran it was lost",
		EndUnresponsive:  "it stopped answering the gateway, which removed it",
		EndProtocolError: "its supervisor broke the protocol, and the gateway removed it",
		EndEvicted:       "its node was lost, or its network was no longer known to be closed",
	}[r]
}

// fromBackend reports whether the back end ended the container. Its programs' results then say why.
func (r EndReason) fromBackend() bool {
	return r == EndDied || r == EndUnresponsive || r == EndProtocolError || r == EndEvicted
}

// Problem is the answer to a request in a sandbox that has ended.
func (r EndReason) Problem() *problem.Error {
	return problem.New(http.StatusGone, "sandbox_ended", "the sandbox has ended, because %v; create another", r)
}

// Container is a started container. It gives no way in: whatever is done in it
// needs a grant of its own, asked for with [Request.In]. Its fields are read-only.
type Container struct {
	// ID is that of the decision that admitted it.
	ID               string
	Owner            auth.Principal
	Decision         client.Decision
	Spec             runner.Spec
	Created, Expires time.Time

	gate    *Gate
	sandbox runner.Sandbox
	image   *signing.Image
	warm    string
	limits  policies.RequestLimits
	// life ends, with an EndReason as its cause, when the container is to go; removed is closed when it has.
	life    context.Context
	end     context.CancelCauseFunc
	removed chan struct{}

	mu       sync.Mutex
	calls    int
	lastCall time.Time
	// env holds the variables of the create request. It and hidden are dropped when the container is removed.
	env map[string]string
	// hidden holds the values of variables that were given to it or to its programs, to be masked in the log.
	hidden []string
}

func (g *Grant) newContainer(sandbox runner.Sandbox, warm string, lifetime time.Duration) *Container {
	now, r := g.gate.options.Now(), g.ruling
	c := &Container{
		ID: r.id, Owner: r.who, Decision: g.decision, Spec: g.Spec(), Created: now, Expires: now.Add(lifetime),
		gate: g.gate, sandbox: sandbox, image: r.image, warm: warm, limits: r.req.Facts.Limits,
		removed: make(chan struct{}), lastCall: now, env: r.req.Env, hidden: slices.Collect(maps.Values(r.req.Env)),
	}
	c.life, c.end = context.WithCancelCause(g.gate.stopping)
	g.gate.mu.Lock()
	defer g.gate.mu.Unlock()
	g.gate.containers[c] = struct{}{}
	return c
}

func (c *Container) openTunnel(ctx context.Context) error {
	if len(c.Spec.Program.Egress) == 0 {
		return nil
	}
	listener, err := c.sandbox.Listen(ctx)
	if err != nil {
		return err
	}
	context.AfterFunc(c.life, func() { _ = listener.Close() })
	c.gate.work.Go(func() { c.gate.options.Tunnel(c.gate, c, listener) })
	return nil
}

// discard hands the container over to be removed off the request's path.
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

// forget drops a container that runs nothing any more, and its secrets, since a door may keep the value.
func (c *Container) forget() {
	c.mu.Lock()
	c.env, c.hidden = nil, nil
	c.mu.Unlock()
	c.gate.mu.Lock()
	defer c.gate.mu.Unlock()
	delete(c.gate.containers, c)
}

// Create starts a long-lived sandbox, with the request's files in it. Progress may be nil.
func (g *Grant) Create(ctx context.Context, progress func(client.Progress)) (*Container, error) {
	if err := g.use(policies.ActionCreate); err != nil {
		return nil, err
	}
	c, err := g.launch(ctx, milliseconds(g.Spec().Program.Limits.TTLMS), progress)
	if err != nil {
		return nil, g.conclude(err, outcome{})
	}
	if err := g.placeFiles(ctx, c); err != nil {
		c.discard()
		return nil, g.conclude(problem.FromFile(err), outcome{})
	}
	c.Spec.Program.Files = nil
	g.dropRequest()
	go g.keep(c)
	return c, nil
}

// dropRequest frees the request and its policy input, which a sandbox's outcome does not need.
// It works on a copy, because shadow evaluation may still be reading the original.
func (g *Grant) dropRequest() {
	r := *g.ruling
	r.req = Request{Action: r.req.Action, Door: r.req.Door}
	r.env, r.input, r.verdict, r.revision, r.shadow = nil, policies.Input{}, policies.Verdict{}, nil, nil
	g.ruling = &r
}

// keep stays with a sandbox until it ends, then removes it and records why.
func (g *Grant) keep(c *Container) {
	c.end(c.await())
	if err := c.sandbox.Close(); err != nil {
		c.gate.options.Logger.Error("a sandbox was not removed; the sweeper will try again", "decision", c.ID, "error", err)
	}
	c.forget()
	detail := map[string]any{"duration_ms": c.gate.options.Now().Sub(c.Created).Milliseconds(), "warm": c.warm}
	_ = g.finish(string(c.Ended()), outcome{detail: detail}) // finish logs its own failure
	close(c.removed)
}

func (c *Container) await() EndReason {
	ttl, idleLimit := time.NewTimer(c.Expires.Sub(c.Created)), milliseconds(c.Spec.Program.Limits.IdleMS)
	idle := time.NewTimer(idleLimit)
	for {
		select {
		case <-c.life.Done():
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
	if c.life.Err() == nil {
		return ""
	}
	if reason, ok := errors.AsType[EndReason](context.Cause(c.life)); ok {
		return reason
	}
	return EndStopped
}

// Settings are those of the container's image.
func (c *Container) Settings() signing.Settings { return c.image.Settings }

// NotFound is the answer about a sandbox that does not exist or is someone else's; the two look alike.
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

// tokenCheckInterval bounds how long a container outlives its token.
const tokenCheckInterval = 200 * time.Millisecond

// watchTokens ends the containers of tokens that are revoked, by this process or another, or that expire.
func (g *Gate) watchTokens() {
	ticker := time.NewTicker(tokenCheckInterval)
	defer ticker.Stop()
	for {
		select {
		case <-g.stopping.Done():
			return
		case <-ticker.C:
		}
		g.mu.Lock()
		containers := slices.Collect(maps.Keys(g.containers))
		g.mu.Unlock()
		ended := map[string]bool{}
		for _, c := range containers {
			if _, known := ended[c.Owner.Token]; !known {
				ended[c.Owner.Token] = g.tokenEnded(g.stopping, c.Owner)
			}
			if ended[c.Owner.Token] {
				c.end(EndRevoked)
			}
		}
	}
}

// tokenEnded is false when the store cannot say, since nothing new can be admitted then anyway.
func (g *Gate) tokenEnded(ctx context.Context, who auth.Principal) bool {
	if who.Token == "" {
		return false
	}
	err := g.options.Tokens.Live(ctx, who.Token)
	return errors.Is(err, auth.ErrRevoked) || errors.Is(err, auth.ErrExpired) || errors.Is(err, auth.ErrUnknown)
}

func milliseconds(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
