package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/tree"
)

// commit is what a transaction added to the tree.
type commit struct {
	head   *head
	growth *tree.Growth
}

var errDuplicate = errors.New("it has a record with this id already")

// rollbackError carries the error of a caller that chose not to commit.
type rollbackError struct{ error }

// write locks the log, checks its head, and commits what fn adds.
func (l *Ledger) write(fn func(*store.Tx, *head) (*commit, error)) (c *commit, err error) {
	l.writing.Lock()
	defer l.writing.Unlock()
	err = l.db.Write(func(tx *store.Tx) error {
		h, err := l.currentHead(tx)
		if err != nil {
			return err
		}
		c, err = fn(tx, h)
		return err
	})
	if rollback, ok := errors.AsType[rollbackError](err); ok {
		return nil, rollback.error
	}
	if err != nil {
		// The commit may have persisted. Its checkpoint is not returned, and the next transaction adopts it if it is there.
		l.open = nil
		if l.failure.Swap(&err) == nil {
			l.log.Error("the audit log cannot be written; nothing is admitted until it can", "error", err)
		}
		return nil, unavailable(err)
	}
	l.head.Store(c.head)
	if c.growth != nil && l.failure.Swap(nil) != nil {
		l.log.Info("the audit log can be written again")
	}
	return c, nil
}

// extend adds the entries after h and signs the result with h's key.
func (l *Ledger) extend(tx *store.Tx, h *head, entries []*prepared) (c *commit, err error) {
	if !slices.ContainsFunc(entries, func(p *prepared) bool { return p.refused == nil }) {
		return &commit{head: h}, nil
	}
	if l.open, err = l.open.catchUp(context.Background(), tx.Queries, h.edge.Size()); err != nil {
		return nil, err
	}
	ids := make([]string, len(entries))
	for i, p := range entries {
		ids[i] = p.row.ID
	}
	if err := tx.Expect(ids); err != nil {
		return nil, err
	}
	growth := h.edge.Grow()
	for _, p := range entries {
		if err := l.insert(tx, growth, p); err != nil {
			return nil, err
		}
	}
	checkpoint, err := h.key.sign(growth.Edge, "")
	if err != nil {
		return nil, err
	}
	return &commit{head: &head{edge: growth.Edge, checkpoint: checkpoint, key: h.key}, growth: growth}, tx.SetCheckpoint(checkpoint)
}

// insert adds one entry, or sets its refused field and leaves the tree as it was.
func (l *Ledger) insert(tx *store.Tx, growth *tree.Growth, p *prepared) error {
	if err := errors.Join(refuseAfterErasure(tx, p), l.refuseDuplicateKey(tx, p), refuseConflict(tx, p), refuseOverRunLimit(tx, p)); err != nil || p.refused != nil {
		return err
	}
	before := growth.Clone()
	p.row.Seq = growth.Size()
	p.row.Hashes = growth.Append(p.hash)
	added, err := tx.Insert(p.row)
	if err != nil {
		return err
	}
	if !added {
		growth.Edge, p.refused = before, fmt.Errorf("%w: %q", errDuplicate, p.row.ID)
		return nil
	}
	if err := indexTags(tx, p.row.Seq, p.tags); err != nil {
		return err
	}
	if len(p.idempotencyKey) > 0 {
		now := l.now()
		if err := tx.SetIdempotencyKey(p.idempotencyKey, p.leaf.ID, now.UnixMicro(), now.Add(idempotencyKeyTTL).UnixMicro()); err != nil {
			return err
		}
	}
	if err := addCharges(tx, p.charges); err != nil {
		return err
	}
	for _, change := range p.changes {
		if err := change.Apply(tx); err != nil {
			return err
		}
	}
	if p.leaf.Executes {
		err = tx.Start(p.leaf.ID)
	} else if p.leaf.Kind == audit.KindOutcome {
		err = tx.Finish(p.leaf.Parent)
	}
	if err != nil {
		return err
	}
	l.open.add(&p.leaf, p.terms)
	if len(l.open.times) < blockSize {
		return nil
	}
	full := l.open
	l.open = newBlock(full.number + 1)
	return tx.InsertBlock(full.stored())
}

func refuseConflict(tx *store.Tx, p *prepared) error {
	for _, change := range p.changes {
		if p.refused != nil {
			break
		}
		if holds, err := change.Holds(tx); err != nil {
			return err
		} else if !holds {
			p.refused = ErrConflict
		}
	}
	return nil
}

// refuseAfterErasure keeps a shadow verdict or an egress refusal, which may be written
// after its decision's outcome, from quoting a request that was erased meanwhile.
func refuseAfterErasure(tx *store.Tx, p *prepared) error {
	if p.refused != nil || p.leaf.Kind != audit.KindShadow && p.leaf.Kind != audit.KindRefusal || p.leaf.Parent == "" || p.row.Body == nil {
		return nil
	}
	parent, err := tx.RowByID(context.Background(), p.leaf.Parent, false)
	if errors.Is(err, store.ErrNotFound) {
		return nil
	}
	if err == nil && secret(parent.Secret).erased() {
		p.refused = fmt.Errorf("decision %s: %w", parent.ID, ErrErased)
	}
	return err
}

// Transact runs fn under the log's lock, and commits its changes together with
// the entries that it returns, or not at all. An error from fn is returned as it is.
func (l *Ledger) Transact(ctx context.Context, fn func(*store.Tx) ([]Entry, error)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	_, err := l.write(func(tx *store.Tx, h *head) (*commit, error) {
		entries, err := fn(tx)
		if err != nil {
			return nil, rollbackError{err}
		}
		return l.extendWithNew(tx, h, entries...)
	})
	if err == nil {
		l.failure.Store(nil)
	}
	return err
}

// extendWithNew gives each entry a new id, so that none can be refused while the rest commit, and adds them after h.
func (l *Ledger) extendWithNew(tx *store.Tx, h *head, entries ...Entry) (_ *commit, err error) {
	batch := make([]*prepared, len(entries))
	for i, e := range entries {
		e.Leaf.ID, e.IdempotencyKey = "", nil
		if batch[i], err = l.prepare(e); err != nil {
			return nil, rollbackError{err}
		}
	}
	return l.extend(tx, h, batch)
}
