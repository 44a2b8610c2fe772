package docker

import (
	"fmt"
	"strings"

	"github.com/sallyport-dev/sallyport/runner"
)

// checkLaunch returns [runner.ErrUnenforced] for a launch that no engine may be given.
func checkLaunch(launch runner.Launch) error {
	// The engine also knows the host's network by its ID, or by any prefix of that.
	network := launch.Container.Network
	return launch.Check(runner.Requirement{Met: network == "none" || network == "bridge", Reason: fmt.Sprintf("the network %q is neither none nor bridge", network)})
}

// checkWarnings treats a warning as a setting that the engine dropped, unless it
// is known not to be one.
func checkWarnings(warnings []string) error {
	for _, warning := range warnings {
		if !strings.HasPrefix(warning, "IPv4 forwarding is disabled") {
			return runner.Unenforced("the engine warned: %s", warning)
		}
	}
	return nil
}
