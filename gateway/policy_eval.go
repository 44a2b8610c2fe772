package gateway

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/policies"
)

// Evaluation is a decision that was made to be looked at. It is not recorded, and nothing runs.
type Evaluation struct {
	Policy  string           `json:"policy"`
	Input   *policies.Input  `json:"input"`
	Verdict policies.Verdict `json:"verdict"`
	// Error is why policy failed, if it did.
	Error string `json:"error,omitempty"`
	// Recorded is the verdict in the log, for a past decision.
	Recorded string `json:"recorded,omitempty"`
	// ImageAssumed says that there was no state folder whose trust could verify the image.
	ImageAssumed bool `json:"image_assumed,omitempty"`
}

func evaluation(ctx context.Context, revision *policies.Revision, in *policies.Input) Evaluation {
	verdict, err := revision.Evaluate(ctx, in)
	e := Evaluation{Policy: revision.Digest(), Input: in, Verdict: verdict}
	if err != nil {
		e.Error = err.Error()
	}
	return e
}

// EvalRequest decides a case's request under a folder; "" is the policy that the gateway would load.
func (s *State) EvalRequest(ctx context.Context, dir string, c policies.Case, now time.Time) (Evaluation, error) {
	revision, err := s.loadPolicy(dir)
	if err != nil {
		return Evaluation{}, err
	}
	verify, assumed := s.trustedImage, !s.initialised()
	if assumed {
		verify = assumedImage
	}
	in, err := s.rehearse(ctx, revision, c, now, verify)
	if err != nil {
		return Evaluation{}, err
	}
	e := evaluation(ctx, revision, in)
	e.ImageAssumed = assumed
	return e, nil
}

func (s *State) loadPolicy(dir string) (*policies.Revision, error) {
	if dir == "" && s.config.Policy.Bundle != "" {
		revision, _, err := s.loadSignedBundle()
		return revision, err
	}
	dir, err := s.policyFolder(dir)
	if err != nil {
		return nil, err
	}
	return policies.Load(dir)
}

// EvalDecision decides a recorded input again, as of its own time: under a folder,
// or under its own revision if dir is "".
func EvalDecision(ctx context.Context, history History, dir, id string) (Evaluation, error) {
	record, err := history.AuditRecord(ctx, id)
	switch {
	case err != nil:
		return Evaluation{}, err
	case record.Leaf.Kind != audit.KindDecision:
		return Evaluation{}, fmt.Errorf("%s is a record of the kind %q, not a decision", id, record.Leaf.Kind)
	case record.Erased:
		return Evaluation{}, fmt.Errorf("the input of decision %s was erased, so it cannot be decided again", id)
	}
	in, err := fullInput(ctx, predicate.NewCache(history.AuditPredicate), record)
	if err != nil {
		return Evaluation{}, err
	}
	var revision *policies.Revision
	if dir != "" {
		revision, err = policies.Load(dir)
	} else {
		revision, err = recordedRevision(ctx, history, record.Leaf.Policy)
	}
	if err != nil {
		return Evaluation{}, err
	}
	e := evaluation(ctx, revision, in)
	e.Recorded = record.Leaf.Verdict
	return e, nil
}

func recordedInput(record audit.Record) (*policies.Input, error) {
	text := record.Payloads[audit.PayloadInput]
	if text == nil {
		return nil, fmt.Errorf("the input of decision %s was withheld; it needs a token with the role auditor or admin", record.Leaf.ID)
	}
	var in policies.Input
	if err := json.Unmarshal(text, &in); err != nil {
		return nil, fmt.Errorf("reading the input of decision %s: %w", record.Leaf.ID, err)
	}
	if in.Version != policies.InputVersion {
		return nil, fmt.Errorf("the input of decision %s has version %d, which this release does not know; upgrade Sallyport", record.Leaf.ID, in.Version)
	}
	return &in, nil
}

func recordedRevision(ctx context.Context, history History, digest string) (*policies.Revision, error) {
	stored, err := history.AuditRevision(ctx, digest)
	if err != nil {
		return nil, fmt.Errorf("reading the policy %s: %w", digest, err)
	}
	revision, err := policies.Restore(stored)
	if err == nil && revision.Digest() != digest {
		return nil, fmt.Errorf(`the policy stored as %s has another digest; run "sallyport audit verify"`, digest)
	}
	return revision, err
}
