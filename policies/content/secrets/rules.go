package secrets

import (
	"fmt"
	"regexp"
	"regexp/syntax"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"

	ahocorasick "github.com/BobuSumisu/aho-corasick"
	"github.com/pelletier/go-toml/v2"
	gitleaks "github.com/zricethezav/gitleaks/v8/config"
)

// Many patterns begin with namePrefix, which takes the start of a variable's name. It can match
// nothing, so it never decides whether a pattern matches, and without it the match begins at a keyword.
const (
	namePrefix      = `[\w.-]{0,50}?`
	namePrefixBytes = 50
)

// ruleSet is gitleaks' default configuration.
type ruleSet struct {
	Allowlist allowlist
	Rules     []*rule

	keywords *ahocorasick.Trie
	// rulesOf has, for each keyword by its number in keywords, the rules that name it.
	rulesOf [][]*rule
	// byName are the rules that look only at a file's name.
	byName []*rule
}

type rule struct {
	ID, Regex, Path string
	SecretGroup     int
	Entropy         float64
	Keywords        []string
	Allowlists      []*allowlist

	// Compiling all patterns takes a tenth of a second, and most are never needed.
	compiled func() pattern
}

type pattern struct {
	// If anchored, text matches one character of context and then a match that begins with a keyword.
	text     *regexp.Regexp
	anchored bool
	path     *regexp.Regexp
}

// allowlist describes matches that are not secrets.
type allowlist struct {
	RegexTarget        string
	Regexes, Stopwords []string

	compiled func() []*regexp.Regexp
}

// loadRules panics on a rule set that it cannot read. That is part of the program, and a test compiles all of it.
func loadRules() *ruleSet {
	set := &ruleSet{}
	if err := toml.Unmarshal([]byte(gitleaks.DefaultConfig), set); err != nil {
		panic(fmt.Sprintf("the built-in rules for secrets cannot be read: %v", err))
	}
	set.Allowlist.prepare()
	var keywords []string
	for _, r := range set.Rules {
		// Whoever writes the text also writes the rest of its line and chooses its path, so neither excuses a match.
		r.Allowlists = slices.DeleteFunc(r.Allowlists, func(a *allowlist) bool { return a.RegexTarget == "line" })
		for _, a := range r.Allowlists {
			a.prepare()
		}
		if r.compiled = sync.OnceValue(r.compile); r.Regex == "" {
			set.byName = append(set.byName, r)
		}
		for _, keyword := range r.Keywords {
			i := slices.Index(keywords, keyword)
			if i < 0 {
				i, keywords, set.rulesOf = len(keywords), append(keywords, keyword), append(set.rulesOf, nil)
			}
			set.rulesOf[i] = append(set.rulesOf[i], r)
		}
	}
	set.keywords = ahocorasick.NewTrieBuilder().AddStrings(keywords).Build()
	return set
}

func (a *allowlist) prepare() {
	a.compiled = sync.OnceValue(func() (all []*regexp.Regexp) {
		for _, text := range a.Regexes {
			all = append(all, regexp.MustCompile(text))
		}
		return all
	})
}

func (r *rule) compile() (p pattern) {
	if r.Path != "" {
		p.path = regexp.MustCompile(r.Path)
	}
	text := strings.TrimPrefix(r.Regex, namePrefix)
	for _, flags := range []string{"(?i)", "(?i:"} {
		if rest, found := strings.CutPrefix(text, flags+namePrefix); found {
			text = flags + rest
		}
	}
	if p.anchored = beginsWithKeyword(text, r.Keywords); p.anchored {
		text = `^(?s:.)(?:` + text + `)`
	}
	p.text = regexp.MustCompile(text)
	return p
}

// beginsWithKeyword reports whether each match of a pattern does, in some letter case.
func beginsWithKeyword(text string, keywords []string) bool {
	parsed, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return false
	}
	program, err := syntax.Compile(parsed.Simplify())
	if err != nil {
		return false
	}
	var follows func(at uint32, read string) bool
	follows = func(at uint32, read string) bool {
		if slices.Contains(keywords, read) {
			return true
		}
		if !slices.ContainsFunc(keywords, func(keyword string) bool { return strings.HasPrefix(keyword, read) }) {
			return false
		}
		switch step := &program.Inst[at]; step.Op {
		case syntax.InstAlt, syntax.InstAltMatch:
			return follows(step.Out, read) && follows(step.Arg, read)
		case syntax.InstCapture, syntax.InstEmptyWidth, syntax.InstNop:
			return follows(step.Out, read)
		case syntax.InstRune, syntax.InstRune1:
			for c := range rune(utf8.RuneSelf) {
				takes := step.MatchRune(c) || step.MatchRune(unicode.ToUpper(c))
				if takes && !unicode.IsUpper(c) && !follows(step.Out, read+string(c)) {
					return false
				}
			}
			return true
		default:
			return false
		}
	}
	return follows(uint32(program.Start), "")
}
