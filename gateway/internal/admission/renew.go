package admission

import (
	"cmp"
	"context"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// SandboxOptions are settings of a new sandbox that last through each resume.
type SandboxOptions struct {
	// Template is the name by which its door knows the image and the profile.
	Template string `json:"template,omitempty"`
	// Home is [policies.Request.Home], and the HOME of its programs.
	Home string `json:"home,omitempty"`
	// Renewable lets a renewal take it past its first ttl.
	Renewable bool `json:"renewable,omitempty"`
	// PauseAtExpiry has it paused when its ttl ends, if its disk is kept and it can be renewed.
	PauseAtExpiry bool `json:"pause_at_expiry,omitempty"`
	// AutoResume says that its owner expects any call to resume it from a pause.
	AutoResume bool `json:"auto_resume,omitempty"`
}

// With gives a create its options.
func (r Request) With(options SandboxOptions) Request {
	r.options, r.Facts.Home = options, options.Home
	return r
}

// setMaxTTL shows policy how long a renewable container may come to live, since its back end is told so at the start.
func (g *Gate) setMaxTTL(ctx context.Context, r *evaluation) error {
	if !r.req.options.Renewable {
		return nil
	}
	allowance, err := g.Allowance(ctx, r.who.Principal)
	r.req.Facts.MaxTTLMS = allowance.Ceilings.TTLMS
	return err
}

func (g *Grant) longestLifetime(lifetime time.Duration) time.Duration {
	return max(lifetime, milliseconds(g.eval.req.Facts.MaxTTLMS))
}

// NewRenew asks for a sandbox to have another ttl, which counts from its creation.
func NewRenew(in *Container, ttlMS int64) Request {
	r := Request{action: policies.ActionRenew, in: in}
	r.Facts.Limits.TTLMS = &ttlMS
	return r
}

// Renew asks for the sandbox to expire after that much more time, which may be less than it has.
func (c *Container) Renew(ctx context.Context, who Caller, left time.Duration) error {
	return c.renewTo(ctx, who, c.ttlUntil(c.gate.options.Now().Add(left)))
}

// RenewWithin is [Container.Renew], but asks for no more than the sandbox can have.
func (c *Container) RenewWithin(ctx context.Context, who Caller, left time.Duration) error {
	longest, err := c.longestTTL(ctx, who)
	if ttl := min(c.ttlUntil(c.gate.options.Now().Add(left)), longest); err == nil && ttl != c.ttl() {
		err = c.renewTo(ctx, who, ttl)
	}
	return err
}

func (c *Container) renewTo(ctx context.Context, who Caller, ttl time.Duration) error {
	grant, err := c.gate.Require(ctx, who, NewRenew(c, ttl.Milliseconds()))
	if err != nil {
		return err
	}
	if err := grant.use(policies.ActionRenew); err != nil {
		return err
	}
	if err := c.setTTL(milliseconds(grant.Spec().Program.Limits.TTLMS)); err != nil {
		return grant.finishWith(err, outcome{})
	}
	return grant.finishWith(nil, outcome{detail: map[string]any{"expires": c.Expiry().UTC()}})
}

// ttl is the sandbox's whole lifetime, with its renewals, and without the time for which its owner was suspended.
func (c *Container) ttl() time.Duration {
	if d := c.Disk; d != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		return d.Expires.Sub(d.Created) + d.renewal.Added
	}
	return c.Expiry().Sub(c.Created)
}

// ttlUntil is the ttl with which the sandbox would expire at that time.
func (c *Container) ttlUntil(expiry time.Time) time.Duration {
	c.renewing.Lock()
	defer c.renewing.Unlock()
	return max(c.ttl()+expiry.Sub(c.Expiry()), time.Millisecond).Truncate(time.Millisecond)
}

func (c *Container) longestTTL(ctx context.Context, who Caller) (time.Duration, error) {
	allowance, err := c.gate.Allowance(ctx, who.Principal)
	return min(milliseconds(allowance.Ceilings.TTLMS), c.ttlUntil(c.deadline)), err
}

func (c *Container) setTTL(ttl time.Duration) error {
	c.renewing.Lock()
	defer c.renewing.Unlock()
	if err := c.usableBy(c.Owner); err != nil {
		return err
	}
	change := ttl - c.ttl()
	if c.Expiry().Add(change).After(c.deadline) {
		return problem.New(http.StatusBadRequest, "ttl_fixed",
			"the sandbox's container was started to last until %s at most; ask for less, or create another sandbox", c.deadline.UTC().Format(time.RFC3339))
	}
	if c.Disk != nil {
		if err := c.Disk.changeRenewal(func(r *diskRenewal) { r.Added += change }); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.renewed, c.limits.TTLMS = c.renewed+change, new(ttl.Milliseconds())
	select {
	case c.renewals <- struct{}{}:
	default:
	}
	return nil
}

func (c *Container) requestLimits() policies.RequestLimits {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.limits
}

// expire ends a container whose ttl has run out, unless a renewal has come first.
func (c *Container) expire(creator Caller) {
	if c.Disk != nil && c.Options.PauseAtExpiry && len(c.renewals) == 0 {
		if creator.IdempotencyKey = nil; c.keepLongest(c.ctx, creator) {
			_ = c.Disk.setPaused(true) // at worst a later gateway shows it as stopped
			c.end(EndPaused)
		}
	}
	reason := EndExpired
	if c.Disk != nil && c.gate.isSuspended(c.Owner.Name) {
		reason = EndPrincipalSuspended // the next round would have been too late for the disk
	}
	c.renewing.Lock()
	defer c.renewing.Unlock()
	if len(c.renewals) == 0 {
		c.end(reason)
	}
}

// keepLongest asks for the longest ttl that the sandbox can have. It reports whether that has put its expiry off.
func (c *Container) keepLongest(ctx context.Context, who Caller) bool {
	longest, err := c.longestTTL(ctx, who)
	return err == nil && longest > c.ttl() && c.renewTo(ctx, who, longest) == nil
}

// Pause ends the container, and keeps its disk: for the longest ttl if policy allows that, and else for the one that it has.
func (c *Container) Pause(ctx context.Context, who Caller) error {
	if err := cmp.Or(c.usableBy(who.Principal), c.requireDisk()); err != nil {
		return err
	}
	c.keepLongest(ctx, who)
	if err := cmp.Or(ctx.Err(), c.usableBy(who.Principal)); err != nil {
		return err
	}
	if err := c.Disk.setPaused(true); err != nil {
		return err
	}
	c.end(EndPaused)
	<-c.removed
	return nil
}

// diskRenewal is what renewals and pauses have made of a disk's life.
type diskRenewal struct {
	Added  time.Duration `json:"added_ns,omitzero"`
	Paused bool          `json:"paused,omitzero"`
}

func (d *Disk) setPaused(paused bool) error {
	d.mu.Lock()
	same := d.renewal.Paused == paused
	d.mu.Unlock()
	if same {
		return nil
	}
	return d.changeRenewal(func(r *diskRenewal) { r.Paused = paused })
}

// changeRenewal stores a change before it takes effect, so a crash never undoes one that a caller was told of.
func (d *Disk) changeRenewal(change func(*diskRenewal)) error {
	if err := d.update(func(record *diskRecord) { change(&record.Renewal) }); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	change(&d.renewal)
	return nil
}
