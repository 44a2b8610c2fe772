package connlimit

import (
	"sync"
	"time"

	lru "github.com/hashicorp/golang-lru/v2"
)

// queue is a bounded group of connections, in which the oldest is closed to make room.
type queue struct {
	grace time.Duration
	// slots has one element for each member, so members never evicts one by itself.
	slots chan struct{}

	mu      sync.Mutex                   // keeps a connection from being added after its Close has called leave
	members *lru.Cache[*conn, time.Time] // with the time at which each joined
}

func newQueue(size int, grace time.Duration) *queue {
	members, _ := lru.New[*conn, time.Time](max(size, 1)) // fails only for a size below 1
	return &queue{grace: grace, slots: make(chan struct{}, size), members: members}
}

// join waits until c has a slot, which it may have already. It returns false if c closed first.
func (q *queue) join(c *conn) bool {
	if q.members.Contains(c) {
		return true
	}
	for {
		select {
		case q.slots <- struct{}{}:
			return q.add(c)
		default:
		}
		select {
		case q.slots <- struct{}{}:
			return q.add(c)
		case <-c.alive.Done():
			return false
		case <-time.After(q.evictOldest()):
		}
	}
}

func (q *queue) add(c *conn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.alive.Err() != nil || q.members.Contains(c) {
		<-q.slots
		return c.alive.Err() == nil
	}
	q.members.Add(c, time.Now())
	return true
}

// evictOldest closes the oldest member if its grace period has passed. It returns how long to wait before the next try.
func (q *queue) evictOldest() time.Duration {
	oldest, joined, ok := q.members.GetOldest()
	if !ok {
		return q.grace
	}
	if left := q.grace - time.Since(joined); left > 0 {
		return left
	}
	// A member that has left in the meantime may be serving a principal by now.
	if q.leave(oldest) {
		_ = oldest.Close()
	}
	return 0
}

// leave reports whether c was a member.
func (q *queue) leave(c *conn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	member := q.members.Remove(c)
	if member {
		<-q.slots
	}
	return member
}
