package ledger

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Reader reads a log. It needs no key, applies no role and records nothing.
type Reader struct {
	db    *store.DB
	codec codec
	// imported says that the records come from evidence; see [Imported].
	imported bool
	// searchStep is how long a page of a search for text may take.
	searchStep time.Duration

	// mu guards the cached parts of the search index.
	mu    sync.Mutex
	tail  *block
	spans []store.Block
}

// newReader takes over the result of opening a database.
func newReader(db *store.DB, err error) (*Reader, error) {
	if err != nil {
		return nil, err
	}
	c, err := newCodec()
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	return &Reader{db: db, codec: c, searchStep: searchStep}, nil
}

// Close closes the database.
func (r *Reader) Close() error { return r.db.Close() }

var errMissing = errors.New("it is missing")

func damaged(index int64, why error) error {
	return fmt.Errorf("%w: record %d: %w", audit.ErrInvalid, index, why)
}

// decode turns a row into a record, with its payloads if the row has them. They are not checked yet.
func (r *Reader) decode(row store.Row) (audit.Record, error) {
	leaf, err := audit.ParseLeaf(row.Leaf)
	if err != nil {
		return audit.Record{}, damaged(row.Seq, err)
	}
	if leaf.ID != row.ID {
		return audit.Record{}, damaged(row.Seq, errors.New("its id column does not match its leaf"))
	}
	if len(row.Hashes) < tlog.HashSize || tlog.Hash(row.Hashes) != tlog.RecordHash(row.Leaf) {
		return audit.Record{}, damaged(row.Seq, errors.New("its leaf does not match its stored hash"))
	}
	s := secret(row.Secret)
	record := audit.Record{Index: row.Seq, Leaf: leaf, Bytes: row.Leaf, Erased: s.erased()}
	if row.Body == nil || record.Erased {
		return record, nil
	}
	if record.Payloads, err = r.codec.open(s, row.Body); err != nil {
		return audit.Record{}, damaged(row.Seq, err)
	}
	record.Salts = make(map[string][]byte, len(record.Payloads))
	if r.imported {
		takeSalts(&record)
		return record, nil
	}
	for name := range record.Payloads {
		record.Salts[name] = s.salt(name)
	}
	return record, nil
}

// decodeAndCheck is decode, and compares the payloads with the leaf if they were asked for.
func (r *Reader) decodeAndCheck(row store.Row, payloads bool) (audit.Record, error) {
	record, err := r.decode(row)
	if err != nil || !payloads || r.imported {
		return record, err
	}
	if !record.Erased && len(record.Payloads) < len(record.Leaf.Payloads) {
		return audit.Record{}, damaged(row.Seq, errors.New("it has lost a payload"))
	}
	if err := record.CheckPayloads(); err != nil {
		return audit.Record{}, err
	}
	return record, nil
}

func rowByID(ctx context.Context, q store.Queries, id string, payloads bool) (store.Row, error) {
	row, err := q.RowByID(ctx, id, payloads)
	if errors.Is(err, store.ErrNotFound) {
		return row, fmt.Errorf("%w: %.64q", ErrNotFound, id)
	}
	return row, err
}

func (r *Reader) byID(ctx context.Context, q store.Queries, id string, payloads bool) (audit.Record, error) {
	row, err := rowByID(ctx, q, id, payloads)
	if err != nil {
		return audit.Record{}, err
	}
	return r.decodeAndCheck(row, payloads)
}

// Get returns a record with its payloads, or [ErrNotFound].
func (r *Reader) Get(ctx context.Context, id string) (audit.Record, error) {
	return r.byID(ctx, r.db.Queries, id, true)
}

// Lookup is [Reader.Get] without the payloads.
func (r *Reader) Lookup(ctx context.Context, id string) (audit.Record, error) {
	return r.byID(ctx, r.db.Queries, id, false)
}

// Erased reports whether a record's payloads were erased, by any process.
func (r *Reader) Erased(ctx context.Context, id string) (bool, error) {
	row, err := rowByID(ctx, r.db.Queries, id, false)
	return secret(row.Secret).erased(), err
}

// Last returns the newest record of a kind, with its payloads.
func (r *Reader) Last(ctx context.Context, kind string) (last audit.Record, found bool, err error) {
	return r.first(ctx, audit.Filter{Kind: kind}, true)
}

// first returns the first record that matches, in the filter's order.
func (r *Reader) first(ctx context.Context, f audit.Filter, payloads bool) (match audit.Record, found bool, err error) {
	_, err = r.search(ctx, f, payloads, 1, func(record audit.Record, _ int64) error {
		match, found = record, true
		return errStop
	})
	return match, found, err
}

// Revision returns a stored policy revision, or [ErrNotFound].
func (r *Reader) Revision(ctx context.Context, digest string) (revision []byte, err error) {
	if digest != "" {
		_, err = r.search(ctx, audit.Filter{Kind: audit.KindPolicy, Policy: digest}, true, 1, func(record audit.Record, _ int64) error {
			if revision = record.Payloads[audit.PayloadRevision]; revision != nil {
				return errStop
			}
			return nil
		})
	}
	if err == nil && revision == nil {
		err = fmt.Errorf("%w: the log has no policy revision %.80q", ErrNotFound, digest)
	}
	return revision, err
}

// Checkpoint returns the latest checkpoint, as it is stored.
func (r *Reader) Checkpoint(ctx context.Context) (audit.Checkpoint, error) {
	h, err := r.db.Head(ctx)
	if err != nil {
		return audit.Checkpoint{}, err
	}
	return audit.ParseCheckpoint(h.Checkpoint)
}

// Prove returns a receipt for a record under the latest checkpoint.
func (r *Reader) Prove(ctx context.Context, id string) (audit.Receipt, error) {
	row, err := rowByID(ctx, r.db.Queries, id, false)
	if err != nil {
		return audit.Receipt{}, err
	}
	c, err := r.Checkpoint(ctx)
	if err != nil {
		return audit.Receipt{}, err
	}
	proof, err := tlog.ProveRecord(c.Size, row.Seq, storedHashes(ctx, r.db.Queries))
	if err != nil {
		return audit.Receipt{}, err
	}
	if tlog.CheckRecord(proof, c.Size, c.Root, row.Seq, tlog.RecordHash(row.Leaf)) != nil {
		return audit.Receipt{}, damaged(row.Seq, errors.New("it is not in the tree that the checkpoint signs"))
	}
	return newReceipt(row, proof, c.Note), nil
}

func newReceipt(row store.Row, proof tlog.RecordProof, checkpoint []byte) audit.Receipt {
	receipt := audit.Receipt{Index: row.Seq, Leaf: row.Leaf, Proof: make([][32]byte, len(proof)), Checkpoint: checkpoint}
	for i, hash := range proof {
		receipt.Proof[i] = hash
	}
	return receipt
}

// scanRows calls fn for each row from first up to, and without, end. It holds
// no transaction while fn runs, so a slow reader holds up nothing.
func scanRows(ctx context.Context, q store.Queries, first, end int64, bodies bool, fn func(store.Row) error) error {
	for first < end {
		rows, err := q.Rows(ctx, first, min(end, first+blockSize), bodies)
		if err != nil {
			return err
		}
		if len(rows) == 0 {
			return damaged(first, errMissing)
		}
		for _, row := range rows {
			if row.Seq != first {
				return damaged(first, errMissing)
			}
			if err := fn(row); err != nil {
				return err
			}
			first++
		}
	}
	return nil
}

// Suspensions returns the stored suspensions, also of a log that takes no more records.
func (r *Reader) Suspensions(ctx context.Context) ([]store.Suspension, error) {
	return r.db.Suspensions(ctx)
}
