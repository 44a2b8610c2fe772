package contracts

import (
	"encoding/json"
	"fmt"
	"math"
	"regexp"
	"strconv"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies/datafile"
)

// parser reads one file into its contract.
type parser struct {
	datafile.Decoder
	contract *contract
}

var (
	plainName  = regexp.MustCompile(`^[\pL\pN_][\pL\pN_ -]{0,63}$`)
	moduleName = regexp.MustCompile(`^` + identifier + `(\.` + identifier + `)*$`)
	calledName = regexp.MustCompile(`^(\*\.` + identifier + `|` + identifier + `(\.` + identifier + `)*)$`)
)

func newParser(c *contract) *parser {
	return &parser{contract: c, Decoder: datafile.Decoder{AllowEmpty: true, NoMergeKeys: true, MaxDepth: maxDepth, Parsers: map[string]datafile.Parser{
		"text":      datafile.AnyText,
		"signature": func(text string) (any, error) { return parseSignature(text) },
		"name":      matching(plainName, "failure_replay"),
		"import":    matching(moduleName, "os.path"),
		"call":      matching(calledName, "eval, os.system or *.connect"),
		"constant":  matching(pythonName, "VERSION"),
		"stable":    datafile.OneOf("optional", "required"),
		"module":    datafile.OneOf("candidate", "stable"),
		"measure":   datafile.OneOf(measureSharePassed, measureCountFailed, measureMeanCalls),
		"type":      datafile.OneOf(typeString, typeBoolean, typeInteger, typeNumber, typeAny),
	}}}
}

// matching returns a parser of names of one form. Its error shows the example.
func matching(form *regexp.Regexp, example string) datafile.Parser {
	return func(text string) (any, error) {
		if !form.MatchString(text) {
			return nil, fmt.Errorf("%q is not a name such as %s", text, example)
		}
		return text, nil
	}
}

// value converts any YAML to a JSON value (see value.go). It calls text for each string, to find variables.
func (p *parser) value(node *yaml.Node, text func(*yaml.Node) any) any {
	switch {
	case node.Kind == yaml.SequenceNode:
		list := []any{}
		for _, item := range node.Content {
			list = append(list, p.value(item, text))
		}
		return list
	case node.Kind == yaml.MappingNode:
		object := map[string]any{}
		for _, entry := range p.Entries(node, nil) {
			object[entry.Name] = p.value(entry.Value, text)
		}
		return object
	case node.ShortTag() == "!!null":
		return nil
	case node.ShortTag() == "!!str":
		return text(node)
	}
	return p.scalar(node)
}

func asWritten(node *yaml.Node) any { return node.Value }

func (p *parser) scalar(node *yaml.Node) any {
	// A valid JSON literal is kept as written, so that a long number loses no digits.
	if value, err := decodeValue([]byte(node.Value)); err == nil {
		return value
	}
	var value any
	_ = node.Decode(&value) // what it cannot decode is refused below
	switch value := value.(type) {
	case bool:
		return value
	case int:
		return numberOf(int64(value))
	case float64:
		if !math.IsInf(value, 0) && !math.IsNaN(value) {
			return json.Number(strconv.FormatFloat(value, 'e', -1, 64))
		}
	}
	p.Fail(node, "%q is not a value that JSON has; put it in quotes if it is text", node.Value)
	return nil
}
