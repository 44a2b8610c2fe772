package runner

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// GuestDir is the folder of a container that holds the guest.
const GuestDir = "/.sallyport"

// Launch is the request to start one container.
type Launch struct {
	// Decision is the id of the record that admitted this start.
	Decision  string
	Image     Image
	Container Container
	// Deadline is when the container ends by itself and a sweeper may remove it.
	Deadline time.Time
	// Disk is the kept disk to use. Without one, the container's disk, if it has any, is removed with it.
	Disk *Disk
}

// Image identifies a verified image by its digests.
type Image struct {
	Repository string
	// Manifest and Config are digests. One of them is the engine's ID for the image.
	Manifest string
	Config   string
	// Open returns the image as a tar that is both an OCI layout and a Docker
	// archive. A back end calls it only when the engine lacks the image.
	Open func(ctx context.Context) (io.ReadCloser, error)
	// GuestFrom is the image from which the guest is mounted; nil when this one holds it.
	GuestFrom *Image
}

var (
	isNumericUser = matcher(`^[0-9]{1,10}:[0-9]{1,10}$`)
	isDigest      = matcher(`^sha256:[0-9a-f]{64}$`)
)

// matcher compiles a pattern at its first use. The guest needs none, and would compile them all at each start.
func matcher(pattern string) func(string) bool {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(text string) bool { return compiled().MatchString(text) }
}

// GuestSource returns the image that holds the guest.
func (i Image) GuestSource() Image { return *cmp.Or(i.GuestFrom, &i) }

// Pinned reports whether the image and the source of its guest are both named by their digests.
func (i Image) Pinned() bool {
	digests := []string{i.Manifest, i.Config, i.GuestSource().Manifest, i.GuestSource().Config}
	return !slices.ContainsFunc(digests, func(digest string) bool { return !isDigest(digest) })
}

// Requirement is a condition that a launch must meet, and the reason to give if it does not.
type Requirement struct {
	Met    bool
	Reason string
}

// Unmet returns the reasons of the requirements that are not met.
func Unmet(requirements []Requirement) (reasons []string) {
	for _, requirement := range requirements {
		if !requirement.Met {
			reasons = append(reasons, requirement.Reason)
		}
	}
	return reasons
}

// Check is the last check before any back end starts a container. It returns [ErrUnenforced] for a launch that
// policy can never allow, which points to a fault in the gate, or that fails one of the back end's own requirements.
// Each back end also checks [RequireUserNamespace].
func (l Launch) Check(own ...Requirement) error {
	c, disk := l.Container, l.Disk
	common := []Requirement{
		{l.Image.Pinned(), "the image is not named by its digests"},
		{!l.Deadline.IsZero(), "the container has no deadline"},
		{len(c.Refused) == 0, "the container was marked as refused: " + strings.Join(c.Refused, "; ")},
		{c.Limits.DiskBytes <= 0 || l.Image.GuestFrom != nil, "a container with a disk could replace a guest that is not mounted"},
		{disk == nil || c.Limits.DiskBytes > 0, "the kept disk has no size"},
		{disk == nil || ValidDiskID(disk.ID) && (disk.From == "" || ValidDiskID(disk.From)), "a disk's id is not 1 to 64 lower-case letters and digits"},
	}
	if reasons := c.Refusals(append(common, own...)...); len(reasons) > 0 {
		return Unenforced("%s", strings.Join(reasons, "; "))
	}
	return nil
}

// Refusals returns the reasons for which no back end starts the container, and those of a back end's own
// requirements that are not met. It is the part of [Launch.Check] that can be known before the decision.
func (c Container) Refusals(own ...Requirement) []string {
	const largest = 1 << 50 // sums and changes of unit stay within an int64
	limits, overhead := c.Limits, c.Overhead
	private := Namespaces{PID: "private", IPC: c.Namespaces.IPC, UTS: "private", User: c.Namespaces.User, Cgroup: "private"}
	common := []Requirement{
		{!c.Privileged, "a container is never privileged"},
		{c.Namespaces == private && (private.IPC == "private" || private.IPC == "none"), "a container never shares a namespace"},
		{userNamespaceStrength(c.Namespaces.User) >= 0, fmt.Sprintf("the user namespace %q is not supported", c.Namespaces.User)},
		// A name would be looked up in the image.
		{isNumericUser(c.User), fmt.Sprintf("the user %q is not uid:gid", c.User)},
		{c.Seccomp == "default" || c.Seccomp == "unconfined", fmt.Sprintf("the seccomp filter %q is not supported", c.Seccomp)},
		{len(c.Devices) == 0, "devices are not supported"},
		{len(c.Unsupported) == 0, fmt.Sprintf("the options %q are not supported", c.Unsupported)},
		// Engines read zero and below as "unlimited".
		{min(limits.MemoryBytes, limits.Millicores, limits.PIDs) > 0 && min(overhead.MemoryBytes, overhead.PIDs) >= 0, "a limit is missing"},
		{max(limits.MemoryBytes, limits.SwapBytes, limits.PIDs, overhead.MemoryBytes, overhead.PIDs) <= largest && limits.Millicores <= largest/1_000_000,
			"a limit is out of range"},
		{limits.DiskBytes >= 0 && limits.DiskBytes <= largest, "the size of the disk is out of range"},
		{c.ShmBytes >= 0 && c.ShmBytes <= largest, "the size of /dev/shm is out of range"},
		{limits.DiskBytes <= 0 || !c.ReadOnly, "a container with a read-only root has no use for a disk"},
	}
	return append(mountProblems(c), Unmet(append(common, own...))...)
}

func mountProblems(c Container) (reasons []string) {
	var targets []string
	for _, m := range c.Mounts {
		if m.Anonymous() && c.Limits.DiskBytes > 0 {
			continue // nothing is mounted for it
		}
		targets = append(targets, m.Target)
		switch {
		case m.Anonymous():
			reasons = append(reasons, fmt.Sprintf("the volume at %q needs a container with a disk", m.Target))
		case m.Type != "bind" || !path.IsAbs(m.Source) || (m.Kind != "folder" && m.Kind != "file"):
			reasons = append(reasons, fmt.Sprintf("the mount at %q is not a bind of a file or folder", m.Target))
		}
	}
	for _, t := range c.Tmpfs {
		targets = append(targets, t.Target)
		if t.SizeBytes <= 0 {
			reasons = append(reasons, fmt.Sprintf("the tmpfs at %q has no size", t.Target))
		}
	}
	seen := map[string]bool{}
	for _, target := range targets {
		target = path.Clean(target)
		switch {
		case !path.IsAbs(target):
			reasons = append(reasons, fmt.Sprintf("the target %q is not an absolute path", target))
		case target == "/" || strings.HasPrefix(target+"/", GuestDir+"/"):
			reasons = append(reasons, fmt.Sprintf("a mount at %q would hide the guest", target))
		case seen[target]:
			reasons = append(reasons, fmt.Sprintf("there are two mounts at %q", target))
		}
		seen[target] = true
	}
	return reasons
}

// UserIDs splits [Container.User] into its numbers. ok is false unless both are there and fit in 31 bits.
func (c Container) UserIDs() (uid, gid int64, ok bool) {
	user, group, _ := strings.Cut(c.User, ":")
	u, errUser := strconv.ParseUint(user, 10, 31)
	g, errGroup := strconv.ParseUint(group, 10, 31)
	return int64(u), int64(g), errUser == nil && errGroup == nil
}
