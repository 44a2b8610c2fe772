package admin

import (
	"context"
	"fmt"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/predicate"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/policies/suite"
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
	in, err := a.buildCaseInput(ctx, revision, c, now, verify)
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
	e := evaluate(ctx, revision, in)
	e.Recorded = record.Leaf.Verdict
	return e, nil
}
