package datafile

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// maxYear is where an expiry is as good as none, and is near where Rego's clock ends.
const maxYear = 2200

// Scalar is the body of an UnmarshalYAML method. It parses the node's text, so that quoting a value makes no difference.
func Scalar[T any](node *yaml.Node, into *T, parse func(string) (T, error)) (err error) {
	text := strings.TrimSpace(node.Value)
	if node.Kind != yaml.ScalarNode || text == "" {
		return errorAt(node, "expected one value here")
	}
	if *into, err = parse(text); err != nil {
		return errorAt(node, "%v", err)
	}
	return nil
}

// OneOf returns a parser that takes one of the choices, in any letter case.
func OneOf(choices ...string) func(string) (string, error) {
	return func(text string) (string, error) {
		if choice := strings.ToLower(text); slices.Contains(choices, choice) {
			return choice, nil
		}
		return "", fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
	}
}

// ParseDoor reads the name of a door that callers can use.
func ParseDoor(text string) (string, error) { return OneOf("rest", "mcp", "docker")(text) }

// ParseName reads the exact name of a principal, a profile or the like.
func ParseName(text string) (string, error) {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r == '*' || unicode.IsSpace(r) || unicode.IsControl(r) }) {
		return "", fmt.Errorf("%q is not a name; write one exact name, with no space or wildcard", text)
	}
	return text, nil
}

// ParseTime returns a time in RFC 3339 and UTC. One with no zone is in UTC, and a date alone is the start of that day.
func ParseTime(text string) (string, error) {
	normal := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		at, err := time.Parse(layout, normal)
		if err != nil {
			continue
		}
		if at.Year() >= maxYear || at.Year() < 1970 {
			return "", fmt.Errorf("%q is too far off to be a real date; no exception may be endless, so choose the day of its next review", text)
		}
		return at.UTC().Format(time.RFC3339Nano), nil
	}
	return "", fmt.Errorf("%q is not a time; write one like 2027-03-31 or 2027-03-31T17:00:00Z", text)
}
