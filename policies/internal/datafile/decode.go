// Package datafile decodes a site's YAML and JSON files into structs. It refuses unknown and
// repeated keys, keys with no value, and aliases that expand too far. An error names the file
// and the line.
package datafile

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const (
	// maxAliasBytes bounds what aliases add to a Reader's files, with each node counted as nodeBytes plus its text.
	// The library's own limit counts nodes alone, so it would let one long string be repeated without bound.
	maxAliasBytes = 4 << 20
	nodeBytes     = 16
)

// Reader decodes files that share one limit on aliases.
type Reader struct {
	// FreeForm is the top-level key under which a file may hold any value, an explicit null included.
	FreeForm string

	aliasBytes int
}

// Decode calls use with each document of a file that is not empty.
func Decode[T any](r *Reader, name, text string, use func(*T) error) error {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	decoder.KnownFields(true)
	for {
		doc := document[T]{reader: r, keyOf: map[*yaml.Node]string{}, open: map[*yaml.Node]bool{}}
		err := decoder.Decode(&doc)
		if errors.Is(err, io.EOF) {
			return nil
		}
		if err == nil && doc.value != nil {
			err = use(doc.value)
		}
		if err != nil {
			return doc.explain(name, text, err)
		}
	}
}

type document[T any] struct {
	reader *Reader
	value  *T
	// keyOf has the key under which each node stands, for errors.
	keyOf map[*yaml.Node]string
	// open has the nodes that prepare has entered and not left.
	open map[*yaml.Node]bool
}

// UnmarshalYAML has the older of the library's two forms, since only that one passes KnownFields on.
func (d *document[T]) UnmarshalYAML(decode func(any) error) error {
	var root nodeRef
	if err := decode(&root); err != nil {
		return err
	}
	if err := d.prepare(root.node, nil, nil); err != nil {
		return err
	}
	return decode(&d.value)
}

// prepare does what the library leaves out. It refuses a missing value, which would silently drop a
// restriction. It resolves aliases within the limit. And it keeps dates and keys as text, as OPA does.
// keys is the path to node, and alias is the outermost alias on that path, if there is one.
func (d *document[T]) prepare(node *yaml.Node, keys []string, alias *yaml.Node) error {
	if alias != nil {
		if d.reader.aliasBytes += nodeBytes + len(node.Value); d.reader.aliasBytes > maxAliasBytes {
			return errorAt(alias, "aliases add more than %d MiB to the policy; use fewer", maxAliasBytes>>20)
		}
	}
	switch tag := node.ShortTag(); {
	case tag == "!!timestamp":
		node.Tag = "!!str"
	case tag == "!!null" && (node.Value == "" || len(keys) < 2 || keys[0] != d.reader.FreeForm):
		return errorAt(node, "%s has no value; give it one or remove it", strings.Join(keys, "."))
	}
	if len(keys) > 0 && alias == nil {
		d.keyOf[node] = keys[len(keys)-1]
	}
	d.open[node] = true
	defer delete(d.open, node)
	for i, child := range node.Content {
		childKeys, childAlias := keys, alias
		if child.Kind == yaml.AliasNode {
			if d.open[child.Alias] {
				return errorAt(child, "*%s is inside its own anchor", child.Value)
			}
			childAlias, child, node.Content[i] = cmp.Or(alias, child), child.Alias, child.Alias
		}
		if node.Kind == yaml.MappingNode {
			switch key := node.Content[i-i%2]; {
			case key.ShortTag() == "!!merge":
			case i%2 == 1:
				childKeys = append(keys, key.Value)
			case key.Kind == yaml.ScalarNode:
				key.Tag = "!!str"
			}
		}
		if err := d.prepare(child, childKeys, childAlias); err != nil {
			return err
		}
	}
	return nil
}

// nodeRef takes the node that is being decoded.
type nodeRef struct{ node *yaml.Node }

func (r *nodeRef) UnmarshalYAML(node *yaml.Node) error {
	r.node = node
	return nil
}

// Located is a value with its place in the file, for checks that follow decoding.
type Located[T any] struct {
	Value T
	at    nodeRef
}

// UnmarshalYAML is called by the YAML library.
func (l *Located[T]) UnmarshalYAML(decode func(any) error) error {
	return cmp.Or(decode(&l.at), decode(&l.Value))
}

// MarshalJSON writes the value alone.
func (l Located[T]) MarshalJSON() ([]byte, error) { return json.Marshal(l.Value) }

// Line is the line on which the value begins.
func (l Located[T]) Line() int { return l.at.node.Line }

// ErrorAt places err at a key of the value, or at its beginning if the key is not written there.
func (l Located[T]) ErrorAt(key string, err error) error {
	for pair := range slices.Chunk(l.at.node.Content, 2) {
		if pair[0].Value == key {
			return errorAt(pair[0], "%v", err)
		}
	}
	return errorAt(l.at.node, "%v", err)
}
