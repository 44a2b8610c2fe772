// Package secrets finds the kinds of credential in a text, by gitleaks' default rules. It never returns a value.
//
// It uses those rules, and not gitleaks' scanner, which runs a pattern over the whole text for one keyword
// anywhere in it, has no bound on its work, and lets a file's path or the rest of a line excuse a match.
package secrets

import (
	"io"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Work is counted in steps, each of which is about one character that a pattern reads. Ordinary text takes less than one for each byte.
const (
	stepsPerByte = 16
	stepsPerText = 4096
	// attemptSteps is the cost of starting a pattern, and stopwordsPerStep is how many of those are compared in a step.
	attemptSteps     = 4
	stopwordsPerStep = 8
)

// Finder loads the rules at its first use. It is safe for concurrent use.
type Finder struct{ rules func() *ruleSet }

// NewFinder costs nothing.
func NewFinder() *Finder { return &Finder{rules: sync.OnceValue(loadRules)} }

// Find returns the sorted ids of the rules that match a file's text, and takes its work from steps. complete is
// false if those ran out, or if the text took more than its length allows. There may then be more.
func (f *Finder) Find(path, text string, steps *int) (kinds []string, complete bool) {
	allowed := min(*steps, stepsPerText+stepsPerByte*len(text))
	// The line break is the context of a match at the very start.
	s := search{set: f.rules(), path: path, text: "\n" + text, steps: allowed, found: map[string]bool{}, patterns: map[*rule]*pattern{}}
	for _, r := range s.set.byName {
		if path != "" && r.compiled().path.MatchString(path) {
			s.found[r.ID] = true
		}
	}
	s.set.keywords.Walk(lowerASCII(s.text), func(end, length, keyword int64) bool {
		for _, r := range s.set.rulesOf[keyword] {
			s.try(r, int(end-length+1))
		}
		return s.steps >= 0
	})
	*steps -= allowed - s.steps
	kinds = slices.AppendSeq([]string{}, maps.Keys(s.found))
	slices.Sort(kinds)
	return kinds, s.steps >= 0
}

// lowerASCII keeps each byte at its offset, which Unicode's lower case does not.
func lowerASCII(text string) []byte {
	lower := []byte(text)
	for i, c := range lower {
		if c >= 'A' && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return lower
}

type search struct {
	set        *ruleSet
	path, text string
	steps      int
	found      map[string]bool
	// patterns has the rules that were tried, with nil for those that need no further try.
	patterns map[*rule]*pattern
	// next is the offset from which ReadRune reads.
	next int
}

// ReadRune gives a pattern the text byte by byte, and ends it early when the steps have run out.
func (s *search) ReadRune() (rune, int, error) {
	if s.next == len(s.text) {
		return 0, 0, io.EOF
	}
	if s.steps--; s.steps < 0 {
		return 0, 0, io.EOF
	}
	s.next++
	return rune(s.text[s.next-1]), 1, nil
}

// try applies a rule, one of whose keywords is at an offset.
func (s *search) try(r *rule, at int) {
	p, tried := s.patterns[r]
	if !tried {
		if p = new(r.compiled()); p.path != nil && !p.path.MatchString(s.path) {
			p = nil
		}
		s.patterns[r] = p
	}
	switch {
	case p == nil:
	case p.anchored:
		s.match(r, p, at-1)
	default:
		for from := 0; from >= 0 && !s.found[r.ID]; {
			from = s.match(r, p, from)
		}
		s.patterns[r] = nil
	}
}

// match judges the first match from an offset on. It returns where that ends, or -1 if there is none.
func (s *search) match(r *rule, p *pattern, from int) (end int) {
	s.next, s.steps = from, s.steps-attemptSteps
	groups := p.text.FindReaderSubmatchIndex(s)
	if groups == nil || s.steps < 0 {
		return -1
	}
	if p.anchored {
		groups[0]++
	}
	group := r.SecretGroup
	for i := 1; group == 0 && 2*i < len(groups); i++ {
		if groups[2*i] < groups[2*i+1] {
			group = i
		}
	}
	secret := s.text[from+max(groups[2*group], 0) : from+max(groups[2*group+1], 0)]
	start, end := from+groups[0], from+groups[1]
	for limit := max(start-namePrefixBytes, 0); start > limit && isNameByte(s.text[start-1]); {
		start--
	}
	excuses := func(a *allowlist) bool { return s.excuses(a, secret, s.text[start:end]) }
	if (r.Entropy == 0 || entropy(secret) > r.Entropy) && !slices.ContainsFunc(r.Allowlists, excuses) && !excuses(&s.set.Allowlist) {
		s.found[r.ID], s.patterns[r] = true, nil
	}
	return max(end, from+1)
}

func isNameByte(c byte) bool {
	return c >= 'a' && c <= 'z' || c >= 'A' && c <= 'Z' || c >= '0' && c <= '9' || c == '_' || c == '.' || c == '-'
}

// excuses reports whether an allowlist says that a match is a placeholder, a published example or an ordinary word.
func (s *search) excuses(a *allowlist, secret, match string) bool {
	lower, compared := strings.ToLower(secret), 0
	stopped := slices.ContainsFunc(a.Stopwords, func(word string) bool {
		compared++
		return strings.Contains(lower, word)
	})
	s.steps -= compared / stopwordsPerStep
	if a.RegexTarget != "match" {
		match = secret
	}
	return stopped || slices.ContainsFunc(a.compiled(), func(re *regexp.Regexp) bool {
		s.steps -= len(match)
		return re.MatchString(match)
	})
}

// entropy is Shannon's, in bits for each byte.
func entropy(text string) (bits float64) {
	var counts [256]int
	for i := range len(text) {
		counts[text[i]]++
	}
	for _, count := range counts {
		if count > 0 {
			share := float64(count) / float64(len(text))
			bits -= share * math.Log2(share)
		}
	}
	return bits
}
