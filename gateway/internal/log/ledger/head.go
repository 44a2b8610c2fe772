package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/atomicfile"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/tree"
)

const anchorInterval = time.Second

// head is a state of the log that a signed checkpoint covers. It never changes.
type head struct {
	edge       tree.Edge
	checkpoint []byte
	key        *signer
}

// firstHead checks the database against the folder's key and anchor, and
// finishes a change of key that a crash cut short.
func (l *Ledger) firstHead(tx *store.Tx) error {
	anchor, _, err := readOptional(filepath.Join(l.dir, anchorFile), audit.ParseCheckpoint)
	if err != nil {
		return err
	}
	stored, err := tx.Head(context.Background())
	if err != nil {
		return fmt.Errorf("cannot read the log's head: %w", err)
	}
	h, err := l.adopt(tx, stored, nil, anchor.Size, anchor.Root)
	if err != nil {
		return err
	}
	l.head.Store(h)
	return h.key.install(l.dir)
}

// currentHead returns the head to append to. Usually that is the one last committed here.
func (l *Ledger) currentHead(tx *store.Tx) (*head, error) {
	stored, err := tx.Head(context.Background())
	if err != nil {
		return nil, err
	}
	last := l.head.Load()
	if bytes.Equal(stored.Checkpoint, last.checkpoint) && stored.Size == last.edge.Size() && !stored.Backup {
		return last, nil
	}
	h, err := l.adopt(tx, stored, last.key, last.edge.Size(), last.edge.Root())
	if err != nil {
		return nil, err
	}
	l.head.Store(h)
	return h, nil
}

// adopt accepts a head that someone else wrote, if the folder's key signed it
// and it extends the tree seen before. key is the key to try first, if any.
func (l *Ledger) adopt(tx *store.Tx, stored store.Head, key *signer, seenSize int64, seenRoot tlog.Hash) (*head, error) {
	const next = `run "sallyport audit verify" to see what changed, and "sallyport audit restore" to go on from a backup`
	if stored.Backup {
		return nil, fmt.Errorf(`%w: it is a backup, and writing on would fork the log; run "sallyport audit restore"`, ErrForked)
	}
	c, err := audit.ParseCheckpoint(stored.Checkpoint)
	if err != nil {
		return nil, fmt.Errorf("%w: its checkpoint is malformed; %s", ErrForked, next)
	}
	if key, err = l.signerFor(c, key); err != nil {
		return nil, err
	}
	if c.Size < seenSize {
		return nil, fmt.Errorf("%w: it has %d records, and %d were seen before; %s", ErrForked, c.Size, seenSize, next)
	}
	hashes := storedHashes(context.Background(), tx.Queries)
	edge, err := tree.Load(c.Size, hashes)
	if err != nil && !errors.Is(err, audit.ErrInvalid) {
		return nil, err
	}
	if err != nil || stored.Size != c.Size || edge.Root() != c.Root {
		return nil, fmt.Errorf("%w: its records do not match its checkpoint; %s", ErrForked, next)
	}
	if seenSize > 0 {
		proof, err := tlog.ProveTree(c.Size, seenSize, hashes)
		if err != nil && !errors.Is(err, audit.ErrInvalid) {
			return nil, err
		}
		if err != nil || tlog.CheckTree(proof, c.Size, c.Root, seenSize, seenRoot) != nil {
			return nil, fmt.Errorf("%w: its first %d records are not those seen before; %s", ErrForked, seenSize, next)
		}
	}
	return &head{edge: edge, checkpoint: stored.Checkpoint, key: key}, nil
}

// signerFor returns the key that signed c: known, which may be nil, or else one from the state folder.
func (l *Ledger) signerFor(c audit.Checkpoint, known *signer) (*signer, error) {
	if known != nil && c.Verify(known.public) == nil {
		return known, nil
	}
	return signerOf(l.dir, c)
}

// storedHashes reads the tree's hashes from the records, each of which has those that [tree.Edge.Append] returned for it.
func storedHashes(ctx context.Context, q store.Queries) tlog.HashReaderFunc {
	return func(indexes []int64) ([]tlog.Hash, error) {
		leaves, levels := make([]int64, len(indexes)), make([]int, len(indexes))
		for i, index := range indexes {
			level, n := tlog.SplitStoredHashIndex(index)
			leaves[i], levels[i] = (n+1)<<level-1, level
		}
		stored, err := q.Hashes(ctx, leaves)
		if err != nil {
			return nil, err
		}
		hashes := make([]tlog.Hash, len(indexes))
		for i, leaf := range leaves {
			if row, found := stored[leaf]; !found {
				return nil, damaged(leaf, errMissing)
			} else if len(row) < (levels[i]+1)*tlog.HashSize {
				return nil, fmt.Errorf("record %d lacks a stored hash", leaf)
			}
			copy(hashes[i][:], stored[leaf][levels[i]*tlog.HashSize:])
		}
		return hashes, nil
	}
}

// saveAnchor updates the anchor, which is the checkpoint saved in the state folder. One that lags is only a weaker check.
func (l *Ledger) saveAnchor() {
	h, path := l.head.Load(), filepath.Join(l.dir, anchorFile)
	if old, _, _ := readOptional(path, audit.ParseCheckpoint); old.Size >= h.edge.Size() {
		return
	}
	if err := atomicfile.Write(path, h.checkpoint); err != nil {
		l.log.Warn("cannot save the latest checkpoint beside the log", "error", err)
	}
}
