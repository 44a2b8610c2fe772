package policies

import (
	"encoding/binary"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

const (
	memoEntries = 4096
	// Large requests and long lists of findings are kept out, which bounds the memo's memory.
	maxMemoKey = 2048
	maxMemoSet = 8
)

// memo caches the values of built-in rules across decisions.
//
// A revision's rules and data never change and its builtins are pure, so a rule's value
// depends only on the parts of the input that [inputsOf] finds. Their whole content, not a
// hash, is the key.
//
// That analysis, and the hook into evaluation, rest on how OPA compiles and caches rules. If they
// missed a part of the input, a stale "no findings" would allow a request. So the memo covers only
// the built-in pack, which TestTheMemoNeverChangesAVerdict checks, and never a site's rules.
type memo struct {
	// rules is indexed by [lastParts].
	rules  map[[2]ast.String][]*memoRule
	values *lru.Cache[string, *ast.Term]
}

type memoRule struct {
	ref ast.Ref
	// reads holds paths below input.
	reads []ast.Ref
	id    uint64
}

// worthCaching picks the rules that do much work on few parts of the input. None of them leads to a site's rule.
func worthCaching(ref ast.Ref) bool {
	switch strings.TrimPrefix(ref.String(), "data.sallyport.") {
	case "profile", "_choice", "_defaults", "_builds_by_program", "_builtin", "terms.own", "terms.profiles", "terms.fallback", "terms.budgets", "terms.request_rules":
		return true
	}
	// What the metered rules read changes with every request, so their values would only push others out.
	return ref[len(ref)-1].Equal(ast.StringTerm("deny")) && !strings.HasPrefix(ref.String(), "data.sallyport.metered.")
}

func newMemo(compiler *ast.Compiler) *memo {
	values, _ := lru.New[string, *ast.Term](memoEntries) // it fails only for a size below 1
	m := &memo{rules: map[[2]ast.String][]*memoRule{}, values: values}
	var id uint64
	for file, module := range compiler.Modules {
		if !strings.HasPrefix(file, source.BuiltinPrefix) {
			continue
		}
		for _, rule := range module.Rules {
			ref := rule.Ref().GroundPrefix()
			_, named := ref[len(ref)-1].Value.(ast.String)
			if named && len(rule.Head.Args) == 0 && worthCaching(ref) && m.find(ref) == nil {
				// Content is seldom the same twice, and a key would keep a caller's text in memory.
				if reads := inputsOf(compiler, ref); !readsContent(reads) {
					id++
					m.rules[lastParts(ref)] = append(m.rules[lastParts(ref)], &memoRule{ref: ref, reads: reads, id: id})
				}
			}
		}
	}
	return m
}

// inputsOf lists the parts of the input on which the document at ref can depend.
func inputsOf(compiler *ast.Compiler, ref ast.Ref) []ast.Ref {
	reached := map[*ast.Rule]bool{}
	for _, rule := range compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{}) {
		source.Reach(compiler, rule, reached)
	}
	var paths []ast.Ref
	for rule := range reached {
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			if ref.HasPrefix(ast.InputRootRef) {
				paths = append(paths, ref.StringPrefix()[1:])
			}
			return false
		})
	}
	slices.SortFunc(paths, func(a, b ast.Ref) int { return a.Compare(b) })
	var outermost []ast.Ref
	for _, path := range paths {
		if len(outermost) == 0 || !path.HasPrefix(outermost[len(outermost)-1]) {
			outermost = append(outermost, path)
		}
	}
	return outermost
}

// lastParts returns the last two parts of a path. The last alone is "deny" for most rules.
func lastParts(ref ast.Ref) (parts [2]ast.String) {
	for i, term := range ref[max(len(ref)-2, 0):] {
		parts[i], _ = term.Value.(ast.String)
	}
	return parts
}

func (m *memo) find(ref ast.Ref) *memoRule {
	for _, rule := range m.rules[lastParts(ref)] {
		if rule.ref.Equal(ref) {
			return rule
		}
	}
	return nil
}

// memoCache is OPA's cache for one evaluation, with the memo behind it.
type memoCache struct {
	topdown.VirtualCache
	memo  *memo
	input ast.Value
	// withDepth counts the "with" clauses in force. Under one, the memo does not apply.
	withDepth int
	// missed has the rules that this evaluation did not find in the memo.
	missed map[*memoRule]*memoEntry
	key    []byte
}

type memoEntry struct {
	key   string
	value *ast.Term
}

func (m *memo) open(input ast.Value) *memoCache {
	return &memoCache{VirtualCache: topdown.NewVirtualCache(), memo: m, input: input, missed: map[*memoRule]*memoEntry{}, key: make([]byte, 0, maxMemoKey/2)}
}

func (c *memoCache) Push() {
	c.withDepth++
	c.VirtualCache.Push()
}

func (c *memoCache) Pop() {
	c.withDepth--
	c.VirtualCache.Pop()
}

func (c *memoCache) Get(ref ast.Ref) (*ast.Term, bool) {
	value, undefined := c.VirtualCache.Get(ref)
	if value != nil || undefined || c.withDepth > 0 {
		return value, undefined
	}
	rule := c.memo.find(ref)
	if rule == nil || c.missed[rule] != nil || !c.makeKey(rule) {
		return nil, false
	}
	key := string(c.key)
	if value, found := c.memo.values.Get(key); found {
		c.VirtualCache.Put(ref, value)
		return value, false
	}
	c.missed[rule] = &memoEntry{key: key}
	return nil, false
}

func (c *memoCache) Put(ref ast.Ref, value *ast.Term) {
	c.VirtualCache.Put(ref, value)
	if c.withDepth > 0 || len(c.missed) == 0 {
		return
	}
	if entry := c.missed[c.memo.find(ref)]; entry != nil {
		entry.value = value
	}
}

// commit is called only after an evaluation that had no error, since OPA caches a
// rule's value before it reports that a builtin failed along the way.
func (c *memoCache) commit() {
	for _, entry := range c.missed {
		if entry.value == nil {
			continue
		}
		if set, isSet := entry.value.Value.(ast.Set); !isSet || set.Len() <= maxMemoSet {
			c.memo.values.Add(entry.key, entry.value)
		}
	}
}

// makeKey sets c.key, and reports whether it is short enough to use.
func (c *memoCache) makeKey(rule *memoRule) bool {
	c.key = binary.AppendUvarint(c.key[:0], rule.id)
	for _, path := range rule.reads {
		value, _ := c.input.Find(path) // nil if there is none
		c.appendValue(value)
	}
	return len(c.key) <= maxMemoKey
}

// appendValue encodes a value so that no two sequences of values give the same key.
// It stops once the key is too long, since an attestation can have megabytes.
func (c *memoCache) appendValue(value ast.Value) (tooLong bool) {
	switch value := value.(type) {
	case nil:
		c.key = append(c.key, '-')
	case ast.String:
		c.appendText('s', string(value))
	case *ast.Array:
		c.key = append(c.key, '[')
		value.Until(func(item *ast.Term) bool { return c.appendValue(item.Value) })
		c.key = append(c.key, ']')
	case ast.Object:
		c.key = append(c.key, '{')
		value.Until(func(name, member *ast.Term) bool { return c.appendValue(name.Value) || c.appendValue(member.Value) })
		c.key = append(c.key, '}')
	default:
		c.appendText('v', value.String())
	}
	return len(c.key) > maxMemoKey
}

// appendText cuts a text only where the key is too long anyway.
func (c *memoCache) appendText(tag byte, text string) {
	c.key = append(binary.AppendUvarint(append(c.key, tag), uint64(len(text))), text[:min(len(text), maxMemoKey)]...)
}
