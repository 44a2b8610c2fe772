package policies

import "slices"

// RuleError is the rule id of the only violation in a verdict when evaluation failed.
// The built-in rules also give it, beside any others, to a site's finding that has an unknown member.
const RuleError = "policy.error"

// ruleInput is the rule id for an input that the rules cannot check.
const ruleInput = "policy.input"

// Verdict is the value of data.sallyport.decision.
type Verdict struct {
	Allow bool `json:"allow"`
	// Profile is the profile that was applied. ProfileReason says why, if the policy chose it.
	Profile       string      `json:"profile"`
	ProfileReason string      `json:"profile_reason,omitempty"`
	Violations    []Violation `json:"violations"`
	Warnings      []Violation `json:"warnings"`
	// Asks are the findings that a person must approve. They are set only when nothing else stands in the way, and Allow is then false.
	Asks []Violation `json:"asks,omitempty"`
	// Exceptions are those that waived a violation.
	Exceptions []Exception `json:"exceptions"`
	// Fix is one RFC 6902 patch on the REST request as it was sent.
	Fix []PatchOp `json:"fix"`
}

// Asked reports whether the request needs an approval, and nothing more.
func (v Verdict) Asked() bool { return !v.Allow && len(v.Violations) == 0 && len(v.Asks) > 0 }

// Rules returns the sorted ids of the rules that deny or ask.
func (v Verdict) Rules() []string { return RuleIDs(slices.Concat(v.Violations, v.Asks)) }

// Violation is one finding of a rule.
type Violation struct {
	Rule string `json:"rule"`
	// Field is a JSON pointer into the REST request.
	Field   string `json:"field"`
	Message string `json:"message"`
	Hint    string `json:"hint"`
}

// RuleIDs returns the sorted ids of the rules in violations, each once.
func RuleIDs(violations []Violation) []string {
	ids := make([]string, len(violations))
	for i, violation := range violations {
		ids[i] = violation.Rule
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Exception waives one rule for a principal or an image, until it expires.
type Exception struct {
	ID        string `json:"id"`
	Rule      string `json:"rule"`
	Principal string `json:"principal,omitempty"`
	Image     string `json:"image,omitempty"`
	Reason    string `json:"reason"`
	Approver  string `json:"approver"`
	Expires   string `json:"expires"`
}

// PatchOp is one RFC 6902 operation.
type PatchOp struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}
