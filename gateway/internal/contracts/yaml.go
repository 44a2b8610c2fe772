package contracts

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/sallyport-dev/sallyport/policies"
)

// maxNodes limits the size of a contract with its aliases expanded.
const maxNodes = 500_000

// parser decodes and validates one file. It keeps the first error, and it is safe to
// go on after one, so callers need not check each step.
//
// Each mapping with fixed keys has a struct, such as [contractYAML]. A field is a [yaml.Node]
// where a later check must name its line, or where null and an absent key differ.
type parser struct {
	file string
	err  error
}

func (p *parser) fail(node *yaml.Node, format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf("%s:%d: %s", p.file, node.Line, fmt.Sprintf(format, args...))
	}
}

const (
	wantList = "expected a list here, such as [a, b]"
	wantText = `expected text here; put it in quotes if it holds ": "`
)

var libraryError = regexp.MustCompile(`(?s)^yaml: (?:unmarshal errors:\s+)?(?:line (\d+): )?(.*)`)

// failWith reports an error of the YAML library's in the same form as the others, and without Go's type names.
func (p *parser) failWith(err error) {
	line, message := 1, err.Error()
	if match := libraryError.FindStringSubmatch(message); match != nil {
		line, _ = strconv.Atoi(cmp.Or(match[1], "1")) // they are digits
		message = match[2]
	}
	if mismatch, ok := errors.AsType[*yaml.TypeError](err); ok {
		if message = wantList; strings.HasSuffix(mismatch.Errors[0], "into string") {
			message = wantText
		}
	}
	p.fail(&yaml.Node{Line: line}, "%s", message)
}

// document returns the file's one document with its aliases resolved, or nil after an error.
func (p *parser) document(text []byte) *yaml.Node {
	var root *yaml.Node
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); p.err == nil; {
		var document yaml.Node
		err := decoder.Decode(&document)
		switch {
		case errors.Is(err, io.EOF) && root == nil:
			p.fail(&yaml.Node{Line: 1}, `the file is empty; a contract begins with "version: 1"`)
		case errors.Is(err, io.EOF):
			if p.resolveAliases(root, 0, new(maxNodes)); p.err == nil {
				return root
			}
		case err != nil:
			p.failWith(policies.ExplainYAML(string(text), err))
		case isNull(document.Content[0]):
		case root != nil:
			p.fail(&document, "a second document; give each contract a file of its own")
		default:
			root = document.Content[0]
		}
	}
	return nil
}

// resolveAliases also stops alias bombs and cycles, since the library does not look inside a [yaml.Node] field.
func (p *parser) resolveAliases(node *yaml.Node, depth int, nodesLeft *int) {
	if *nodesLeft--; *nodesLeft < 0 || depth > maxDepth {
		p.fail(node, "this nests deeper than %d levels, or its aliases make it too large", maxDepth)
	}
	for i := 0; i < len(node.Content) && p.err == nil; i++ {
		node.Content[i] = cmp.Or(node.Content[i].Alias, node.Content[i])
		p.resolveAliases(node.Content[i], depth+1, nodesLeft)
	}
}

// isNull is true for an absent key too.
func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" && len(node.Content) == 0 }

// entries returns the keys and values of a mapping in the file's order, which a Go map would lose.
// It finds duplicate keys itself, because the library takes quadratic time and memory to report them.
func (p *parser) entries(node *yaml.Node) iter.Seq2[*yaml.Node, *yaml.Node] {
	return func(yield func(key, value *yaml.Node) bool) {
		if node.Kind != yaml.MappingNode && !isNull(node) {
			p.fail(node, `expected "name: value" here`)
		}
		seen := map[string]bool{}
		for pair := range slices.Chunk(node.Content, 2) {
			if key := pair[0]; key.Kind != yaml.ScalarNode || key.ShortTag() == "!!merge" {
				p.fail(key, "a key must be a plain name")
			} else if seen[key.Value] {
				p.fail(key, "%q is set twice; keep one", key.Value)
			}
			if seen[pair[0].Value] = true; p.err != nil || !yield(pair[0], pair[1]) {
				return
			}
		}
	}
}

// decode decodes a mapping into the struct T, and refuses a key for which T has no field.
func decode[T any](p *parser, node *yaml.Node) (decoded T) {
	var known []string
	for field := range reflect.TypeFor[T]().Fields() {
		known = append(known, field.Tag.Get("yaml"))
	}
	for key := range p.entries(node) {
		if !slices.Contains(known, key.Value) {
			p.fail(key, "unknown key %q; the keys here are %s", key.Value, strings.Join(known, ", "))
		}
	}
	p.decodeInto(node, &decoded)
	return decoded
}

func (p *parser) decodeInto(node *yaml.Node, target any) {
	if p.err == nil {
		if err := node.Decode(target); err != nil {
			p.failWith(err)
		}
	}
}

func (p *parser) list(node *yaml.Node) (items []yaml.Node) {
	p.decodeInto(node, &items)
	return items
}

func (p *parser) text(node *yaml.Node) (text string) {
	p.decodeInto(node, &text)
	return strings.TrimSpace(text)
}

// matching reads text that must match a pattern. The error shows the example.
func (p *parser) matching(node *yaml.Node, form *regexp.Regexp, example string) string {
	text := p.text(node)
	if !form.MatchString(text) {
		p.fail(node, "%q is not a name such as %s", text, example)
	}
	return text
}

// choice reads one of a few words. The first is the default.
func (p *parser) choice(node *yaml.Node, words ...string) string {
	if node.IsZero() {
		return words[0]
	}
	word := strings.ToLower(p.text(node))
	if !slices.Contains(words, word) {
		p.fail(node, "%q is not one of %s", node.Value, strings.Join(words, ", "))
	}
	return word
}

// value converts any YAML to a JSON value (see value.go). It calls text for each string, to find variables.
func (p *parser) value(node *yaml.Node, text func(*yaml.Node) any) any {
	switch node.Kind {
	case yaml.SequenceNode:
		list := []any{}
		for _, item := range node.Content {
			list = append(list, p.value(item, text))
		}
		return list
	case yaml.MappingNode:
		object := map[string]any{}
		for key, member := range p.entries(node) {
			object[key.Value] = p.value(member, text)
		}
		return object
	}
	switch node.ShortTag() {
	case "!!null":
		return nil
	case "!!str", "!!timestamp":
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
	p.fail(node, "%q is not a value that JSON has; put it in quotes if it is text", node.Value)
	return nil
}
