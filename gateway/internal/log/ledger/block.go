package ledger

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// The search index divides the log into blocks. For each term of a block, such
// as "principal=ci", it holds one bit for each record. A block is stored once,
// when it is full, so an append costs no index writes; the last, open block is
// kept in memory. The block size and the terms are part of the stored format.
const (
	blockSize      = 256
	summaryVersion = 1
	// maxTermBytes keeps index keys short. Whatever the index finds is compared with the leaf.
	maxTermBytes = 200
)

type bitmap [blockSize / 8]byte

func (b *bitmap) set(i int)     { b[i/8] |= 1 << (i % 8) }
func (b bitmap) has(i int) bool { return b[i/8]&(1<<(i%8)) != 0 }

func (b bitmap) and(other bitmap) bitmap {
	for i := range b {
		b[i] &= other[i]
	}
	return b
}

// indexes lists the records of a block whose bits are set, ascending.
func (b bitmap) indexes(number int64) (list []int64) {
	for i, x := range b {
		for ; x != 0; x &= x - 1 {
			list = append(list, number*blockSize+int64(8*i+bits.TrailingZeros8(x)))
		}
	}
	return list
}

func (b bitmap) count() (n int64) {
	for _, x := range b {
		n += int64(bits.OnesCount8(x))
	}
	return n
}

const dryRunTerm, actionWarm = "dry_run=true", "warm"

// leafTerms lists what a leaf can be found by.
func leafTerms(l *audit.Leaf) []string {
	terms := make([]string, 0, 8)
	add := func(field string, values ...string) {
		for _, value := range values {
			if !utf8.ValidString(value) {
				value = string([]rune(value)) // as JSON stores it
			}
			if value != "" {
				terms = append(terms, field+value)
			}
		}
	}
	add("kind=", l.Kind)
	add("principal=", l.Principal, l.Subject)
	add("door=", l.Door)
	add("action=", l.Action)
	add("parent=", l.Parent)
	add("verdict=", l.Verdict)
	add("rule=", l.Rules...)
	add("rule=", l.Warnings...)
	add("exception=", l.Exceptions...)
	add("approval=", l.Approval)
	add("policy=", l.Policy)
	add("image=", l.Image)
	add("status=", l.Status)
	if l.DryRun {
		terms = append(terms, dryRunTerm)
	}
	return terms
}

func indexKey(term string) string { return term[:min(len(term), maxTermBytes)] }

// block is the index of up to blockSize records.
type block struct {
	number int64
	// times has each record's time, in microseconds.
	times []int64
	terms map[string]bitmap
}

func newBlock(number int64) *block { return &block{number: number, terms: map[string]bitmap{}} }

// end is the index of the record that comes next.
func (b *block) end() int64 { return b.number*blockSize + int64(len(b.times)) }

func (b *block) add(leaf *audit.Leaf, terms []string) {
	for _, term := range terms {
		found := b.terms[indexKey(term)]
		found.set(len(b.times))
		b.terms[indexKey(term)] = found
	}
	b.times = append(b.times, leaf.Time.UnixMicro())
}

// catchUp returns the open block of a log of this size. It reads the leaves that b, which may be nil, lacks.
func (b *block) catchUp(ctx context.Context, q store.Queries, size int64) (*block, error) {
	if b == nil || b.number != size/blockSize {
		b = newBlock(size / blockSize)
	}
	return b, scanRows(ctx, q, b.end(), size, false, func(row store.Row) error {
		leaf, err := audit.ParseLeaf(row.Leaf)
		if err != nil {
			return damaged(row.Seq, err)
		}
		b.add(&leaf, leafTerms(&leaf))
		return nil
	})
}

// stored returns the rows of a full block. The summary, which serves counting,
// leaves out parents: nearly every record has a different one.
func (b *block) stored() (store.Block, []store.Posting) {
	summary, previous := []byte{summaryVersion}, int64(0)
	for _, t := range b.times {
		summary, previous = binary.AppendVarint(summary, t-previous), t
	}
	postings := make([]store.Posting, 0, len(b.terms))
	for _, term := range slices.Sorted(maps.Keys(b.terms)) {
		found := b.terms[term]
		postings = append(postings, store.Posting{Term: []byte(term), Block: b.number, Bits: found[:]})
		if !strings.HasPrefix(term, "parent=") {
			summary = append(appendField(summary, []byte(term)), found[:]...)
		}
	}
	return store.Block{Number: b.number, Earliest: slices.Min(b.times), Latest: slices.Max(b.times), Summary: summary}, postings
}

var errIndex = fmt.Errorf("%w: the search index does not match the records", audit.ErrInvalid)

func loadBlock(ctx context.Context, q store.Queries, number int64) (*block, error) {
	row, err := q.Block(ctx, number)
	if errors.Is(err, store.ErrNotFound) {
		return nil, errIndex
	} else if err != nil {
		return nil, err
	}
	return parseSummary(number, row.Summary)
}

func parseSummary(number int64, data []byte) (*block, error) {
	if len(data) == 0 || data[0] != summaryVersion {
		return nil, errIndex
	}
	b, previous := newBlock(number), int64(0)
	b.times = make([]int64, 0, blockSize)
	for data = data[1:]; len(b.times) < blockSize; {
		delta, n := binary.Varint(data)
		if n <= 0 {
			return nil, errIndex
		}
		previous, data = previous+delta, data[n:]
		b.times = append(b.times, previous)
	}
	for len(data) > 0 {
		term, rest, ok := cutField(data)
		if !ok || len(rest) < len(bitmap{}) {
			return nil, errIndex
		}
		b.terms[string(term)], data = bitmap(rest), rest[len(bitmap{}):]
	}
	return b, nil
}
