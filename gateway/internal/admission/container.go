package admission

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/authority"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// Container is a started container. It gives no way in: whatever is done in it
// needs a grant of its own, asked for with a [Request] that names it. Its fields are read-only.
type Container struct {
	// ID is that of the decision that admitted it, or for one that resumed a disk the first one's. So are Created and Expires.
	ID               string
	Owner            auth.Principal
	Decision         decision.Decision
	Spec             runner.Spec
	Created, Expires time.Time
	Options          SandboxOptions
	// Disk is nil unless the back end keeps the container's disk.
	Disk *Disk
	// Placeholders has the placeholder of each of its secrets, by the secret's name.
	Placeholders map[string]string
	// Opened holds the host:port pairs, among its egress, whose TLS was to be opened when it started.
	Opened []string

	secretVariables map[string]secretVariable
	// sentLimit is egress.sent as it was at the start.
	sentLimit config.Size

	gate     *Gate
	sandbox  runner.Sandbox
	image    *signing.Image
	settings signing.Settings
	warm     string
	// deadline is the latest that a renewal can make it expire, and renewals tells of each.
	deadline time.Time
	maxTTLMS int64
	renewals chan struct{}
	// renewing is held to change its expiry, and to act on it.
	renewing sync.Mutex
	// ctx is cancelled, with an EndReason as its cause, when the container is to be removed; removed is closed when it has been.
	ctx     context.Context
	end     context.CancelCauseFunc
	removed chan struct{}
	meter   meter
	// authority is set before the container's proxy starts, and never changes.
	authority *authority.Authority

	mu       sync.Mutex
	calls    int
	lastCall time.Time
	limits   policies.RequestLimits
	// renewed is what renewals have added to the ttl of one that has no kept disk.
	renewed time.Duration
	// env holds the variables of the create request. It and secrets are dropped when the container is removed.
	env map[string]string
	// secrets holds the values of variables that were given to it or to its programs, to be masked in the log.
	secrets []string
}

func (g *Grant) newContainer(sandbox runner.Sandbox, warm string, lifetime time.Duration, disk *Disk) *Container {
	now, r := g.gate.options.Now(), g.eval
	c := &Container{
		ID: r.id, Owner: r.who.Principal, Decision: g.decision, Spec: g.Spec(), Created: now, Expires: now.Add(lifetime),
		gate: g.gate, sandbox: sandbox, image: r.image, settings: r.image.Settings, warm: warm, limits: r.req.Facts.Limits,
		removed: make(chan struct{}), lastCall: now, env: r.req.Env, secrets: slices.Collect(maps.Values(r.req.Env)),
		Options: r.req.options, maxTTLMS: r.req.Facts.MaxTTLMS, renewals: make(chan struct{}, 1),
	}
	if disk != nil {
		c.Disk, c.ID, c.Created, c.Expires = disk, disk.ID, disk.Created, disk.Expiry()
	}
	c.deadline = c.Expires.Add(g.longestLifetime(lifetime) - lifetime)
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
	if err := c.trustAuthority(ctx); err != nil {
		return err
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

// abort removes a container that its caller never got. A disk is free only once its container is gone.
func (g *Grant) abort(c *Container) {
	if c.Disk != nil {
		_ = c.sandbox.Close() // the pool tries again
	}
	c.discard()
	g.giveBackDisk(c.Disk)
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
	err = g.placeFiles(ctx, c)
	if c.Spec.Program.Files = nil; err != nil {
		err = problem.FromFile(err)
	} else if c.Disk != nil {
		err = g.keepDisk(c)
	}
	if err != nil {
		g.abort(c)
		return nil, g.finishWith(err, outcome{})
	}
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
	r.budgets.revision, r.budgets.shadow = nil, nil
	g.eval = &r
}

// supervise waits for a sandbox to end, then removes it and records why.
func (g *Grant) supervise(c *Container) {
	c.end(c.waitForEnd(g.eval.who))
	c.countCPU(lastReadingTimeout, true)
	if err := c.sandbox.Close(); err != nil {
		c.gate.options.Logger.Error("a sandbox was not removed; the sweeper will try again", "decision", c.ID, "error", err)
	}
	o := outcome{detail: map[string]any{"duration_ms": c.gate.options.Now().Sub(g.eval.at).Milliseconds(), "warm": c.warm}}
	secrets := c.remember(nil)
	c.forget()
	switch reason := c.Ended(); {
	case c.Disk == nil:
	case reason.removesDisk() || c.gate.options.Disks == nil:
		g.claim.releaseCapacity() // reading the disk may take a while
		if err := g.recordLastChanges(c.Disk, secrets, &o, audit.PreviewBytes); err != nil {
			c.gate.options.Logger.Error("the changes on a sandbox's disk were not all recorded", "decision", g.eval.id, "error", err)
		}
		c.Disk.destroy(reason)
	default:
		o.set("disk_kept", true)
		c.Disk.release()
	}
	_ = g.finish(string(c.Ended()), o) // finish logs its own failure
	close(c.removed)
}

func (c *Container) waitForEnd(creator Caller) EndReason {
	now, expiry := c.gate.options.Now(), c.Expires
	ttl, idleLimit := time.NewTimer(expiry.Sub(now)), milliseconds(c.Spec.Program.Limits.IdleMS)
	idle := time.NewTimer(idleLimit)
	if idleLimit >= c.deadline.Sub(now) {
		idle.Stop() // both timers would fire at once, and the reason would be left to chance
	}
	for {
		select {
		case <-c.ctx.Done():
			return c.Ended()
		case <-c.sandbox.Done():
			return EndReason(c.sandbox.EndCause())
		case <-c.renewals:
			expiry = c.Expiry()
			ttl.Reset(expiry.Sub(c.gate.options.Now()))
		case <-ttl.C:
			c.expire(creator)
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

// Delete ends a long-lived sandbox, and returns when it and its disk are gone and that is recorded.
func (c *Container) Delete() { c.delete(EndDeleted) }

func (c *Container) delete(reason EndReason) {
	c.end(reason)
	if <-c.removed; c.Disk != nil {
		c.Disk.delete(reason)
	}
}

// Release is [Container.Delete], but leaves a kept disk.
func (c *Container) Release() {
	if c.Disk == nil {
		c.Delete()
		return
	}
	c.end(EndSuspended)
	<-c.removed
}

// Suspended reports whether the container has ended and its disk is kept, for [Request.Resuming].
func (c *Container) Suspended() bool {
	reason := c.Ended()
	return reason != "" && !reason.removesDisk() && c.Disk != nil && c.Disk.Ended() == "" && c.gate.options.Disks != nil
}

// Dead reports whether the container has ended. It also waits for the end of one whose guest has just gone.
func (c *Container) Dead() bool {
	if c.Ended() == "" {
		select {
		case <-c.sandbox.Done():
			<-c.ctx.Done()
		default:
		}
	}
	return c.Ended() != ""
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
func (c *Container) Settings() signing.Settings { return c.settings }

// NotFound is the response about a sandbox that does not exist or is someone else's; the two look alike.
func NotFound() *problem.Error {
	return problem.New(http.StatusNotFound, "sandbox_not_found", "you have no sandbox with that id")
}

func (c *Container) usableBy(who auth.Principal) error {
	if who.Name != c.Owner.Name {
		return NotFound()
	}
	switch reason := c.Ended(); {
	case c.Suspended():
		return problem.New(http.StatusConflict, "sandbox_suspended", "the sandbox's container has just ended, because %v; its files are kept, and the next call resumes it", reason).Retry(1)
	case reason != "" && c.Disk != nil:
		return cmp.Or(c.Disk.Ended(), reason).Problem()
	case reason != "":
		return reason.Problem()
	}
	return nil
}

func milliseconds(n int64) time.Duration { return time.Duration(n) * time.Millisecond }
