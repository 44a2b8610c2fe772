package site

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/agnivade/levenshtein"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

const noSuchRule = "there is no rule %q, built in or in this folder; check its spelling, or remove its mode or exception"

// knownRules is the Rego of a revision, by path: the built-in rules and the site's.
type knownRules map[string]string

// builtinIDs returns the id of each built-in rule, the optional ones included.
func (rules knownRules) builtinIDs() []string {
	ids := neverRelaxed() // policy.input has no file of its own.
	for file := range rules {
		parts := strings.Split(file, "/")
		if len(parts) == 5 && parts[0] == source.RulesRoot {
			ids = append(ids, parts[2]+"."+parts[3])
		}
	}
	return ids
}

// siteMayReport reports whether a site's rule could give a finding with this id.
func (rules knownRules) siteMayReport(id string) bool {
	own, prefixed := strings.CutPrefix(id, "site.")
	for file, text := range rules {
		if strings.HasPrefix(file, source.SitePrefix) && (strings.Contains(text, strconv.Quote(id)) || prefixed && strings.Contains(text, own)) {
			return true
		}
	}
	return false
}

// parseID refuses what looks like a misspelt built-in id, since an optional rule would then stay off.
// Any other may be that of a site's rule which has just been deleted, and that must still load.
func (rules knownRules) parseID(id string) (any, error) {
	lower, builtin := strings.ToLower(id), rules.builtinIDs()
	if slices.Contains(builtin, lower) {
		return lower, nil
	}
	resembles := func(known string) bool {
		family, name, _ := strings.Cut(known, ".")
		return strings.HasPrefix(lower, family+".") || lower == family || lower == name ||
			len(lower) <= len(known)+2 && levenshtein.ComputeDistance(lower, known) <= 2
	}
	if lower == policies.RuleError || !strings.HasPrefix(id, "site.") && !rules.siteMayReport(id) && slices.ContainsFunc(builtin, resembles) {
		return nil, fmt.Errorf(noSuchRule, id)
	}
	return id, nil
}
