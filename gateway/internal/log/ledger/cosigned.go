package ledger

import (
	"context"
	"errors"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Cosigned returns the latest checkpoint that each witness has cosigned, by the witness's public key.
func (r *Reader) Cosigned(ctx context.Context) (map[string]audit.Checkpoint, error) {
	rows, err := r.db.Cosignatures(ctx)
	checkpoints := make(map[string]audit.Checkpoint, len(rows))
	for _, row := range rows {
		c, malformed := audit.ParseCheckpoint(row.Checkpoint)
		if malformed != nil {
			return nil, errors.Join(audit.ErrInvalid, errors.New("a stored cosignature is damaged"))
		}
		checkpoints[row.Witness] = c
	}
	return checkpoints, err
}

// SetCosigned keeps a checkpoint with a witness's cosignature. It adds no record, which would need another.
func (l *Ledger) SetCosigned(ctx context.Context, witnessKey string, checkpoint []byte) error {
	return l.Transact(ctx, func(tx *store.Tx) ([]Entry, error) {
		return nil, unavailable(tx.SetCosignature(store.Cosignature{Witness: witnessKey, Checkpoint: checkpoint}))
	})
}

// ProveGrowth returns the RFC 6962 proof that the log's first size records begin with its first old records.
func (r *Reader) ProveGrowth(ctx context.Context, old, size int64) (tlog.TreeProof, error) {
	if old == 0 {
		return nil, nil
	}
	return tlog.ProveTree(size, old, storedHashes(ctx, r.db.Queries))
}
