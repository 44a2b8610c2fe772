package site

import (
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

// comparisonChecker finds comparisons of a number with a string. Rego allows them: the two are
// never equal and every number is less than every string, so the rule always or never fires.
type comparisonChecker struct {
	data     ast.Value
	problems map[string]error
}

// operand is what one side of a comparison can be.
type operand struct {
	number, text, other bool
	fromInput           bool
	// written are the values that come from data or the rule's own text.
	written []writtenValue
}

type writtenValue struct {
	// path is nil for a literal.
	path  ast.Ref
	value ast.Value
}

func (c comparisonChecker) check(at *ast.Expr, builtin string, a, b origins) {
	ordering := slices.Contains([]string{ast.GreaterThan.Name, ast.GreaterThanEq.Name, ast.LessThan.Name, ast.LessThanEq.Name}, builtin)
	if !ordering && !slices.Contains([]string{ast.Equality.Name, ast.Equal.Name, ast.NotEqual.Name, ast.Member.Name}, builtin) {
		return
	}
	left, right := c.operand(a), c.operand(b)
	for _, sides := range [][2]operand{{left, right}, {right, left}} {
		own, other := sides[0], sides[1]
		for _, w := range own.written {
			// Data may be tested against a marker such as "unlimited", and a list may mix types.
			if !ordering && (w.path == nil || !other.fromInput || own.number && own.text) {
				continue
			}
			if advice := mismatch(w, other, ordering); advice != "" {
				problem := source.ErrorAt(at.Location, "%s", advice)
				c.problems[problem.Error()] = problem
				break
			}
		}
	}
}

// mismatch says what is wrong with comparing a written value to the other side, if anything is.
func mismatch(w writtenValue, other operand, ordering bool) string {
	subject := fmt.Sprintf("%.80v", w.value.String())
	if w.path != nil {
		subject = fmt.Sprintf("%v, which is %s,", w.path, subject)
	}
	switch value := w.value.(type) {
	case ast.String:
		// The type of a predicate's member is not known, but nobody orders text by "200MiB".
		if !other.text && (other.number && !other.other || ordering && isQuantity(string(value))) {
			return "the string " + subject + " is compared with a number, which gives the same result for every request; " +
				"write a bare number, or convert it with units.parse_bytes, time.parse_duration_ns or to_number"
		}
	case ast.Number:
		if other.text && other.fromInput && !other.number && !other.other {
			return "the number " + subject + " is compared with a string, which gives the same result for every request; " +
				"quote it, or convert the string with to_number or units.parse_bytes"
		}
	}
	return ""
}

func isQuantity(text string) bool {
	_, notSize := policies.ParseSize(text)
	_, notDuration := policies.ParseDuration(text)
	return notSize == nil || notDuration == nil
}

func (c comparisonChecker) operand(value origins) (o operand) {
	for _, from := range value {
		switch {
		case from.nesting > 0 || from.path == nil && from.sample == nil:
			o.other = true
		case from.sample != nil:
			o.add(nil, from.sample)
		case from.path.HasPrefix(ast.InputRootRef):
			kind := inputKind(reflect.TypeFor[policies.Input](), from.path[1:])
			number, text := kind == reflect.Int || kind == reflect.Int64, kind == reflect.String
			o.fromInput, o.number, o.text, o.other = true, o.number || number, o.text || text, o.other || !number && !text
		default:
			o.addData(ast.DefaultRootRef, c.data, from.path[1:])
		}
	}
	return o
}

func (o *operand) add(path ast.Ref, value ast.Value) {
	switch value := value.(type) {
	case ast.Number:
		o.number = true
	case ast.String:
		if o.text = true; value == "" && path == nil {
			return // It stands for a builtin's result.
		}
	default:
		o.other = true
	}
	o.written = append(o.written, writtenValue{path, value})
}

// addData adds each value that rest can name below value, which is at path.
func (o *operand) addData(path ast.Ref, value ast.Value, rest ast.Ref) {
	if len(rest) == 0 {
		o.add(path, value)
		return
	}
	visit := func(key, member *ast.Term) {
		if !rest[0].IsGround() || rest[0].Equal(key) {
			o.addData(append(slices.Clip(path), key), member.Value, rest[1:])
		}
	}
	switch value := value.(type) {
	case ast.Object:
		value.Foreach(visit)
	case *ast.Array:
		for i := range value.Len() {
			visit(ast.InternedTerm(i), value.Elem(i))
		}
	}
}

// inputKind returns the kind of the Go value at a path of the input, or Invalid if that is not known.
func inputKind(t reflect.Type, path ast.Ref) reflect.Kind {
	switch {
	case t.Kind() == reflect.Pointer:
		return inputKind(t.Elem(), path)
	case len(path) == 0:
		return t.Kind()
	case t.Kind() == reflect.Slice || t.Kind() == reflect.Map:
		return inputKind(t.Elem(), path[1:])
	case t.Kind() == reflect.Struct:
		for field := range t.Fields() {
			if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); path[0].Equal(ast.StringTerm(name)) {
				return inputKind(field.Type, path[1:])
			}
		}
	}
	return reflect.Invalid
}
