package datafile

import (
	"cmp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// Entry is one key of a mapping, with its value. Name is the parsed key.
type Entry struct {
	Name       string
	Key, Value *yaml.Node
}

// Entries returns the entries of a mapping in the file's order, and then those that it merges in.
// A nil node has none. Two keys that parseKey gives one name are a repeated key. parseKey may be nil.
func (d *Decoder) Entries(node *yaml.Node, parseKey Parser) []Entry {
	if node == nil || isNull(node) && d.AllowEmpty {
		return nil
	}
	return d.appendEntries(nil, node, parseKey, map[string]bool{})
}

// appendEntries leaves out the names that are taken, so a mapping's own keys win over those that it merges in.
func (d *Decoder) appendEntries(entries []Entry, node *yaml.Node, parseKey Parser, taken map[string]bool) []Entry {
	if node.Kind != yaml.MappingNode {
		d.Fail(node, `expected lines of "name: value" here`)
	}
	var merged []*yaml.Node
	own := map[string]bool{}
	for i := 0; i < len(node.Content) && d.err == nil; i += 2 {
		key, value := node.Content[i], node.Content[i+1]
		name, isMerge := key.Value, key.ShortTag() == "!!merge"
		if key.Kind != yaml.ScalarNode || isMerge && d.NoMergeKeys {
			d.Fail(key, "a key must be a plain name")
		} else if parseKey != nil && !isMerge {
			parsed, err := parseKey(name)
			d.Check(key, err)
			name, _ = parsed.(string)
		}
		switch {
		case d.err != nil:
		case own[name]:
			d.Fail(key, "%q is set twice; keep one", key.Value)
		case isMerge:
			merged = Items(value)
		case !taken[name]:
			entries = append(entries, Entry{name, key, value})
		}
		own[name], taken[name] = true, true
	}
	for _, mapping := range merged {
		entries = d.appendEntries(entries, mapping, parseKey, taken)
	}
	return entries
}

// List returns the items of a list. A nil node has none.
func (d *Decoder) List(node *yaml.Node) []*yaml.Node {
	if node == nil || isNull(node) {
		return nil
	}
	if node.Kind != yaml.SequenceNode {
		d.Fail(node, "expected a list here, such as [a, b]")
	}
	return node.Content
}

// Items returns the items of a list, or else the node alone.
func Items(node *yaml.Node) []*yaml.Node {
	if node.Kind == yaml.SequenceNode {
		return node.Content
	}
	return []*yaml.Node{node}
}

// Text returns a single value as text, without the spaces around it.
func (d *Decoder) Text(node *yaml.Node) string {
	if node.Kind != yaml.ScalarNode {
		d.Fail(node, wantText)
	} else if isNull(node) {
		return ""
	}
	return strings.TrimSpace(node.Value)
}

// Parse parses a single value from its text, so that quoting it makes no difference.
func (d *Decoder) Parse(node *yaml.Node, parse Parser) any {
	text := d.Text(node)
	if text == "" && !d.AllowEmpty {
		d.Fail(node, "expected one value here")
	}
	value, err := parse(text)
	d.Check(node, err)
	return value
}

// Find returns the value of a mapping's own key, in any letter case, or nil.
func Find(mapping *yaml.Node, key string) *yaml.Node {
	for pair := range slices.Chunk(mapping.Content, 2) {
		if mapping.Kind == yaml.MappingNode && strings.EqualFold(pair[0].Value, key) {
			return pair[1]
		}
	}
	return nil
}

// Position is embedded in a struct to keep its place in its file, for checks that follow decoding.
type Position struct{ node *yaml.Node }

// At returns the node at a path of keys below the struct, or the nearest one that is written there.
func (p Position) At(keys ...string) *yaml.Node {
	node := p.node
	for _, key := range keys {
		node = cmp.Or(Find(node, key), node)
	}
	return node
}
