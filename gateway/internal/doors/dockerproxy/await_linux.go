package dockerproxy

import (
	"net"
	"time"

	"golang.org/x/sys/unix"
)

// awaitRead waits, for a few seconds at most, until the peer has read all that was written.
func awaitRead(conn net.Conn) {
	for pause := 50 * time.Microsecond; pause < 100*time.Millisecond; pause += pause / 16 {
		unread, ok := unreadBytes(conn)
		if !ok {
			time.Sleep(headerPause)
		}
		if unread == 0 {
			return
		}
		time.Sleep(pause)
	}
}

// unreadBytes is known only for a Unix socket, where the sender is charged until the peer reads.
func unreadBytes(conn net.Conn) (unread int, ok bool) {
	socket, ok := conn.(*net.UnixConn)
	if !ok {
		return 0, false
	}
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, false
	}
	var askErr error
	err = raw.Control(func(fd uintptr) { unread, askErr = unix.IoctlGetInt(int(fd), unix.SIOCOUTQ) })
	return unread, err == nil && askErr == nil
}
