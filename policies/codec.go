package policies

import (
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/open-policy-agent/opa/v1/ast"
)

// codec converts between Go's types and Rego's values. It gives the result of a round trip
// through JSON, which is how OPA converts a struct, without the cost: with OPA's conversion
// a plain decision in BenchmarkEvaluate takes twice as long.
type codec map[reflect.Type][]jsonField

type jsonField struct {
	index               int
	name                *ast.Term
	omitEmpty, omitZero bool
}

func newCodec() codec {
	c := codec{}
	c.register(reflect.TypeFor[Input]())
	c.register(reflect.TypeFor[Verdict]())
	c.register(reflect.TypeFor[profile]())
	c.register(reflect.TypeFor[Allowance]())
	return c
}

// register notes the JSON fields of each struct type in t.
func (c codec) register(t reflect.Type) {
	switch t.Kind() {
	case reflect.Pointer, reflect.Slice, reflect.Map:
		c.register(t.Elem())
	case reflect.Struct:
		var fields []jsonField
		for i := range t.NumField() {
			if name, options, _ := strings.Cut(t.Field(i).Tag.Get("json"), ","); name != "-" {
				fields = append(fields, jsonField{index: i, name: ast.StringTerm(name), omitEmpty: options == "omitempty", omitZero: options == "omitzero"})
				c.register(t.Field(i).Type)
			}
		}
		c[t] = fields
	}
}

// encode converts a part of an [Input]. A predicate in it must be nil, or an [ast.Value] already.
func (c codec) encode(v reflect.Value) *ast.Term {
	switch v.Kind() {
	case reflect.String:
		return ast.InternedTerm(validUTF8(v.String()))
	case reflect.Bool:
		return ast.InternedTerm(v.Bool())
	case reflect.Int, reflect.Int64:
		return ast.NewTerm(ast.Number(strconv.FormatInt(v.Int(), 10)))
	case reflect.Pointer:
		return c.encode(v.Elem())
	case reflect.Slice:
		if v.Len() == 0 {
			return ast.InternedEmptyArray
		}
		terms := make([]*ast.Term, v.Len())
		for i := range terms {
			terms[i] = c.encode(v.Index(i))
		}
		return ast.ArrayTerm(terms...)
	case reflect.Map:
		object := ast.NewObject()
		for name, value := range v.Interface().(map[string]string) {
			object.Insert(ast.StringTerm(validUTF8(name)), ast.StringTerm(validUTF8(value)))
		}
		return ast.NewTerm(object)
	case reflect.Struct:
		return ast.NewTerm(c.encodeStruct(v))
	}
	return ast.NewTerm(ast.MustInterfaceToValue(v.Interface()))
}

// validUTF8 replaces each byte that is not UTF-8, as encoding/json does for the stored input.
func validUTF8(text string) string {
	if utf8.ValidString(text) {
		return text
	}
	return string([]rune(text))
}

func (c codec) encodeStruct(v reflect.Value, except ...ast.String) ast.Object {
	fields := c[v.Type()]
	items := make([][2]*ast.Term, 0, len(fields))
	for _, field := range fields {
		value := v.Field(field.index)
		if field.omitEmpty && isEmpty(value) || field.omitZero && value.IsZero() || slices.Contains(except, field.name.Value.(ast.String)) {
			continue
		}
		items = append(items, ast.Item(field.name, c.encode(value)))
	}
	return ast.NewObject(items...)
}

func isEmpty(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}

// decode fills v from a value. A member that is absent leaves its field as it is.
func (c codec) decode(value ast.Value, v reflect.Value) (err error) {
	switch value := value.(type) {
	case ast.String:
		if v.Kind() == reflect.String {
			v.SetString(string(value))
			return nil
		}
	case ast.Boolean:
		if v.Kind() == reflect.Bool {
			v.SetBool(bool(value))
			return nil
		}
	case ast.Number:
		if n, whole := value.Int64(); whole && v.CanInt() {
			v.SetInt(n)
			return nil
		}
	case *ast.Array:
		if v.Kind() == reflect.Slice {
			v.Set(reflect.MakeSlice(v.Type(), value.Len(), value.Len()))
			for i := 0; i < value.Len() && err == nil; i++ {
				err = c.decode(value.Elem(i).Value, v.Index(i))
			}
			return err
		}
	case ast.Object:
		if v.Kind() == reflect.Struct {
			return c.decodeStruct(value, v)
		}
	}
	return decodeThroughJSON(value, v)
}

func (c codec) decodeStruct(object ast.Object, v reflect.Value) error {
	for _, field := range c[v.Type()] {
		if term := object.Get(field.name); term != nil {
			if err := c.decode(term.Value, v.Field(field.index)); err != nil {
				return fmt.Errorf("%v: %w", field.name, err)
			}
		}
	}
	return nil
}

func decodeThroughJSON(value ast.Value, v reflect.Value) error {
	plain, err := ast.JSON(value)
	if err != nil {
		return err
	}
	text, err := json.Marshal(plain)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, v.Addr().Interface())
}
