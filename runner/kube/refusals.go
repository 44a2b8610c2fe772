package kube

import (
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/sallyport-dev/sallyport/runner"
)

// networkPolicy is the one network that a Pod can have: an interface, closed by a NetworkPolicy.
const networkPolicy = "policy"

// rootCapabilities are those that root may have. The "baseline" standard allows them all.
func rootCapabilities() []string {
	return []string{"CHOWN", "DAC_OVERRIDE", "FOWNER", "FSETID", "KILL", "SETGID", "SETUID"}
}

// Refusals returns the reasons for which [Cluster.Start] would refuse the container on any cluster. They are safe to show to a caller.
func Refusals(c runner.Container) []string { return c.Refusals(requirements(c)...) }

// checkLaunch returns [runner.ErrUnenforced] for a launch that a Pod cannot run.
func checkLaunch(launch runner.Launch) error {
	return launch.Check(append(requirements(launch.Container),
		runner.Requirement{Met: launch.Image.Repository != "" && launch.Image.GuestSource().Repository != "", Reason: "the image is not named by its repository"},
		runner.Requirement{Met: launch.Disk == nil, Reason: "a Pod's disk cannot be kept"})...)
}

func requirements(c runner.Container) []runner.Requirement {
	uid, _, inRange := c.UserIDs()
	root, disk := inRange && uid == 0, c.Limits.DiskBytes > 0
	unenforced := alwaysUnenforced()
	if disk {
		unenforced = append(unenforced, runner.UnenforcedDisk)
	}
	if root && c.Isolation == runner.IsolationContainer {
		unenforced = append(unenforced, runner.UnenforcedUserNamespace)
	}
	return []runner.Requirement{
		{Met: containsAll(c.Unenforced, unenforced), Reason: "it was not admitted with these unenforced: " + strings.Join(unenforced, ", ")},
		runner.RequireUserNamespace(c, runner.UserNamespaceHost),
		{Met: c.Network == networkPolicy, Reason: "a Pod's network can only be closed by policy"},
		{Met: inRange, Reason: "the user is out of range"},
		// Root can write to the files that the node binds into /etc, and only a disk's gap covers that.
		{Met: !root || disk, Reason: "a Pod runs as root only with a disk, as in the workspace profile"},
		{Met: c.NoNewPrivileges && c.Seccomp == "default", Reason: "a Pod never gains privileges, and has the default seccomp filter"},
		{Met: slices.Contains(c.CapDrop, "ALL") && (len(c.CapAdd) == 0 || root && containsAll(rootCapabilities(), c.CapAdd)),
			Reason: "a Pod has no capabilities, apart from root's " + strings.Join(rootCapabilities(), ", ")},
		{Met: !slices.ContainsFunc(c.Mounts, func(m runner.Mount) bool { return !m.Anonymous() }), Reason: "a Pod gets no host path or cache"},
		{Met: len(validation.IsDNS1123Label(c.Hostname)) == 0, Reason: "a Pod's host name is one DNS label in lower case"},
	}
}

func containsAll(list, wanted []string) bool {
	return !slices.ContainsFunc(wanted, func(name string) bool { return !slices.Contains(list, name) })
}

func isRoot(c runner.Container) bool {
	uid, _, _ := c.UserIDs()
	return uid == 0
}

// explainPodSecurity says what to change if the namespace's Pod Security level refused root.
func (c *Cluster) explainPodSecurity(err error, container runner.Container) error {
	if !isRoot(container) || !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), `violates PodSecurity "restricted`) {
		return err
	}
	return runner.Unenforced(`the namespace %s has the Pod Security level "restricted", which forbids root; `+
		`set its label pod-security.kubernetes.io/enforce to "baseline", or set "root: false" in the profile`, c.options.Namespace)
}
