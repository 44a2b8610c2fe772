//go:build !linux

package dockerproxy

import (
	"net"
	"time"
)

// awaitRead gives the peer time to read what was written.
func awaitRead(net.Conn) { time.Sleep(headerPause) }
