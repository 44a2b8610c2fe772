// Package predicate puts attestation predicates back into stored policy inputs.
// The log holds each predicate once, and an input names it by its digest.
package predicate

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"

	lru "github.com/hashicorp/golang-lru/v2"

	"github.com/sallyport-dev/sallyport/policies"
)

const cacheEntries = 8

// Cache keeps the predicates that were used last. It is safe for concurrent use.
type Cache struct {
	fetch  func(ctx context.Context, digest string) ([]byte, error)
	recent *lru.Cache[string, json.RawMessage]
}

// NewCache returns a cache of what fetch gives for a SHA-256 digest in hex.
func NewCache(fetch func(ctx context.Context, digest string) ([]byte, error)) *Cache {
	recent, _ := lru.New[string, json.RawMessage](cacheEntries) // fails only for a size below 1
	return &Cache{fetch: fetch, recent: recent}
}

func (c *Cache) get(ctx context.Context, digest string) (json.RawMessage, error) {
	if predicate, found := c.recent.Get(digest); found {
		return predicate, nil
	}
	predicate, err := c.fetch(ctx, digest)
	if err != nil {
		return nil, fmt.Errorf("reading the predicate %s: %w", digest, err)
	}
	if fmt.Sprintf("%x", sha256.Sum256(predicate)) != digest {
		return nil, fmt.Errorf(`the predicate stored as %s has another digest; run "sallyport audit verify"`, digest)
	}
	c.recent.Add(digest, predicate)
	return predicate, nil
}

// Restore makes a stored input what policy saw.
func (c *Cache) Restore(ctx context.Context, in *policies.Input) (err error) {
	for i, a := range in.Image.Attestations {
		if a.PredicateSHA256 != "" {
			if in.Image.Attestations[i].Predicate, err = c.get(ctx, a.PredicateSHA256); err != nil {
				return err
			}
		}
	}
	return nil
}

// Digests returns the digest in each attestation of a stored input; empty where it has none.
func Digests(input []byte) ([]string, error) {
	if !bytes.Contains(input, []byte(`"predicate_sha256"`)) {
		return nil, nil
	}
	var in struct {
		Image struct {
			Attestations []struct {
				Digest string `json:"predicate_sha256"`
			} `json:"attestations"`
		} `json:"image"`
	}
	err := json.Unmarshal(input, &in)
	var digests []string
	for _, a := range in.Image.Attestations {
		digests = append(digests, a.Digest)
	}
	return digests, err
}

// RestoreJSON is [Cache.Restore] on the stored text, and adds or drops no other member.
func (c *Cache) RestoreJSON(ctx context.Context, input []byte) ([]byte, error) {
	digests, err := Digests(input)
	if len(digests) == 0 || err != nil {
		return input, err
	}
	var in, image map[string]json.RawMessage
	var attestations []map[string]json.RawMessage
	if json.Unmarshal(input, &in) != nil || json.Unmarshal(in["image"], &image) != nil ||
		json.Unmarshal(image["attestations"], &attestations) != nil || len(attestations) != len(digests) {
		return nil, fmt.Errorf("a stored input has malformed attestations: %.100q", in["image"])
	}
	for i, digest := range digests {
		if digest != "" {
			if attestations[i]["predicate"], err = c.get(ctx, digest); err != nil {
				return nil, err
			}
		}
	}
	if image["attestations"], err = json.Marshal(attestations); err != nil {
		return nil, err
	}
	if in["image"], err = json.Marshal(image); err != nil {
		return nil, err
	}
	return json.Marshal(in)
}
