package admin

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/suite"
	"github.com/sallyport-dev/sallyport/signing"
)

// testCase fails a case whose evaluation ends in an error, even one that expects a denial.
func (a *Admin) testCase(ctx context.Context, folder *suite.Suite, c suite.Case, now time.Time) suite.Result {
	verdict, err := a.decideCase(ctx, folder, c, now)
	if err != nil {
		return suite.Result{Name: c.Name, File: c.File, Line: c.Line, Detail: err.Error()}
	}
	return c.Check(verdict)
}

// decideCase decides the create of a case's sandbox, if it has one, and then its action.
func (a *Admin) decideCase(ctx context.Context, folder *suite.Suite, c suite.Case, now time.Time) (verdict policies.Verdict, err error) {
	if a, err = a.withSecretsOf(c); err != nil {
		return verdict, err
	}
	decide := func(c suite.Case, sandbox *admission.Container) (*policies.Input, policies.Verdict, error) {
		in, err := a.buildCaseInput(ctx, folder.Revision, c, sandbox, now, assumeVerified)
		if err != nil {
			return nil, policies.Verdict{}, err
		}
		verdict, err := folder.Evaluate(ctx, in)
		return in, verdict, err
	}
	if c.Sandbox == nil {
		_, verdict, err = decide(c, nil)
		return verdict, err
	}
	create, err := sandboxCase(c)
	if err != nil {
		return verdict, err
	}
	req, err := a.caseRequest(create, nil, policies.Allowance{})
	if err != nil {
		return verdict, err
	}
	in, created, err := decide(create, nil)
	if err != nil {
		return verdict, err
	}
	if _, verdict, err = decide(c, admission.AssumeContainer(caseCaller(c).Principal, req, in, a.Live())); err != nil {
		return verdict, err
	}
	// A rule that denies both may have come into force since the sandbox was made, as when a scan grows old.
	denying := policies.RuleIDs(verdict.Violations)
	if only := slices.DeleteFunc(policies.RuleIDs(created.Violations), func(id string) bool { return slices.Contains(denying, id) }); len(only) > 0 {
		return verdict, fmt.Errorf("there is no sandbox for the %s, since its request is denied by %v", c.Action, only)
	}
	return verdict, nil
}

func caseCaller(c suite.Case) admission.Caller {
	who := admission.Caller{Principal: auth.Principal{Name: "agent", Role: auth.RoleAgent}, Door: admission.DoorREST}
	switch c.Action {
	case policies.ActionWarm:
		who = admission.PoolCaller()
	case policies.ActionStart, policies.ActionPull:
		who.Door = admission.DoorDocker
	}
	who.Name, who.Door, who.Labels = cmp.Or(c.Principal, who.Name), cmp.Or(c.Door, who.Door), c.Labels
	if c.Action == policies.ActionConnect {
		who.Door = admission.DoorInternal // The case's door is its sandbox's.
	}
	return who
}

// buildCaseInput returns the policy input of a case's action. sandbox is nil for an action that is taken in none.
func (a *Admin) buildCaseInput(ctx context.Context, revision *policies.Revision, c suite.Case, sandbox *admission.Container, now time.Time, verify verifyFunc) (*policies.Input, error) {
	who := caseCaller(c)
	allowed, err := allowanceOf(ctx, revision, who)
	if err != nil {
		return nil, err
	}
	req, err := a.caseRequest(c, sandbox, allowed)
	if err == nil && c.Time != "" {
		now, err = time.Parse(time.RFC3339Nano, c.Time)
	}
	if err != nil {
		return nil, err
	}
	in, err := a.buildInput(ctx, revision, who, req, now, verify)
	if err != nil {
		return nil, err
	}
	if c.Usage != nil {
		if err := addUsage(&in.Usage, c.Usage); err != nil {
			return nil, err
		}
	}
	in.Usage.Containers = cmp.Or(c.Containers, in.Usage.Containers)
	if c.Unverified {
		in.Image = policies.Image{Repository: in.Image.Repository, Manifest: in.Image.Manifest}
	}
	return in, addAttestations(&in.Image, c.Attestations)
}

func allowanceOf(ctx context.Context, revision *policies.Revision, who admission.Caller) (policies.Allowance, error) {
	return revision.Allowance(ctx, policies.Principal{Name: who.Name, Role: who.Role, Labels: who.Labels})
}

// addUsage sets the members that a case gives. Each of its budgets changes the one that applies with the same label.
func addUsage(usage *policies.Usage, given json.RawMessage) error {
	written := struct {
		*policies.Usage
		Budgets []json.RawMessage `json:"budgets"`
	}{Usage: usage}
	if err := json.Unmarshal(given, &written); err != nil {
		return err
	}
	for _, text := range written.Budgets {
		var spent policies.Spent
		if err := json.Unmarshal(text, &spent); err != nil {
			return err
		}
		i := slices.IndexFunc(usage.Budgets, func(applies policies.Spent) bool { return applies.Label == spent.Label })
		if i < 0 {
			return fmt.Errorf(`usage has a budget with the label %q, and none such applies to this principal; a shared one needs its "label", as in team=a`, spent.Label)
		}
		_ = json.Unmarshal(text, &usage.Budgets[i]) // it has just been decoded
	}
	return nil
}

func addAttestations(image *policies.Image, given []suite.Attestation) error {
	for _, written := range given {
		a := policies.Attestation{PredicateType: written.Type, Unread: written.Unread, Signer: policies.Signer(written.Signer), Time: written.Time}
		if !a.Unread {
			text, err := json.Marshal(written.Predicate)
			if err != nil {
				return fmt.Errorf("a predicate cannot be written as JSON: %w", err)
			}
			a.Predicate, a.PredicateSHA256, a.PredicateBytes = json.RawMessage(text), fmt.Sprintf("%x", sha256.Sum256(text)), int64(len(text))
			a.Time = cmp.Or(a.Time, signing.PredicateTime(text))
		}
		image.Attestations = append(image.Attestations, a)
	}
	return nil
}
