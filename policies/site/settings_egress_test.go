package site

import (
	"math/rand/v2"
	"net/url"
	"strings"
	"testing"
)

// checkPathPattern holds an accepted pattern to one spelling, which means the same path and has no further wildcard or segment.
func checkPathPattern(t *testing.T, text string) {
	parsed, err := parsePathPattern(text)
	if err != nil {
		return
	}
	pattern := parsed.(string)
	if again, err := parsePathPattern(pattern); len(pattern) <= maxPathPattern && (err != nil || again != pattern) {
		t.Errorf("%q became %q, and then %q: %v", text, pattern, again, err)
	}
	before, _ := url.PathUnescape(text)
	after, err := url.PathUnescape(pattern)
	if err != nil || before != after || strings.Count(text, "*") != strings.Count(pattern, "*") || strings.Count(text, "/") != strings.Count(pattern, "/") {
		t.Errorf("%q became %q: %v", text, pattern, err)
	}
}

func FuzzPathPattern(f *testing.F) {
	for _, seed := range []string{"/team/app.git/**", "/@a%2fb/*", "/%7e é%2A", "/\xff%25"} {
		f.Add(seed)
	}
	f.Fuzz(checkPathPattern)
}

func TestAPathPatternHasOneSpelling(t *testing.T) {
	random, pieces := rand.New(rand.NewPCG(1, 1)), strings.Fields("/ / * ** a . % 2f %2f %2E %2a %25 %41 é @ | \xff")
	for range 5000 {
		text := "/"
		for range random.IntN(6) {
			text += pieces[random.IntN(len(pieces))]
		}
		checkPathPattern(t, text)
	}
}
