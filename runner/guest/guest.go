// Package guest has both ends of a sandbox's one connection: the
// supervisor that is PID 1 inside, and the gateway's client for it.
//
// The client trusts nothing that the guest sends. Every size, count and name is bounded and checked, and no text
// from the guest's frames is put in an error. The client enforces the limits on wall time and output. A guest
// that dies, breaks the protocol, or does not answer a call or a kill has its container destroyed.
package guest

import (
	"strconv"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
)

// Path is where the guest's binary is in a container.
const Path = runner.GuestDir + "/guest"

// Args returns a container's entrypoint, [Path] included. The guest exits at
// the deadline or when its stdin ends, and the container ends with it.
func Args(deadline time.Time) []string {
	return []string{Path, "--deadline", strconv.FormatInt(deadline.UnixMilli(), 10)}
}
