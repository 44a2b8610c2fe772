package portforward

import (
	"cmp"
	"fmt"
	"net/netip"
	"strconv"
	"strings"
)

// Mapping pairs an address on this machine's loopback with a port in a sandbox.
type Mapping struct {
	// Local has the port 0 if the system is to choose a free one.
	Local  netip.AddrPort
	Remote int
}

// Parse reads [HOST:]LOCAL:REMOTE, or one port that is both. HOST is 127.0.0.1, the default, or [::1].
func Parse(text string) (Mapping, error) {
	host, local, remote := "", text, text
	if i := strings.LastIndexByte(text, ':'); i >= 0 {
		local, remote = text[:i], text[i+1:]
	}
	if i := strings.LastIndexByte(local, ':'); i >= 0 && !strings.HasSuffix(local, "]") {
		host, local = local[:i], local[i+1:]
		if host == "" || host == "::1" {
			return Mapping{}, fmt.Errorf("%q: write the address as 127.0.0.1 or [::1], or leave it out", text)
		}
	}
	port, err := strconv.ParseUint(remote, 10, 16)
	if err != nil || port == 0 {
		return Mapping{}, fmt.Errorf("%q: the sandbox's port must be a number from 1 to 65535; write LOCAL:REMOTE, such as 8080:3000", text)
	}
	address, err := LocalAddress(host, local)
	if err != nil {
		return Mapping{}, fmt.Errorf("%q: %w", text, err)
	}
	return Mapping{Local: address, Remote: int(port)}, nil
}

// LocalAddress reads the host and the port at which to listen. An empty host is 127.0.0.1.
func LocalAddress(host, port string) (netip.AddrPort, error) {
	var address netip.Addr
	switch cmp.Or(host, "127.0.0.1") {
	case "127.0.0.1":
		address = netip.AddrFrom4([4]byte{127, 0, 0, 1})
	case "::1", "[::1]":
		address = netip.IPv6Loopback()
	default:
		return netip.AddrPort{}, notLoopback(host)
	}
	number, err := strconv.ParseUint(port, 10, 16)
	if err != nil {
		return netip.AddrPort{}, fmt.Errorf("the local port %q must be a number up to 65535, or 0 for a free one", port)
	}
	return netip.AddrPortFrom(address, uint16(number)), nil
}

func notLoopback(host string) error {
	return fmt.Errorf("ports are forwarded only from 127.0.0.1 or [::1], not from %q: whoever can connect reaches the sandbox with your token", host)
}
