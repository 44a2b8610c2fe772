// Package guest holds both ends of a sandbox's one connection: the supervisor
// that is PID 1 inside, and the gateway's client for it.
//
// The client trusts nothing that the guest sends. Every size, count and name is
// bounded and checked, and none of the guest's text is put in an error. Wall time
// and output are held by the client. A guest that dies, breaks the protocol,
// or leaves a call or a kill unanswered has its container destroyed.
package guest

import (
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/podguest"
)

// Path is where the guest's binary lies in a container.
const Path = runner.GuestDir + "/guest"

// Args returns a container's entrypoint, [Path] included. The guest exits at
// the deadline or when its stdin ends, and the container ends with it.
func Args(deadline time.Time) []string {
	return []string{Path, "--deadline", strconv.FormatInt(deadline.UnixMilli(), 10)}
}

// Main runs the supervisor and returns its exit code. Its arguments are those
// of [Args], without the first.
func Main(args []string) int {
	const usage = "usage: sallyport-guest --deadline UNIX_MILLISECONDS\n" +
		"It is the first process of a sandbox, and is started by \"sallyport serve\"."
	if len(args) > 0 && args[0] == podguest.Flag {
		return podguest.Main(args[1:], supervise)
	}
	if len(args) != 2 || args[0] != "--deadline" {
		fmt.Fprintln(os.Stderr, usage)
		return 2
	}
	deadline, err := strconv.ParseInt(args[1], 10, 64)
	if err != nil {
		fmt.Fprintln(os.Stderr, usage)
		return 2
	}
	if err := supervise(time.UnixMilli(deadline)); err != nil {
		fmt.Fprintln(os.Stderr, "sallyport-guest:", err)
		return 1
	}
	return 0
}
