package ledger

import (
	"context"

	"golang.org/x/mod/sumdb/tlog"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/tree"
)

// gapWriter writes the hashes that stand for the records which a selection leaves out.
type gapWriter struct {
	db    store.Queries
	stops []int64
	skip  func(end int64, hashes [][]byte) error

	// next is the first index that no loaded gap or record covers.
	next   int64
	gaps   []gap
	hashes []tlog.Hash
}

type gap struct {
	end    int64
	hashes int
}

// load reads, in one query, the hashes of the gaps before each of a batch of records.
func (g *gapWriter) load(ctx context.Context, batch []int64) (err error) {
	var stored []int64
	for _, index := range batch {
		for g.next < index {
			for len(g.stops) > 0 && g.stops[0] <= g.next {
				g.stops = g.stops[1:]
			}
			end := index
			if len(g.stops) > 0 {
				end = min(end, g.stops[0])
			}
			cover := tree.Cover(g.next, end)
			g.gaps, stored, g.next = append(g.gaps, gap{end, len(cover)}), append(stored, cover...), end
		}
		g.next = index + 1
	}
	g.hashes, err = storedHashes(ctx, g.db)(stored)
	return err
}

func (g *gapWriter) writeBefore(index int64) error {
	for ; len(g.gaps) > 0 && g.gaps[0].end <= index; g.gaps = g.gaps[1:] {
		hashes := make([][]byte, g.gaps[0].hashes)
		for i := range hashes {
			hashes[i] = g.hashes[i][:]
		}
		g.hashes = g.hashes[len(hashes):]
		if err := g.skip(g.gaps[0].end, hashes); err != nil {
			return err
		}
	}
	return nil
}
