package contracts

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// facts is what facts.py prints.
type facts struct {
	SyntaxError string `json:"syntax_error"`
	// Imports and Names map a dotted name to the first line that has it.
	Imports   map[string]int `json:"imports"`
	Names     map[string]int `json:"names"`
	Functions map[string]struct {
		Line       int         `json:"line"`
		Parameters []parameter `json:"parameters"`
	} `json:"functions"`
}

func (f facts) syntaxFailure() string {
	if f.SyntaxError == "" && (f.Imports == nil || f.Names == nil || f.Functions == nil) {
		return "the reply lacks the module's facts"
	}
	return shorten(f.SyntaxError)
}

// inNamespace reports whether a dotted name is one of names, or lies below one.
func inNamespace(name string, names []string) bool {
	return slices.ContainsFunc(names, func(outer string) bool { return name == outer || strings.HasPrefix(name, outer+".") })
}

func (c *contract) forbidsImport(name string) bool {
	module, all := strings.CutSuffix(name, ".*")
	if all && slices.ContainsFunc(c.ForbiddenImports, func(forbidden string) bool { return inNamespace(forbidden, []string{module}) }) {
		return true
	}
	return inNamespace(name, c.ForbiddenImports) || c.AllowedImports != nil && !inNamespace(name, c.AllowedImports) && !inNamespace(name, []string{"__future__"})
}

func (c *contract) staticChecks(f facts) []client.ValidationCheck {
	var checks []client.ValidationCheck
	if c.restrictsImports() {
		checks = append(checks, checkResult(stageStatic, "imports", describeForbidden(f.Imports, "imports", c.forbidsImport)))
	}
	if len(c.ForbiddenCalls) > 0 {
		forbids := func(name string) bool { return inNamespace(name, c.ForbiddenCalls) }
		checks = append(checks, checkResult(stageStatic, "calls", describeForbidden(f.Names, "uses", forbids)))
	}
	return checks
}

// describeForbidden lists the first few forbidden names by line; it is empty if there are none.
func describeForbidden(lines map[string]int, verb string, forbids func(string) bool) string {
	const maxListed = 5
	names := slices.DeleteFunc(slices.Collect(maps.Keys(lines)), func(name string) bool { return !forbids(name) })
	if len(names) == 0 {
		return ""
	}
	slices.SortFunc(names, func(a, b string) int { return cmp.Or(cmp.Compare(lines[a], lines[b]), cmp.Compare(a, b)) })
	var found []string
	for _, name := range names[:min(len(names), maxListed)] {
		found = append(found, fmt.Sprintf("line %d %s %s", lines[name], verb, shorten(name)))
	}
	if len(names) > maxListed {
		found = append(found, fmt.Sprintf("and %d more", len(names)-maxListed))
	}
	return "not allowed: " + strings.Join(found, ", ")
}

func (c *contract) signatureChecks(f facts) []client.ValidationCheck {
	var checks []client.ValidationCheck
	for _, s := range c.Functions {
		var failure string
		if found, ok := f.Functions[s.name]; !ok {
			failure = fmt.Sprintf("define %s with a plain def at the top level, and bind its name to nothing else afterwards", s.text)
		} else if !s.accepts(found.Parameters) {
			failure = fmt.Sprintf("line %d: the signature must be %s", found.Line, s.text)
		}
		checks = append(checks, checkResult(stageSignatures, s.name, failure))
	}
	return checks
}
