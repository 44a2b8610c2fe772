package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// idempotencyKeyTTL is how long the log remembers an [Entry.IdempotencyKey].
const idempotencyKeyTTL = 24 * time.Hour

// ErrDuplicateKey comes with [ErrUnavailable] when an entry is refused for its [Entry.IdempotencyKey].
var ErrDuplicateKey = errors.New("this request is recorded already")

// FindByIdempotencyKey returns the record that was appended with this [Entry.IdempotencyKey] in the last 24 hours.
func (l *Ledger) FindByIdempotencyKey(ctx context.Context, idempotencyKey []byte) (id string, found bool, err error) {
	id, err = l.db.IdempotentRecord(ctx, idempotencyKey, l.now().UnixMicro())
	return id, id != "", unavailable(err)
}

// refuseDuplicateKey refuses an entry whose idempotency key is in use, even by another process.
func (l *Ledger) refuseDuplicateKey(tx *store.Tx, p *prepared) error {
	if p.refused != nil || len(p.idempotencyKey) == 0 {
		return nil
	}
	id, err := tx.IdempotentRecord(context.Background(), p.idempotencyKey, l.now().UnixMicro())
	if id != "" {
		p.refused = fmt.Errorf("%w, as %s", ErrDuplicateKey, id)
	}
	return err
}
