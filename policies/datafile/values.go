package datafile

import (
	"fmt"
	"slices"
	"strings"
	"time"
	"unicode"
)

// maxYear is where an expiry is as good as none, and is near where Rego's clock ends.
const maxYear = 2200

// Parser checks the text of a value or a key. Its result has exactly the type of the field, or is a string for a key.
type Parser func(text string) (any, error)

// AnyText takes text as it is.
func AnyText(text string) (any, error) { return text, nil }

// OneOf returns a parser that takes one of the choices, in any letter case.
func OneOf(choices ...string) Parser {
	return func(text string) (any, error) {
		if choice := strings.ToLower(text); slices.Contains(choices, choice) {
			return choice, nil
		}
		return nil, fmt.Errorf("%q is not one of %s", text, strings.Join(choices, ", "))
	}
}

// ParseDoor reads the name of a door that callers can use.
func ParseDoor(text string) (any, error) { return OneOf("rest", "mcp", "docker", "e2b")(text) }

// ParseName reads the exact name of a principal, a profile or the like.
func ParseName(text string) (any, error) {
	if text == "" || strings.ContainsFunc(text, func(r rune) bool { return r == '*' || unicode.IsSpace(r) || unicode.IsControl(r) }) {
		return nil, fmt.Errorf("%q is not a name; write one exact name, with no space or wildcard", text)
	}
	return text, nil
}

// ParseTime returns a time in RFC 3339 and UTC. One with no zone is in UTC, and a date alone is the start of that day.
func ParseTime(text string) (any, error) {
	normal := strings.Replace(strings.ToUpper(text), " ", "T", 1)
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		at, err := time.Parse(layout, normal)
		if err != nil {
			continue
		}
		if at.Year() >= maxYear || at.Year() < 1970 {
			return nil, fmt.Errorf("%q is too far off to be a real date; no exception may be endless, so choose the day of its next review", text)
		}
		return at.UTC().Format(time.RFC3339Nano), nil
	}
	return nil, fmt.Errorf("%q is not a time; write one like 2027-03-31 or 2027-03-31T17:00:00Z", text)
}
