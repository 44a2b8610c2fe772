package admission

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// ruling is one request on its way through the gate.
type ruling struct {
	id  string
	who auth.Principal
	req Request
	// image is nil unless it verified.
	image *signing.Image
	// env has the value of every variable that input names.
	env map[string]string

	at               time.Time
	input            policies.Input
	verdict          policies.Verdict
	revision, shadow *policies.Revision
	recorded         audit.Leaf
}

// executes reports whether something will be done on the strength of this ruling.
func (r *ruling) executes() bool { return r.verdict.Allow && !r.req.DryRun }

// startsContainer reports whether the request, if allowed, takes up quota and memory.
func (r *ruling) startsContainer() bool {
	return !r.req.DryRun && (r.req.Action == policies.ActionRun || r.req.Action == policies.ActionCreate)
}

func principal(who auth.Principal) policies.Principal {
	return policies.Principal{Name: who.Name, Role: who.Role, Labels: who.Labels}
}

// prepare verifies the image and gathers all of the policy input that does not change by the moment.
func (g *Gate) prepare(ctx context.Context, who auth.Principal, req Request) (*ruling, error) {
	r := &ruling{id: ledger.NewID(), who: who, req: req}
	r.input = policies.Input{
		Version: policies.InputVersion, Action: req.Action, Door: req.Door, Principal: principal(who),
		Host: g.options.Host(), Transfer: req.Transfer, Connection: req.Connection,
	}
	ref := req.Facts.Image
	if req.In != nil {
		ref = req.In.image.Pinned()
		r.inherit(req.In)
	}
	if err := g.verify(ctx, r, ref); err != nil {
		return nil, err
	}
	if req.FromImage != nil && r.image != nil {
		if err := req.FromImage(&r.req.Request, r.image.Settings); err != nil {
			return nil, err
		}
	}
	r.env = r.environment()
	r.input.Request, r.input.Command = r.req.Facts, r.req.Command
	if len(r.req.Facts.Program.Args) > 0 {
		r.input.Command = r.req.Command.WithEnv(r.env, r.imageEnvironment())
	}
	r.input.Request.Program.Env = slices.Sorted(maps.Keys(r.env))
	return r, nil
}

// inherit carries what was fixed at a container's creation into a request made in it.
func (r *ruling) inherit(c *Container) {
	r.input.Sandbox = &policies.Sandbox{ID: c.ID, Profile: c.Decision.Profile}
	r.input.Spec.Container = c.Spec.Container
	r.req.Facts.Program.Egress = c.Spec.Program.Egress
	limits, fixed := &r.req.Facts.Limits, c.limits
	limits.CPUTimeMS = cmp.Or(limits.CPUTimeMS, fixed.CPUTimeMS)
	limits.TimeoutMS = cmp.Or(limits.TimeoutMS, fixed.TimeoutMS)
	limits.OpenFiles = cmp.Or(limits.OpenFiles, fixed.OpenFiles)
	limits.TTLMS = fixed.TTLMS
}

// verify fills in the image's facts. An image that does not verify is not an error: policy denies it, on the record.
// A registry that cannot be reached is one, since it says nothing about the image.
func (g *Gate) verify(ctx context.Context, r *ruling, ref string) error {
	defer g.options.Metrics.Stage(metrics.StageVerify, time.Now())
	image, err := g.verifyImage(ctx, ref)
	if err == nil {
		r.image, r.input.Image = image, ImageFacts(image)
		return nil
	}
	refusal, ok := errors.AsType[*signing.Error](err)
	if !ok || ctx.Err() != nil {
		return cmp.Or(ctx.Err(), err)
	}
	if cause := errors.Unwrap(refusal); cause != nil {
		g.options.Logger.Warn("image not verified", "decision", r.id, "error", cause)
	}
	r.input.Image = policies.Image{Repository: refusal.Repository, Manifest: refusal.Manifest, Problem: refusal.Error()}
	return nil
}

// verifyImage gives a [*signing.Error] for an image that does not verify, and a 503 when its registry is unavailable.
func (g *Gate) verifyImage(ctx context.Context, ref string) (*signing.Image, error) {
	image, err := g.options.Images.Verify(ctx, ref)
	if failure, ok := errors.AsType[*signing.Error](err); ok && failure.Kind == signing.Unreachable {
		// The cause leaves the signing.Error out, so that no caller takes this for a refusal.
		unavailable := problem.New(http.StatusServiceUnavailable, "image_unavailable", "%v", failure).Retry(5).Because(failure.Unwrap())
		return nil, cmp.Or[error](ctx.Err(), unavailable)
	}
	return image, err
}

// ImageFacts is what policy is told about a verified image.
func ImageFacts(image *signing.Image) policies.Image {
	facts := policies.Image{
		Repository: image.Repository, Index: image.Index, Manifest: image.Manifest, Config: image.Config,
		Verified: true, Volumes: image.Settings.Volumes, UnreadAttestations: image.UnreadAttestations,
	}
	for _, signer := range image.Signers {
		facts.Signers = append(facts.Signers, policies.Signer(signer))
	}
	for _, a := range image.Attestations {
		facts.Attestations = append(facts.Attestations, policies.Attestation{
			PredicateType: a.PredicateType, Predicate: a.Predicate, Signer: policies.Signer(a.Signer), Time: a.Time,
			PredicateSHA256: a.PredicateSHA256, PredicateBytes: a.PredicateBytes, Unread: a.Unread,
		})
	}
	return facts
}

// environment layers the gateway's defaults, the image's variables, the sandbox's and the request's.
func (r *ruling) environment() map[string]string {
	env := map[string]string{
		"PATH": policies.DefaultPath,
		"HOME": policies.DefaultHome,
		"LANG": "C.UTF-8",
		// Buffered output would be lost when a limit kills the program.
		"PYTHONUNBUFFERED":        "1",
		"PYTHONDONTWRITEBYTECODE": "1",
	}
	if r.req.Facts.Program.TTY {
		env["TERM"] = "xterm"
	}
	maps.Copy(env, r.imageEnvironment())
	if len(r.req.Facts.Program.Egress) > 0 {
		for _, name := range []string{"HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy"} {
			env[name] = "http://" + runner.ProxyAddress
		}
		env["NO_PROXY"], env["no_proxy"] = "localhost,127.0.0.1,::1", "localhost,127.0.0.1,::1"
	}
	if r.req.In != nil {
		maps.Copy(env, r.req.In.variables())
	}
	maps.Copy(env, r.req.Env)
	return env
}

func (r *ruling) imageEnvironment() map[string]string {
	env := map[string]string{}
	if r.image != nil {
		for _, pair := range r.image.Settings.Env {
			if name, value, ok := strings.Cut(pair, "="); ok && name != "" {
				env[name] = value
			}
		}
	}
	return env
}

// decide evaluates policy and, for an allow, reserves what the container needs.
// It returns false if the gateway has no room yet.
func (g *Gate) decide(ctx context.Context, r *ruling, claim *claim) (settled bool, err error) {
	var overloaded error
	err = claim.account.withUsage(ctx, r.startsContainer(), func(elsewhere policies.Usage) {
		r.at = g.options.Now().UTC()
		r.input.Time = r.at.Format(time.RFC3339Nano)
		here := claim.othersUsage()
		r.input.Usage = policies.Usage{Containers: here.Containers + elsewhere.Containers, MemoryBytes: here.MemoryBytes + elsewhere.MemoryBytes}
		if overloaded = g.evaluate(ctx, r); overloaded != nil {
			return
		}
		container := r.input.Spec.Container
		settled = !r.startsContainer() || !r.verdict.Allow || claim.reserve(container.Limits.MemoryBytes+container.Overhead.MemoryBytes)
	})
	return settled, cmp.Or(err, overloaded)
}

// evaluate sets the verdict. It fails only when the gateway is too busy to reach one: a policy that fails denies.
func (g *Gate) evaluate(ctx context.Context, r *ruling) error {
	defer g.options.Metrics.Stage(metrics.StagePolicy, time.Now())
	r.revision, r.shadow = g.options.Policy()
	var err error
	// Evaluation has its own time-out. A caller who leaves must not look like a broken policy.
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
	return nil
}
