package ledger

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// onceLifetime is how long the log remembers an [Entry.Once].
const onceLifetime = 24 * time.Hour

// ErrRepeated comes with [ErrUnavailable] when an entry is refused for its [Entry.Once].
var ErrRepeated = errors.New("this request is recorded already")

// Recall returns the record that was appended with this [Entry.Once] in the last 24 hours.
func (l *Ledger) Recall(ctx context.Context, once []byte) (id string, found bool, err error) {
	id, err = l.db.Mark(ctx, once, l.now().UnixMicro())
	return id, id != "", unavailable(err)
}

// refuseRepeat holds even when another process appended the first entry.
func (l *Ledger) refuseRepeat(tx *store.Tx, p *prepared) error {
	if p.refused != nil || len(p.once) == 0 {
		return nil
	}
	id, err := tx.Mark(context.Background(), p.once, l.now().UnixMicro())
	if id != "" {
		p.refused = fmt.Errorf("%w, as %s", ErrRepeated, id)
	}
	return err
}

func (l *Ledger) mark(tx *store.Tx, p *prepared) error {
	if len(p.once) == 0 {
		return nil
	}
	now := l.now()
	return tx.SetMark(p.once, p.leaf.ID, now.UnixMicro(), now.Add(onceLifetime).UnixMicro())
}
