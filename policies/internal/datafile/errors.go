package datafile

import (
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies"
)

// nodeError is a fault at one place in a file.
type nodeError struct {
	node    *yaml.Node
	message string
}

func (e nodeError) Error() string { return e.message }

func errorAt(node *yaml.Node, format string, args ...any) error {
	return nodeError{node, fmt.Sprintf(format, args...)}
}

var (
	unknownKey = regexp.MustCompile(`(?s)^(\d+): field (.*) not found in type (\S+)$`)

	// The library's other messages, which speak of Go's types, and what to say instead.
	rewordings = [][2]string{
		{`mapping key (.*) already defined at .*`, `$1 is set twice; keep one`},
		{`cannot unmarshal .* into \[\]\S+`, `expected a list here, such as [a, b]`},
		{`cannot unmarshal .* into bool`, `the value is neither true nor false; write one of them, without quotes`},
		{`cannot unmarshal .* into int64`, `expected a whole number here`},
		{`cannot unmarshal .* into string`, `expected one value here`},
		{`cannot unmarshal .*`, `expected lines of "name: value" here`},
	}
)

// explain writes a decoding error as FILE:LINE: MESSAGE.
func (d *document[T]) explain(file, text string, err error) error {
	if at, ok := errors.AsType[nodeError](err); ok {
		if key := d.keyOf[at.node]; key != "" {
			return fmt.Errorf("%s:%d: %w (under %q)", file, at.node.Line, err, key)
		}
		return fmt.Errorf("%s:%d: %w", file, at.node.Line, err)
	}
	mismatch, ok := errors.AsType[*yaml.TypeError](err)
	if !ok {
		if strings.HasPrefix(err.Error(), "yaml: ") {
			err = policies.ExplainYAML(text, err)
		}
		return fmt.Errorf("%s: %w", file, err)
	}
	message := strings.TrimPrefix(mismatch.Errors[0], "line ")
	if match := unknownKey.FindStringSubmatch(message); match != nil {
		known := slices.Compact(slices.Sorted(slices.Values(keysOf(match[3], reflect.TypeFor[T]()))))
		return fmt.Errorf("%s:%s: unknown setting %q; the settings here are %s", file, match[1], match[2], strings.Join(known, ", "))
	}
	for _, rewording := range rewordings {
		message = regexp.MustCompile("(?s)"+rewording[0]).ReplaceAllString(message, rewording[1])
	}
	return fmt.Errorf("%s:%s", file, message)
}

// keysOf lists the YAML keys of the struct type with this name, which it looks for within t.
func keysOf(name string, t reflect.Type) (keys []string) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		return keysOf(name, t.Elem())
	case reflect.Struct:
		for _, field := range reflect.VisibleFields(t) {
			if key := field.Tag.Get("yaml"); t.String() == name && !field.Anonymous && key != "-" {
				keys = append(keys, key)
			} else if field.IsExported() {
				keys = append(keys, keysOf(name, field.Type)...)
			}
		}
	}
	return keys
}
