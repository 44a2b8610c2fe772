//go:build amd64 || arm64

package guest

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"time"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/supervisor"
	"github.com/sallyport-dev/sallyport/runner/internal/podguest"
)

const usage = `usage: sallyport-guest --deadline UNIX_MILLISECONDS
It is the first process of a sandbox, and is started by "sallyport serve".`

// Main runs the supervisor and returns its exit code. Its arguments are those of [Args], without the first.
func Main(args []string) int {
	if len(args) > 0 && args[0] == podguest.Flag {
		return exitCode(podguest.Run(args[1:], supervisor.Serve))
	}
	if len(args) == 2 && args[0] == "--deadline" {
		if deadline, err := strconv.ParseInt(args[1], 10, 64); err == nil {
			return exitCode(supervisor.Serve(time.UnixMilli(deadline)))
		}
	}
	fmt.Fprintln(os.Stderr, usage)
	return 2
}

func exitCode(err error) int {
	switch {
	case err == nil:
		return 0
	case errors.Is(err, podguest.ErrBlocked):
		return podguest.ExitBlocked
	}
	fmt.Fprintln(os.Stderr, "sallyport-guest:", err)
	return 1
}
