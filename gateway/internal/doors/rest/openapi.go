package rest

import (
	"cmp"
	"encoding/json"
	"maps"
	"net/http"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
)

type object = map[string]any

// MustSchema returns the JSON Schema of a type that goes over the wire. It panics for a type that JSON cannot express.
func MustSchema(t reflect.Type) *jsonschema.Schema {
	schema, err := jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[client.Size]():     {Types: []string{"string", "integer"}, Description: "bytes, or a size such as 64MiB"},
		reflect.TypeFor[client.Mode]():     {Types: []string{"string", "integer"}, Description: "permission bits in octal, such as 0755"},
		reflect.TypeFor[[]byte]():          {Type: "string", ContentEncoding: "base64"},
		reflect.TypeFor[json.RawMessage](): {},
		reflect.TypeFor[audit.Payloads]():  {Type: "object", AdditionalProperties: &jsonschema.Schema{Type: "object", Required: []string{"content", "encoding"}}},
	}})
	if err != nil {
		panic(err)
	}
	return schema
}

// namedSchemas collects the schemas of named types as the routes are described.
type namedSchemas map[string]*jsonschema.Schema

// openAPI describes the routes from their declarations and their Go types.
func (s *Server) openAPI() object {
	schemas, paths := namedSchemas{}, map[string]object{}
	for _, route := range s.routes {
		if strings.HasSuffix(route.Path, "/") {
			continue // it only redirects, and tools take it for the same path without the slash
		}
		if paths[route.Path] == nil {
			paths[route.Path] = object{}
		}
		methods := []string{route.Method}
		if route.Method == "" {
			methods = []string{http.MethodGet, http.MethodPost, http.MethodPut, http.MethodDelete}
		}
		for _, method := range methods {
			paths[route.Path][strings.ToLower(method)] = schemas.operation(route, operationID(method, route))
		}
	}
	return object{
		"openapi":    "3.1.0",
		"info":       object{"title": "Sallyport", "version": s.options.Version, "license": object{"name": "Apache-2.0", "identifier": "Apache-2.0"}},
		"security":   []object{{"token": []string{}}},
		"paths":      paths,
		"components": object{"schemas": schemas, "securitySchemes": object{"token": object{"type": "http", "scheme": "bearer"}}},
	}
}

var pathWord = regexp.MustCompile(`[a-z0-9]+`)

func operationID(method string, route Route) string {
	if route.ID != "" {
		return route.ID
	}
	id := strings.ToLower(method)
	for _, word := range pathWord.FindAllString(route.Path, -1) {
		id += strings.ToUpper(word[:1]) + word[1:]
	}
	return id
}

func (schemas namedSchemas) operation(route Route, id string) object {
	status := cmp.Or(route.Status, http.StatusOK)
	success := object{"description": http.StatusText(status)}
	if route.Reply != nil {
		content := schemas.content("application/json", route.Reply)
		if route.Streams {
			maps.Copy(content, schemas.content("", Raw(eventsMediaType)))
		}
		success["content"] = content
	}
	responses := object{
		strconv.Itoa(status): success,
		"default":            object{"description": "A problem", "content": schemas.content("application/problem+json", client.Problem{})},
	}
	if route.Accepts {
		responses[strconv.Itoa(http.StatusAccepted)] = object{"description": "Started in the background", "content": schemas.content("application/json", route.Reply)}
	}
	operation := object{
		"operationId": id,
		"summary":     route.Summary,
		"parameters":  parameters(route),
		"responses":   responses,
	}
	if route.Body != nil {
		operation["requestBody"] = object{"required": !route.OptionalBody, "content": schemas.content("application/json", route.Body)}
	}
	if route.Public && route.Door == "" {
		operation["security"] = []object{}
	}
	if route.Roles != nil {
		operation["description"] = "Roles: " + strings.Join(slices.Compact(append(slices.Clone(route.Roles), auth.RoleAdmin)), ", ") + "."
	}
	return operation
}

func (schemas namedSchemas) content(mediaType string, value any) object {
	if raw, ok := value.(Raw); ok {
		return object{string(raw): object{"schema": raw.schema()}}
	}
	t := reflect.TypeOf(value)
	schema := MustSchema(t)
	if t.Name() == "" {
		return object{mediaType: object{"schema": schema}}
	}
	schemas[t.Name()] = schema
	return object{mediaType: object{"schema": object{"$ref": "#/components/schemas/" + t.Name()}}}
}

// schema makes a generated client pass bytes as they are.
func (r Raw) schema() object {
	switch {
	case r == "application/json":
		return object{"type": "object"}
	case strings.HasPrefix(string(r), "text/"):
		return object{"type": "string"}
	}
	return object{"type": "string", "format": "binary"}
}

var pathParameter = regexp.MustCompile(`\{(\w+)\}`)

func parameters(route Route) []object {
	list, text := []object{}, object{"type": "string"}
	for _, match := range pathParameter.FindAllStringSubmatch(route.Path, -1) {
		list = append(list, object{"name": match[1], "in": "path", "required": true, "schema": text})
	}
	add := func(in string, described map[string]string) {
		for _, name := range slices.Sorted(maps.Keys(described)) {
			list = append(list, object{"name": name, "in": in, "description": described[name], "schema": text})
		}
	}
	add("query", route.Query)
	add("header", route.Headers)
	return list
}
