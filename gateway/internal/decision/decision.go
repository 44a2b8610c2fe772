// Package decision has the gate's decision on a request. It is separate from the gate so that an error can carry one.
package decision

import (
	"cmp"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/policies"
)

// Decision is a policy verdict, with the proof that it was recorded.
type Decision struct {
	policies.Verdict
	ID, Action string
	// Policy is the digest of the policy revision, and Receipt proves that the log has the decision.
	Policy, Receipt string
	// Image has only the repository and the digests.
	Image policies.Image
	// Requested has only the limits and container settings that the caller set. Violations point into them.
	Requested policies.Request
	// RetryAfter is the seconds until there is room, for a request that only budgets deny.
	RetryAfter int
	// Approval is the one that the request waits for, or used.
	Approval *client.Approval
	Tags     map[string]string
}

// PinnedImage is a reference to exactly the image that was decided on.
func (d Decision) PinnedImage() string {
	return d.Image.Repository + "@" + cmp.Or(d.Image.Index, d.Image.Manifest)
}

// ExceptionIDs returns the sorted ids of the exceptions that a verdict used, each once.
func ExceptionIDs(verdict policies.Verdict) (ids []string) {
	for _, exception := range verdict.Exceptions {
		ids = append(ids, exception.ID)
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
