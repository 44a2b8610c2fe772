//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"net/netip"
	"os"
	"reflect"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// connectTimeout is for a server whose backlog is full. Two of them pass before the gateway gives up on the guest.
const connectTimeout = 10 * time.Second

// dial joins the stream to a program's port. The egress proxy's port is no program's.
func (p *proxy) dial(stream *wire.Stream, request *wire.Dial) error {
	port := int(request.Port)
	p.mu.Lock()
	isProxy := p.port != nil && port == int(netip.MustParseAddrPort(runner.ProxyAddress).Port())
	p.mu.Unlock()
	if isProxy {
		return wire.FailedNotListening
	}
	conn, err := p.connect(unix.AF_INET, &unix.SockaddrInet4{Addr: [4]byte{127, 0, 0, 1}, Port: port})
	if errors.Is(err, wire.FailedNotListening) {
		conn, err = p.connect(unix.AF_INET6, &unix.SockaddrInet6{Addr: netip.IPv6Loopback().As16(), Port: port})
	}
	if err != nil {
		return err
	}
	return tunnel(stream, conn)
}

// connect holds the lock except while it waits, so that the calls of many dials take one thread.
func (p *proxy) connect(family int, address unix.Sockaddr) (*pipe, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	fd, err := unix.Socket(family, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if errors.Is(err, unix.EAFNOSUPPORT) {
		return nil, wire.FailedNotListening
	} else if err != nil {
		return nil, err
	}
	_ = unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_NODELAY, 1) // it is only slower without
	conn, err := newPipe(fd)
	if err != nil {
		return nil, err
	}
	_ = conn.SetWriteDeadline(time.Now().Add(connectTimeout)) // it is open
	p.mu.Unlock()
	waited := conn.raw.Write(func(uintptr) bool {
		p.mu.Lock()
		defer p.mu.Unlock()
		err = unix.Connect(fd, address) // a repeated call says how the first one went
		return !errors.Is(err, unix.EINPROGRESS) && !errors.Is(err, unix.EALREADY) && !errors.Is(err, unix.EINTR)
	})
	p.mu.Lock()
	if waited == nil && (err == nil || errors.Is(err, unix.EISCONN)) && !connectedToItself(fd) {
		_ = conn.SetWriteDeadline(time.Time{})
		return conn, nil
	}
	_ = conn.Close()
	if errors.Is(waited, os.ErrDeadlineExceeded) {
		return nil, wire.FailedBusy
	}
	return nil, wire.FailedNotListening
}

// connectedToItself notices that the kernel chose, for the socket's own end, the very port on which nothing listens.
func connectedToItself(fd int) bool {
	ours, errOurs := unix.Getsockname(fd)
	theirs, errTheirs := unix.Getpeername(fd)
	return errOurs == nil && errTheirs == nil && reflect.DeepEqual(ours, theirs)
}
