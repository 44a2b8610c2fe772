package contracts

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The types of a field.
const (
	typeString  = "string"
	typeBoolean = "boolean"
	typeInteger = "integer"
	typeNumber  = "number"
	typeAny     = "any"
)

// field is one member that every record has.
type field struct {
	name, kind string
	// enum, unless it is nil, lists the only strings that it takes.
	enum []string
	// minimum and maximum are numbers, or nil.
	minimum, maximum any
}

// record maps each field's name to its value.
type record map[string]any

type fieldYAML struct {
	Type string     `yaml:"type" parse:"type"`
	Min  *yaml.Node `yaml:"min"`
	Max  *yaml.Node `yaml:"max"`
}

// field reads a field's definition: a type, a list of the strings that it allows, or a [fieldYAML].
func (p *parser) field(name string, node *yaml.Node) field {
	f := field{name: name, kind: typeString}
	switch node.Kind {
	case yaml.SequenceNode:
		for _, item := range node.Content {
			f.enum = append(f.enum, p.Text(item))
		}
		if len(f.enum) == 0 {
			p.Fail(node, "list the words that %s may be", name)
		}
	case yaml.MappingNode:
		y := fieldYAML{Type: typeString}
		p.Decode(node, &y)
		f.kind, f.minimum, f.maximum = y.Type, p.limit(y.Min), p.limit(y.Max)
		if (f.minimum != nil || f.maximum != nil) && f.kind != typeInteger && f.kind != typeNumber {
			p.Fail(node, "min and max need the type integer or number")
		}
	default:
		f.kind, _ = p.Parse(node, p.Parsers["type"]).(string)
	}
	return f
}

func (p *parser) limit(node *yaml.Node) any {
	if node == nil {
		return nil
	}
	value := p.value(node, asWritten)
	if _, ok := asRat(value); !ok {
		p.Fail(node, "expected a number here")
	}
	return value
}

// normalizeName makes "Error Code", "errorCode" and "error_code" one name.
func normalizeName(name string) string {
	return strings.Map(func(r rune) rune {
		if strings.ContainsRune("_- \t\u00a0", r) {
			return -1
		}
		return r
	}, strings.ToLower(name))
}

// newRecord takes the fields from an object. Its other members are left out.
func newRecord(fields []field, value any) (record, error) {
	object, ok := value.(map[string]any)
	if !ok {
		return nil, errors.New("a record must be an object")
	}
	spellings := map[string][]string{}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		spellings[normalizeName(name)] = append(spellings[normalizeName(name)], name)
	}
	made := record{}
	for _, f := range fields {
		given, found := object[f.name]
		switch names := spellings[normalizeName(f.name)]; {
		case found:
		case len(names) == 1:
			given = object[names[0]]
		default:
			return nil, fmt.Errorf("the record needs one field named %s", f.name)
		}
		var err error
		if made[f.name], err = f.convert(given); err != nil {
			return nil, err
		}
	}
	return made, nil
}

// convert returns a value in the field's type. Text is read as that type where it can mean only one thing.
func (f field) convert(given any) (any, error) {
	var value any
	var ok bool
	want := "a " + f.kind
	switch f.kind {
	case typeAny:
		return given, nil
	case typeString:
		if value, ok = f.asString(given); f.enum != nil {
			want = "one of " + strings.Join(f.enum, ", ")
		}
	case typeBoolean:
		booleans := map[string]bool{"true": true, "yes": true, "1": true, "false": false, "no": false, "0": false}
		value, ok = booleans[strings.ToLower(strings.TrimSpace(fmt.Sprint(given)))]
		want = "true or false"
	default:
		value, ok = f.asNumber(given)
		want = f.describeNumber()
	}
	if !ok {
		shown, _ := json.Marshal(given) // it is a JSON value
		return nil, fmt.Errorf("%s is %s, and must be %s", f.name, shorten(string(shown)), want)
	}
	return value, nil
}

func (f field) asString(given any) (string, bool) {
	text, ok := given.(string)
	if number, isNumber := given.(json.Number); isNumber {
		text, ok = string(number), true
	}
	if !ok || f.enum == nil || slices.Contains(f.enum, text) {
		return text, ok
	}
	i := slices.IndexFunc(f.enum, func(word string) bool { return strings.EqualFold(word, strings.TrimSpace(text)) })
	return f.enum[max(i, 0)], i >= 0
}

func (f field) asNumber(given any) (any, bool) {
	if text, isText := given.(string); isText {
		given, _ = decodeValue([]byte(text)) // nil is no number
	}
	_, ok := asRat(given)
	if f.kind == typeInteger {
		var n int64
		n, ok = asInt(given)
		given = numberOf(n)
	}
	return given, ok && (f.minimum == nil || atMost(f.minimum, given)) && (f.maximum == nil || atMost(given, f.maximum))
}

func (f field) describeNumber() string {
	text := "a number"
	if f.kind == typeInteger {
		text = "a whole number"
	}
	if f.minimum != nil {
		text += fmt.Sprint(", at least ", f.minimum)
	}
	if f.maximum != nil {
		text += fmt.Sprint(", at most ", f.maximum)
	}
	return text
}
