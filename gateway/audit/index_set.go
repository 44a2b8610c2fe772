package audit

import (
	"cmp"
	"math/bits"
	"slices"
)

// indexSet is a sparse set of record indexes, which are added in ascending order.
type indexSet []indexWord

// indexWord has a bit for each of the 64 indexes from first.
type indexWord struct {
	first int64
	bits  uint64
}

func (s *indexSet) add(index int64) {
	if n := len(*s); n == 0 || (*s)[n-1].first != index&^63 {
		*s = append(*s, indexWord{first: index &^ 63})
	}
	(*s)[len(*s)-1].bits |= 1 << (index % 64)
}

// remove takes out the indexes from first to last.
func (s indexSet) remove(first, last int64) {
	i, _ := slices.BinarySearchFunc(s, first&^63, func(w indexWord, first int64) int { return cmp.Compare(w.first, first) })
	for ; i < len(s) && s[i].first <= last; i++ {
		const all = ^uint64(0)
		s[i].bits &^= all << max(first-s[i].first, 0) & (all >> max(s[i].first+63-last, 0))
	}
}

func (s indexSet) least() (index int64, found bool) {
	for _, word := range s {
		if word.bits != 0 {
			return word.first + int64(bits.TrailingZeros64(word.bits)), true
		}
	}
	return 0, false
}
