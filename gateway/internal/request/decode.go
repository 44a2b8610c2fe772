package request

import (
	"bytes"
	"errors"
	"net/http"
	"reflect"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// The limits of a request.
const (
	MaxBodyBytes   = 1 << 20
	MaxSourceBytes = 256 << 10
	maxDepth       = 32
	maxFiles       = 1024
	maxListItems   = 64
	maxVariables   = 256
	maxArguments   = 4096
	maxPathBytes   = 1024
	maxNameBytes   = 255
	// maxArgumentBytes is the kernel's bound on one argument or variable.
	maxArgumentBytes = 128<<10 - 1
)

var byteOrderMark = []byte("\uFEFF")

// TooLarge is the problem of a body past [MaxBodyBytes].
func TooLarge() *problem.Error {
	return problem.New(http.StatusRequestEntityTooLarge, "request_too_large",
		"the request is larger than 1 MiB; send large files to a sandbox with PUT /v1/sandboxes/{id}/files/{path}")
}

// Decode reads a JSON object strictly, so that no other parser could read it differently:
// names match by exact case, and unknown or repeated ones are refused.
// Its errors never quote a value, which might be a secret.
func Decode(body []byte, into any) error {
	if len(body) > MaxBodyBytes {
		return TooLarge()
	}
	body = bytes.TrimPrefix(body, byteOrderMark)
	if !bytes.HasPrefix(bytes.TrimLeft(body, " \t\r\n"), []byte("{")) {
		return problem.New(http.StatusBadRequest, "invalid_json", "the body must be one JSON object, in UTF-8")
	}
	if tooDeep(body) {
		return problem.New(http.StatusBadRequest, "json_too_deep", "the JSON nests deeper than %d levels", maxDepth)
	}
	if err := json.Unmarshal(body, into, json.RejectUnknownMembers(true)); err != nil {
		return explain(err)
	}
	return nil
}

func explain(err error) error {
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		field := problem.Shorten(string(syntax.JSONPointer))
		if errors.Is(err, jsontext.ErrDuplicateName) {
			return problem.New(http.StatusBadRequest, "duplicate_field", "%s is given twice", field).At(field)
		}
		return problem.New(http.StatusBadRequest, "invalid_json", "the body is not valid JSON in UTF-8: the fault is at byte %d", syntax.ByteOffset).At(field)
	}
	semantic, ok := errors.AsType[*json.SemanticError](err)
	if !ok {
		return problem.New(http.StatusBadRequest, "invalid_json", "the body is not valid JSON")
	}
	field := problem.Shorten(string(semantic.JSONPointer))
	if errors.Is(err, json.ErrUnknownName) {
		return problem.New(http.StatusBadRequest, "unknown_field", "%s is not a field of this request; names are in lower case, and /openapi.json lists them", field).At(field)
	}
	return problem.Invalid(field, "want %s", describe(semantic.GoType))
}

func describe(t reflect.Type) string {
	if t == nil {
		return "another type"
	}
	switch t.Kind() {
	case reflect.Pointer:
		return describe(t.Elem())
	case reflect.String:
		return "a string"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "an array"
	case reflect.Map, reflect.Struct:
		return "an object"
	case reflect.Float64:
		return "a number"
	}
	return "a whole number"
}

func tooDeep(body []byte) bool {
	depth, inString := 0, false
	for i := 0; i < len(body); i++ {
		switch c := body[i]; {
		case inString && c == '\\':
			i++
		case c == '"':
			inString = !inString
		case inString:
		case c == '{' || c == '[':
			if depth++; depth > maxDepth {
				return true
			}
		case c == '}' || c == ']':
			depth--
		}
	}
	return false
}
