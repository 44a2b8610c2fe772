package signing

import (
	"sync"
	"time"
)

// cache holds at most maxCached values and maxCachedBytes, each value until its time is up.
type cache[V any] struct {
	mu      sync.RWMutex
	entries map[string]cached[V]
	bytes   int64
}

type cached[V any] struct {
	value V
	bytes int64
	until time.Time
}

// get returns a value even after its time is up, with false.
func (c *cache[V]) get(key string, now time.Time) (V, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	entry, ok := c.entries[key]
	return entry.value, ok && now.Before(entry.until)
}

// put makes room by dropping the value that would expire first, or the largest when bytes are short.
func (c *cache[V]) put(key string, value V, bytes int64, until time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.entries == nil {
		c.entries = map[string]cached[V]{}
	}
	c.remove(key)
	if len(c.entries) >= maxCached {
		c.removeFirst(func(a, b cached[V]) bool { return a.until.Before(b.until) })
	}
	for len(c.entries) > 0 && c.bytes+bytes > maxCachedBytes {
		c.removeFirst(func(a, b cached[V]) bool { return a.bytes > b.bytes })
	}
	c.entries[key] = cached[V]{value, bytes, until}
	c.bytes += bytes
}

func (c *cache[V]) removeFirst(before func(a, b cached[V]) bool) {
	first := ""
	for key, entry := range c.entries {
		if first == "" || before(entry, c.entries[first]) {
			first = key
		}
	}
	c.remove(first)
}

func (c *cache[V]) remove(key string) {
	c.bytes -= c.entries[key].bytes
	delete(c.entries, key)
}
