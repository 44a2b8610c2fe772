package site

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/datafile"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// settings returns the document that Rego knows as data: under config the site's settings
// merged over the built-in ones, and beside that the site's own data.
func (f Files) settings(rules knownRules) (string, error) {
	own, data := map[string]any{}, map[string]any{}
	d := &datafile.Decoder{Parsers: settingParsers(rules), Noun: "setting"}
	for _, name := range source.Names(f, source.Settings) {
		if err := addSettings(d, name, f[name], nil, own); err != nil {
			return "", err
		}
	}
	for _, name := range source.Names(f, source.Data) {
		if err := addDataFile(d, name, f[name], own, data); err != nil {
			return "", err
		}
	}
	var config map[string]any
	if err := yaml.Unmarshal(policies.BuiltinSettings(), &config); err != nil {
		return "", err
	}
	defaultProfile := maps.Clone(config["profiles"].(map[string]any)["default"].(map[string]any))
	overlay(config, own)
	// A new profile has the built-in default one's value for each limit that it leaves out.
	profiles := config["profiles"].(map[string]any)
	for name, profile := range profiles {
		whole := maps.Clone(defaultProfile)
		maps.Copy(whole, profile.(map[string]any))
		profiles[name] = whole
	}
	if err := checkMerged(config); err != nil {
		return "", err
	}
	data[source.SettingsRoot] = config
	return source.EncodeData(data)
}

// documents is [datafile.Decoder.Documents] for a file that must not be empty.
func documents(d *datafile.Decoder, name, text string) ([]*yaml.Node, error) {
	roots := d.Documents(name, text)
	if len(roots) == 0 {
		return nil, cmp.Or(d.Err(), fmt.Errorf("%s: the file is empty; fill it, remove it, or write {} if it is to set nothing", name))
	}
	return roots, nil
}

// addSettings checks a file, whose content belongs below these keys of the settings, and adds it to the others.
func addSettings(d *datafile.Decoder, name, text string, below []string, into map[string]any) error {
	roots, err := documents(d, name, text)
	for _, root := range roots {
		for _, key := range slices.Backward(below) {
			keyNode := &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: key, Line: root.Line}
			root = &yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{keyNode, root}, Line: root.Line}
		}
		var document settingsDocument
		if d.Decode(root, &document) {
			document.check(d)
		}
		if err := d.Err(); err != nil {
			return err
		}
		if err := document.addTo(into); err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return err
}

func (s *settingsDocument) addTo(into map[string]any) error {
	text, err := json.Marshal(s)
	if err != nil {
		return fmt.Errorf(`the data under "site" cannot be written as JSON: %w`, err)
	}
	var settings map[string]any
	if err := source.DecodeJSON(string(text), &settings); err != nil {
		return err
	}
	return combine(into, settings, "")
}

// combine adds one file's settings to those of the others. No file wins over
// another, so their names and their order do not matter.
func combine(into, from map[string]any, at string) error {
	for _, key := range slices.Sorted(maps.Keys(from)) {
		value := from[key]
		earlier, set := into[key]
		inner, isObject := value.(map[string]any)
		earlierInner, wasObject := earlier.(map[string]any)
		switch {
		case !set:
			into[key] = value
		case isObject && wasObject:
			if err := combine(earlierInner, inner, at+key+"."); err != nil {
				return err
			}
		case at+key == "exceptions":
			into[key] = append(earlier.([]any), value.([]any)...)
		case !reflect.DeepEqual(earlier, value):
			return fmt.Errorf("%s%s has another value in an earlier data file; set it in one place", at, key)
		}
	}
	return nil
}

// overlay merges objects, and replaces lists and single values.
func overlay(into, from map[string]any) {
	for key, value := range from {
		inner, isObject := value.(map[string]any)
		if earlier, wasObject := into[key].(map[string]any); isObject && wasObject {
			overlay(earlier, inner)
		} else {
			into[key] = value
		}
	}
}

// checkMerged checks what only the files together can show: that each profile named exists, and that exception ids differ.
func checkMerged(config map[string]any) error {
	profiles := config["profiles"].(map[string]any)
	for _, group := range []map[string]any{
		{"defaults": config["defaults"]},
		config["doors"].(map[string]any), config["labels"].(map[string]any), config["principals"].(map[string]any),
	} {
		for _, owner := range slices.Sorted(maps.Keys(group)) {
			terms := group[owner].(map[string]any)
			named, _ := terms["profiles"].([]any)
			for _, name := range append(slices.Clone(named), terms["profile"]) {
				if name != nil && name != "*" && profiles[name.(string)] == nil {
					return fmt.Errorf(`the settings for %q name the profile %q, which does not exist; define it under "profiles"`, owner, name)
				}
			}
		}
	}
	ids := map[any]bool{}
	for _, exception := range config["exceptions"].([]any) {
		id := exception.(map[string]any)["id"]
		if ids[id] {
			return fmt.Errorf("two exceptions have the id %q; remove or rename one", id)
		}
		ids[id] = true
	}
	return nil
}
