package policies

import (
	"fmt"
	"io/fs"
	"maps"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"
)

// ReadFiles returns the rules and data in a site's folder, by path, for [LoadFiles]. It leaves tests out.
func ReadFiles(siteDir string) (map[string]string, error) {
	files, err := readSite(siteDir)
	maps.DeleteFunc(files, func(name, _ string) bool { return !isLoaded(name) })
	return files, err
}

func isLoaded(name string) bool { return kindOf(name) == ruleFile || kindOf(name) == settingsFile }

// LoadFiles is [Load] for a site's files that were read elsewhere.
func LoadFiles(given map[string]string) (*Revision, error) {
	if len(given) > maxSiteFiles {
		return nil, fmt.Errorf("the policy has more than %d rule and data files", maxSiteFiles)
	}
	s := site{}
	for name, text := range given {
		if !fs.ValidPath(name) || !isLoaded(name) {
			return nil, fmt.Errorf("%.200q is not the relative path of a rule or data file", name)
		}
		var err error
		if s[name], err = cleanText([]byte(text)); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
	}
	files, err := s.assemble()
	if err != nil {
		return nil, err
	}
	return newRevision(stored{Version: storedVersion, Files: files}, compileStrictly)
}

// FixedRuleIDs returns the rule ids that the revision's source has literally: those of
// its packages, and string literals given as a finding's "rule". Any other id in a
// verdict was computed, and so may quote the input.
func (r *Revision) FixedRuleIDs() map[string]bool {
	ids := map[string]bool{RuleError: true, "policy.input": true}
	for _, module := range r.engine.compiler.Modules {
		path := strings.TrimPrefix(module.Package.Path.String(), "data.sallyport.")
		for _, group := range []string{"rules.", "optional."} {
			if id, ok := strings.CutPrefix(path, group); ok {
				ids[id] = true
			}
		}
		if path := module.Package.Path; path.HasPrefix(ast.MustParseRef(sitePackage)) {
			if name, ok := path[len(path)-1].Value.(ast.String); ok {
				ids["site."+string(name)] = true
			}
		}
		ast.WalkTerms(module, func(term *ast.Term) bool {
			if finding, ok := term.Value.(ast.Object); ok {
				if rule := finding.Get(ast.InternedTerm("rule")); rule != nil {
					if id, ok := rule.Value.(ast.String); ok {
						ids[string(id)] = true
					}
				}
			}
			return false
		})
	}
	return ids
}
