package policies

import (
	"encoding/json"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"go.yaml.in/yaml/v3"
)

// settings returns the document that Rego knows as data: the site's data files
// laid on top of the built-in settings. builtin holds the pack's rules.
func (s site) settings(builtin map[string]string) (string, error) {
	config, err := builtinSettings()
	if err != nil {
		return "", err
	}
	g := grammar{site: s, builtin: builtin}
	own, aliases := map[string]any{}, newAliasExpander()
	for _, name := range s.names(settingsFile) {
		roots, err := documents(name, s[name], aliases)
		if err != nil {
			return "", err
		}
		if len(roots) == 0 {
			return "", fmt.Errorf("%s: the file is empty; fill it, remove it, or write {} if it is to set nothing", name)
		}
		for _, root := range roots {
			if err := CheckYAMLValues(root); err != nil {
				return "", fmt.Errorf("%s:%w", name, err)
			}
			read, err := g.file()(root)
			if err != nil {
				return "", fmt.Errorf("%s:%w", name, err)
			}
			if err := combine(own, read.(map[string]any), ""); err != nil {
				return "", fmt.Errorf("%s: %w", name, err)
			}
		}
	}
	overlay(config, own)
	if err := complete(config); err != nil {
		return "", err
	}
	text, err := json.MarshalIndent(map[string]any{"config": config}, "", "  ")
	if err != nil {
		return "", fmt.Errorf(`the data under "site" cannot be written as JSON: %w`, err)
	}
	return string(text) + "\n", nil
}

func builtinSettings() (map[string]any, error) {
	text, err := pack.ReadFile("pack/config/data.yaml")
	if err != nil {
		return nil, err
	}
	var config map[string]any
	err = yaml.Unmarshal(text, &config)
	return config, err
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

// complete checks what only the files together can show, and gives a new profile
// the default one's value for each limit that it leaves out.
func complete(config map[string]any) error {
	builtin, err := builtinSettings()
	if err != nil {
		return err
	}
	profiles := config["profiles"].(map[string]any)
	for name, own := range profiles {
		whole := maps.Clone(builtin["profiles"].(map[string]any)["default"].(map[string]any))
		maps.Copy(whole, own.(map[string]any))
		profiles[name] = whole
	}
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
