package ledger

import (
	"cmp"
	"context"
	"fmt"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// RotateKey replaces the log's key with a new one, which the old one signs. Other
// processes take it up at their next commit, and old checkpoints stay verifiable.
func (l *Ledger) RotateKey(ctx context.Context, by string) (audit.Key, error) {
	if err := ctx.Err(); err != nil {
		return audit.Key{}, err
	}
	next, err := newSigner(l.Origin())
	if err != nil {
		return audit.Key{}, err
	}
	_, err = l.write(func(tx *store.Tx, h *head) (*commit, error) {
		if err := l.refuseWhileReplicasRun(ctx, tx); err != nil {
			return nil, rollbackError{err}
		}
		// An earlier rotation may have crashed with the current key still staged.
		if err := h.key.install(l.dir); err != nil {
			return nil, err
		}
		if err := next.stage(l.dir); err != nil {
			return nil, err
		}
		return l.handOver(tx, h, next, Entry{Leaf: audit.Leaf{Action: audit.ActionRotate, Principal: by}})
	})
	// A crash here leaves both keys, and the next Open keeps the one that signed the
	// head. This write does the same, whether or not the commit persisted.
	_, installErr := l.write(func(_ *store.Tx, h *head) (*commit, error) { return &commit{head: h}, h.key.install(l.dir) })
	if err := cmp.Or(err, installErr); err != nil {
		return audit.Key{}, err
	}
	return next.public, nil
}

// refuseWhileReplicasRun is needed because each replica has its own copy of the key, and could not write after a rotation.
func (l *Ledger) refuseWhileReplicasRun(ctx context.Context, tx *store.Tx) error {
	if !l.Shared() {
		return nil
	}
	live, err := tx.LiveReplicas(ctx)
	if err == nil && live > 0 {
		return fmt.Errorf("%w: replicas that hold the old key are running (%d); stop them, rotate, and give each the new %s", ErrInUse, live, privateKeyFile)
	}
	return unavailable(err)
}

// handOver appends a key record, in which h's key names the next, and then the
// other entries. The next key signs the result.
func (l *Ledger) handOver(tx *store.Tx, h *head, next *signer, record Entry, others ...Entry) (*commit, error) {
	handover, err := h.key.sign(h.edge, audit.HandoverPrefix+next.public.String()+"\n")
	if err != nil {
		return nil, err
	}
	record.Leaf.Kind, record.Leaf.Key, record.Leaf.Handover = audit.KindKey, next.public.String(), string(handover)
	return l.extendWithNew(tx, &head{edge: h.edge, key: next}, append([]Entry{record}, others...)...)
}
