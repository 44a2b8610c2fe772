package egress

import (
	"io"
	"net"
	"sync"
	"time"
)

// linger is how long a program has to read a refusal, and to stop sending.
const linger = time.Second

// inbound is a program's connection, with what was read ahead put back, and something to do when it closes.
type inbound struct {
	net.Conn
	reader io.Reader
	closed func()
}

func (c *inbound) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c *inbound) CloseWrite() error { return closeWrite(c.Conn) }

func (c *inbound) Close() error {
	if c.closed != nil {
		defer c.closed()
	}
	return c.Conn.Close()
}

// closeWrite ends one direction of a connection, or both if it has no other way.
func closeWrite(conn io.Closer) error {
	if half, ok := conn.(interface{ CloseWrite() error }); ok {
		return half.CloseWrite()
	}
	return conn.Close()
}

// writeAndClose writes a last message and closes. Closing with input unread could reset the connection and lose the message.
func writeAndClose(conn net.Conn, message []byte) {
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(linger)) // a broken connection fails the write too
	if _, err := conn.Write(message); err == nil && closeWrite(conn) == nil {
		_, _ = io.Copy(io.Discard, conn)
	}
}

// limitedListener serves a number of connections at a time. The rest wait, in the container's own memory.
type limitedListener struct {
	net.Listener
	slots chan struct{}
}

func limit(listener net.Listener, most int) net.Listener {
	return &limitedListener{Listener: listener, slots: make(chan struct{}, most)}
}

func (l *limitedListener) Accept() (net.Conn, error) {
	l.slots <- struct{}{}
	conn, err := l.Listener.Accept()
	if err != nil {
		// http.Server would retry after some errors, and this listener has no temporary ones.
		return nil, net.ErrClosed
	}
	return &inbound{Conn: conn, reader: conn, closed: sync.OnceFunc(func() { <-l.slots })}, nil
}

// singleListener is a listener with one connection. It ends when that closes.
type singleListener struct {
	address net.Addr
	conns   chan net.Conn
}

// listenFor returns a listener, and the connection that is to be sent to it, as it is or inside TLS.
func listenFor(conn net.Conn, reader io.Reader) (singleListener, net.Conn) {
	l := singleListener{address: conn.LocalAddr(), conns: make(chan net.Conn, 1)}
	return l, &inbound{Conn: conn, reader: reader, closed: sync.OnceFunc(func() { close(l.conns) })}
}

func listenOn(conn net.Conn, reader io.Reader) singleListener {
	l, inner := listenFor(conn, reader)
	l.conns <- inner
	return l
}

func (l singleListener) Accept() (net.Conn, error) {
	if conn, open := <-l.conns; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l singleListener) Addr() net.Addr { return l.address }
func (singleListener) Close() error     { return nil }
