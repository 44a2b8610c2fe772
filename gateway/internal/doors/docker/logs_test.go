package docker

import (
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

func TestShortLinesAreRenderedInPieces(t *testing.T) {
	t.Parallel()
	view, total := &logView{framing: framing{stdout: true}, stamps: true}, 0
	must(t, view.render(iofunc.Writer(func(p []byte) (int, error) {
		if total += len(p); len(p) > 2*sandboxes.ChunkBytes {
			t.Errorf("one write of %d bytes", len(p))
		}
		return len(p), nil
	}), sandboxes.Chunk{Stream: sandboxes.Stdout, At: time.Unix(0, 0), Data: []byte(strings.Repeat("\n", sandboxes.ChunkBytes))}))
	if want := sandboxes.ChunkBytes * len("12345678"+"1970-01-01T00:00:00.000000000Z \n"); total != want {
		t.Errorf("got %d bytes, want %d", total, want)
	}
}
