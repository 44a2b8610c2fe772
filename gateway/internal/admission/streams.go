package admission

import (
	"bufio"
	"context"
	"io"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

// recordInput returns a reader that yields streamed input only once it is durable. On a refusal
// it calls fail to stop the program, which must not take the refusal for the end of its input.
func (g *Grant) recordInput(source io.Reader, fail context.CancelCauseFunc) (io.Reader, *chunkWriter) {
	chunks := &chunkWriter{grant: g, name: audit.PayloadStdin, input: true, previewLimit: audit.PreviewBytes}
	read, limit := int64(0), g.Spec().Program.Limits.TransferBytes
	recorded := iofunc.Reader(func(p []byte) (int, error) {
		n, err := source.Read(p)
		if n == 0 {
			return 0, err
		}
		var refusal error
		if read += int64(n); read > limit {
			refusal = problem.New(http.StatusRequestEntityTooLarge, "transfer_too_large", "standard input is longer than the %d bytes that policy allows", limit)
		} else {
			_, refusal = chunks.Write(p[:n])
		}
		if refusal != nil {
			fail(refusal)
			return 0, refusal
		}
		return n, err
	})
	if !g.memory.TryGrow(chunkBytes) {
		return recorded, chunks
	}
	// Reading ahead gives a fast stream few commits.
	return bufio.NewReaderSize(recorded, chunkBytes), chunks
}

const (
	// chunkBytes is the size of a full chunk. One takes the log's writer about a millisecond.
	chunkBytes = 256 << 10
	// chunkCopies is how many copies of a chunk are in memory while it is committed.
	chunkCopies = 3
	// chunkDelay is how long output may wait for its chunk to fill, and so the most that a crash loses.
	chunkDelay = 250 * time.Millisecond
)

// chunkWriter records one payload of a grant as a series of chunks.
type chunkWriter struct {
	grant *Grant
	name  string
	// input says that the caller sent the bytes, so they are refused past its budget or on a nearly full disk.
	input bool
	// spareReserve keeps it out of the disk space that the log reserves for outcomes.
	spareReserve bool
	previewLimit int

	mu sync.Mutex
	// offset bytes are in the log, and pending comes after them.
	offset  int64
	pending []byte
	preview []byte
	// reserved is the grant's memory that pending holds.
	reserved int64
	timer    *time.Timer
	closed   bool
	// failure is the error of the last commit.
	failure error
}

// Write takes all of p, even when it returns the error of a commit. Those bytes are tried
// again after [chunkDelay], so that a dead log costs one wait and not one for each write.
func (w *chunkWriter) Write(p []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.closed {
		return 0, context.Canceled
	}
	// A principal with no memory to spare gets a shorter preview, and the chunks have the rest.
	whole := int64(len(w.preview)) == w.offset+int64(len(w.pending))
	if more := min(len(p), w.previewLimit-len(w.preview)); whole && more > 0 && w.grant.memory.TryGrow(int64(more)) {
		w.preview = append(w.preview, p[:more]...)
	}
	if w.input {
		w.pending = p
		err := w.commit()
		w.pending = nil
		return len(p), err
	}
	// A principal with no memory to spare gets smaller chunks.
	mayWait := w.grant.memory.TryGrow(int64(len(p)))
	if w.pending = append(w.pending, p...); mayWait {
		w.reserved += int64(len(p))
	}
	if w.failure == nil && (!mayWait || len(w.pending) >= chunkBytes) {
		w.failure = w.commit()
	}
	if len(w.pending) > 0 && w.timer == nil {
		w.timer = time.AfterFunc(chunkDelay, func() {
			w.mu.Lock()
			defer w.mu.Unlock()
			w.timer, w.failure = nil, w.commit()
		})
	}
	return len(p), w.failure
}

func (w *chunkWriter) failing() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.failure != nil
}

func (w *chunkWriter) commit() error {
	gate, r := w.grant.gate, w.grant.eval
	for rest := w.pending; len(rest) > 0; {
		piece := rest[:min(len(rest), 2*chunkBytes)]
		if w.input {
			if err := gate.CheckLogBudget(context.Background(), r.who.Principal, 0); err != nil {
				return err
			}
		}
		chunk := ledger.Chunk(r.recorded, w.name, w.offset, piece)
		chunk.UseReserve = !w.input && !w.spareReserve && r.req.transfer == nil
		if _, err := gate.append(context.Background(), chunk, nil); err != nil {
			w.pending = rest
			return err
		}
		w.offset, rest = w.offset+int64(len(piece)), rest[len(piece):]
	}
	w.grant.memory.Shrink(w.reserved)
	w.pending, w.reserved = nil, 0
	return nil
}

// recordedStream describes a payload that has ended.
type recordedStream struct {
	size int64
	// preview is the payload's start.
	preview []byte
	// last is to be committed with the outcome. It is empty if the preview is the whole, and no chunk came before.
	last []ledger.Entry
}

func (w *chunkWriter) close() recordedStream {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.timer != nil {
		w.timer.Stop()
	}
	s, rest := recordedStream{size: w.offset + int64(len(w.pending))}, w.pending
	w.closed, w.pending = true, nil
	s.preview = w.preview[:min(int64(len(w.preview)), s.size)] // input that was refused does not count
	if int64(len(s.preview)) < s.size {
		s.preview = s.preview[:wire.WholeCharacters(s.preview)]
	} else if w.offset == 0 {
		rest = nil
	}
	for piece := range slices.Chunk(rest, chunkBytes) {
		s.last = append(s.last, ledger.Chunk(w.grant.eval.recorded, w.name, w.offset, piece))
		w.offset += int64(len(piece))
	}
	return s
}
