package sandboxes

import (
	"context"
	"io"
	"slices"
	"sync"
	"sync/atomic"
)

// Input that a program has yet to read is batched, because each read is one commit to the log.
// Past either bound a buffer holds one write at a time.
const (
	programInputBytes   = 1 << 20
	principalInputBytes = 8 << 20
)

// InputBuffer carries standard input from clients to a program.
type InputBuffer struct {
	// total counts the bytes in all of the principal's buffers.
	total *atomic.Int64

	mu     sync.Mutex
	pieces [][]byte
	size   int
	ended  bool
	// changed is closed, and replaced, at each change.
	changed chan struct{}
}

func newInputBuffer(total *atomic.Int64) *InputBuffer {
	return &InputBuffer{total: total, changed: make(chan struct{})}
}

// update is called with the lock held.
func (b *InputBuffer) update(added int) {
	b.size += added
	b.total.Add(int64(added))
	close(b.changed)
	b.changed = make(chan struct{})
}

// await releases the lock until the next change, or the end of ctx.
func (b *InputBuffer) await(ctx context.Context) {
	changed := b.changed
	b.mu.Unlock()
	defer b.mu.Lock()
	select {
	case <-changed:
	case <-ctx.Done():
	}
}

// Write adds input. It waits for room.
func (b *InputBuffer) Write(ctx context.Context, p []byte) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for !b.ended && b.size > 0 && (b.size+len(p) > programInputBytes || b.total.Load() >= principalInputBytes) {
		if b.await(ctx); ctx.Err() != nil {
			return ctx.Err()
		}
	}
	if b.ended {
		return io.ErrClosedPipe
	}
	if last := len(b.pieces) - 1; last >= 0 && len(b.pieces[last])+len(p) <= ChunkBytes {
		b.pieces[last] = append(b.pieces[last], p...)
	} else {
		b.pieces = append(b.pieces, slices.Clone(p))
	}
	b.update(len(p))
	return nil
}

// Read returns all that is waiting, as far as it fits.
func (b *InputBuffer) Read(p []byte) (n int, err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for b.size == 0 {
		if b.ended {
			return 0, io.EOF
		}
		b.await(context.Background())
	}
	for n < len(p) && len(b.pieces) > 0 {
		copied := copy(p[n:], b.pieces[0])
		if n, b.pieces[0] = n+copied, b.pieces[0][copied:]; len(b.pieces[0]) == 0 {
			b.pieces = slices.Delete(b.pieces, 0, 1)
		}
	}
	b.update(-n)
	return n, nil
}

// End gives the program the end of its input, after what is waiting.
func (b *InputBuffer) End() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended = true
	b.update(0)
}

// discard drops what is waiting, and takes no more.
func (b *InputBuffer) discard() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.ended, b.pieces = true, nil
	b.update(-b.size)
}
