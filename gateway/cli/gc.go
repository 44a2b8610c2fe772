package cli

import (
	"context"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	// garbageBytes is how much garbage may accumulate between two collections, within the percentages below.
	garbageBytes               = 64 << 20
	minGCPercent, maxGCPercent = 30, 100
	gcInterval                 = 100 * time.Millisecond
)

// tuneGC collects a large heap more often, until ctx ends. By default Go lets a heap double, and so would double
// every bound on the gateway's memory. A fixed memory limit would have it collect without pause once the limit is passed.
func tuneGC(ctx context.Context) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live, ticker := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}, time.NewTicker(gcInterval)
	defer ticker.Stop()
	for current := maxGCPercent; ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(live)
		if percent := gcPercent(live[0].Value.Uint64()); percent != current {
			current = percent
			debug.SetGCPercent(percent)
		}
	}
}

func gcPercent(liveBytes uint64) int {
	return int(min(max(100*garbageBytes/max(liveBytes, 1), minGCPercent), maxGCPercent))
}
