// Package source has what the policy packages share about a revision's files: their layout, and how they are parsed and compiled.
package source

import (
	"encoding/json"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/storage"
	"github.com/open-policy-agent/opa/v1/storage/inmem"
	"github.com/open-policy-agent/opa/v1/util"
)

// A revision's files are laid out as in an OPA bundle.
const (
	BuiltinPrefix = "sallyport/"
	SitePrefix    = "site/"
	DataFile      = "data.json"
)

// SitePackage is the parent of every package that a site may define.
const SitePackage = "data.sallyport.site"

// The members of data that are the gateway's. A site's helper packages and data may have any other.
const (
	RulesRoot    = "sallyport"
	SettingsRoot = "config"
)

// Kind is what a file is for.
type Kind int

// The kinds of file.
const (
	Other Kind = iota
	Rule
	RuleTest
	Settings
	// Data is a data.json or data.yaml in a subfolder, whose path says where in data its content goes.
	Data
	Cases
)

// KindOf tells a file's kind from its name.
func KindOf(name string) Kind {
	folder := path.Dir(name)
	name = strings.ToLower(name)
	extension := path.Ext(name)
	test := strings.HasSuffix(strings.TrimSuffix(name, extension), "_test")
	data := extension == ".yaml" || extension == ".yml" || extension == ".json"
	switch {
	case extension == ".rego" && test:
		return RuleTest
	case extension == ".rego":
		return Rule
	case data && test:
		return Cases
	case data && path.Base(name) == "data"+extension && folder != "." && folder != SettingsRoot:
		return Data
	case data:
		return Settings
	}
	return Other
}

// Names lists the files of one kind, in order.
func Names(files map[string]string, kind Kind) []string {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(files)), func(name string) bool { return KindOf(name) != kind })
}

// AddSiteRego copies a site's Rego files of one kind into a revision's files.
func AddSiteRego(files, site map[string]string, kind Kind) error {
	for _, name := range Names(site, kind) {
		// OPA takes only a lower-case extension for Rego.
		inBundle := SitePrefix + strings.TrimSuffix(name, path.Ext(name)) + ".rego"
		if _, taken := files[inBundle]; taken {
			return fmt.Errorf("%s: another file has the same name apart from letter case; rename one", name)
		}
		files[inBundle] = site[name]
	}
	return nil
}

// DecodeJSON keeps numbers as they were written.
func DecodeJSON(text string, into any) error {
	return util.NewJSONDecoder(strings.NewReader(text)).Decode(into)
}

// EncodeData writes the text of a DataFile. It is part of a revision's digest, so its layout must not change.
func EncodeData(data any) (string, error) {
	text, err := json.MarshalIndent(data, "", "  ")
	return string(text) + "\n", err
}

// NewStore holds the text of a DataFile as AST, so that no evaluation converts it again.
func NewStore(dataJSON string) (storage.Store, error) {
	var data map[string]any
	if err := DecodeJSON(dataJSON, &data); err != nil {
		return nil, fmt.Errorf("%s is damaged: %w", DataFile, err)
	}
	return inmem.NewFromObjectWithOpts(data, inmem.OptReturnASTValuesOnRead(true)), nil
}
