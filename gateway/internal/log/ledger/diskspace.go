package ledger

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"os"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// freeBytes is the free space on the disk and in the database's file, where erasure leaves some.
// It is -1 if the disk cannot be seen from here. It looks no further once it has found enough.
func (l *Ledger) freeBytes(enough int64) (int64, error) {
	free, err := l.db.FreeBytes()
	// Every commit passes through the write-ahead log, which needs room on the disk itself.
	if err != nil || free >= enough || free < l.minFree/4 {
		return free, err
	}
	reusable, err := l.db.ReusableBytes(context.Background())
	return free + reusable, err
}

// AvailableBytes returns how many bytes can be recorded before new work is refused, capped at most.
func (l *Ledger) AvailableBytes(most int64) (int64, error) {
	free, err := l.freeBytes(l.minFree + min(most, math.MaxInt64-l.minFree))
	switch {
	case err != nil:
		return 0, unavailable(cmp.Or(l.db.Check(), err))
	case free < 0:
		return most, nil
	case free < l.minFree:
		return 0, unavailable(fmt.Errorf("%w: %d KiB are free, and %d KiB are kept for outcomes; free some space, or erase payloads", ErrLowDisk, free>>10, l.minFree>>10))
	}
	return min(most, free-l.minFree), nil
}

// enforceDiskReserve refuses, on a nearly full disk, the records that agents can cause without limit.
func (l *Ledger) enforceDiskReserve(entries []*prepared) {
	_, err := l.AvailableBytes(0)
	if err == nil {
		return
	}
	for _, p := range entries {
		byAgents := p.leaf.Erasable()
		if p.leaf.Kind == audit.KindAccess {
			byAgents = p.leaf.Action == audit.ActionRead || p.leaf.Action == audit.ActionList || p.leaf.Action == audit.ActionSearch
		}
		if byAgents && !p.useReserve {
			p.refused = err
		}
	}
}

// SpoolDir is where bytes may wait before they are recorded. A replica's state folder may be small.
func (l *Ledger) SpoolDir() string {
	if l.Shared() {
		return os.TempDir()
	}
	return l.dir
}
