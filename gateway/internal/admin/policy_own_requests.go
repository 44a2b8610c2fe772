package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin/doctor"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/core"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/signing"
)

// imageCheckTimeout bounds how long "policy check" waits for an engine or a registry, for each image.
const imageCheckTimeout = 10 * time.Second

// ownRequests decides the requests that the gateway makes itself, and keeps a warning about each that would not run.
type ownRequests struct {
	*Admin
	revision *policies.Revision
	now      time.Time
	// images has each image that was looked at, and assumed says that one of them could not be verified from here.
	images   map[string]*signing.Image
	assumed  bool
	warnings []string
}

// checkOwnRequests warns if a revision would stop the warm pool or the doctor.
func (a *Admin) checkOwnRequests(ctx context.Context, revision *policies.Revision, now time.Time) ([]string, error) {
	o := &ownRequests{Admin: a, revision: revision, now: now, images: map[string]*signing.Image{}}
	err := cmp.Or(o.checkPools(ctx), o.checkDoctor(ctx))
	return o.warnings, err
}

func (o *ownRequests) checkPools(ctx context.Context) error {
	for i, entry := range append([]config.Pool{{Size: o.Config.Pool}}, o.Config.Pools...) {
		name := "pool"
		if i > 0 {
			name = config.PoolName(i - 1)
		}
		if entry.Size == 0 {
			continue
		}
		example, err := core.WarmExample(o.Parser(), entry)
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
		e, err := o.decide(ctx, admission.PoolCaller(), admission.NewWarm(example))
		if err != nil {
			return err
		}
		o.warn(e, fmt.Sprintf("the warm pool (%s in config.yaml) would stay empty", name))
	}
	return nil
}

// checkDoctor takes the first tier that is strong enough, since it does not ask the engine which tiers it has.
func (o *ownRequests) checkDoctor(ctx context.Context) error {
	prober := doctor.Prober{Caller: doctor.Caller()}
	if image, err := o.SandboxImage(); err == nil {
		prober.Image = image.Pinned()
	}
	allowed, err := allowanceOf(ctx, o.revision, prober.Caller)
	if err != nil {
		return err
	}
tiers:
	for _, tier := range append([]string{o.Config.Isolation.Default}, o.AssumedFacts().Tiers...) {
		for _, body := range prober.Runs(tier, allowed) {
			_, e, err := o.decideBody(ctx, prober.Caller, policies.ActionRun, body, nil)
			switch {
			case err != nil:
				return err
			case slices.Contains(e.Verdict.Rules(), "isolation.least_tier"):
				continue tiers
			case o.warn(e, `"sallyport doctor" would fail`):
				return nil
			}
		}
		return o.checkDoctorsWorkspace(ctx, prober, tier)
	}
	return nil
}

func (o *ownRequests) checkDoctorsWorkspace(ctx context.Context, prober doctor.Prober, tier string) error {
	const effect = `"sallyport doctor" would not test workspaces`
	prober.Caller.Labels = doctor.WorkspaceLabels()
	allowed, err := allowanceOf(ctx, o.revision, prober.Caller)
	if err != nil {
		return err
	}
	body, execs := prober.WorkspaceRequests(tier, allowed)
	create, e, err := o.decideBody(ctx, prober.Caller, policies.ActionCreate, body, nil)
	// These two say that the site has no workspaces to test.
	unused := slices.ContainsFunc(e.Verdict.Rules(), func(id string) bool { return id == "isolation.enforced" || id == "limits.profile" })
	if err != nil || unused || o.warn(e, effect) {
		return err
	}
	sandbox := admission.AssumeContainer(prober.Caller.Principal, create, e.Input, o.Live())
	for _, body := range execs {
		if _, e, err = o.decideBody(ctx, prober.Caller, policies.ActionExec, body, sandbox); err != nil || o.warn(e, effect) {
			break
		}
	}
	return err
}

func (o *ownRequests) decideBody(ctx context.Context, who admission.Caller, action string, body client.Request, in *admission.Container) (admission.Request, Evaluation, error) {
	req, err := o.bodyRequest(action, body, in)
	if err != nil {
		return req, Evaluation{}, err
	}
	e, err := o.decide(ctx, who, req)
	return req, e, err
}

func (o *ownRequests) decide(ctx context.Context, who admission.Caller, req admission.Request) (Evaluation, error) {
	in, err := o.buildInput(ctx, o.revision, who, req, o.now, o.verify)
	if err != nil {
		return Evaluation{}, err
	}
	return evaluate(ctx, o.revision, in), nil
}

// verify gives the real image, with its signers and attestations, where it can. Why one does not verify is for the doctor to say.
func (o *ownRequests) verify(ctx context.Context, ref string) (image *signing.Image, err error) {
	if image = o.images[ref]; image != nil {
		return image, nil
	}
	if o.hasStateFolder() {
		limited, cancel := context.WithTimeout(ctx, imageCheckTimeout)
		defer cancel()
		image, err = o.verifyWithStateTrust(limited, ref)
	}
	if image == nil || err != nil || image.Outage() != nil {
		o.assumed = true
		image, err = assumeVerified(ctx, ref)
	}
	o.images[ref] = image
	return image, err
}

// warn reports whether it had to.
func (o *ownRequests) warn(e Evaluation, effect string) bool {
	if e.Verdict.Allow {
		return false
	}
	var reasons []string
	for _, finding := range slices.Concat(e.Verdict.Violations, e.Verdict.Asks) {
		reasons = append(reasons, finding.Rule+": "+cmp.Or(e.Error, finding.Message))
	}
	verb, who := "denies", e.Input.Principal.Name
	if e.Verdict.Asked() {
		verb = "asks for an approval of"
	}
	warning := fmt.Sprintf("%s: policy %s the %s by %s (%s); exempt that principal in the rule, or with an exception",
		effect, verb, e.Input.Action, who, strings.Join(reasons, "; "))
	if o.assumed && o.revision.ReadsAttestations() {
		warning += "; the image could not be verified from here, and was taken to have no attestations"
	}
	o.warnings = append(o.warnings, warning)
	return true
}
