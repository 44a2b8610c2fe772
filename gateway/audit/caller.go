package audit

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"
)

// The limits of a request's tags.
const (
	MaxTags          = 16
	MaxTagKeyBytes   = 64
	MaxTagValueBytes = 256
)

// Caller is the payload [PayloadCaller]: where a request came from, and what its sender said it was for.
type Caller struct {
	// Token is the id of the token, and Address is that of the connection's other end.
	Token   string `json:"token,omitempty"`
	Address string `json:"address,omitempty"`
	// The rest are claims, which the gateway cannot check.
	ForwardedFor string `json:"forwarded_for,omitempty"`
	Traceparent  string `json:"traceparent,omitempty"`
	Tags         Tags   `json:"tags,omitempty"`
}

// Caller returns what the record's [PayloadCaller] holds; the zero value if it has none.
func (r Record) Caller() (c Caller, err error) {
	if payload, ok := r.Payloads[PayloadCaller]; ok {
		err = json.Unmarshal(payload, &c)
	}
	return c, err
}

// Tags are a caller's own words for why and for whom it asks, such as task=1234.
type Tags map[string]string

// ParseTags reads pairs that are written KEY=VALUE.
func ParseTags(pairs []string) (tags Tags, err error) {
	for _, pair := range pairs {
		key, value, found := strings.Cut(pair, "=")
		if !found {
			return nil, errors.New("a tag is written KEY=VALUE, such as task=1234")
		}
		if tags, err = tags.With(Tags{key: value}); err != nil {
			return nil, err
		}
	}
	return tags, nil
}

// Pairs returns the tags as [ParseTags] reads them, sorted.
func (t Tags) Pairs() (pairs []string) {
	for _, key := range slices.Sorted(maps.Keys(t)) {
		pairs = append(pairs, key+"="+t[key])
	}
	return pairs
}

// Has reports whether t has each of wanted.
func (t Tags) Has(wanted Tags) bool {
	for key, value := range wanted {
		if given, set := t[key]; !set || given != value {
			return false
		}
	}
	return true
}

// With checks more, and returns it together with t. It changes neither. Its errors quote no value.
func (t Tags) With(more Tags) (Tags, error) {
	if len(more) == 0 {
		return t, nil
	}
	all := make(Tags, len(t))
	maps.Copy(all, t)
	for _, key := range slices.Sorted(maps.Keys(more)) {
		if err := checkTag(key, more[key]); err != nil {
			return nil, err
		}
		if earlier, set := all[key]; set && earlier != more[key] {
			return nil, fmt.Errorf("the tag %q has another value already", key)
		}
		if all[key] = more[key]; len(all) > MaxTags {
			return nil, fmt.Errorf("there are more than %d tags", MaxTags)
		}
	}
	return all, nil
}

func checkTag(key, value string) error {
	const keyCharacters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-./:"
	if key == "" || len(key) > MaxTagKeyBytes || strings.Trim(key, keyCharacters) != "" {
		return fmt.Errorf("a tag's key is 1 to %d letters, digits, underscores, hyphens, dots, slashes and colons", MaxTagKeyBytes)
	}
	if len(value) > MaxTagValueBytes || !utf8.ValidString(value) || strings.ContainsFunc(value, unicode.IsControl) {
		return fmt.Errorf("the value of the tag %q must be one line of text, of at most %d bytes", key, MaxTagValueBytes)
	}
	if value != strings.TrimSpace(value) {
		return fmt.Errorf("the value of the tag %q begins or ends with a space", key)
	}
	return nil
}
