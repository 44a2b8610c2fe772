package egress

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

const maxPathBytes = 8 << 10

// escapedAgain matches, in decoded text, an escape that a second decoding would turn into a path's structure.
var escapedAgain = regexp.MustCompile(`(?i)%(2e|2f|5c|3b|25|[01][0-9a-f]|[89a-f][0-9a-f]%|u[0-9a-f]{4})`)

// CanonicalPath is the path that policy sees for a request with a method. Only a read may have doubled slashes.
func CanonicalPath(raw, method string) (string, error) {
	return canonicalPath(raw, method == http.MethodGet || method == http.MethodHead)
}

// canonicalPath returns the one spelling of a request's path that policy sees and the host gets.
//
// It removes dot segments as RFC 3986 does, and refuses whatever servers are known to resolve in different
// ways. Doubled slashes are merged only if mayMerge, since some hosts have different objects at the two paths.
// No error repeats any of the path.
func canonicalPath(raw string, mayMerge bool) (string, error) {
	if raw == "" {
		return "/", nil
	}
	if raw[0] != '/' {
		return "", errors.New("it does not begin with a slash")
	}
	var kept []string
	segments := strings.Split(raw[1:], "/")
	for i, segment := range segments {
		last := i == len(segments)-1
		switch segment {
		case "..":
			if len(kept) == 0 {
				return "", errors.New("it leads above the root")
			}
			kept = kept[:len(kept)-1]
		case "":
			if !last && !mayMerge {
				return "", errors.New("it has a doubled slash")
			}
		case ".":
		default:
			if err := checkSegment(segment, last); err != nil {
				return "", err
			}
			kept = append(kept, respell(segment))
			continue
		}
		if last {
			kept = append(kept, "")
		}
	}
	path := "/" + strings.Join(kept, "/")
	if len(path) > maxPathBytes {
		return "", fmt.Errorf("it is longer than %d bytes", maxPathBytes)
	}
	return path, nil
}

// checkSegment refuses a segment that some server would take for a dot segment or an empty one, or for several with one among them.
func checkSegment(segment string, last bool) error {
	text, err := url.PathUnescape(segment)
	switch {
	case err != nil:
		return errors.New("it has a % that begins no escape")
	case !utf8.ValidString(text):
		return errors.New("it is not UTF-8")
	}
	// Some servers turn full-width dots and slashes into plain ones.
	switch text = norm.NFKC.String(text); {
	case strings.ContainsFunc(text, unicode.IsControl):
		return errors.New("it has a control character")
	case strings.Contains(text, `\`):
		return errors.New("it has a backslash")
	case escapedAgain.MatchString(text):
		return errors.New("it is percent-encoded twice")
	}
	for part := range strings.SplitSeq(text, "/") {
		name := part
		if end := strings.IndexAny(part, ";?#"); end >= 0 {
			name = part[:end]
		}
		switch {
		case name == "" && last && part == text:
			// As in /shop/;jsessionid=1
		case name == "":
			return errors.New("it hides an empty segment behind an escape or a parameter")
		case strings.Trim(name, ". ") == "":
			return errors.New("it hides a dot segment behind an escape, a space or a parameter")
		}
	}
	return nil
}

// respell writes unreserved characters plainly, and escapes in upper case. A reserved character stays as it was written,
// since a host may tell the two forms apart. The segment's escapes must be valid.
func respell(segment string) string {
	var out strings.Builder
	for i := 0; i < len(segment); i++ {
		c, escaped := segment[i], segment[i] == '%'
		if escaped {
			text, _ := url.PathUnescape(segment[i : i+3])
			c, i = text[0], i+2
		}
		if isUnreserved(c) || !escaped && strings.IndexByte("!$&'()*+,;=:@", c) >= 0 {
			out.WriteByte(c)
		} else {
			fmt.Fprintf(&out, "%%%02X", c)
		}
	}
	return out.String()
}

func isUnreserved(c byte) bool {
	return 'a' <= c && c <= 'z' || 'A' <= c && c <= 'Z' || '0' <= c && c <= '9' || strings.IndexByte("-._~", c) >= 0
}
