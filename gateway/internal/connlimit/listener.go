// Package connlimit shares a listener's connections among those who call it.
//
// A connection is anonymous until [Identify] names a principal on it. Anonymous connections have a limit of their own, and the
// oldest is closed to admit a new one, so they can neither lock anyone out nor displace a principal. The others count against
// the principal of their latest request. Addresses are ignored, since every caller may come through one proxy.
package connlimit

import (
	"container/list"
	"context"
	"net"
	"sync/atomic"
	"syscall"
	"time"
)

// smallRequestBytes is what a connection may send before its request needs one of the
// [Limits.LargeRequests] slots. Parsed headers can take 25 times the size that they were sent in.
const smallRequestBytes = 4096

// Limits bound the connections of one listener.
type Limits struct {
	// Anonymous is how many connections may be open that have never shown a token.
	Anonymous int
	// LargeRequests is how many connections may be in the middle of a large handshake or large headers.
	LargeRequests int
	// Grace is how long a connection keeps its slot in either group while another waits for it.
	Grace time.Duration
	// Identified is how many connections all principals together may have, and PerPrincipal how many one may.
	Identified, PerPrincipal int
}

// DefaultLimits fit the number of files that this process may open.
func DefaultLimits() Limits {
	var files syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &files); err != nil {
		return limitsFor(1024)
	}
	return limitsFor(int(min(files.Cur, 1<<20)))
}

// limitsFor gives a listener a quarter of the descriptors at most. A replica has two listeners
// and passes requests on, and the rest is for the engine, the log and egress.
func limitsFor(descriptors int) Limits {
	return Limits{
		Anonymous: min(1024, max(descriptors/16, 1)), LargeRequests: 16, Grace: 200 * time.Millisecond,
		Identified: min(4096, max(descriptors*3/16, 2)), PerPrincipal: 512,
	}
}

// Listener enforces [Limits] on its connections. Its server must be set up with [Configure].
type Listener struct {
	*net.TCPListener
	anonymous, large *queue
	principals       *shares
}

// NewListener takes over a listener.
func NewListener(tcp *net.TCPListener, limits Limits) *Listener {
	return &Listener{
		TCPListener: tcp,
		anonymous:   newQueue(limits.Anonymous, limits.Grace),
		large:       newQueue(limits.LargeRequests, limits.Grace),
		principals:  &shares{total: limits.Identified, perPrincipal: limits.PerPrincipal, byName: map[string]*share{}},
	}
}

// Accept closes the oldest anonymous connection if the new one needs its slot.
func (l *Listener) Accept() (net.Conn, error) {
	tcp, err := l.AcceptTCP()
	if err != nil {
		return nil, err
	}
	c := &conn{TCPConn: tcp, listener: l}
	c.alive, c.markClosed = context.WithCancel(context.Background())
	l.anonymous.join(c)
	return c, nil
}

// conn can still be half closed, which the Docker door needs.
type conn struct {
	*net.TCPConn
	listener *Listener
	// alive ends with markClosed, after which the connection can take no slot.
	alive      context.Context
	markClosed context.CancelFunc
	// received counts the bytes since the end of the last identified request.
	received atomic.Int64
	// handling says that the current request's headers have been read and accepted.
	handling atomic.Bool

	// These are guarded by the lock of [shares]. An idle connection has an owner and is in two lists.
	owner                  *share
	idleOfOwner, idleOfAll *list.Element
}

func (c *conn) Read(p []byte) (int, error) {
	n, err := c.TCPConn.Read(p)
	if n > 0 {
		c.received.Add(int64(n))
		if !c.handling.Load() && !c.waitToParse() {
			return 0, net.ErrClosed
		}
	}
	return n, err
}

// waitToParse waits until what has been received may be parsed. It is false if the connection closed first.
func (c *conn) waitToParse() bool {
	return c.received.Load() <= smallRequestBytes || c.listener.large.join(c)
}

func (c *conn) Close() error {
	c.markClosed()
	c.listener.anonymous.leave(c)
	c.listener.large.leave(c)
	c.listener.principals.remove(c)
	return c.TCPConn.Close()
}
