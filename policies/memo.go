package policies

import (
	"encoding/binary"
	"slices"
	"strings"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/open-policy-agent/opa/v1/ast"
	"github.com/open-policy-agent/opa/v1/topdown"
)

const (
	memoEntries = 4096
	// Large requests and long lists of findings are kept out, which bounds the memo's memory.
	maxMemoKey = 2048
	maxMemoSet = 8
)

// memo remembers the values of rules across decisions.
//
// It is sound because a revision's rules and data never change and its builtins
// are pure: a rule's value is a function of the parts of the input that it, and the
// rules that it can reach, refer to. Those parts are found in the compiled policy,
// and their whole content, not a hash, is the key. Only the attestations, which can be
// megabytes, go by their SHA-256.
type memo struct {
	// rules is indexed by the last part of a rule's path.
	rules  map[ast.String][]*memoRule
	paths  []ast.Ref
	values *lru.Cache[string, *ast.Term]
}

type memoRule struct {
	ref ast.Ref
	id  int
	// reads holds indexes into memo.paths.
	reads []int
}

// worthRemembering picks the rules that do much work on few parts of the input.
func worthRemembering(ref ast.Ref) bool {
	switch strings.TrimPrefix(ref.String(), "data.sallyport.") {
	case "profile", "_choice", "_defaults", "_builds_by_program", "_builtin", "terms.own", "terms.profiles", "terms.fallback":
		return true
	}
	return ref[len(ref)-1].Equal(ast.StringTerm("deny"))
}

func newMemo(compiler *ast.Compiler) (*memo, error) {
	values, err := lru.New[string, *ast.Term](memoEntries)
	if err != nil {
		return nil, err
	}
	m := &memo{rules: map[ast.String][]*memoRule{}, values: values}
	id := 0
	for _, module := range compiler.Modules {
		for _, rule := range module.Rules {
			ref := rule.Ref().GroundPrefix()
			name, named := ref[len(ref)-1].Value.(ast.String)
			if !named || len(rule.Head.Args) > 0 || !worthRemembering(ref) || m.find(ref) != nil {
				continue
			}
			id++
			m.rules[name] = append(m.rules[name], &memoRule{ref: ref, id: id, reads: m.indexes(inputsOf(compiler, ref))})
		}
	}
	return m, nil
}

// inputsOf lists the parts of the input on which the document at ref can depend.
func inputsOf(compiler *ast.Compiler, ref ast.Ref) []ast.Ref {
	reached := map[*ast.Rule]bool{}
	for _, rule := range compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{}) {
		reach(compiler, rule, reached)
	}
	var paths []ast.Ref
	for rule := range reached {
		ast.WalkRefs(rule, func(ref ast.Ref) bool {
			if ref.HasPrefix(ast.InputRootRef) {
				paths = append(paths, namedPrefix(ref[1:]))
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

// namedPrefix cuts a path at its first part that is not a constant name.
func namedPrefix(path ast.Ref) ast.Ref {
	for i, part := range path {
		if _, named := part.Value.(ast.String); !named {
			return path[:i]
		}
	}
	return path
}

func (m *memo) indexes(paths []ast.Ref) []int {
	indexes := make([]int, len(paths))
	for i, path := range paths {
		if indexes[i] = slices.IndexFunc(m.paths, func(known ast.Ref) bool { return known.Equal(path) }); indexes[i] < 0 {
			indexes[i] = len(m.paths)
			m.paths = append(m.paths, path)
		}
	}
	return indexes
}

func (m *memo) find(ref ast.Ref) *memoRule {
	name, _ := ref[len(ref)-1].Value.(ast.String)
	for _, rule := range m.rules[name] {
		if rule.ref.Equal(ref) {
			return rule
		}
	}
	return nil
}

// memoCache is OPA's cache for one evaluation, with the memo behind it.
type memoCache struct {
	topdown.VirtualCache
	memo         *memo
	input        ast.Value
	attestations convertedAttestations
	// replaced counts the "with" clauses in force. Under one, the memo does not apply.
	replaced int
	missed   []memoMiss
	key      []byte
}

type memoMiss struct {
	rule  *memoRule
	key   string
	value *ast.Term
}

func (m *memo) open(input ast.Value, attestations convertedAttestations) *memoCache {
	return &memoCache{VirtualCache: topdown.NewVirtualCache(), memo: m, input: input, attestations: attestations}
}

func (c *memoCache) Push() {
	c.replaced++
	c.VirtualCache.Push()
}

func (c *memoCache) Pop() {
	c.replaced--
	c.VirtualCache.Pop()
}

func (c *memoCache) Get(ref ast.Ref) (*ast.Term, bool) {
	value, undefined := c.VirtualCache.Get(ref)
	if value != nil || undefined || c.replaced > 0 {
		return value, undefined
	}
	rule := c.memo.find(ref)
	if rule == nil || c.miss(rule) != nil || !c.makeKey(rule) {
		return nil, false
	}
	key := string(c.key)
	if value, found := c.memo.values.Get(key); found {
		c.VirtualCache.Put(ref, value)
		return value, false
	}
	c.missed = append(c.missed, memoMiss{rule: rule, key: key})
	return nil, false
}

func (c *memoCache) Put(ref ast.Ref, value *ast.Term) {
	c.VirtualCache.Put(ref, value)
	if c.replaced > 0 || len(c.missed) == 0 {
		return
	}
	if miss := c.miss(c.memo.find(ref)); miss != nil {
		miss.value = value
	}
}

func (c *memoCache) miss(rule *memoRule) *memoMiss {
	for i := range c.missed {
		if c.missed[i].rule == rule {
			return &c.missed[i]
		}
	}
	return nil
}

// commit is called only after an evaluation that had no error, since OPA caches a
// rule's value before it reports that a builtin failed along the way.
func (c *memoCache) commit() {
	for _, miss := range c.missed {
		// A short key can stand for large attestations, which a value may quote.
		if miss.value == nil || c.attestations.digest != "" && len(miss.value.String()) > maxMemoKey {
			continue
		}
		if set, isSet := miss.value.Value.(ast.Set); !isSet || set.Len() <= maxMemoSet {
			c.memo.values.Add(miss.key, miss.value)
		}
	}
}

func (c *memoCache) makeKey(rule *memoRule) bool {
	if c.key == nil {
		c.key = make([]byte, 0, maxMemoKey/2)
	}
	c.key = binary.AppendUvarint(c.key[:0], uint64(rule.id))
	for _, index := range rule.reads {
		c.appendValue(member(c.input, c.memo.paths[index]))
	}
	return len(c.key) <= maxMemoKey
}

// member returns the value at a path of names, or nil if there is none.
func member(value ast.Value, path ast.Ref) ast.Value {
	for _, name := range path {
		object, ok := value.(ast.Object)
		if !ok {
			return nil
		}
		term := object.Get(name)
		if term == nil {
			return nil
		}
		value = term.Value
	}
	return value
}

// appendValue writes a value so that no two values, and no two runs of them, look alike.
func (c *memoCache) appendValue(value ast.Value) {
	if len(c.key) > maxMemoKey {
		return
	}
	switch value := value.(type) {
	case nil:
		c.key = append(c.key, '-')
	case ast.String:
		c.appendText('s', string(value))
	case *ast.Array:
		if value == c.attestations.value && c.attestations.digest != "" {
			c.appendText('a', c.attestations.digest)
			return
		}
		c.key = append(c.key, '[')
		for i := range value.Len() {
			c.appendValue(value.Elem(i).Value)
		}
		c.key = append(c.key, ']')
	case ast.Object:
		c.key = append(c.key, '{')
		value.Foreach(func(name, member *ast.Term) {
			c.appendValue(name.Value)
			c.appendValue(member.Value)
		})
		c.key = append(c.key, '}')
	default:
		c.appendText('v', value.String())
	}
}

func (c *memoCache) appendText(tag byte, text string) {
	c.key = append(binary.AppendUvarint(append(c.key, tag), uint64(len(text))), text...)
}
