// Package site turns a site's own rules and data, from a folder or a signed bundle, into a [policies.Revision].
// It refuses a rule in use that cannot work, and warns of one that is never evaluated. An error names the file and the line.
package site

import (
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// Load compiles the built-in pack with the rules and data in a folder.
func Load(dir string) (*policies.Revision, error) {
	files, err := Read(dir)
	if err != nil {
		return nil, err
	}
	return files.load()
}

// LoadFiles is [Load] for rule and data files that were read elsewhere.
func LoadFiles(given Files) (*policies.Revision, error) {
	if len(given) > maxFiles {
		return nil, fmt.Errorf("the policy has more than %d rule and data files", maxFiles)
	}
	files := Files{}
	for name, text := range given {
		if !fs.ValidPath(name) || !isLoaded(name) {
			return nil, fmt.Errorf("%.200q is not the relative path of a rule or data file", name)
		}
		if err := files.add(name, []byte(text)); err != nil {
			return nil, err
		}
	}
	return files.load()
}

func (f Files) load() (*policies.Revision, error) {
	sources, err := policies.BuiltinRules()
	if err != nil {
		return nil, err
	}
	if err := source.AddSiteRego(sources, f, source.Rule); err != nil {
		return nil, err
	}
	if sources[source.DataFile], err = f.settings(sources); err != nil {
		return nil, err
	}
	return compile(sources, 0)
}

// compile checks the files of a revision strictly, and compiles them. It adds
// data.config.site_reads, which is found from the compiled rules, to their data.
func compile(sources map[string]string, serial int64) (*policies.Revision, error) {
	modules, err := source.Parse(sources)
	if err != nil {
		return nil, err
	}
	if err := checkSitePackages(modules); err != nil {
		return nil, err
	}
	compiler, err := source.Compile(modules, policies.InputSchema())
	if err != nil {
		return nil, err
	}
	var document map[string]any
	if err := source.DecodeJSON(sources[source.DataFile], &document); err != nil {
		return nil, err
	}
	config, isObject := document[source.SettingsRoot].(map[string]any)
	if !isObject {
		return nil, errors.New("the policy's data has no settings under config")
	}
	if err := checkOverlaps(compiler, document); err != nil {
		return nil, err
	}
	data, err := ast.InterfaceToValue(document)
	if err != nil {
		return nil, err
	}
	reads, mismatches := traceSiteRules(compiler, data)
	used := usedRules(compiler)
	if err := errors.Join(checkSiteRules(compiler, data, used), mismatches); err != nil {
		return nil, err
	}
	config["site_reads"] = reads
	if sources[source.DataFile], err = source.EncodeData(document); err != nil {
		return nil, err
	}
	warnings := slices.Concat(unevaluatedRules(compiler, used), unknownRuleIDs(sources, config), unreadData(compiler, document))
	return policies.NewRevision(sources, serial, compiler, warnings...)
}
