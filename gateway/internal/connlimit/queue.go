package connlimit

import (
	"container/list"
	"sync"
	"time"
)

// queue is a bounded group of connections, in which the oldest is closed to make room.
type queue struct {
	grace time.Duration
	// places has one element for each member.
	places chan struct{}

	mu      sync.Mutex
	order   list.List // of member, oldest first
	members map[*conn]*list.Element
}

type member struct {
	conn   *conn
	joined time.Time
}

func newQueue(size int, grace time.Duration) *queue {
	return &queue{grace: grace, places: make(chan struct{}, size), members: map[*conn]*list.Element{}}
}

// join waits until c has a place, which it may have already. It is false if c closed first.
func (q *queue) join(c *conn) bool {
	q.mu.Lock()
	joined := q.members[c] != nil
	q.mu.Unlock()
	if joined {
		return true
	}
	for {
		select {
		case q.places <- struct{}{}:
			return q.add(c)
		default:
		}
		select {
		case q.places <- struct{}{}:
			return q.add(c)
		case <-c.closed:
			return false
		case <-time.After(q.evictOldest()):
		}
	}
}

func (q *queue) add(c *conn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	if c.isClosed() || q.members[c] != nil {
		<-q.places
		return !c.isClosed()
	}
	q.members[c] = q.order.PushBack(member{c, time.Now()})
	return true
}

// evictOldest closes the oldest member if its grace has passed. It returns how long to wait before the next try.
func (q *queue) evictOldest() time.Duration {
	q.mu.Lock()
	front := q.order.Front()
	q.mu.Unlock()
	if front == nil {
		return q.grace
	}
	oldest := front.Value.(member)
	if left := q.grace - time.Since(oldest.joined); left > 0 {
		return left
	}
	// A member that has left in the meantime may be serving a principal by now.
	if q.leave(oldest.conn) {
		_ = oldest.conn.Close()
	}
	return 0
}

// leave reports whether c was a member.
func (q *queue) leave(c *conn) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	place := q.members[c]
	if place == nil {
		return false
	}
	q.order.Remove(place)
	delete(q.members, c)
	<-q.places
	return true
}
