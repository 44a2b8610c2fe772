package signing

import (
	"cmp"
	"slices"
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// cache adds an expiry time for each entry, and a limit of maxCachedBytes, to an LRU cache of maxCached
// entries. The library's own expiring cache has one lifetime for all entries, and a goroutine that never ends.
type cache[V any] struct {
	adding  sync.Mutex
	entries *lru.Cache[string, cacheEntry[V]]
}

type cacheEntry[V any] struct {
	key     string
	value   V
	bytes   int64
	expires time.Time
}

func newCache[V any]() *cache[V] {
	entries, _ := lru.New[string, cacheEntry[V]](maxCached) // it fails only if the size is not positive
	return &cache[V]{entries: entries}
}

// get returns an expired value too, with false.
func (c *cache[V]) get(key string, now time.Time) (V, bool) {
	entry, ok := c.entries.Peek(key)
	return entry.value, ok && now.Before(entry.expires)
}

// put adds a value. Entries are counted against the byte limit from the smallest up, so large ones evict only each other.
func (c *cache[V]) put(key string, value V, bytes int64, expires time.Time) {
	c.adding.Lock()
	defer c.adding.Unlock()
	c.entries.Add(key, cacheEntry[V]{key, value, bytes, expires})
	others := slices.DeleteFunc(c.entries.Values(), func(e cacheEntry[V]) bool { return e.key == key || e.bytes == 0 })
	slices.SortFunc(others, func(a, b cacheEntry[V]) int { return cmp.Compare(a.bytes, b.bytes) })
	for _, other := range others {
		if bytes += other.bytes; bytes > maxCachedBytes {
			c.entries.Remove(other.key)
		}
	}
}
