package podguest

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// dialTimeout lets a lost first packet be sent again.
const dialTimeout = 2 * time.Second

// ErrBlocked is the error of a [Dial] that connected to no address.
var ErrBlocked = errors.New("no address took a connection")

func listen(port string) error {
	listener, err := net.Listen("tcp", ":"+port)
	if err != nil {
		return err
	}
	fmt.Println(cgroupNamespace())
	for {
		conn, err := listener.Accept()
		if err != nil {
			return err
		}
		_ = conn.Close()
	}
}

func cgroupNamespace() string {
	groups, err := os.ReadFile("/proc/self/cgroup")
	if err != nil || slices.ContainsFunc(strings.Fields(string(groups)), func(line string) bool { return !strings.HasSuffix(line, ":/") }) {
		return NodeCgroups
	}
	return OwnCgroups
}

func dial(addresses []string) error {
	for _, address := range addresses {
		conn, err := net.DialTimeout("tcp", address, dialTimeout)
		if err == nil {
			return conn.Close()
		}
		if !blockedByFirewall(err) {
			return err
		}
	}
	return ErrBlocked
}

// blockedByFirewall distinguishes the errors that a firewall causes from a failure of the probe itself, which proves nothing.
func blockedByFirewall(err error) bool {
	if failed, ok := errors.AsType[net.Error](err); ok && failed.Timeout() {
		return true
	}
	errno, _ := errors.AsType[unix.Errno](err)
	return slices.Contains([]unix.Errno{unix.ECONNREFUSED, unix.EHOSTUNREACH, unix.ENETUNREACH, unix.EPERM, unix.EACCES}, errno)
}
