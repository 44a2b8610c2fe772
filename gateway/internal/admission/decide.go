package admission

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// evaluation is the state of one request on its way through the gate.
type evaluation struct {
	id  string
	who Caller
	req Request
	// image is nil unless it verified.
	image *signing.Image
	// env has the value of every variable that input names.
	env map[string]string
	// secretVariables are those of env that will hold a placeholder. Here they are empty.
	secretVariables map[string]secretVariable
	// opened holds the host:port pairs, among the egress, whose TLS is opened.
	opened []string

	at               time.Time
	input            policies.Input
	verdict          policies.Verdict
	revision, shadow *policies.Revision
	recorded         audit.Leaf
	// budgets are the caller's, and runCharges is what the decision adds to them if it starts a program.
	budgets    budgets
	runCharges []ledger.Charge

	// approval is the one that the request waits for or uses, and uploaded has a put's files for its approver.
	approval *client.Approval
	uploaded []runner.Collected
	// changes commit with the decision.
	changes []ledger.Change
}

// executes reports whether the request gets a grant.
func (r *evaluation) executes() bool { return r.verdict.Allow && !r.req.dryRun }

// startsContainer reports whether the request, if allowed, takes up quota and memory.
func (r *evaluation) startsContainer() bool {
	return !r.req.dryRun && (r.req.action == policies.ActionRun || r.req.action == policies.ActionCreate)
}

func principal(who auth.Principal) policies.Principal {
	return policies.Principal{Name: who.Name, Role: who.Role, Labels: who.Labels}
}

// prepare verifies the image and builds the policy input, except for the time and the usage.
func (g *Gate) prepare(ctx context.Context, who Caller, req Request) (*evaluation, error) {
	tags, err := allTags(who, req)
	if err != nil {
		return nil, err
	}
	who.Tags = tags
	r := &evaluation{id: ledger.NewID(), who: who, req: req}
	r.input = policies.Input{
		Version: policies.InputVersion, Action: req.action, Door: who.Door, Principal: principal(who.Principal), Tags: tags,
		Host: g.options.Host(), Transfer: req.transfer, Connection: req.connection, HTTP: req.http, Forward: req.forward,
	}
	if err := g.setMaxTTL(ctx, r); err != nil {
		return nil, err
	}
	ref := req.Facts.Image
	switch {
	case req.in != nil:
		ref = req.in.image.Pinned()
		r.inherit(req.in)
	case req.resumes != nil:
		r.input.Resume, r.input.Snapshot = &policies.Sandbox{ID: req.resumes.ID, Profile: req.Facts.Profile}, req.resumes.Disk.Snapshot
		r.req.Facts.Limits.TTLMS = new(max(req.resumes.Expiry().Sub(g.options.Now()).Milliseconds(), 1))
	case req.snapshot != nil:
		r.input.Snapshot = req.snapshot.Snapshot
	}
	if err := g.verify(ctx, r, ref); err != nil {
		return nil, err
	}
	if req.fromImage != nil && r.image != nil {
		if err := req.fromImage(&r.req.Parsed, r.image.Settings); err != nil {
			return nil, err
		}
	}
	if err := r.addSecrets(g.Settings()); err != nil {
		return nil, err
	}
	if err := g.findOpened(ctx, r); err != nil {
		return nil, err
	}
	r.env = r.environment()
	r.input.Request, r.input.Command = r.req.Facts, r.req.Command
	if len(r.req.Facts.Program.Args) > 0 {
		r.input.Command = r.req.Command.WithEnv(r.env, r.imageEnvironment())
	}
	r.input.Request.GatewayCode = who.GatewayCode
	r.input.Request.Program.Env = slices.Sorted(maps.Keys(r.env))
	return r, nil
}

// inherit copies what was fixed at a container's creation into a request made in it.
func (r *evaluation) inherit(c *Container) {
	r.input.Sandbox = &policies.Sandbox{ID: c.ID, Profile: c.Decision.Profile}
	r.input.Spec.Container = c.Spec.Container
	if c.Disk != nil {
		r.input.Snapshot = c.Disk.Snapshot
	}
	facts, program := &r.req.Facts, c.Spec.Program
	facts.Program.Egress, facts.Program.Ports, facts.DefaultUser = program.Egress, program.Ports, program.User
	limits, fixed := &facts.Limits, c.requestLimits()
	facts.MaxTTLMS = c.maxTTLMS
	if !facts.Background {
		limits.CPUTimeMS = cmp.Or(limits.CPUTimeMS, fixed.CPUTimeMS)
		limits.TimeoutMS = cmp.Or(limits.TimeoutMS, fixed.TimeoutMS)
	}
	limits.OpenFiles = cmp.Or(limits.OpenFiles, fixed.OpenFiles)
	limits.TTLMS = cmp.Or(limits.TTLMS, fixed.TTLMS) // a snapshot has its own
}

// decide evaluates policy and, for an allow, reserves what the container needs.
// It returns false if the gateway has no capacity yet.
func (g *Gate) decide(ctx context.Context, r *evaluation, claim *claim) (settled bool, err error) {
	for {
		if err := g.readSpending(ctx, r); err != nil {
			return false, err
		}
		// A revision that was loaded meanwhile may have other budgets.
		if settled, err = g.decideOnUsage(ctx, r, claim); err != nil || r.revision == r.budgets.revision {
			return settled, err
		}
	}
}

func (g *Gate) decideOnUsage(ctx context.Context, r *evaluation, claim *claim) (settled bool, err error) {
	// This can take long, so it comes before the principal's usage is locked.
	active, shadow := g.options.Policy()
	if err := g.readContent(ctx, r, active, shadow); err != nil {
		return false, err
	}
	var overloaded error
	err = claim.account.withUsage(ctx, r.startsContainer(), func(elsewhere store.Usage) {
		r.at = g.options.Now().UTC()
		r.input.Time = r.at.Format(time.RFC3339Nano)
		here := claim.othersUsage()
		r.input.Usage.Containers, r.input.Usage.MemoryBytes = here.Containers+elsewhere.Containers, here.MemoryBytes+elsewhere.MemoryBytes
		if overloaded = g.evaluate(ctx, r); overloaded != nil {
			return
		}
		if settled = !r.startsContainer() || !r.verdict.Allow; !settled {
			container := r.input.Spec.Container
			claim.refusal = claim.reserveDisk(r)
			settled = claim.refusal == nil && claim.reserve(container.Limits.MemoryBytes+container.Overhead.MemoryBytes)
		}
	})
	return settled, cmp.Or(err, overloaded)
}

// evaluate sets the verdict. It fails only when the gateway is too busy to reach one: a policy that fails denies.
func (g *Gate) evaluate(ctx context.Context, r *evaluation) error {
	defer g.options.Metrics.Stage(metrics.StagePolicy, time.Now())
	r.revision, r.shadow = g.options.Policy()
	err := g.readContent(ctx, r, r.revision, r.shadow) // the policy may be a new one
	if err != nil {
		return err
	}
	// Evaluation has its own timeout. A caller's disconnect must not look like a broken policy.
	if r.verdict, err = r.revision.Evaluate(context.WithoutCancel(ctx), &r.input); errors.Is(err, policies.ErrOverloaded) {
		return errOverloaded().Because(err)
	} else if err != nil {
		g.options.Logger.Error("policy failed, so the request is denied", "decision", r.id, "error", err)
	}
	if r.verdict.Allow && (err != nil || r.image == nil) {
		// The built-in pack never does this; a bundle made by other means could.
		r.verdict.Allow = false
		r.verdict.Violations = append(r.verdict.Violations, policies.Violation{
			Rule: "image.verified", Field: "/image", Message: cmp.Or(r.input.Image.Problem, "policy failed"),
		})
	}
	r.completeEnvironment()
	return nil
}
