package site

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/policies/datafile"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// maxDataDepth bounds the nesting of a data file. A revision stores data indented, so its size grows with the depth.
const maxDataDepth = 32

// addDataFile puts a subfolder's data file where OPA would: lib/data.json at data.lib. Below config/ that
// is among the settings, and it is checked as they are.
func addDataFile(d *datafile.Decoder, name, text string, settings, data map[string]any) error {
	folders := strings.Split(path.Dir(name), "/")
	value, err := parseData(d, name, text)
	switch {
	case err != nil:
		return err
	case readsAsSettings(d.Parsers, text):
		return fmt.Errorf("%s: this holds settings, but a data file in a subfolder is plain data for rules; "+
			"to apply them rename it to settings%s, and to keep it as data put it under a key that is no setting", name, path.Ext(name))
	case folders[0] == source.RulesRoot:
		return fmt.Errorf("%s: data.sallyport holds rules alone; move the file to a folder with another name", name)
	case folders[0] == source.SettingsRoot:
		return addSettings(d, name, text, folders[1:], settings)
	}
	for _, folder := range slices.Backward(folders) {
		value = map[string]any{folder: value}
	}
	if err := combine(data, value.(map[string]any), "data."); err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

// parseData returns a file's one value, with its numbers as [json.Number].
func parseData(d *datafile.Decoder, name, text string) (value any, err error) {
	encoded := []byte(text)
	if !strings.EqualFold(path.Ext(name), ".json") {
		roots, err := documents(d, name, text)
		switch {
		case err != nil:
			return nil, err
		case len(roots) > 1:
			return nil, fmt.Errorf("%s:%d: a data file has one document; join them, or if they are settings rename it to settings.yaml", name, roots[1].Line)
		case !d.Decode(roots[0], &value):
			return nil, d.Err()
		}
		if encoded, err = json.Marshal(value); err != nil {
			return nil, fmt.Errorf("%s: the data cannot be written as JSON: %w", name, err)
		}
	}
	// Unlike a decoder, this also refuses text after the value.
	if syntax, bad := errors.AsType[*json.SyntaxError](json.Unmarshal(encoded, new(json.RawMessage))); bad {
		return nil, fmt.Errorf("%s:%d: this is not JSON: %w", name, 1+bytes.Count(encoded[:max(syntax.Offset-1, 0)], []byte("\n")), syntax)
	}
	value = nil
	if err := source.DecodeJSON(string(encoded), &value); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	if nestsDeeper(value, maxDataDepth) {
		return nil, fmt.Errorf("%s: the data nests deeper than %d levels", name, maxDataDepth)
	}
	return value, nil
}

func nestsDeeper(value any, levels int) bool {
	deeper := func(member any) bool { return nestsDeeper(member, levels-1) }
	switch value := value.(type) {
	case []any:
		return levels == 0 || slices.ContainsFunc(value, deeper)
	case map[string]any:
		for _, member := range value {
			if deeper(member) {
				return true
			}
		}
		return levels == 0
	}
	return levels < 0
}

// readsAsSettings reports whether a text would be a valid settings file. To take it as plain
// data could drop a restriction, and to take it as settings could grant what its author never meant.
func readsAsSettings(parsers map[string]datafile.Parser, text string) bool {
	d := &datafile.Decoder{Parsers: parsers}
	roots := d.Documents("", text)
	return len(roots) == 1 && len(roots[0].Content) > 0 && d.Decode(roots[0], &settingsDocument{})
}
