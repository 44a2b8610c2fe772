// Package tree grows an RFC 6962 Merkle tree while holding only its right edge,
// so that neither appending nor verifying has to read stored hashes.
package tree

import (
	"crypto/sha256"
	"fmt"
	"math/bits"
	"slices"

	"golang.org/x/mod/sumdb/tlog"
)

// Edge is the roots of the complete subtrees that make up a tree, largest
// first. The zero value is the empty tree.
type Edge struct {
	size  int64
	roots []tlog.Hash
}

// Load reads the edge of the tree of the given size. The result can be trusted
// once its Root has been compared with a signed one.
func Load(size int64, r tlog.HashReader) (Edge, error) {
	roots, err := r.ReadHashes(positions(size))
	return Edge{size: size, roots: roots}, err
}

// positions returns the stored hash indexes of an edge.
func positions(size int64) []int64 {
	var at []int64
	for level := bits.Len64(uint64(size)) - 1; level >= 0; level-- {
		if n := size >> level; n&1 == 1 {
			at = append(at, tlog.StoredHashIndex(level, n-1))
		}
	}
	return at
}

// Size is the number of leaves.
func (e Edge) Size() int64 { return e.size }

// Clone returns an edge that grows apart from e.
func (e Edge) Clone() Edge { return Edge{size: e.size, roots: slices.Clone(e.roots)} }

// Root is the hash of the whole tree.
func (e Edge) Root() tlog.Hash {
	if len(e.roots) == 0 {
		return sha256.Sum256(nil)
	}
	root := e.roots[len(e.roots)-1]
	for i := len(e.roots) - 2; i >= 0; i-- {
		root = tlog.NodeHash(e.roots[i], root)
	}
	return root
}

// Append adds a leaf's hash. It returns the hashes to store with that leaf, end
// to end: its own, then that of each subtree that it completes.
func (e *Edge) Append(hash tlog.Hash) []byte { return e.appendSubtree(0, hash) }

// appendSubtree is [Edge.Append] for the root of 2^level leaves. The tree's size must be a multiple of that.
func (e *Edge) appendSubtree(level int, hash tlog.Hash) []byte {
	completed := bits.TrailingZeros64(^uint64(e.size >> level))
	stored := append(make([]byte, 0, (completed+1)*tlog.HashSize), hash[:]...)
	for range completed {
		last := len(e.roots) - 1
		hash = tlog.NodeHash(e.roots[last], hash)
		e.roots = e.roots[:last]
		stored = append(stored, hash[:]...)
	}
	e.roots = append(e.roots, hash)
	e.size += 1 << level
	return stored
}

// Growth is an edge with the leaves added since some earlier size. That is
// enough to prove each of those leaves.
type Growth struct {
	Edge
	from  int64
	known map[int64]tlog.Hash
}

// Grow starts a Growth and leaves e as it is.
func (e Edge) Grow() *Growth {
	g := &Growth{Edge: e.Clone(), from: e.size, known: make(map[int64]tlog.Hash, len(e.roots)+4)}
	for i, at := range positions(e.size) {
		g.known[at] = e.roots[i]
	}
	return g
}

// Append is [Edge.Append], and keeps the new hashes.
func (g *Growth) Append(hash tlog.Hash) []byte {
	first := tlog.StoredHashIndex(0, g.size)
	stored := g.Edge.Append(hash)
	for level := range len(stored) / tlog.HashSize {
		g.known[first+int64(level)] = tlog.Hash(stored[level*tlog.HashSize:])
	}
	return stored
}

// Prove returns the inclusion proof of an added leaf. It is safe for concurrent
// use once nothing more is appended.
func (g *Growth) Prove(leaf int64) (tlog.RecordProof, error) {
	return tlog.ProveRecord(g.size, leaf, tlog.HashReaderFunc(func(indexes []int64) ([]tlog.Hash, error) {
		hashes := make([]tlog.Hash, len(indexes))
		for i, index := range indexes {
			var ok bool
			if hashes[i], ok = g.known[index]; !ok {
				return nil, fmt.Errorf("leaf %d was not added after size %d", leaf, g.from)
			}
		}
		return hashes, nil
	}))
}
