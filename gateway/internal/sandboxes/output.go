package sandboxes

import (
	"context"
	"errors"
	"io"
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
)

// The streams of a program, numbered as their file descriptors.
const (
	Stdout byte = 1
	Stderr byte = 2
	// endOfRun marks where a program's output ends.
	endOfRun byte = 0xff
)

const (
	// logBytes is how much of a container's output is kept for "docker logs". It holds all that the built-in profiles let a program write.
	logBytes = 4 << 20
	// outputBytes bounds all of one principal's logs and unread output.
	outputBytes = 48 << 20
	// chunkCost is what a chunk takes beside its data.
	chunkCost = 128
	// Writes this close in time share a chunk, up to a size.
	mergeWindow = 20 * time.Millisecond
	// ChunkBytes is the size of the largest chunk.
	ChunkBytes = 32 << 10
)

// ErrFellBehind ends a read whose unread output was evicted.
var ErrFellBehind = errors.New("output was dropped, because the client left too much of it unread")

// Chunk is a piece of one stream, and the time at which it began.
type Chunk struct {
	Stream byte
	At     time.Time
	Data   []byte
	// offset counts the bytes of all streams before it.
	offset int64
}

func (c Chunk) cost() int { return chunkCost + cap(c.Data) }

// outputBudget limits one principal's output buffers to [outputBytes]. Its lock guards them all.
type outputBudget struct {
	mu   sync.Mutex
	size int
	// buffers are those that hold anything.
	buffers map[*outputBuffer]struct{}
}

// shrink drops the oldest logs first. If all that is left is unread, the reader that is furthest behind loses output.
func (o *outputBudget) shrink(size int) {
	for o.size > size {
		var oldest, largest *outputBuffer
		for b := range o.buffers {
			if largest == nil || b.size > largest.size {
				largest = b
			}
			if (oldest == nil || b.chunks[0].At.Before(oldest.chunks[0].At)) && !b.oldestIsUnread() {
				oldest = b
			}
		}
		if oldest == nil {
			oldest = largest
			largest.dropOldest()
			largest.trim(largest.keep)
		}
		// A chunk's worth more than needed, so that small writes do not each cause a search.
		if excess := o.size - size; excess > 0 {
			oldest.trim(max(oldest.size-excess-ChunkBytes, 0))
		}
	}
}

// outputBuffer is the output of a container or an exec. A write never waits:
// what a reader has yet to take is kept for it, within the principal's budget.
type outputBuffer struct {
	budget *outputBudget
	now    func() time.Time

	// keep is how much stays after every reader has had it.
	keep   int
	chunks []Chunk
	// first is the number of chunks[0], counted from the first that was ever written.
	first int
	// dropped counts the chunks that are gone from the front of the array under chunks.
	dropped int
	size    int
	// total counts all the bytes that were ever written.
	total int64
	// sealed is the number of the first chunk that no reader has seen, and that may still grow.
	sealed  int
	readers map[*Cursor]struct{}
	// written is closed, and replaced, at each write.
	written chan struct{}
}

func (o *outputBudget) newBuffer(keep int, now func() time.Time) *outputBuffer {
	return &outputBuffer{budget: o, now: now, keep: keep, readers: map[*Cursor]struct{}{}, written: make(chan struct{})}
}

func (b *outputBuffer) end() int { return b.first + len(b.chunks) }

// write adds at most [ChunkBytes] of output.
func (b *outputBuffer) write(stream byte, data []byte) {
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	now, before := b.now(), 0
	if last := len(b.chunks) - 1; last >= 0 && b.end() > b.sealed && b.chunks[last].takes(stream, len(data), now) {
		before = b.chunks[last].cost()
		b.chunks[last].Data = append(b.chunks[last].Data, data...)
	} else {
		b.chunks = append(b.chunks, Chunk{stream, now, slices.Clone(data), b.total})
	}
	b.total += int64(len(data))
	b.grow(b.chunks[len(b.chunks)-1].cost() - before)
	close(b.written)
	b.written = make(chan struct{})
	b.trim(b.keep)
	b.budget.shrink(outputBytes)
}

func (c Chunk) takes(stream byte, size int, now time.Time) bool {
	return c.Stream == stream && stream != endOfRun && len(c.Data)+size <= ChunkBytes && now.Sub(c.At) < mergeWindow
}

func (b *outputBuffer) grow(by int) {
	b.size += by
	b.budget.size += by
	if b.budget.buffers == nil {
		b.budget.buffers = map[*outputBuffer]struct{}{}
	}
	if b.budget.buffers[b] = struct{}{}; b.size == 0 {
		delete(b.budget.buffers, b)
	}
}

// trim drops what every reader has had, down to a size.
func (b *outputBuffer) trim(size int) {
	for b.size > size && !b.oldestIsUnread() {
		b.dropOldest()
	}
}

func (b *outputBuffer) dropOldest() {
	b.grow(-b.chunks[0].cost())
	b.chunks[0] = Chunk{}
	b.chunks, b.first, b.dropped = b.chunks[1:], b.first+1, b.dropped+1
	if b.dropped > len(b.chunks) {
		b.chunks, b.dropped = append([]Chunk(nil), b.chunks...), 0
	}
}

func (b *outputBuffer) oldestIsUnread() bool {
	for r := range b.readers {
		if r.next == b.first {
			return true
		}
	}
	return false
}

// endRun lets the readers of a run finish.
func (b *outputBuffer) endRun() { b.write(endOfRun, nil) }

// discard keeps nothing from now on but what readers have yet to take.
func (b *outputBuffer) discard() {
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	b.keep = 0
	b.trim(0)
}

// writer returns one stream of the buffer.
func (b *outputBuffer) writer(stream byte) io.Writer {
	return iofunc.Writer(func(p []byte) (int, error) {
		for piece := range slices.Chunk(p, ChunkBytes) {
			b.write(stream, piece)
		}
		return len(p), nil
	})
}

// outputPart is the output between two offsets, by stream.
type outputPart struct {
	from, to int64
	streams  [Stderr + 1][]byte
	// total is the offset of the buffer's end, and written is closed at its next write.
	total   int64
	written <-chan struct{}
}

// readAt copies whole chunks, from an offset or else from the oldest that is kept, until it has at least limit bytes.
func (b *outputBuffer) readAt(offset int64, limit int64) outputPart {
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	part := outputPart{from: b.total, total: b.total, written: b.written}
	first := sort.Search(len(b.chunks), func(i int) bool { return b.chunks[i].offset+int64(len(b.chunks[i].Data)) > offset })
	if first < len(b.chunks) {
		part.from = max(offset, b.chunks[first].offset)
	}
	part.to = part.from
	for _, c := range b.chunks[first:] {
		if c.Stream == endOfRun || part.to-part.from >= limit {
			break
		}
		part.streams[c.Stream] = append(part.streams[c.Stream], c.Data[part.to-c.offset:]...)
		part.to = c.offset + int64(len(c.Data))
	}
	return part
}

// Cursor is one reader's place in a buffer.
type Cursor struct {
	buffer *outputBuffer
	next   int
	// opened is the number of the first chunk that was written after the cursor was made.
	opened int
	// Follow says to read on from there, to the end of the run.
	Follow bool
}

// open returns a cursor for what the buffer holds, if past, and for the rest of the run, if follow. The caller closes it.
func (b *outputBuffer) open(past, follow bool) *Cursor {
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	r := &Cursor{buffer: b, next: b.end(), opened: b.end(), Follow: follow}
	if past {
		r.next = b.first
	}
	b.readers[r], b.sealed = struct{}{}, b.end()
	return r
}

// Peek returns a cursor for the past that r has yet to read. It needs no closing.
func (r *Cursor) Peek() *Cursor { return &Cursor{buffer: r.buffer, next: r.next, opened: r.opened} }

// Close releases the output that was kept for this reader.
func (r *Cursor) Close() {
	b := r.buffer
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	delete(b.readers, r)
	b.trim(b.keep)
}

// Read delivers the cursor's output. Only the wait for more is ended by ctx.
func (r *Cursor) Read(ctx context.Context, deliver func(Chunk) error) error {
	for r.Follow || r.next < r.opened {
		c, written, err := r.take()
		switch {
		case err != nil:
			return errors.Join(err, deliver(Chunk{Stream: Stderr, At: r.buffer.now(), Data: Note(err.Error())}))
		case written != nil:
			select {
			case <-written:
			case <-ctx.Done():
				return ctx.Err()
			}
		case c.Stream != endOfRun:
			if err := deliver(c); err != nil {
				return err
			}
		case r.next > r.opened:
			return nil
		}
	}
	return nil
}

// take returns the next chunk, or else what to wait on.
func (r *Cursor) take() (Chunk, <-chan struct{}, error) {
	b := r.buffer
	b.budget.mu.Lock()
	defer b.budget.mu.Unlock()
	switch {
	case r.next < b.first:
		return Chunk{}, nil, ErrFellBehind
	case r.next == b.end():
		return Chunk{}, b.written, nil
	}
	taken := b.chunks[r.next-b.first]
	r.next++
	b.sealed = max(b.sealed, r.next)
	b.trim(b.keep)
	return taken, nil, nil
}

// Note formats a message of the gateway's for a program's output.
func Note(text string) []byte { return []byte("sallyport: " + text + "\n") }
