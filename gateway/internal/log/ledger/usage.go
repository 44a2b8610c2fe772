package ledger

import (
	"maps"
	"sync"
	"time"
)

// UsageWindow is the period over which the bytes recorded for a principal are added up.
const UsageWindow = usageHours * time.Hour

const usageHours = 24

// usage counts the bytes that this process has stored for each principal, by the hour.
type usage struct {
	mu         sync.Mutex
	principals map[string][]hourlyBytes
	pruned     time.Time
}

type hourlyBytes struct {
	hour  time.Time
	bytes int64
}

func (h hourlyBytes) expiry() time.Time { return h.hour.Add(UsageWindow) }

// current returns a principal's hours that still count, oldest first.
func (u *usage) current(principal string, now time.Time) []hourlyBytes {
	hours := u.principals[principal]
	for len(hours) > 0 && !hours[0].expiry().After(now) {
		hours = hours[1:]
	}
	return hours
}

func (u *usage) add(principal string, bytes int, now time.Time) {
	u.mu.Lock()
	defer u.mu.Unlock()
	hour := now.Truncate(time.Hour)
	if u.principals == nil {
		u.principals = map[string][]hourlyBytes{}
	}
	if hour.After(u.pruned) {
		u.pruned = hour
		maps.DeleteFunc(u.principals, func(name string, _ []hourlyBytes) bool { return len(u.current(name, now)) == 0 })
	}
	hours := u.current(principal, now)
	if len(hours) == 0 || hour.After(hours[len(hours)-1].hour) {
		hours = append(hours, hourlyBytes{hour: hour})
	}
	hours[len(hours)-1].bytes += int64(bytes)
	u.principals[principal] = hours
}

// Recorded returns the bytes that this process has stored for a principal in the last
// [UsageWindow], and how long it will be until they are down to limit.
func (l *Ledger) Recorded(principal string, limit int64) (bytes int64, wait time.Duration) {
	l.usage.mu.Lock()
	defer l.usage.mu.Unlock()
	now := l.now()
	hours := l.usage.current(principal, now)
	for _, h := range hours {
		bytes += h.bytes
	}
	for left := bytes; left > limit && len(hours) > 0; hours = hours[1:] {
		left, wait = left-hours[0].bytes, hours[0].expiry().Sub(now)
	}
	return bytes, wait
}
