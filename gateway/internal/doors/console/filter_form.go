package console

import (
	"cmp"
	"maps"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/policies"
)

// anyKind is the URL's value for "every kind". With no kind at all, the list shows decisions.
const anyKind = "any"

// filterForm is the form above the list.
type filterForm struct {
	Query  url.Values
	Fields []field
	// Rules are suggested in the rule's field. Similar are those that resemble an id which no record has.
	Rules, Similar []describedRule
	// Chosen describes the rule that the list is filtered by.
	Chosen *describedRule
	// Error is about one field, which it calls by its label.
	Error string
}

// field is a list to choose from if it has Options, of which Hint labels the empty one.
type field struct {
	Name, Label, Hint, Value string
	Options                  []string
	Wrong                    bool
}

type describedRule struct {
	ID, URL string
	policies.Rule
}

func newFilterForm(query url.Values, rules map[string]policies.Rule, mayReadContent bool) filterForm {
	fields := []field{{Name: "since", Label: "From", Hint: "today, 7d, a date"}, {Name: "until", Label: "Before", Hint: "now"}}
	if mayReadContent {
		fields = append(fields, field{Name: "tag", Label: "Tag", Hint: "task=1234"}, field{Name: "contains", Label: "Contains", Hint: "code or output"})
	}
	fields = append(fields, []field{
		{Name: "principal", Label: "Principal"}, {Name: "rule", Label: "Rule", Hint: "part of an id"}, {Name: "image", Label: "Image", Hint: "sha256:…"},
		{Name: "verdict", Label: "Verdict", Hint: "any", Options: []string{audit.VerdictAllow, audit.VerdictDeny}},
		{Name: "door", Label: "Door", Hint: "any", Options: []string{"rest", "mcp", "docker", "e2b", "internal"}},
		{Name: "status", Label: "Status", Hint: "any", Options: []string{
			"exited", "signaled", "timeout", "cpu_limit", "out_of_memory", "output_limit", "cancelled", "failed", "not_started", audit.StatusUnknown,
			"done", "deleted", "deleted_by_admin", "expired", "idle", "revoked", "principal_suspended", "died", "unresponsive", "protocol_error", "evicted", "budget_spent", "paused", "stopped",
		}},
		{Name: "kind", Label: "Kind", Hint: audit.KindDecision, Options: []string{
			anyKind, audit.KindOutcome, audit.KindRefusal, audit.KindShadow, audit.KindApproval, audit.KindDisk, audit.KindValidation, audit.KindPolicy, audit.KindTrust,
			audit.KindToken, audit.KindSuspension, audit.KindSandbox, audit.KindKey, audit.KindConfig, audit.KindContract, audit.KindAccess, audit.KindErasure, audit.KindChunk, audit.KindPredicate,
		}},
		{Name: "order", Label: "Order", Hint: "newest first", Options: []string{"oldest"}},
	}...)
	// Links set these, and the form shows them only then.
	for _, name := range []string{"action", "parent", "policy", "exception", "approval"} {
		if query.Has(name) {
			fields = append(fields, field{Name: name, Label: strings.ToUpper(name[:1]) + name[1:]})
		}
	}
	form := filterForm{Query: query}
	for _, f := range fields {
		for _, f.Value = range append(slices.Clone(query[f.Name]), "")[:max(len(query[f.Name]), 1)] {
			if f.Options != nil && f.Value != "" && !slices.Contains(f.Options, f.Value) {
				f.Options = append(f.Options, f.Value)
			}
			form.Fields = append(form.Fields, f)
		}
	}
	for _, id := range slices.Sorted(maps.Keys(rules)) {
		rule := describedRule{ID: id, Rule: rules[id], URL: pageURL("/records", with(with(query, "cursor", ""), "rule", id))}
		if form.Rules = append(form.Rules, rule); id == query.Get("rule") {
			form.Chosen = &rule
		}
	}
	return form
}

// parseFilter leaves out the pool's warm starts, which would be every other row, unless the filter might be meant to find them.
func parseFilter(query url.Values, now time.Time) (audit.Filter, error) {
	kind := cmp.Or(query.Get("kind"), audit.KindDecision)
	if kind == anyKind {
		kind = ""
	}
	f, err := audit.ParseFilter(with(query, "kind", kind), now)
	f.SkipWarm = f.Kind == audit.KindDecision && f.Principal+f.Action+f.Door+f.Status+f.Rule+f.Exception+f.Contains+f.Parent == "" && len(f.Tags) == 0
	return f, err
}

func (form *filterForm) explain(bad *audit.FilterError) {
	form.Error = bad.Error()
	for i, f := range form.Fields {
		if f.Name == bad.Name {
			form.Fields[i].Wrong, form.Error = true, "“"+f.Label+"” "+bad.Problem+"."
		}
	}
}

func (form filterForm) rulesLike(text string) []describedRule {
	return slices.DeleteFunc(slices.Clone(form.Rules), func(rule describedRule) bool {
		return !strings.Contains(strings.ToLower(rule.ID+"\n"+rule.Title), strings.ToLower(text))
	})
}
