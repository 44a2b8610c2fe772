package python

import (
	"strings"
	"unicode/utf8"
)

// maxNesting bounds the fields of formatted strings inside each other. CPython's own limit is lower.
const maxNesting = 200

type tokenKind int

const (
	// tokenEnd is the end of a logical line.
	tokenEnd tokenKind = iota
	tokenName
	tokenNumber
	// tokenString has the text between the quotes, as it was written. For a formatted string it has none.
	tokenString
	// tokenOperator is one character, so "==" is two tokens.
	tokenOperator
)

type token struct {
	kind tokenKind
	text string
}

func (t token) is(text string) bool { return t.kind != tokenString && t.text == text }

// tokenizer splits source whose lines end in "\n". It reads each byte once. The tokens
// of the expressions in a formatted string come before the string's own.
type tokenizer struct {
	rest string
	emit func(token)
}

// code reads tokens to the end of the source or, if nesting is above 0, to the ":" or "}"
// that ends the expression in a formatted string. It reports whether they were well formed.
func (t *tokenizer) code(nesting int) bool {
	brackets := 0
	for t.rest != "" {
		switch c := t.rest[0]; {
		case c == ' ' || c == '\t' || c == '\f':
			t.take(1)
		case c == '\n':
			if t.take(1); brackets == 0 && nesting == 0 {
				t.emit(token{kind: tokenEnd})
			}
		case c == '#':
			comment, _, _ := strings.Cut(t.rest, "\n")
			t.take(len(comment))
		case strings.HasPrefix(t.rest, "\\\n"):
			t.take(2)
		case isWordByte(c) || isQuote(c):
			if !t.wordOrString(nesting) {
				return false
			}
		case c == '!' && nesting == 0 && !strings.HasPrefix(t.rest, "!="):
			return false
		case nesting > 0 && brackets == 0 && (c == ':' || c == '}'):
			return true
		case strings.IndexByte("()[]{}+-*/%@&|^~<>=!.,:;", c) < 0:
			return false
		default:
			switch c {
			case '(', '[', '{':
				brackets++
			case ')', ']', '}':
				brackets--
			}
			if t.emit(token{tokenOperator, t.take(1)}); brackets < 0 {
				return false
			}
		}
	}
	return nesting == 0 && brackets == 0
}

func (t *tokenizer) take(n int) (taken string) {
	n = min(n, len(t.rest))
	taken, t.rest = t.rest[:n], t.rest[n:]
	return taken
}

func isQuote(c byte) bool { return c == '"' || c == '\'' }

func isDigit(c byte) bool { return c >= '0' && c <= '9' }

// isWordByte is true for all that is not ASCII, as it is in CPython, which checks a name only once it has all of it.
func isWordByte(c byte) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || isDigit(c) || c == '_' || c >= utf8.RuneSelf
}

// wordOrString reads a name, a number or a string. A number takes a keyword that touches it, as
// in "1if", and leaves its decimal point to be an operator. Neither changes what is imported.
func (t *tokenizer) wordOrString(nesting int) bool {
	n := 0
	for n < len(t.rest) && isWordByte(t.rest[n]) {
		n++
	}
	word := t.take(n)
	if t.rest != "" && isQuote(t.rest[0]) {
		switch strings.ToLower(word) {
		case "", "r", "u", "b", "br", "rb":
			return t.plainString()
		case "f", "t":
			return t.formattedString(false, nesting)
		case "fr", "rf", "tr", "rt":
			return t.formattedString(true, nesting)
		}
	}
	if isDigit(word[0]) {
		t.emit(token{tokenNumber, word})
	} else {
		t.emit(token{tokenName, word})
	}
	return true
}

func (t *tokenizer) openingQuote() string {
	if strings.HasPrefix(t.rest, `"""`) || strings.HasPrefix(t.rest, "'''") {
		return t.take(3)
	}
	return t.take(1)
}

// plainString serves raw strings too: in those a backslash is kept, but still protects the next character.
func (t *tokenizer) plainString() bool {
	quote := t.openingQuote()
	for i := 0; i < len(t.rest); i++ {
		switch c := t.rest[i]; {
		case c == '\\':
			i++
		case c == '\n' && len(quote) == 1:
			return false
		case c == quote[0] && strings.HasPrefix(t.rest[i:], quote):
			t.emit(token{tokenString, t.take(i)})
			t.take(len(quote))
			return true
		}
	}
	return false
}

// formattedString reads an f-string or a t-string by the grammar of Python 3.12, which includes the earlier one.
func (t *tokenizer) formattedString(raw bool, nesting int) bool {
	quote := t.openingQuote()
	// fields counts the open fields whose format specification is being read.
	for fields := 0; t.rest != ""; {
		switch c := t.rest[0]; {
		case strings.HasPrefix(t.rest, quote):
			t.take(len(quote))
			t.emit(token{kind: tokenString})
			return fields == 0
		case c == '\n' && len(quote) == 1:
			return false
		case c == '\\':
			t.escape(raw)
		case fields == 0 && (strings.HasPrefix(t.rest, "{{") || strings.HasPrefix(t.rest, "}}")):
			t.take(2)
		case strings.HasPrefix(t.rest, "{{"):
			return false // Versions of Python differ on what this means in a format specification.
		case c == '{':
			if t.emit(token{tokenOperator, t.take(1)}); nesting == maxNesting || !t.code(nesting+1) {
				return false
			}
			if t.emit(token{tokenOperator, "}"}); t.take(1) == ":" {
				fields++
			}
		case c == '}':
			t.take(1)
			if fields--; fields < 0 {
				return false
			}
		default:
			t.take(1)
		}
	}
	return false
}

// escape reads a backslash in a formatted string, and what it protects. It does not protect a brace.
func (t *tokenizer) escape(raw bool) {
	switch t.take(1); {
	case !raw && strings.HasPrefix(t.rest, "N{"):
		t.take(2)
		t.rest = strings.TrimPrefix(strings.TrimLeftFunc(t.rest, inCharacterName), "}")
	case !strings.HasPrefix(t.rest, "{") && !strings.HasPrefix(t.rest, "}"):
		t.take(1)
	}
}

func inCharacterName(c rune) bool {
	return c == ' ' || c == '-' || c < utf8.RuneSelf && isWordByte(byte(c))
}
