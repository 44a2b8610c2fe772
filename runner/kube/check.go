package kube

import (
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sallyport-dev/sallyport/runner"
)

// networkPolicy is the one network that a Pod can have: an interface, closed by a NetworkPolicy.
const networkPolicy = "policy"

// checkLaunch returns [runner.ErrUnenforced] for a launch that a restricted Pod cannot run.
func checkLaunch(launch runner.Launch) error {
	c := launch.Container
	uid, _, inRange := c.UserIDs()
	return launch.Check([]runner.Requirement{
		{Met: launch.Image.Repository != "" && launch.Image.GuestSource().Repository != "", Reason: "the image is not named by its repository"},
		{Met: !slices.ContainsFunc(alwaysUnenforced(), func(name string) bool { return !slices.Contains(c.Unenforced, name) }),
			Reason: "it was not admitted with these unenforced: " + strings.Join(alwaysUnenforced(), ", ")},
		{Met: c.Network == networkPolicy, Reason: "a Pod's network can only be closed by policy"},
		{Met: inRange && uid != 0, Reason: "the user is out of range, or is root"},
		{Met: c.NoNewPrivileges && c.Seccomp == "default", Reason: "a Pod never gains privileges, and has the default seccomp filter"},
		{Met: len(c.CapAdd) == 0 && slices.Contains(c.CapDrop, "ALL"), Reason: "a Pod has no capabilities"},
		{Met: len(c.Mounts) == 0, Reason: "a Pod gets no host path or cache"},
		{Met: len(validation.IsDNS1123Label(c.Hostname)) == 0, Reason: "a Pod's host name is one DNS label in lower case"},
	}...)
}
