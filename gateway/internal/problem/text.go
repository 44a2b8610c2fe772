package problem

import (
	"fmt"
	"strings"
	"unicode"
)

// Shorten truncates text that a caller chose and that an error repeats.
func Shorten(text string) string {
	if short := fmt.Sprintf("%.120s", text); len(short) < len(text) {
		return short + "..."
	}
	return text
}

// Printable replaces the characters that a terminal would interpret, except line breaks.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		if r != '\n' && !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, text)
}

// Text is the problem as a message for a terminal.
func (e *Error) Text() string {
	if e.Decision == nil {
		return Printable(e.Detail)
	}
	return Printable(e.Detail) + " (decision " + e.Decision.ID + ")"
}
