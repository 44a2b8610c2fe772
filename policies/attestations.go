package policies

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"sync"

	lru "github.com/hashicorp/golang-lru/v2"
	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies/internal/source"
)

const (
	attestationEntries = 512
	// maxConvertedBytes bounds the predicates that are kept as Rego values, by their size as JSON.
	maxConvertedBytes = 24 << 20
)

// convertedAttestations is input.image.attestations as a Rego value.
type convertedAttestations struct {
	value *ast.Term
	// digest identifies the whole list, and bytes is the size of its predicates as JSON.
	digest string
	bytes  int64
}

// attestationCache converts an image's attestations once, and not at each decision.
type attestationCache struct {
	codec codec
	// needed is false if no rule in force refers to the attestations. Predicates are then never converted.
	needed bool
	lists  *lru.Cache[string, convertedAttestations]

	// converting allows one conversion at a time, which bounds their memory, and guards bytes.
	converting sync.Mutex
	bytes      int64
}

func newAttestationCache(codec codec, e *engine) (c *attestationCache, err error) {
	c = &attestationCache{codec: codec}
	if c.needed, err = refersToAttestations(e); err != nil {
		return nil, err
	}
	c.lists, err = lru.NewWithEvict(attestationEntries, func(_ string, old convertedAttestations) { c.bytes -= old.bytes })
	return c, err
}

// ReadsAttestations reports whether a rule in force refers to the image's attestations.
func (r *Revision) ReadsAttestations() bool { return r.attestations.needed }

// refersToAttestations reports whether a rule that is not off refers to the attestations, or to anything that holds them.
func refersToAttestations(e *engine) (bool, error) {
	attestations, optional := ast.MustParseRef("input.image.attestations")[1:], ast.MustParseRef("data.sallyport.optional")
	for _, module := range e.compiler.Modules {
		path := module.Package.Path
		if path.HasPrefix(optional) {
			if on, err := e.isOn(path); err != nil {
				return false, err
			} else if !on {
				continue
			}
		}
		if source.RootOf(module) != source.RulesRoot {
			continue // A helper package counts only through the rules that use it.
		}
		reads := slices.Concat(inputsOf(e.compiler, path.Append(ast.InternedTerm("deny"))), inputsOf(e.compiler, path.Append(ast.InternedTerm("ask"))))
		if slices.ContainsFunc(module.Rules, source.IsEntryPoint) && slices.ContainsFunc(reads, func(read ast.Ref) bool {
			return read.HasPrefix(attestations) || attestations.HasPrefix(read)
		}) {
			return true, nil
		}
	}
	return false, nil
}

func (c *attestationCache) convert(list []Attestation) (*ast.Term, error) {
	withoutPredicates, allHaveDigests, size := slices.Clone(list), true, int64(0)
	for i, a := range list {
		withoutPredicates[i].Predicate = nil
		allHaveDigests = allHaveDigests && (a.Unread || a.PredicateSHA256 != "")
		if c.needed && !a.Unread {
			if size += a.PredicateBytes; a.Predicate == nil && a.PredicateSHA256 != "" {
				return nil, fmt.Errorf("the input lacks the predicate with the digest %s", a.PredicateSHA256)
			}
		}
	}
	if !c.needed || len(list) == 0 {
		return c.codec.encode(reflect.ValueOf(withoutPredicates)), nil
	}
	if !allHaveDigests {
		return c.encodeWithPredicates(list)
	}
	text, err := json.Marshal(withoutPredicates)
	if err != nil {
		return nil, err
	}
	sum := sha256.Sum256(text)
	digest := string(sum[:])
	if converted, found := c.lists.Get(digest); found {
		return converted.value, nil
	}
	c.converting.Lock()
	defer c.converting.Unlock()
	if converted, found := c.lists.Get(digest); found {
		return converted.value, nil
	}
	c.makeRoom(size)
	value, err := c.encodeWithPredicates(list)
	if err == nil {
		c.lists.Add(digest, convertedAttestations{value, digest, size})
		c.bytes += size
	}
	return value, err
}

func (c *attestationCache) encodeWithPredicates(list []Attestation) (*ast.Term, error) {
	list = slices.Clone(list)
	for i := range list {
		text, err := json.Marshal(list[i].Predicate)
		if err == nil {
			list[i].Predicate, err = ast.ValueFromReader(bytes.NewReader(text))
		}
		if err != nil {
			return nil, err
		}
	}
	return c.codec.encode(reflect.ValueOf(list)), nil
}

// makeRoom drops the largest lists until size fits, so that an image with large predicates never evicts one with small ones.
func (c *attestationCache) makeRoom(size int64) {
	for c.bytes > 0 && c.bytes+size > maxConvertedBytes {
		largest := slices.MaxFunc(c.lists.Values(), func(a, b convertedAttestations) int { return int(a.bytes - b.bytes) })
		c.lists.Remove(largest.digest)
	}
}
