package admin

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"log/slog"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/sent"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/policies/suite"
	"github.com/sallyport-dev/sallyport/signing"
)

// Evaluation is the result of "policy eval". It is not recorded, and nothing runs.
type Evaluation struct {
	Policy  string           `json:"policy"`
	Input   *policies.Input  `json:"input"`
	Verdict policies.Verdict `json:"verdict"`
	// Error is why policy failed, if it did.
	Error string `json:"error,omitempty"`
	// Recorded is the verdict in the log, for a past decision.
	Recorded string `json:"recorded,omitempty"`
	// ImageAssumed says that there was no state folder whose trusted signers could verify the image.
	ImageAssumed bool `json:"image_assumed,omitempty"`
}

func evaluate(ctx context.Context, revision *policies.Revision, in *policies.Input) Evaluation {
	verdict, err := revision.Evaluate(ctx, in)
	e := Evaluation{Policy: revision.Digest(), Input: in, Verdict: verdict}
	if err != nil {
		e.Error = err.Error()
	}
	return e
}

// EvalRequest decides a case's request under a folder; "" is the policy that the gateway would load.
func (a *Admin) EvalRequest(ctx context.Context, dir string, c suite.Case, now time.Time) (Evaluation, error) {
	revision, err := a.loadPolicy(dir)
	if err != nil {
		return Evaluation{}, err
	}
	verify, assumed := a.verifyWithStateTrust, !a.hasStateFolder()
	if assumed {
		verify = assumeVerified
	}
	in, err := a.buildCaseInput(ctx, revision, c, nil, now, verify)
	if err != nil {
		return Evaluation{}, err
	}
	e := evaluate(ctx, revision, in)
	e.ImageAssumed = assumed
	return e, nil
}

func (a *Admin) loadPolicy(dir string) (*policies.Revision, error) {
	if dir == "" && a.Config.Policy.Bundle != "" {
		revision, _, err := a.LoadSignedBundle()
		return revision, err
	}
	dir, err := a.policyFolder(dir)
	if err != nil {
		return nil, err
	}
	return site.Load(dir)
}

// EvalDecision decides a recorded input again, as of its own time: under a folder,
// or under its own revision if dir is "".
func EvalDecision(ctx context.Context, history replay.History, dir, id string) (Evaluation, error) {
	record, err := history.AuditRecord(ctx, id)
	switch {
	case err != nil:
		return Evaluation{}, err
	case record.Leaf.Kind != audit.KindDecision:
		return Evaluation{}, fmt.Errorf("%s is a record of the kind %q, not a decision", id, record.Leaf.Kind)
	case record.Erased:
		return Evaluation{}, fmt.Errorf("the input of decision %s was erased, so it cannot be decided again", id)
	}
	in, err := replay.FullInput(ctx, predicate.NewCache(history.AuditPredicate), record)
	if err != nil {
		return Evaluation{}, err
	}
	var revision *policies.Revision
	if dir != "" {
		revision, err = site.Load(dir)
	} else {
		revision, err = replay.RecordedRevision(ctx, history, record.Leaf.Policy)
	}
	if err != nil {
		return Evaluation{}, err
	}
	if in.Content != nil || revision.ContentReads().Any {
		bytes, err := sent.Load(ctx, record, in, history.AuditPayload)
		if err != nil {
			return Evaluation{}, err
		}
		if !bytes.Complete(in, revision) {
			return Evaluation{}, fmt.Errorf("the policy reads the upload of decision %s, which the log does not have, so it cannot be decided again", id)
		}
	}
	e := evaluate(ctx, revision, in)
	e.Recorded = record.Leaf.Verdict
	return e, nil
}

// inputCapture replaces the log and the image verifier of a gate, and keeps the policy input that the gate records.
// That gate has no back end, so it can start nothing.
type inputCapture struct {
	verify verifyFunc
	input  policies.Input
}

type verifyFunc func(ctx context.Context, ref string) (*signing.Image, error)

func (r *inputCapture) Verify(ctx context.Context, ref string) (*signing.Image, error) {
	return r.verify(ctx, ref)
}

func (r *inputCapture) GuestSource(context.Context, *signing.Image) (*signing.Image, error) {
	return nil, nil
}

func (r *inputCapture) Append(_ context.Context, entry ledger.Entry) (audit.Receipt, error) {
	return audit.Receipt{}, json.Unmarshal(entry.Payloads[audit.PayloadInput], &r.input)
}

// buildInput returns the policy input that a gateway would build for a request. A real
// gate builds it, so that the two cannot drift apart.
func (a *Admin) buildInput(ctx context.Context, revision *policies.Revision, who admission.Caller, req admission.Request, now time.Time, verify verifyFunc) (*policies.Input, error) {
	r := &inputCapture{verify: verify}
	gate := admission.New(admission.Options{
		Policy: func() (active, shadow *policies.Revision) { return revision, nil },
		Host:   func() policies.Host { return a.Host(a.AssumedFacts()) }, Settings: a.Live, Images: r, Log: r,
		Metrics: metrics.New(), Logger: slog.New(slog.DiscardHandler), Now: func() time.Time { return now },
	})
	defer gate.Close()
	if _, _, err := gate.Admit(ctx, who, req.DryRun()); err != nil {
		return nil, err
	}
	sent.Bytes{Sent: req.Sent()}.Complete(&r.input, revision) // nothing is missing
	return &r.input, nil
}

// assumeVerified treats any image as verified, so that a test needs no key and no registry.
func assumeVerified(_ context.Context, ref string) (*signing.Image, error) {
	parsed, err := name.ParseReference(cmp.Or(ref, signing.LocalRepository))
	if err != nil {
		return nil, fmt.Errorf("/image: %w", err)
	}
	image := &signing.Image{Repository: parsed.Context().Name(), Manifest: "sha256:" + strings.Repeat("0", 64)}
	if digest, pinned := parsed.(name.Digest); pinned {
		image.Manifest = digest.DigestStr()
	}
	return image, nil
}

// verifyWithStateTrust verifies an image as the gateway does.
func (a *Admin) verifyWithStateTrust(ctx context.Context, ref string) (*signing.Image, error) {
	if ref = cmp.Or(ref, a.Config.Image.Default); ref == "" {
		sandbox, err := a.SandboxImage()
		if err != nil {
			return nil, err
		}
		ref = sandbox.Pinned()
	}
	verifier, err := a.openVerifier(ctx)
	if err != nil {
		return nil, err
	}
	return verifier.Verify(ctx, ref)
}
