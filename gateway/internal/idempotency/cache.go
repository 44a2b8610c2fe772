package idempotency

import (
	"sync"
	"time"

	"github.com/hashicorp/golang-lru/v2/simplelru"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

// SweepInterval bounds how long an erased decision's reply stays in memory.
const SweepInterval = time.Second

// Replies are kept in memory only, so that erasing a decision's payloads leaves no copy on disk.
const (
	keptReplyBytes = 64 << 20
	// principalReplyBytes holds the largest response of the built-in profiles.
	principalReplyBytes = 16 << 20
	keptReplyAge        = 24 * time.Hour
	// replyCost is what a reply takes beside its output, files and warnings; itemCost is what each of those takes.
	replyCost = 4096
	itemCost  = 128
)

// reply is the response to a request with an idempotency key.
type reply struct {
	principal    string
	key, request digest
	response     client.Response
	at           time.Time
	// checked says that a sweep has asked whether its decision was erased. Only sweeps use it.
	checked bool
}

func (r *reply) expired(now time.Time) bool { return now.Sub(r.at) >= keptReplyAge }

func (r *reply) size() int {
	size := replyCost
	for _, warning := range r.response.Decision.Warnings {
		size += itemCost + len(warning.Message) + len(warning.Hint)
	}
	if result := r.response.Result; result != nil {
		size += len(result.Stdout) + len(result.Stderr)
		for _, file := range result.Files {
			size += itemCost + len(file.Path) + len(file.Content)
		}
	}
	return size
}

// replyCache keeps each principal's latest replies. When it is full, the principal that has the most in it loses its oldest.
type replyCache struct {
	mu          sync.Mutex
	byPrincipal map[string]*replyShare
	bytes       int
}

// replyShare is never empty.
type replyShare struct {
	replies *simplelru.LRU[digest, *reply]
	bytes   int
}

func (s *replyShare) oldest() *reply {
	_, oldest, _ := s.replies.GetOldest()
	return oldest
}

func (c *replyCache) find(principal string, key digest) (*reply, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.peek(principal, key)
}

func (c *replyCache) peek(principal string, key digest) (*reply, bool) {
	if share := c.byPrincipal[principal]; share != nil {
		return share.replies.Peek(key)
	}
	return nil, false
}

func (c *replyCache) add(added *reply) {
	size := added.size()
	c.mu.Lock()
	defer c.mu.Unlock()
	if earlier, ok := c.peek(added.principal, added.key); ok {
		c.drop(earlier)
	}
	if size > principalReplyBytes {
		return
	}
	share := c.byPrincipal[added.principal]
	if share == nil {
		share = &replyShare{}
		share.replies, _ = simplelru.NewLRU[digest, *reply](principalReplyBytes/replyCost+1, nil) // a size that is never reached, and is above 0
		c.byPrincipal[added.principal] = share
	}
	share.replies.Add(added.key, added)
	share.bytes, c.bytes = share.bytes+size, c.bytes+size
	for share.bytes > principalReplyBytes {
		c.drop(share.oldest())
	}
	for c.bytes > keptReplyBytes {
		largest := share
		for _, other := range c.byPrincipal {
			if other.bytes > largest.bytes {
				largest = other
			}
		}
		c.drop(largest.oldest())
	}
}

func (c *replyCache) remove(gone *reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if kept, _ := c.peek(gone.principal, gone.key); kept == gone {
		c.drop(gone)
	}
}

// drop is called with the lock held, for a reply that is kept.
func (c *replyCache) drop(gone *reply) {
	share, size := c.byPrincipal[gone.principal], gone.size()
	share.replies.Remove(gone.key)
	share.bytes, c.bytes = share.bytes-size, c.bytes-size
	if share.bytes == 0 {
		delete(c.byPrincipal, gone.principal)
	}
}

// expire removes the replies that have expired, and returns the others.
func (c *replyCache) expire(now time.Time) (kept []*reply) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, share := range c.byPrincipal {
		for share.bytes > 0 && share.oldest().expired(now) {
			c.drop(share.oldest())
		}
		kept = append(kept, share.replies.Values()...)
	}
	return kept
}
