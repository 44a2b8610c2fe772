package launcher

import (
	"fmt"
	"path"
	"regexp"
	"slices"
	"strings"

	"github.com/moby/sys/capability"

	"github.com/sallyport-dev/sallyport/runner"
)

// The sizes of disk that a launcher makes. The smallest has room for a journal, and the largest is ext4's largest file.
const (
	minDiskBytes = 16 << 20
	maxDiskBytes = 15 << 40
)

// crun 1.28 opens a mount's source outside the container's user namespace, and the kernel then does not lock its flags.
const sysAdminReason = "a container with SYS_ADMIN could make a read-only mount writable, " +
	"so it must run the sandbox image with a read-only root and mount no host path"

// A host name becomes a line of a file.
var hostName = regexp.MustCompile(`^[[:graph:]]{0,64}$`)

// Requirements returns what every launcher asks of a container, beyond [runner.Container.Refusals].
func Requirements(c runner.Container) []runner.Requirement {
	_, _, numeric := c.UserIDs()
	unknown := slices.DeleteFunc(slices.Concat(c.CapAdd, c.CapDrop), func(name string) bool {
		return name == "ALL" || slices.ContainsFunc(capability.ListKnown(), func(one capability.Cap) bool { return strings.ToUpper(one.String()) == name })
	})
	disk, inVM := c.Limits.DiskBytes, c.Isolation == runner.IsolationMicroVM
	own := []runner.Requirement{
		{Met: c.Isolation == runner.IsolationContainer || c.Isolation == runner.IsolationGVisor || inVM,
			Reason: fmt.Sprintf("the oci back end has no isolation tier %q", c.Isolation)},
		{Met: inVM == (c.VM != nil), Reason: `the tier "microvm" needs a kernel, from "sallyport init --kernel", and no other tier has one`},
		{Met: !inVM || !slices.ContainsFunc(c.Mounts, func(m runner.Mount) bool { return !m.Anonymous() }),
			Reason: "a virtual machine shares no folder with the host, so it can have no host mount and no cache"},
		{Met: c.Network == "none", Reason: fmt.Sprintf("the network %q is not none; the oci back end reaches other hosts only through egress", c.Network)},
		{Met: c.Namespaces.User == runner.UserNamespacePrivate, Reason: "a container always has a user namespace of its own"},
		{Met: numeric, Reason: fmt.Sprintf("the user %q is not two ids below 2^31", c.User)},
		{Met: hostName.MatchString(c.Hostname), Reason: fmt.Sprintf("the host name %q is not up to 64 visible ASCII characters", c.Hostname)},
		{Met: len(unknown) == 0, Reason: fmt.Sprintf("the kernel has no capabilities %q", unknown)},
		{Met: !addsSysAdmin(c) || len(c.Mounts) == 0 && c.ReadOnly, Reason: sysAdminReason},
		{Met: disk <= 0 || disk >= minDiskBytes && disk <= maxDiskBytes, Reason: "a disk must have between 16 MiB and 15 TiB"},
	}
	if c.VM != nil {
		own = append(own, runner.Requirement{Met: c.Overhead == c.InVM(*c.VM).Overhead, Reason: "the overhead is not that of the virtual machine"})
	}
	for _, m := range c.Mounts {
		own = append(own, targetRequirement(m.Target))
	}
	for _, t := range c.Tmpfs {
		own = append(own, targetRequirement(t.Target))
	}
	return own
}

func addsSysAdmin(c runner.Container) bool {
	if slices.Contains(c.CapAdd, "ALL") {
		return !slices.Contains(c.CapDrop, "SYS_ADMIN")
	}
	return slices.Contains(c.CapAdd, "SYS_ADMIN")
}

// within reports whether a clean path is dir or below it.
func within(name, dir string) bool {
	return strings.HasPrefix(name+"/", strings.TrimSuffix(dir, "/")+"/")
}

// targetRequirement keeps mounts off the folders through which a runtime sets up and confines the container.
func targetRequirement(target string) runner.Requirement {
	target = path.Clean(target)
	reserved := within(target, "/proc") || within(target, "/sys") || within(target, "/dev") && !within(target, "/dev/shm")
	return runner.Requirement{Met: !reserved && !strings.Contains(target, "\x00"), Reason: fmt.Sprintf("nothing may be mounted at %q", target)}
}
