package client

import (
	"context"
	"net/http"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// ReplayRequest asks a gateway to decide recorded inputs again.
type ReplayRequest struct {
	// Candidate is the policy to try. With none, each decision is replayed under its own revision.
	Candidate *Candidate `json:"candidate,omitempty"`
}

// Candidate is a site's policy folder.
type Candidate struct {
	// Files maps the relative path of each rule and data file to its text.
	Files map[string]string `json:"files"`
}

// ReplayReport is what a replay found.
type ReplayReport struct {
	// Candidate is the candidate's digest, if there was one.
	Candidate string `json:"candidate,omitempty"`
	// Each replayed decision is unchanged, newly denied, newly allowed, or changed in some other way.
	Replayed     int `json:"replayed"`
	Unchanged    int `json:"unchanged"`
	NewlyDenied  int `json:"newly_denied"`
	NewlyAllowed int `json:"newly_allowed"`
	Changed      int `json:"changed"`
	// Erased decisions matched the filter, and have no input left to replay.
	Erased      int          `json:"erased"`
	Differences []Difference `json:"differences"`
	// Omitted counts the differences that a gateway left off the end of a long list.
	Omitted int `json:"omitted,omitempty"`
	// Failure is one of the errors on which policy failed, if it did. From a gateway it only names the decision.
	Failure string `json:"failure,omitempty"`
}

// Difference counts one principal's decisions that differ in one way because of one
// rule. A decision on which two rules differ is in two of them.
type Difference struct {
	// Change is newly_allowed, newly_denied or newly_warned; other_spec, when an allowed
	// request would get other limits or another container; or other_reasons.
	Change    string `json:"change"`
	Rule      string `json:"rule"`
	Principal string `json:"principal"`
	Count     int    `json:"count"`
	// Examples are the ids of the newest few.
	Examples []string `json:"examples"`
}

// Passed reports whether nothing flipped or, with no candidate, whether nothing differed at all.
func (r ReplayReport) Passed() bool {
	return r.NewlyDenied+r.NewlyAllowed == 0 && (r.Candidate != "" || r.Changed == 0)
}

// AuditReplay has the gateway decide the matching decisions again. The gateway records that.
func (c *Client) AuditReplay(ctx context.Context, f audit.Filter, req ReplayRequest) (ReplayReport, error) {
	f.Limit = 0
	return call[ReplayReport](ctx, c, http.MethodPost, "/v1/audit/replay?"+f.Query().Encode(), req)
}

// Role returns the role of the client's token.
func (c *Client) Role(ctx context.Context) (string, error) {
	me, err := call[struct{ Role string }](ctx, c, http.MethodGet, "/v1/me", nil)
	return me.Role, err
}
