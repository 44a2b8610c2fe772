package sandboxes

import (
	"bytes"
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"sync/atomic"
	"testing"
)

func TestOneReadTakesAllTheInputThatWaits(t *testing.T) {
	t.Parallel()
	b, want := newInputBuffer(new(atomic.Int64)), bytes.Repeat([]byte("a line\n"), 50_000)
	for line := range bytes.Lines(want) {
		must(t, b.Write(t.Context(), line))
	}
	got := make([]byte, programInputBytes)
	if n, err := b.Read(got); !bytes.Equal(got[:n], want) || err != nil {
		t.Errorf("got %d bytes and %v, want %d", n, err, len(want))
	}
}

func TestInputArrivesWholeAndInOrder(t *testing.T) {
	t.Parallel()
	source := rand.NewChaCha8([32]byte{2})
	b, want := newInputBuffer(new(atomic.Int64)), make([]byte, 5*programInputBytes)
	_, _ = source.Read(want)
	go func() {
		defer b.End()
		for rest, random := want, rand.New(source); len(rest) > 0; {
			n := min(1+random.IntN(ChunkBytes), len(rest))
			_ = b.Write(t.Context(), rest[:n]) // a loss shows below
			rest = rest[n:]
		}
	}()
	if got, err := io.ReadAll(b); !bytes.Equal(got, want) || err != nil || b.total.Load() != 0 {
		t.Errorf("got %d bytes and %v, and %d are still counted", len(got), err, b.total.Load())
	}
}

func TestUnreadInputIsBounded(t *testing.T) {
	t.Parallel()
	impatient, cancel := context.WithCancel(t.Context())
	cancel()
	var total atomic.Int64
	buffers := make([]*InputBuffer, 20)
	for i := range buffers {
		buffers[i] = newInputBuffer(&total)
		var err error
		for err == nil {
			err = buffers[i].Write(impatient, make([]byte, ChunkBytes))
		}
		want := programInputBytes
		if i >= principalInputBytes/programInputBytes {
			want = ChunkBytes
		}
		if !errors.Is(err, context.Canceled) || buffers[i].size != want {
			t.Errorf("buffer %d took %d bytes and then %v, want %d", i, buffers[i].size, err, want)
		}
	}
	for _, b := range buffers {
		b.discard()
	}
	if left := total.Load(); left != 0 {
		t.Errorf("%d bytes are still counted", left)
	}
}
