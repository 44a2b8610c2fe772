package client

import (
	"context"
	"net/http"
	"slices"
	"time"
)

// Budget is one of the caller's budgets, with what is spent of it in the present period.
type Budget struct {
	// Label is the "key=value" whose holders share the budget. It is empty for the caller's own.
	Label string `json:"label,omitempty"`
	PerMS int64  `json:"per_ms"`
	// These are the limits. One that is nil does not apply.
	Runs        *int64 `json:"runs,omitempty"`
	CPUTimeMS   *int64 `json:"cpu_time_ms,omitempty"`
	EgressBytes *int64 `json:"egress_bytes,omitempty"`
	Spent       Spent  `json:"spent"`
}

// Spent is what has been counted against a [Budget].
type Spent struct {
	Runs        int64 `json:"runs"`
	CPUTimeMS   int64 `json:"cpu_time_ms"`
	EgressBytes int64 `json:"egress_bytes"`
	// Since is when the first of this was counted, and Resets is when the period ends.
	Since  time.Time `json:"since"`
	Resets time.Time `json:"resets"`
}

// Budgets returns the budgets that must all have room for the client's requests. Its own comes first.
func (c *Client) Budgets(ctx context.Context) ([]Budget, error) {
	type labelled struct {
		Label string
		Spent
	}
	me, err := call[struct {
		Allowance struct{ Budgets []Budget }
		Usage     struct{ Budgets []labelled }
	}](ctx, c, http.MethodGet, "/v1/me", nil)
	for i, budget := range me.Allowance.Budgets {
		if at := slices.IndexFunc(me.Usage.Budgets, func(spent labelled) bool { return spent.Label == budget.Label }); at >= 0 {
			me.Allowance.Budgets[i].Spent = me.Usage.Budgets[at].Spent
		}
	}
	return me.Allowance.Budgets, err
}
