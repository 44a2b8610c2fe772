package console

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/rogpeppe/go-internal/diff"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/policies"
)

// ruleChange is a rule that one revision added, removed or changed.
type ruleChange struct {
	ID, Title, Change string
	// Mode is set if that changed.
	Mode string
	// Denied counts the denials that name the rule under Policy, which for a rule that was removed is the revision before.
	Policy string
	Denied int64
}

func (c *console) changedRules(v pageRequest, fromDigest, toDigest string) (changes []ruleChange, err error) {
	from, err := c.rulesOf(v, fromDigest)
	if err != nil {
		return nil, err
	}
	to, err := c.rulesOf(v, toDigest)
	if err != nil {
		return nil, err
	}
	for _, id := range sortedKeys(from, to) {
		old, had := from[id]
		next, has := to[id]
		change := ruleChange{ID: id, Title: cmp.Or(next.Title, old.Title), Change: "changed"}
		switch {
		case old == next:
			continue
		case !had:
			change.Change = "added"
		case !has:
			change.Change = "removed"
		case old.Mode != next.Mode:
			change.Mode = modeOf(old) + " → " + modeOf(next)
		}
		changes = append(changes, change)
	}
	return changes, nil
}

func modeOf(rule policies.Rule) string {
	if rule.Optional {
		return cmp.Or(rule.Mode, "off")
	}
	return cmp.Or(rule.Mode, "enforce")
}

func (r *ruleChange) count(v pageRequest, before, digest string) (err error) {
	if r.Policy = digest; r.Change == "removed" {
		r.Policy = before
	}
	r.Denied, _, err = v.view.Count(v.Request().Context(), audit.Filter{Kind: audit.KindDecision, Verdict: audit.VerdictDeny, Rule: r.ID, Policy: r.Policy})
	return err
}

func sortedKeys[V any](a, b map[string]V) []string {
	return slices.Compact(slices.Sorted(slices.Values(slices.AppendSeq(slices.Collect(maps.Keys(a)), maps.Keys(b)))))
}

type fileChange struct {
	Name  string
	Lines []diffLine
}

type diffLine struct{ Class, Text string }

func changedFiles(before, after map[string]string) (changes []fileChange) {
	for _, name := range sortedKeys(before, after) {
		unified := string(diff.Diff("before", []byte(before[name]), "after", []byte(after[name])))
		if unified == "" {
			continue
		}
		changed := fileChange{Name: name}
		const headerLines = 3
		for _, line := range strings.Split(strings.TrimSuffix(unified, "\n"), "\n")[headerLines:] {
			changed.Lines = append(changed.Lines, diffLine{map[byte]string{'+': "added", '-': "removed", '@': "place"}[line[0]], line})
		}
		changes = append(changes, changed)
	}
	return changes
}
