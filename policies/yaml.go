package policies

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// A reader checks one node of a data file, and returns it in the form that Rego sees.
type reader func(node *yaml.Node) (any, error)

// A setting is stored under a name that carries its unit, if it has one.
type setting struct {
	storedAs string
	read     reader
}

// lineError is printed after a file's name and a colon.
func lineError(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("%d: %s", node.Line, fmt.Sprintf(format, args...))
}

// documents parses YAML, of which JSON is a part, and leaves out empty documents. No alias or merge key remains in them.
func documents(name, text string, aliases *aliasExpander) ([]*yaml.Node, error) {
	var all []*yaml.Node
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			return all, nil
		} else if err != nil {
			return nil, fmt.Errorf("%s: %w", name, ExplainYAML(text, err))
		}
		if _, err := aliases.expand(&document); err != nil {
			return nil, fmt.Errorf("%s:%w", name, err)
		}
		if root := document.Content[0]; !isNull(root) {
			all = append(all, root)
		}
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// CheckYAMLValues refuses a key or a list item with no value, which would drop a restriction in silence.
// The error begins with the line's number, and names the key.
func CheckYAMLValues(root *yaml.Node) error { return checkValues(root, nil) }

func checkValues(node *yaml.Node, keys []string) error {
	// A site's own data may spell out a null.
	if isNull(node) && (node.Value == "" || len(keys) < 2 || !strings.EqualFold(keys[0], "site")) {
		return lineError(node, "%s has no value; give it one or remove it", strings.Join(keys, "."))
	}
	for i, child := range node.Content {
		var err error
		if node.Kind != yaml.MappingNode {
			err = checkValues(child, keys)
		} else if i%2 == 1 {
			err = checkValues(child, append(keys, node.Content[i-1].Value))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// members reads a mapping whose keys lookup knows.
func members(lookup func(key string) (setting, error)) reader {
	return func(node *yaml.Node) (any, error) {
		if node.Kind != yaml.MappingNode && !isNull(node) {
			return nil, lineError(node, `expected lines of "name: value" here`)
		}
		object := map[string]any{}
		for pair := range slices.Chunk(node.Content, 2) {
			s, err := lookup(strings.TrimSpace(pair[0].Value))
			if err != nil {
				return nil, lineError(pair[0], "%v", err)
			}
			if _, twice := object[s.storedAs]; twice {
				return nil, lineError(pair[0], "%q is set twice; keep one", pair[0].Value)
			}
			if object[s.storedAs], err = s.read(pair[1]); err != nil {
				return nil, err
			}
		}
		return object, nil
	}
}

// record reads a mapping with fixed keys, in any letter case.
func record(settings map[string]setting) reader {
	return members(func(key string) (setting, error) {
		name := strings.ToLower(key)
		s, known := settings[name]
		if !known {
			return s, fmt.Errorf("unknown setting %q; the settings here are %s", key, strings.Join(slices.Sorted(maps.Keys(settings)), ", "))
		}
		if s.storedAs == "" {
			s.storedAs = name
		}
		return s, nil
	})
}

// table reads a mapping whose keys the site chooses.
func table(checkKey func(string) (string, error), read reader) reader {
	return members(func(key string) (setting, error) {
		key, err := checkKey(key)
		return setting{key, read}, err
	})
}

func list(read reader) reader {
	return func(node *yaml.Node) (any, error) {
		if node.Kind != yaml.SequenceNode && !isNull(node) {
			return nil, lineError(node, "expected a list here, such as [a, b]")
		}
		items := make([]any, len(node.Content))
		for i, item := range node.Content {
			var err error
			if items[i], err = read(item); err != nil {
				return nil, err
			}
		}
		return items, nil
	}
}

// scalar reads one value from its text, so that quoting it makes no difference.
func scalar[T any](parse func(string) (T, error)) reader {
	return func(node *yaml.Node) (any, error) {
		text := strings.TrimSpace(node.Value)
		if node.Kind != yaml.ScalarNode || isNull(node) || text == "" {
			return nil, lineError(node, "expected one value here")
		}
		value, err := parse(text)
		if err != nil {
			return nil, lineError(node, "%v", err)
		}
		return value, nil
	}
}

// anything reads a value as OPA reads a data file.
func anything(node *yaml.Node) (any, error) {
	var value any
	if err := datesAsText(node).Decode(&value); err != nil {
		return nil, lineError(node, "%v", err)
	}
	return value, nil
}

// datesAsText returns a copy in which dates and keys stay as they were written, since JSON has only strings for them.
func datesAsText(node *yaml.Node) *yaml.Node {
	clone := *node
	if clone.ShortTag() == "!!timestamp" {
		clone.Tag = "!!str"
	}
	clone.Content = make([]*yaml.Node, len(node.Content))
	for i, child := range node.Content {
		clone.Content[i] = datesAsText(child)
		if node.Kind == yaml.MappingNode && i%2 == 0 && child.Kind == yaml.ScalarNode {
			clone.Content[i].Tag = "!!str"
		}
	}
	return &clone
}
