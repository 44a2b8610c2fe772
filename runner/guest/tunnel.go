package guest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"math"
	"net"
	"net/netip"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// Listen returns a listener that outlives ctx. The guest keeps the port while
// any listener is open, and each connection goes to one of them.
func (c *client) Listen(ctx context.Context) (net.Listener, error) {
	alive, end := context.WithCancel(context.WithoutCancel(ctx))
	defer context.AfterFunc(ctx, end)()
	k, err := c.begin(alive, c.connections, wire.KindListen, nil)
	if err == nil {
		err = k.expect(wire.KindOK, nil)
	}
	if err != nil {
		end()
		return nil, err
	}
	return &listener{client: c, alive: alive, end: func() { end(); k.close() }}, nil
}

type listener struct {
	client *client
	alive  context.Context
	end    func()
}

// Accept asks the guest for one connection, so the guest can never push any.
func (l *listener) Accept() (net.Conn, error) {
	k, err := l.client.begin(l.alive, l.client.connections, wire.KindAccept, nil)
	if err != nil {
		return nil, errors.Join(net.ErrClosed, err)
	}
	k.stream.Flush()
	f, err := k.stream.Receive()
	if err == nil {
		err = l.client.decode(f, wire.KindOK, nil)
	}
	if err != nil {
		k.close()
		return nil, errors.Join(net.ErrClosed, err)
	}
	k.detach() // the connection outlives the listener, which ends only the wait for it
	return newConn(k.stream, k.close, proxyAddr(), loopback(0)), nil
}

func (l *listener) Close() error {
	l.end()
	return nil
}

func (l *listener) Addr() net.Addr { return proxyAddr() }

func proxyAddr() net.Addr {
	return net.TCPAddrFromAddrPort(netip.MustParseAddrPort(runner.ProxyAddress))
}

func loopback(port int) net.Addr { return &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: port} }

// slotWait is how long Dial waits at the bound, since a closed connection gives its place back a moment later.
const slotWait = 250 * time.Millisecond

func (c *client) Dial(ctx context.Context, port int) (net.Conn, error) {
	if port < 1 || port > math.MaxUint16 {
		return nil, fmt.Errorf("%w: %d is not a port", fs.ErrInvalid, port)
	}
	if err := cmp.Or(c.requireVersion3(true), ctx.Err()); err != nil {
		return nil, err
	}
	select {
	case c.dialed <- struct{}{}:
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-c.Done():
		return nil, c.abandon(errClosed)
	case <-time.After(slotWait):
		return nil, fmt.Errorf("%w: %d connections into it are open", runner.ErrTooManyExecs, maxDialed)
	}
	k, err := c.beginInSlot(ctx, c.dialed, wire.KindDial, &wire.Dial{Port: int64(port)})
	if err != nil {
		return nil, err
	}
	if err = k.expect(wire.KindOK, nil); err == nil && !k.detach() {
		err = ctx.Err()
	}
	if err != nil {
		k.close()
		return nil, err
	}
	return newConn(k.stream, k.close, loopback(0), loopback(port)), nil
}

// conn puts one [net.Pipe] on each direction of a stream, which gives it
// deadlines and lets the directions close apart.
type conn struct {
	in, out       net.Conn
	local, remote net.Addr
	closing       func()
}

func newConn(stream *wire.Stream, release func(), local, remote net.Addr) *conn {
	in, fromGuest := net.Pipe()
	out, toGuest := net.Pipe()
	sent := make(chan struct{})
	go func() {
		defer fromGuest.Close()
		_, _ = io.Copy(fromGuest, &wire.Reader{Next: stream.Receive})
	}()
	go func() {
		defer close(sent)
		defer toGuest.Close()
		_, _ = io.Copy(stream, toGuest)
		_ = stream.Send(wire.KindEnd, nil)
	}()
	return &conn{in: in, out: out, local: local, remote: remote, closing: func() {
		defer release()
		select { // the last write may still be waiting for the window
		case <-sent:
		case <-time.After(responseTimeout):
		}
	}}
}

func (c *conn) Read(p []byte) (int, error)        { return c.in.Read(p) }
func (c *conn) Write(p []byte) (int, error)       { return c.out.Write(p) }
func (c *conn) CloseWrite() error                 { return c.out.Close() }
func (c *conn) LocalAddr() net.Addr               { return c.local }
func (c *conn) RemoteAddr() net.Addr              { return c.remote }
func (c *conn) SetReadDeadline(t time.Time) error { return ignoreClosedPipe(c.in.SetReadDeadline(t)) }
func (c *conn) SetWriteDeadline(t time.Time) error {
	return ignoreClosedPipe(c.out.SetWriteDeadline(t))
}

func (c *conn) SetDeadline(t time.Time) error {
	return errors.Join(c.SetReadDeadline(t), c.SetWriteDeadline(t))
}

// ignoreClosedPipe drops the error that a pipe gives for a deadline on a direction that has ended.
func ignoreClosedPipe(err error) error {
	if errors.Is(err, io.ErrClosedPipe) {
		return nil
	}
	return err
}

func (c *conn) Close() error {
	go c.closing()
	return errors.Join(c.in.Close(), c.out.Close())
}
