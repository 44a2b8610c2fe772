package ledger

import (
	"bytes"
	"context"
	"math"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// query is a filter in the index's terms.
type query struct {
	terms []string
	// tags are pairs, which only the index of tags can answer for.
	tags     []string
	skipWarm bool
	// since is inclusive and until exclusive, in microseconds.
	since, until int64
}

func newQuery(f audit.Filter) query {
	q := query{since: math.MinInt64, until: math.MaxInt64, tags: f.Tags.Pairs(), skipWarm: f.SkipWarm, terms: leafTerms(&audit.Leaf{
		Kind: f.Kind, Principal: f.Principal, Door: f.Door, Action: f.Action, Parent: f.Parent, Verdict: f.Verdict,
		Rules: []string{f.Rule}, Exceptions: []string{f.Exception}, Approval: f.Approval, Policy: f.Policy, Image: f.Image, Status: f.Status,
	})}
	if !f.Since.IsZero() {
		q.since = f.Since.UnixMicro()
	}
	if !f.Until.IsZero() {
		q.until = f.Until.UnixMicro()
	}
	return q
}

func (q query) timed() bool         { return q.since != math.MinInt64 || q.until != math.MaxInt64 }
func (q query) covers(t int64) bool { return q.since <= t && t < q.until }

func (q query) overlaps(span store.Block) bool {
	return span.Latest >= q.since && span.Earliest < q.until
}

func (q query) matches(leaf *audit.Leaf) bool {
	if q.skipWarm && leaf.Action == actionWarm && leaf.Verdict == audit.VerdictAllow {
		return false
	}
	has := leafTerms(leaf)
	return q.covers(leaf.Time.UnixMicro()) && !slices.ContainsFunc(q.terms, func(term string) bool { return !slices.Contains(has, term) })
}

// within returns the records of b that match.
func (q query) within(b *block) (found bitmap) {
	for i, t := range b.times {
		if q.covers(t) {
			found.set(i)
		}
	}
	for _, term := range q.terms {
		found = found.and(b.terms[indexKey(term)])
	}
	return found
}

// withTail calls fn with the open block of the log as it is now, and returns the log's size.
func (r *Reader) withTail(ctx context.Context, fn func(*block)) (int64, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h, err := r.db.Head(ctx)
	if err != nil {
		return 0, err
	}
	if r.tail, err = r.tail.catchUp(ctx, r.db.Queries, h.Size); err != nil {
		return 0, err
	}
	fn(r.tail)
	return h.Size, nil
}

// spansOf returns the time spans of the first n blocks. Full blocks never change, so each is read once.
func (r *Reader) spansOf(ctx context.Context, n int64) ([]store.Block, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if have := int64(len(r.spans)); have < n {
		more, err := r.db.Spans(ctx, have, n)
		if err != nil {
			return nil, err
		}
		if have+int64(len(more)) != n {
			return nil, errIndex
		}
		r.spans = append(r.spans, more...)
	}
	return r.spans[:n], nil
}

// readPostings returns about that many postings of one term or tag, from a block on. ended says that there are no more.
type readPostings func(ctx context.Context, from int64, blocks int) (list []store.Posting, ended bool, err error)

func termPostings(q store.Queries, term string, upwards bool) readPostings {
	return func(ctx context.Context, from int64, blocks int) ([]store.Posting, bool, error) {
		list, err := q.Postings(ctx, []byte(indexKey(term)), from, upwards, blocks)
		return list, len(list) < blocks, err
	}
}

// postings walks the blocks that have one term or tag, in one direction.
type postings struct {
	read    readPostings
	upwards bool
	ahead   []store.Posting
	// used counts the postings of the last read that matched. The next read fetches twice as many, so a
	// long scan makes few queries, and one that skips ahead to follow a rarer term fetches little.
	used  int
	ended bool
}

// seek returns the first block at or past from that has the term; -1 if there is none.
func (p *postings) seek(ctx context.Context, from int64) (int64, bitmap, error) {
	for len(p.ahead) > 0 && p.ahead[0].Block != from && (p.ahead[0].Block < from) == p.upwards {
		p.ahead = p.ahead[1:]
	}
	if len(p.ahead) == 0 && !p.ended {
		var err error
		if p.ahead, p.ended, err = p.read(ctx, from, min(max(2*p.used, 2), 512)); err != nil {
			return -1, bitmap{}, err
		}
		p.used = 0
	}
	if len(p.ahead) == 0 {
		return -1, bitmap{}, nil
	}
	if len(p.ahead[0].Bits) != len(bitmap{}) {
		return -1, bitmap{}, errIndex
	}
	if p.ahead[0].Block == from {
		p.used++
	}
	return p.ahead[0].Block, bitmap(p.ahead[0].Bits), nil
}

// walk finds the matches of a query in a log of a fixed size, a block at a time.
type walk struct {
	query
	db    store.Queries
	size  int64
	step  int64 // 1 or -1
	tail  bitmap
	lists []postings
	spans []store.Block // only if the query is timed
}

func (r *Reader) newWalk(ctx context.Context, q query, upwards bool) (w *walk, err error) {
	w = &walk{query: q, db: r.db.Queries, step: -1}
	if upwards {
		w.step = 1
	}
	if w.size, err = r.withTail(ctx, func(b *block) { w.tail = q.within(b) }); err != nil {
		return nil, err
	}
	for _, pair := range q.tags {
		list, err := newTagList(ctx, w.db, pair, w.size, upwards)
		if err != nil {
			return nil, err
		}
		w.lists, w.tail = append(w.lists, postings{read: list.read, upwards: upwards}), w.tail.and(list.inBlock(w.size/blockSize))
	}
	// The later terms tend to be the rarer, and the first list sets how far each step skips.
	for _, term := range slices.Backward(q.terms) {
		w.lists = append(w.lists, postings{read: termPostings(w.db, term, upwards), upwards: upwards})
	}
	if q.timed() {
		w.spans, err = r.spansOf(ctx, w.size/blockSize)
	}
	return w, err
}

// searchFullBlock returns the matches in a full block, and the next block that can have any.
func (w *walk) searchFullBlock(ctx context.Context, number int64) (found bitmap, next int64, err error) {
	next = number + w.step
	if w.timed() && !w.overlaps(w.spans[number]) {
		return bitmap{}, next, nil
	}
	found = bitmap(bytes.Repeat([]byte{0xff}, len(found)))
	for i := range w.lists {
		at, has, err := w.lists[i].seek(ctx, number)
		if at < 0 && w.step > 0 {
			at = math.MaxInt64
		}
		if err != nil || at != number {
			return bitmap{}, at, err
		}
		found = found.and(has)
	}
	if w.timed() && found != (bitmap{}) && (!w.covers(w.spans[number].Earliest) || !w.covers(w.spans[number].Latest)) {
		b, err := loadBlock(ctx, w.db, number)
		if err != nil {
			return bitmap{}, next, err
		}
		found = found.and(query{since: w.since, until: w.until}.within(b))
	}
	return found, next, nil
}

// each calls fn with the indexes of the matches at or past from, in order, and at most chunk at a time.
func (w *walk) each(ctx context.Context, from int64, chunk int, fn func([]int64) error) (err error) {
	var pending []int64
	open := w.size / blockSize
	for number := from / blockSize; number >= 0 && number <= open; {
		found, next := w.tail, number+w.step
		if number < open {
			if found, next, err = w.searchFullBlock(ctx, number); err != nil {
				return err
			}
			next = min(next, open)
		}
		indexes := slices.DeleteFunc(found.indexes(number), func(index int64) bool { return (index-from)*w.step < 0 })
		if w.step < 0 {
			slices.Reverse(indexes)
		}
		for pending = append(pending, indexes...); len(pending) >= chunk; pending = pending[chunk:] {
			if err := fn(pending[:chunk]); err != nil {
				return err
			}
		}
		number = next
	}
	if len(pending) == 0 {
		return nil
	}
	return fn(pending)
}
