//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"io"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// lingerTimeout is how long a program has to read the rest of a connection that the gateway has closed.
const lingerTimeout = time.Minute

const backlog = 128

// proxy forwards loopback connections without reading them. It accepts one only
// when the gateway asks for one; the rest wait in the kernel's backlog.
type proxy struct {
	mu   sync.Mutex
	port *port
}

type port struct {
	socket    *pipe
	listeners int
	accepted  chan *pipe
	closed    chan struct{}
}

// listen keeps the port open for as long as the stream is.
func (p *proxy) listen(stream *wire.Stream) error {
	if err := p.join(); err != nil {
		return err
	}
	defer p.leave()
	if err := stream.Send(wire.KindOK, nil); err != nil {
		return err
	}
	<-stream.Done()
	return nil
}

func (p *proxy) join() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.port == nil {
		socket, err := listenOn(netip.MustParseAddrPort(runner.ProxyAddress))
		if err != nil {
			return err
		}
		p.port = &port{socket: socket, accepted: make(chan *pipe), closed: make(chan struct{})}
		go p.port.accept()
	}
	p.port.listeners++
	return nil
}

func (p *proxy) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.port.listeners--; p.port.listeners == 0 {
		close(p.port.closed)
		_ = p.port.socket.Close()
		p.port = nil
	}
}

func listenOn(address netip.AddrPort) (*pipe, error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	err = errors.Join(
		unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_REUSEADDR, 1),
		unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1),
		unix.Bind(fd, &unix.SockaddrInet4{Addr: address.Addr().As4(), Port: int(address.Port())}))
	if err == nil {
		err = unix.Listen(fd, backlog)
	}
	if err != nil {
		return nil, errors.Join(err, unix.Close(fd))
	}
	return newPipe(fd)
}

// accept stays at most one connection ahead of the gateway.
func (p *port) accept() {
	for {
		var fd uintptr
		err := p.socket.raw.Read(func(socket uintptr) bool {
			errno := unix.ECONNABORTED
			for errno == unix.ECONNABORTED || errno == unix.EINTR {
				fd, _, errno = unix.RawSyscall6(unix.SYS_ACCEPT4, socket, 0, 0, unix.SOCK_CLOEXEC, 0, 0)
			}
			return errno == 0
		})
		if err != nil {
			return
		}
		conn, err := newPipe(int(fd))
		if err != nil {
			continue
		}
		select {
		case p.accepted <- conn:
		case <-p.closed:
			_ = conn.Close()
		}
	}
}

// forward joins the next connection to the stream, until the gateway closes that.
func (p *proxy) forward(stream *wire.Stream) error {
	p.mu.Lock()
	port := p.port
	p.mu.Unlock()
	if port == nil {
		return nil
	}
	var conn *pipe
	select {
	case conn = <-port.accepted:
	case <-port.closed:
		return nil
	case <-stream.Done():
		return nil
	}
	return tunnel(stream, conn)
}

// tunnel answers a call with a connection, and carries both directions until the gateway closes the stream.
func tunnel(stream *wire.Stream, conn *pipe) error {
	defer conn.Close()
	if err := stream.Send(wire.KindOK, nil); err != nil {
		return err
	}
	sent := make(chan struct{})
	go func() {
		defer close(sent)
		_ = copySmall(stream, conn) // a reset ends the data as a close does
		_ = stream.Send(wire.KindEnd, nil)
	}()
	go func() {
		<-stream.Done()
		_ = conn.SetWriteDeadline(time.Now().Add(lingerTimeout)) // for a program that never reads the rest
	}()
	input := &wire.Reader{Next: stream.Receive}
	if copySmall(conn, input) == nil {
		_ = conn.control(func(fd int) error { return unix.Shutdown(fd, unix.SHUT_WR) })
		<-stream.Done()
		return nil
	}
	// The program takes no more, but what it has said is still delivered.
	go func() { _ = copySmall(io.Discard, input) }()
	select {
	case <-sent:
	case <-stream.Done():
	}
	return nil
}
