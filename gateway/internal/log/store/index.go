package store

import "context"

// Block describes a full block of records.
type Block struct {
	Number int64
	// Earliest and Latest bound the records' times, in microseconds.
	Earliest, Latest int64
	Summary          []byte
}

// Posting says which records of a block have a term.
type Posting struct {
	Term  []byte
	Block int64
	Bits  []byte
}

func (p *Posting) fields() []any { return []any{&p.Term, &p.Block, &p.Bits} }

// InsertBlock adds a block to the search index.
func (tx *Tx) InsertBlock(b Block, postings []Posting) error {
	for _, p := range postings {
		if err := tx.exec("INSERT INTO terms (term, block, bits) VALUES ($1, $2, $3)", p.Term, p.Block, p.Bits); err != nil {
			return err
		}
	}
	return tx.exec("INSERT INTO blocks (block, earliest, latest, summary) VALUES ($1, $2, $3, $4)", b.Number, b.Earliest, b.Latest, b.Summary)
}

// Block returns one block, or [ErrNotFound].
func (q Queries) Block(ctx context.Context, number int64) (b Block, err error) {
	err = q.one(ctx, "SELECT block, earliest, latest, summary FROM blocks WHERE block = $1", []any{number}, &b.Number, &b.Earliest, &b.Latest, &b.Summary)
	return b, err
}

// Spans returns the blocks from first up to, and without, end. They lack their summaries.
func (q Queries) Spans(ctx context.Context, first, end int64) ([]Block, error) {
	return all(ctx, q, func(b *Block) []any { return []any{&b.Number, &b.Earliest, &b.Latest} },
		"SELECT block, earliest, latest FROM blocks WHERE block >= $1 AND block < $2 ORDER BY block", first, end)
}

// Postings returns up to limit postings of a term, from a block upwards or downwards.
func (q Queries) Postings(ctx context.Context, term []byte, from int64, upwards bool, limit int) ([]Posting, error) {
	query := "SELECT block, bits FROM terms WHERE term = $1 AND block <= $2 ORDER BY block DESC LIMIT $3 + 0"
	if upwards {
		query = "SELECT block, bits FROM terms WHERE term = $1 AND block >= $2 ORDER BY block LIMIT $3 + 0"
	}
	// A bare parameter as the limit would have the statement planned anew for each call.
	return all(ctx, q, func(p *Posting) []any { return p.fields()[1:] }, query, term, from, limit)
}

// Overlap is a block that has two terms, with the records that have each.
type Overlap struct {
	Block       int64
	Any, Shared []byte
}

// Overlaps returns a row for each block that has one of anyOf and also shared.
func (q Queries) Overlaps(ctx context.Context, anyOf []string, shared string) ([]Overlap, error) {
	return all(ctx, q, func(o *Overlap) []any { return []any{&o.Block, &o.Any, &o.Shared} },
		"SELECT a.block, a.bits, s.bits FROM terms a CROSS JOIN terms s WHERE a.term "+q.inBlobs+" AND s.term = $2 AND s.block = a.block",
		q.blobs(anyOf), []byte(shared))
}

// PostingsAfter pages through the whole index. It starts at the beginning when after is nil.
func (q Queries) PostingsAfter(ctx context.Context, after *Posting) ([]Posting, error) {
	if after == nil {
		return all(ctx, q, (*Posting).fields, "SELECT term, block, bits FROM terms ORDER BY term, block LIMIT 4096")
	}
	return all(ctx, q, (*Posting).fields, "SELECT term, block, bits FROM terms WHERE (term, block) > ($1, $2) ORDER BY term, block LIMIT 4096", after.Term, after.Block)
}
