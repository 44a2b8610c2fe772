package datafile

import (
	"cmp"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

const wantText = `expected text here; put it in quotes if it holds ": "`

// Decode fills what into points at from a node, and reports whether there has been no error so far.
// A field, or a member of a map, that the node does not set keeps its value.
//
// A struct's keys are its "yaml" tags, in any letter case. A map's keys stay as they are written,
// unless a "keys" tag names their parser. A "parse" tag names the parser of the field's value, or
// of each value in its list or map. A single value in the place of a struct sets the
// field that has the tag short:"true", if there is one. A field of type *yaml.Node gets the node as it is.
func (d *Decoder) Decode(node *yaml.Node, into any) bool {
	d.decode(node, reflect.ValueOf(into).Elem(), "")
	return d.err == nil
}

func (d *Decoder) decode(node *yaml.Node, v reflect.Value, tag reflect.StructTag) {
	target, kind := v.Addr().Interface(), v.Kind()
	_, custom := target.(yaml.Unmarshaler)
	switch {
	case d.err != nil:
	case v.Type() == reflect.TypeFor[*yaml.Node]():
		v.Set(reflect.ValueOf(node))
	case isNull(node) && !d.AllowEmpty && (kind != reflect.Interface || node.Value == ""): // Free-form data may spell out a null.
		d.failAt(node.Line, cmp.Or(strings.Join(d.keys, "."), "this")+" has no value; give it one or remove it"+likelyCause(d.text, false))
	case custom:
		d.Check(node, node.Decode(target))
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		d.decode(node, v.Elem(), tag)
	case kind == reflect.Slice:
		items := d.List(node)
		v.Set(reflect.MakeSlice(v.Type(), len(items), len(items)))
		for i, item := range items {
			d.decode(item, v.Index(i), tag)
		}
	case kind == reflect.Map:
		d.decodeMap(node, v, tag)
	case tag.Get("parse") != "":
		if value := d.Parse(node, d.Parsers[tag.Get("parse")]); d.err == nil {
			v.Set(reflect.ValueOf(value))
		}
	case kind == reflect.Struct:
		d.decodeStruct(node, v)
	case kind == reflect.Interface && node.Kind != yaml.ScalarNode:
		collection := reflect.ValueOf(new([]any)).Elem()
		if node.Kind == yaml.MappingNode {
			collection = reflect.ValueOf(new(map[string]any)).Elem()
		}
		d.decode(node, collection, "")
		v.Set(collection)
	case node.Kind == yaml.ScalarNode && node.Decode(target) == nil:
	case kind == reflect.Bool:
		d.Fail(node, "the value is neither true nor false; write one of them, without quotes")
	case v.CanInt():
		d.Fail(node, "expected a whole number here")
	default:
		d.Fail(node, wantText)
	}
}

func (d *Decoder) decodeEntry(entry Entry, v reflect.Value, tag reflect.StructTag) {
	d.keys = append(d.keys, entry.Name)
	d.decode(entry.Value, v, tag)
	d.keys = d.keys[:len(d.keys)-1]
}

func (d *Decoder) decodeMap(node *yaml.Node, v reflect.Value, tag reflect.StructTag) {
	if v.IsNil() {
		v.Set(reflect.MakeMap(v.Type()))
	}
	for _, entry := range d.Entries(node, d.Parsers[tag.Get("keys")]) {
		member := reflect.New(v.Type().Elem()).Elem()
		d.decodeEntry(entry, member, tag)
		v.SetMapIndex(reflect.ValueOf(entry.Name), member)
	}
}

func (d *Decoder) decodeStruct(node *yaml.Node, v reflect.Value) {
	for field, value := range v.Fields() {
		if field.Tag.Get("short") != "" && node.Kind == yaml.ScalarNode {
			d.decode(node, value, field.Tag)
			return
		}
	}
	fields := map[string]reflect.StructField{}
	for _, field := range reflect.VisibleFields(v.Type()) {
		if key := field.Tag.Get("yaml"); key != "" {
			fields[key] = field
		} else if field.Type == reflect.TypeFor[Position]() {
			v.FieldByIndex(field.Index).Set(reflect.ValueOf(Position{node}))
		}
	}
	parseKey := func(key string) (any, error) {
		if name := strings.ToLower(key); fields[name].Type != nil {
			return name, nil
		}
		known := strings.Join(slices.Sorted(maps.Keys(fields)), ", ")
		return nil, fmt.Errorf("unknown %s %q; the %[1]ss here are %[3]s", cmp.Or(d.Noun, "key"), key, known)
	}
	for _, entry := range d.Entries(node, parseKey) {
		d.decodeEntry(entry, v.FieldByIndex(fields[entry.Name].Index), fields[entry.Name].Tag)
	}
}
