package ledger

import (
	"slices"
	"sync"
	"time"
)

// usageWindow is the period over which the bytes recorded for a principal are added up.
const usageWindow = 24 * time.Hour

// usage counts the bytes that this process has stored for each principal, by the hour.
type usage struct {
	mu    sync.Mutex
	hours []hourlyBytes // oldest first
}

type hourlyBytes struct {
	expires     time.Time
	byPrincipal map[string]int64
}

// prune drops the hours that no longer count. The caller holds the lock.
func (u *usage) prune(now time.Time) {
	u.hours = slices.DeleteFunc(u.hours, func(h hourlyBytes) bool { return !h.expires.After(now) })
}

func (u *usage) add(principal string, bytes int, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	if expires := now.Truncate(time.Hour).Add(usageWindow); len(u.hours) == 0 || expires.After(u.hours[len(u.hours)-1].expires) {
		u.prune(now)
		u.hours = append(u.hours, hourlyBytes{expires, map[string]int64{}})
	}
	u.hours[len(u.hours)-1].byPrincipal[principal] += int64(bytes)
}

// RecordedBytes returns the bytes that this process has stored for a principal in the last
// 24 hours, and how long it will be until they are down to limit.
func (l *Ledger) RecordedBytes(principal string, limit int64) (bytes int64, wait time.Duration) {
	l.usage.mu.Lock()
	defer l.usage.mu.Unlock()
	now := l.now()
	l.usage.prune(now)
	// The newest hour that takes the sum past the limit is the last that must expire.
	for _, h := range slices.Backward(l.usage.hours) {
		if bytes += h.byPrincipal[principal]; wait == 0 && bytes > max(limit, 0) {
			wait = h.expires.Sub(now)
		}
	}
	return bytes, wait
}
