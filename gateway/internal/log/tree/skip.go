package tree

import (
	"errors"
	"iter"
	"math/bits"

	"golang.org/x/mod/sumdb/tlog"
)

// subtrees yields the level and the first leaf of each of the largest complete subtrees
// that cover the leaves from first up to, and without, end.
func subtrees(first, end int64) iter.Seq2[int, int64] {
	return func(yield func(int, int64) bool) {
		for first < end {
			level := min(bits.TrailingZeros64(uint64(first)), bits.Len64(uint64(end-first))-1)
			if !yield(level, first) {
				return
			}
			first += 1 << level
		}
	}
}

// Cover returns the stored hash indexes that stand for the leaves from first up to, and without, end.
func Cover(first, end int64) (at []int64) {
	for level, leaf := range subtrees(first, end) {
		at = append(at, tlog.StoredHashIndex(level, leaf>>level))
	}
	return at
}

// Skip grows the tree to size, from the hashes that [Cover] names in place of the leaves.
func (e *Edge) Skip(size int64, hashes []tlog.Hash) error {
	if size <= e.size || size >= 1<<60 || len(hashes) != len(Cover(e.size, size)) {
		return errors.New("the hashes do not cover the records that they stand for")
	}
	for level := range subtrees(e.size, size) {
		e.appendSubtree(level, hashes[0])
		hashes = hashes[1:]
	}
	return nil
}
