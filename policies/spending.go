package policies

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/open-policy-agent/opa/v1/ast"
)

// The ids of the rules about budgets.
const (
	RuleBudgetRuns        = "budget.runs"
	RuleBudgetCPUTime     = "budget.cpu_time"
	RuleBudgetEgressBytes = "budget.egress_bytes"
)

// Budget is what may be spent in each period. A limit that is nil does not apply.
type Budget struct {
	// Label is the "key=value" whose holders share the budget. It is empty for a principal's own.
	Label       string `json:"label,omitempty"`
	PerMS       int64  `json:"per_ms"`
	Runs        *int64 `json:"runs,omitempty"`
	CPUTimeMS   *int64 `json:"cpu_time_ms,omitempty"`
	EgressBytes *int64 `json:"egress_bytes,omitempty"`
}

// Period returns the bounds of the period that holds a moment. A day begins at midnight in UTC, and a week on Monday.
func (b Budget) Period(at time.Time) (start, end time.Time) {
	length := time.Duration(b.PerMS) * time.Millisecond
	start = at.UTC().Truncate(length)
	return start, start.Add(length)
}

// Unspent is the usage of a budget against which nothing was counted before a moment.
func (b Budget) Unspent(at time.Time) Spent {
	_, end := b.Period(at)
	return Spent{Label: b.Label, PerMS: b.PerMS, Since: at.UTC().Format(time.RFC3339), Resets: end.Format(time.RFC3339)}
}

// Spent is what has been counted against a [Budget] in its present period.
type Spent struct {
	// Label and PerMS are the budget's.
	Label       string `json:"label,omitempty"`
	PerMS       int64  `json:"per_ms"`
	Runs        int64  `json:"runs"`
	CPUTimeMS   int64  `json:"cpu_time_ms"`
	EgressBytes int64  `json:"egress_bytes"`
	// Since is when the first of this was counted, and Resets is when the period ends. Both are in RFC 3339 and UTC.
	Since  string `json:"since"`
	Resets string `json:"resets"`
}

// OverBudget returns what the rules about budgets deny, after modes and exceptions. It is for work that is
// in progress, so it evaluates no other rule, and reads only the action, principal, time, image and usage.
func (r *Revision) OverBudget(ctx context.Context, in *Input) ([]Violation, error) {
	s, err := r.engine.begin(ctx)
	if err != nil {
		return nil, err
	}
	defer s.end()
	input := r.codec.encodeStruct(reflect.ValueOf(in).Elem(), "request", "spec", "command", "host", "image")
	input.Insert(ast.InternedTerm("image"), ast.NewTerm(r.codec.encodeStruct(reflect.ValueOf(in.Image), "attestations")))
	var violations []Violation
	if err := r.query(s, s.overBudget, input, &violations); err != nil {
		return nil, fmt.Errorf("evaluating the policy: %w", err)
	}
	return violations, nil
}
