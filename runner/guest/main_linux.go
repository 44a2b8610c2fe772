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
	"github.com/sallyport-dev/sallyport/runner/internal/vminit"
)

const usage = `usage: sallyport-guest --deadline UNIX_MILLISECONDS
It is the first process of a sandbox, and is started by "sallyport serve".`

// Main runs the supervisor and returns its exit code. Its arguments are those of [Args], without the first.
func Main(args []string) int {
	if len(args) > 0 && args[0] == podguest.Flag {
		return exitCode(podguest.Run(args[1:], supervisor.Serve))
	}
	if len(args) == 1 && args[0] == vminit.Flag {
		return exitCode(vminit.Run())
	}
	if len(args) == 1 && args[0] == vminit.ContainerFlag {
		return exitCode(vminit.RunChild())
	}
	serve := supervisor.Serve
	if len(args) == 3 && args[2] == vminit.FlushFlag {
		args, serve = args[:2], supervisor.ServeAndFlush
	}
	if len(args) == 2 && args[0] == "--deadline" {
		if deadline, err := strconv.ParseInt(args[1], 10, 64); err == nil {
			return exitCode(serve(time.UnixMilli(deadline)))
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
