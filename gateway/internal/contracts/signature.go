package contracts

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// The kinds of parameter, as facts.py names them.
const (
	kindPositional = "positional"
	kindOrdinary   = "ordinary"
	kindKeyword    = "keyword"
	kindArgs       = "args"
	kindKwargs     = "kwargs"
)

// signature is a function that a module must have.
type signature struct {
	name, text string
	parameters []parameter
}

type parameter struct {
	Name     string `json:"name"`
	Kind     string `json:"kind"`
	Optional bool   `json:"optional"`
	// Default is absent unless it is a plain literal. In a contract, absent means any.
	Default jsontext.Value `json:"default"`
}

const identifier = `[\pL_][\pL\pN_]*`

var (
	pythonName       = regexp.MustCompile(`^` + identifier + `$`)
	signaturePattern = regexp.MustCompile(`(?s)^(?:def\s+)?(` + identifier + `)\s*\((.*)\)\s*(?:->.*|:)?$`)
)

// parseSignature reads the head of a Python function. It ignores annotations.
func parseSignature(text string) (signature, error) {
	match := signaturePattern.FindStringSubmatch(text)
	if match == nil {
		return signature{}, fmt.Errorf("%q is not a signature such as f(a, b=1); put it in quotes inside [ ]", text)
	}
	s := signature{name: match[1], text: text}
	kind := kindOrdinary
	for rest := match[2]; strings.TrimSpace(rest) != ""; {
		var part string
		part, rest, _ = cutTopLevel(rest, ',')
		var err error
		if kind, err = s.add(strings.TrimSpace(part), kind); err != nil {
			return signature{}, fmt.Errorf("%s: %w", s.name, err)
		}
	}
	return s, nil
}

// add takes the next parameter or marker, and returns the kind of the parameters that follow.
func (s *signature) add(part, kind string) (string, error) {
	marker := part == "/" || strings.HasPrefix(part, "*") && !strings.HasPrefix(part, "**")
	switch {
	case kind == kindKwargs || marker && kind != kindOrdinary:
		return "", fmt.Errorf("%q cannot stand there", part)
	case part == "*":
		return kindKeyword, nil
	case part == "/":
		for i := range s.parameters {
			s.parameters[i].Kind = kindPositional
		}
		return kind, nil
	}
	head, literal, optional := cutTopLevel(part, '=')
	name, _, _ := strings.Cut(head, ":")
	p := parameter{Name: strings.TrimSpace(name), Kind: kind, Optional: optional}
	if bare, ok := strings.CutPrefix(p.Name, "**"); ok {
		p.Name, p.Kind, kind = bare, kindKwargs, kindKwargs
	} else if bare, ok := strings.CutPrefix(p.Name, "*"); ok {
		p.Name, p.Kind, kind = bare, kindArgs, kindKeyword
	}
	if !pythonName.MatchString(p.Name) || slices.ContainsFunc(s.parameters, func(q parameter) bool { return q.Name == p.Name }) {
		return "", fmt.Errorf("%q is not a parameter, or is there twice", part)
	}
	var err error
	if optional {
		p.Default, err = parseDefault(strings.TrimSpace(literal))
	}
	s.parameters = append(s.parameters, p)
	return kind, err
}

// cutTopLevel is [strings.Cut] at a separator that is in no brackets and no quotes.
func cutTopLevel(text string, separator byte) (before, after string, found bool) {
	var quote byte
	for i, depth := 0, 0; i < len(text); i++ {
		switch c := text[i]; {
		case quote != 0 && c == '\\':
			i++
		case quote != 0:
			if c == quote {
				quote = 0
			}
		case c == '"' || c == '\'':
			quote = c
		case c == '(' || c == '[' || c == '{':
			depth++
		case c == ')' || c == ']' || c == '}':
			depth--
		case c == separator && depth == 0:
			return text[:i], text[i+1:], true
		}
	}
	return text, "", false
}

func parseDefault(literal string) (jsontext.Value, error) {
	if literal == "..." {
		return nil, nil
	}
	if word, ok := map[string]string{"None": "null", "True": "true", "False": "false"}[literal]; ok {
		return jsontext.Value(word), nil
	}
	if number := jsontext.Value(literal); number.IsValid() && number.Kind() == '0' {
		return number, nil
	}
	if text, err := unquote(literal); err == nil {
		return jsontext.AppendQuote(nil, text)
	}
	return nil, fmt.Errorf("the default %q is not None, True, False, a number, a string, or ... for any", literal)
}

func unquote(literal string) (string, error) {
	if len(literal) < 2 || !strings.ContainsAny(literal[:1], `"'`) || literal[len(literal)-1] != literal[0] {
		return "", errors.New("not a string")
	}
	var text strings.Builder
	for rest := literal[1 : len(literal)-1]; rest != ""; {
		char, _, tail, err := strconv.UnquoteChar(rest, literal[0])
		if err != nil {
			return "", err
		}
		text.WriteRune(char)
		rest = tail
	}
	return text.String(), nil
}

// accepts reports whether a function has exactly these parameters and defaults.
func (s signature) accepts(found []parameter) bool {
	return slices.EqualFunc(s.parameters, found, func(want, got parameter) bool {
		if want.Name != got.Name || want.Kind != got.Kind || want.Optional != got.Optional {
			return false
		}
		if want.Default == nil {
			return true
		}
		wanted, _ := decodeValue(want.Default) // parseDefault made it
		given, err := decodeValue(got.Default)
		return err == nil && equal(wanted, given)
	})
}
