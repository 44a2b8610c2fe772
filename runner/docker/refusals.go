package docker

import (
	"fmt"
	"slices"

	"github.com/sallyport-dev/sallyport/runner"
)

// Refusals returns the reasons for which [Engine.Start] would refuse the container on any engine. They are safe to show to a caller.
func Refusals(c runner.Container) []string { return c.Refusals(requirements(c)...) }

// checkLaunch returns [runner.ErrUnenforced] for a launch that no engine may be given.
func checkLaunch(launch runner.Launch) error {
	return launch.Check(append(requirements(launch.Container), runner.Requirement{
		Met:    launch.Disk == nil || slices.Contains(keptTiers(), launch.Container.Isolation),
		Reason: fmt.Sprintf("a disk cannot be kept in the isolation tier %q", launch.Container.Isolation),
	})...)
}

func requirements(c runner.Container) []runner.Requirement {
	rootOnDisk := isRoot(c) && c.Limits.DiskBytes > 0
	hostsRoot := c.Namespaces.User == runner.UserNamespaceHost && c.Isolation == runner.IsolationContainer
	return []runner.Requirement{
		// The engine also knows the host's network by its ID, or by any prefix of that.
		{Met: c.Network == "none" || c.Network == "bridge", Reason: fmt.Sprintf("the network %q is neither none nor bridge", c.Network)},
		{Met: !rootOnDisk || !hostsRoot || slices.Contains(c.Unenforced, runner.UnenforcedUserNamespace),
			Reason: "root would be the host's root, and it was not admitted with this unenforced: " + runner.UnenforcedUserNamespace},
		{Met: c.Limits.DiskBytes <= 0 || slices.Contains(c.Unenforced, runner.UnenforcedDisk),
			Reason: "the engine cannot limit a disk, and it was not admitted with this unenforced: " + runner.UnenforcedDisk},
	}
}

// keptTiers lacks gVisor, which holds a container's writes in a file of its own and drops that when it stops.
func keptTiers() []string { return []string{runner.IsolationContainer} }

func isRoot(c runner.Container) bool {
	uid, _, ok := c.UserIDs()
	return ok && uid == 0
}
