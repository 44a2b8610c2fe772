package policies_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies"
)

var update = flag.Bool("update", false, "write the generated files again")

// golden compares a generated file with the one in the repository.
func golden(t *testing.T, path, want string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(want), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	got, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(want, string(got)); diff != "" {
		t.Errorf("%s is stale; run go test ./policies -run %s -update\n%s", path, t.Name(), diff)
	}
}

// inputField is one row of the input's reference page.
type inputField struct {
	// path has "[]" after each list.
	path, kind, description string
	optional                bool
}

// schemaBuilder derives the input's schema from its Go types and from the descriptions in testdata.
type schemaBuilder struct {
	t            *testing.T
	descriptions map[string]string
	used         map[string]bool
	fields       []inputField
}

func buildSchema(t *testing.T) (schema map[string]any, fields []inputField) {
	b := schemaBuilder{t: t, used: map[string]bool{}}
	text, err := os.ReadFile("testdata/input-descriptions.yaml")
	if err == nil {
		err = yaml.Unmarshal(text, &b.descriptions)
	}
	if err != nil {
		t.Fatal(err)
	}
	schema = b.schemaOf(reflect.TypeFor[policies.Input](), "input")
	for key := range b.descriptions {
		if !b.used[key] {
			t.Errorf("the description of %s matches no field", key)
		}
	}
	return schema, b.fields
}

func (b *schemaBuilder) describe(path string) string {
	for key := strings.ReplaceAll(path, "[]", ""); strings.Contains(key, "."); _, key, _ = strings.Cut(key, ".") {
		if description := b.descriptions[key]; description != "" {
			b.used[key] = true
			return description
		}
	}
	b.t.Errorf("%s has no description; add one to testdata/input-descriptions.yaml", path)
	return ""
}

func (b *schemaBuilder) schemaOf(t reflect.Type, path string) map[string]any {
	switch t.Kind() {
	case reflect.Pointer:
		return b.schemaOf(t.Elem(), path)
	case reflect.String:
		return map[string]any{"type": "string"}
	case reflect.Bool:
		return map[string]any{"type": "boolean"}
	case reflect.Int, reflect.Int64:
		return map[string]any{"type": "integer"}
	case reflect.Slice:
		return map[string]any{"type": "array", "items": b.schemaOf(t.Elem(), path+"[]")}
	case reflect.Map:
		return map[string]any{"type": "object", "additionalProperties": b.schemaOf(t.Elem(), path)}
	case reflect.Interface:
		return map[string]any{}
	}
	properties, required := map[string]any{}, []string{}
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		if name == "-" {
			continue
		}
		row, description := len(b.fields), b.describe(path+"."+name)
		b.fields = append(b.fields, inputField{path: path + "." + name, description: description, optional: options != ""})
		property := b.schemaOf(field.Type, path+"."+name)
		properties[name], property["description"], b.fields[row].kind = property, description, typeName(property)
		if options == "" {
			required = append(required, name)
		}
	}
	schema := map[string]any{"type": "object", "properties": properties, "additionalProperties": false}
	if len(required) > 0 {
		schema["required"] = required
	}
	return schema
}

func typeName(schema map[string]any) string {
	if items, isList := schema["items"].(map[string]any); isList {
		return "array of " + typeName(items)
	}
	if values, isMap := schema["additionalProperties"].(map[string]any); isMap {
		return "map of " + typeName(values)
	}
	if name, typed := schema["type"].(string); typed {
		return name
	}
	return "any"
}

func TestSchemaMatchesTheGoTypes(t *testing.T) {
	schema, _ := buildSchema(t)
	schema["$schema"] = "http://json-schema.org/draft-07/schema#"
	schema["title"] = "Sallyport policy input"
	var text strings.Builder
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	encoder.SetIndent("", "  ")
	if err := encoder.Encode(schema); err != nil {
		t.Fatal(err)
	}
	golden(t, "input.schema.json", text.String())
}

func TestInputReferenceIsGeneratedFromTheSchema(t *testing.T) {
	const tableHead = "\n| Field | Type | Description |\n|---|---|---|\n"
	var top, sections strings.Builder
	_, fields := buildSchema(t)
	for _, field := range fields {
		path := strings.TrimPrefix(field.path, "input.")
		if field.optional {
			field.kind += ", optional"
		}
		switch {
		case strings.Contains(path, "."):
			fmt.Fprintf(&sections, "| `%s` | %s | %s |\n", path, field.kind, field.description)
		case strings.HasPrefix(strings.TrimPrefix(field.kind, "array of "), "object"):
			fmt.Fprintf(&top, "| [`%s`](#%[1]s) | %s | %s |\n", path, field.kind, field.description)
			fmt.Fprintf(&sections, "\n## %s\n%s", path, tableHead)
		default:
			fmt.Fprintf(&top, "| `%s` | %s | %s |\n", path, field.kind, field.description)
		}
	}
	golden(t, "../docs/policy-input.md", `# Policy input

<!-- Generated from policies/testdata/input-descriptions.yaml by: go test ./policies -run 'Schema|InputReference' -update -->

These are the fields of the input that a [rule](policy.md#your-own-rules) reads and that the log stores with each decision.
Rules are compiled against the same fields as a [JSON Schema](../policies/input.schema.json).

Quantities are bytes, milliseconds and millicores. An optional field is absent when it is not set; any other list is
present even when it is empty. The input has the names of environment variables but not their values. Apart from the arguments of
commands, code and files are only in [content](content.md). [Incomplete input](policy.md#incomplete-input) says what happens
when a limit cuts a part short.
`+tableHead+top.String()+sections.String())
}
