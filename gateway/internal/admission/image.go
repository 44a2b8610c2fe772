package admission

import (
	"cmp"
	"context"
	"errors"
	"math"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/signing"
)

// InspectImage verifies an image, within the caller's rate limit, and grants nothing.
// One that does not verify gives a [*signing.Error].
func (g *Gate) InspectImage(ctx context.Context, who auth.Principal, ref string) (*signing.Image, error) {
	account, err := g.enter(Caller{Principal: who}, Request{})
	if err != nil {
		return nil, err
	}
	defer g.leave(account)
	if _, err := g.checkRate(ctx, who, account); err != nil {
		return nil, err
	}
	return g.verifyImage(ctx, ref)
}

// verify fills in the image's facts. An image that does not verify is not an error: policy denies it, on the record.
// A registry that cannot be reached is one, since it says nothing about the image. If only attestations
// are out of reach, it is an error only when policy reads them.
func (g *Gate) verify(ctx context.Context, r *evaluation, ref string) error {
	defer g.options.Metrics.Stage(metrics.StageVerify, time.Now())
	image, err := g.verifyImage(ctx, ref)
	if err == nil {
		if outage := image.Outage(); outage != nil {
			if revision, _ := g.options.Policy(); revision.ReadsAttestations() {
				return errRegistryUnavailable(outage)
			}
		}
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
		return nil, cmp.Or(ctx.Err(), errRegistryUnavailable(failure))
	}
	return image, err
}

// errRegistryUnavailable leaves the signing.Error out of its cause, so that no caller takes it for a refusal.
func errRegistryUnavailable(failure *signing.Error) error {
	seconds := max(5, int(math.Ceil(failure.RetryAfter.Seconds())))
	return problem.New(http.StatusServiceUnavailable, "image_unavailable", "%v", failure).Retry(seconds).Because(failure.Unwrap())
}

// ImageFacts describes a verified image for the policy input.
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

// UsableImages returns those of the references that verify and that policy would let the caller pull. It records and grants nothing.
func (g *Gate) UsableImages(ctx context.Context, who Caller, refs []string) (usable map[string]*signing.Image, err error) {
	account, err := g.enter(who, Request{})
	if err != nil {
		return nil, err
	}
	defer g.leave(account)
	usable = map[string]*signing.Image{}
	for _, ref := range refs {
		e, err := g.prepare(ctx, who, NewPull(ref))
		if err != nil || e.image == nil {
			continue // it cannot be used now
		}
		if _, err := g.decide(ctx, e, &claim{account: account}); err != nil {
			return nil, err
		}
		if e.verdict.Allow {
			usable[ref] = e.image
		}
	}
	return usable, ctx.Err()
}
