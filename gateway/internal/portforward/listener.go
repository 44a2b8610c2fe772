// Package portforward listens on loopback, and carries each connection to a port in a sandbox.
// It never listens on another address, since a connection needs no token of its own.
package portforward

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
)

// acceptPause is the wait after a failure to accept, such as for lack of file descriptors.
const acceptPause = 200 * time.Millisecond

// Dial opens the far end of one connection, as [client.Client.DialPort] does.
type Dial func(ctx context.Context) (client.PortConn, error)

// Listener is an open port on loopback. Connections wait there until [Listener.Serve] is called.
type Listener struct{ tcp *net.TCPListener }

// Listen opens an address on loopback.
func Listen(local netip.AddrPort) (*Listener, error) {
	if !local.Addr().IsLoopback() {
		return nil, notLoopback(local.Addr().String())
	}
	tcp, err := net.ListenTCP("tcp", net.TCPAddrFromAddrPort(local))
	if err != nil {
		return nil, err
	}
	return &Listener{tcp}, nil
}

// Addr is the address listened on, with the port that the system chose for 0.
func (l *Listener) Addr() netip.AddrPort { return l.tcp.Addr().(*net.TCPAddr).AddrPort() }

// Close frees the port, and ends [Listener.Serve].
func (l *Listener) Close() error { return l.tcp.Close() }

// Serve carries connections until ctx ends or the listener is closed, and returns once the port and all of
// them are closed. A connection that cannot be made is reset, and refused is told why, one call at a time.
func (l *Listener) Serve(ctx context.Context, dial Dial, refused func(error)) {
	var connections sync.WaitGroup
	defer connections.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer l.Close()
	context.AfterFunc(ctx, func() { _ = l.Close() })
	var mu sync.Mutex
	report := func(err error) {
		mu.Lock()
		defer mu.Unlock()
		if ctx.Err() == nil {
			refused(err)
		}
	}
	for {
		local, err := l.tcp.AcceptTCP()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			report(err)
			time.Sleep(acceptPause)
			continue
		}
		connections.Go(func() {
			remote, err := dial(ctx)
			if err != nil {
				report(err)
				reset(local)
				return
			}
			carry(ctx, local, remote)
		})
	}
}

// carry copies both ways until both have ended. The end of one direction is passed on, and leaves the other open.
func carry(ctx context.Context, local *net.TCPConn, remote client.PortConn) {
	defer local.Close()
	defer remote.Close()
	abort := func() {
		reset(local)
		_ = remote.Close()
	}
	defer context.AfterFunc(ctx, abort)()
	var sending sync.WaitGroup
	defer sending.Wait()
	sending.Go(func() {
		// A failed write aborts nothing: a server may answer and close before it has read everything.
		_, _ = io.Copy(remote, iofunc.Reader(func(p []byte) (int, error) {
			n, err := local.Read(p)
			if err != nil && !errors.Is(err, io.EOF) {
				abort()
			}
			return n, err
		}))
		_ = remote.CloseWrite()
	})
	if _, err := io.Copy(local, remote); err != nil {
		abort()
	}
	_ = local.CloseWrite()
}

// reset closes a connection so that its peer does not take a failure for the end of the data.
func reset(conn *net.TCPConn) {
	_ = conn.SetLinger(0)
	_ = conn.Close()
}
