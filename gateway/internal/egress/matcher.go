package egress

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"html"
	"net/url"
	"regexp"
	"slices"
	"strings"
)

var percentEscape = regexp.MustCompile(`%[0-9A-Fa-f]{2}`)

// spellings returns a text, and the forms that common encodings give it.
func spellings(text string) []string {
	quoted, _ := json.Marshal(text) // a string always has a JSON form
	inJSON, inHex := string(quoted[1:len(quoted)-1]), hex.EncodeToString([]byte(text))
	forms := []string{
		text, inHex, strings.ToUpper(inHex), html.EscapeString(text), inJSON, strings.ReplaceAll(inJSON, "/", `\/`),
		strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text),
	}
	everyByte := strings.ReplaceAll(fmt.Sprintf(" % X", text), " ", "%")
	inQuery := url.QueryEscape(text)
	for _, escaped := range []string{inQuery, strings.ReplaceAll(inQuery, "%2F", "/"), url.PathEscape(text), everyByte} {
		forms = append(forms, escaped, percentEscape.ReplaceAllStringFunc(escaped, strings.ToLower))
	}
	// Inside longer base64, as after a user name, a text begins at one of three offsets.
	// Only the characters that depend on the text alone are kept.
	for _, encoding := range []*base64.Encoding{base64.RawStdEncoding, base64.RawURLEncoding} {
		for offset := range 3 {
			encoded := encoding.EncodeToString(append(make([]byte, offset), text...))
			form := encoded[(offset*8+5)/6 : (offset+len(text))*8/6]
			forms = append(forms, form, strings.ReplaceAll(form, "/", `\/`), url.QueryEscape(form))
		}
	}
	slices.Sort(forms)
	return slices.DeleteFunc(slices.Compact(forms), func(form string) bool { return len(form) < len(text) })
}

const (
	gramBytes = 4
	// maxWindow is how much of the start of each pattern is indexed.
	maxWindow = 64
)

// matcher finds the spellings of one text, in one pass however many there are.
//
// It looks only at four bytes in every stride. Wherever a pattern lies, one of those samples falls
// within its start, so the rest of the input need not be read at all.
type matcher struct {
	// patterns has them all, and tiny those that are too short to be sampled.
	patterns, tiny [][]byte
	stride         int
	// seen is a Bloom filter in front of anchors.
	seen    [1 << 10]uint64
	anchors map[uint32][]anchor
}

// anchor says where in a pattern some four bytes are.
type anchor struct {
	pattern []byte
	offset  int
}

// span is the bytes of a match, from start up to end.
type span struct{ start, end int }

func hashGram(gram uint32) uint32 { return gram * 0x9E3779B1 >> 16 }

// newMatcher takes a text that is not empty.
func newMatcher(text string) *matcher {
	m := &matcher{stride: min(max(len(text), gramBytes), maxWindow) - gramBytes + 1, anchors: map[uint32][]anchor{}}
	for _, form := range spellings(text) {
		pattern := []byte(form)
		if m.patterns = append(m.patterns, pattern); len(pattern) < gramBytes {
			m.tiny = append(m.tiny, pattern)
			continue
		}
		for offset := range m.stride {
			gram := binary.LittleEndian.Uint32(pattern[offset:])
			m.seen[hashGram(gram)/64] |= 1 << (hashGram(gram) % 64)
			m.anchors[gram] = append(m.anchors[gram], anchor{pattern, offset})
		}
	}
	return m
}

// find appends every match, those that overlap included.
func (m *matcher) find(data []byte, found []span) []span {
	for i := 0; i+gramBytes <= len(data); i += m.stride {
		gram := binary.LittleEndian.Uint32(data[i:])
		if hash := hashGram(gram); m.seen[hash/64]&(1<<(hash%64)) == 0 {
			continue
		}
		for _, a := range m.anchors[gram] {
			if start := i - a.offset; start >= 0 && bytes.HasPrefix(data[start:], a.pattern) {
				found = append(found, span{start, start + len(a.pattern)})
			}
		}
	}
	for _, pattern := range m.tiny {
		for i := range data {
			if bytes.HasPrefix(data[i:], pattern) {
				found = append(found, span{i, i + len(pattern)})
			}
		}
	}
	return found
}

// matchers finds any of several texts.
type matchers []*matcher

func (ms matchers) find(data []byte) (found []span) {
	for _, m := range ms {
		found = m.find(data, found)
	}
	return found
}

// longest returns the length of the longest pattern.
func (ms matchers) longest() (length int) {
	for _, m := range ms {
		for _, pattern := range m.patterns {
			length = max(length, len(pattern))
		}
	}
	return length
}
