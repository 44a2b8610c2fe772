package replay

import (
	"cmp"
	"maps"
	"slices"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/policies"
)

const replayExamples = 3

// The ways in which a decision can differ on replay, most serious first. The first three change the verdict.
const (
	changeAllowed = "newly_allowed"
	changeDenied  = "newly_denied"
	changeAsked   = "newly_asked"
	changeWarned  = "newly_warned"
	changeSpec    = "other_spec"
	changeReasons = "other_reasons"
)

// Limits on the report that an author gets.
const (
	computedRule       = "(computed)"
	maxRuleIDBytes     = 200
	maxRulesReported   = 3
	maxReportedChanges = 1000
)

// confidentialRules returns the rule ids that may be reported for one decision. An id that
// policy computed may quote the input, and a long list of fixed ids could encode it.
func confidentialRules(ids []string, allowed func(string) bool) (shown []string) {
	computed := false
	for _, id := range ids {
		if allowed(id) && len(id) <= maxRuleIDBytes {
			shown = append(shown, id)
		} else {
			computed = true
		}
	}
	if computed {
		shown = append(shown, computedRule)
	}
	return shown[:min(len(shown), maxRulesReported)]
}

// replayed is one decision as it was recorded, with the result of replaying it.
type replayed struct {
	leaf                   audit.Leaf
	verdict                policies.Verdict
	failure                error
	sameSpec, sameMessages bool
	// fixedRules, if not nil, are the only ids that may be reported beside those in the leaf.
	fixedRules map[string]bool
}

// difference returns the most serious way in which the two differ, or "", and the rules behind it.
func (r replayed) difference() (change string, rules []string) {
	wasAllowed, denying := r.leaf.Verdict == audit.VerdictAllow, r.verdict.Rules()
	warned := notIn(policies.RuleIDs(r.verdict.Warnings), r.leaf.Warnings)
	switch {
	case r.verdict.Allow && !wasAllowed:
		return changeAllowed, r.leaf.Rules
	case r.verdict.Asked() && !r.leaf.Asked:
		return changeAsked, denying
	case (wasAllowed || r.leaf.Asked) && len(r.verdict.Violations) > 0:
		return changeDenied, denying
	case len(warned) > 0:
		return changeWarned, warned
	case wasAllowed && !r.sameSpec:
		return changeSpec, nil
	case !r.sameMessages || !r.sameSpec:
		return changeReasons, append(notIn(denying, r.leaf.Rules), notIn(r.leaf.Rules, denying)...)
	}
	return "", nil
}

func notIn(ids, others []string) []string {
	return slices.DeleteFunc(slices.Clone(ids), func(id string) bool { return slices.Contains(others, id) })
}

type groupKey struct{ change, rule, principal string }

type reportBuilder struct {
	mu     sync.Mutex
	report client.ReplayReport
	groups map[groupKey]client.Difference
}

func (b *reportBuilder) add(r replayed) {
	change, rules := r.difference()
	if r.fixedRules != nil {
		rules = confidentialRules(rules, func(id string) bool { return r.fixedRules[id] || slices.Contains(r.leaf.Rules, id) })
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.report.Replayed++
	if r.failure != nil {
		b.report.Failure = r.failure.Error()
	}
	switch change {
	case "":
		b.report.Unchanged++
		return
	case changeAllowed:
		b.report.NewlyAllowed++
	case changeDenied:
		b.report.NewlyDenied++
	case changeAsked:
		b.report.NewlyAsked++
	default:
		b.report.Changed++
	}
	if len(rules) == 0 {
		rules = []string{""}
	}
	for _, rule := range rules {
		key := groupKey{change, rule, r.leaf.Principal}
		examples := append(b.groups[key].Examples, r.leaf.ID)
		slices.SortFunc(examples, func(a, b string) int { return cmp.Compare(b, a) })
		b.groups[key] = client.Difference{
			Change: change, Rule: rule, Principal: r.leaf.Principal,
			Count: b.groups[key].Count + 1, Examples: examples[:min(len(examples), replayExamples)],
		}
	}
}

func (b *reportBuilder) addWithoutContent() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.report.WithoutContent++
}

func (b *reportBuilder) finish() client.ReplayReport {
	order := []string{changeAllowed, changeDenied, changeAsked, changeWarned, changeSpec, changeReasons}
	b.report.Differences = slices.AppendSeq([]client.Difference{}, maps.Values(b.groups))
	slices.SortFunc(b.report.Differences, func(a, b client.Difference) int {
		return cmp.Or(slices.Index(order, a.Change)-slices.Index(order, b.Change),
			b.Count-a.Count, cmp.Compare(a.Rule, b.Rule), cmp.Compare(a.Principal, b.Principal))
	})
	return b.report
}
