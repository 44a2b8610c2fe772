package runner

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Errors that callers distinguish with [errors.Is]. Their own text is safe to show to an agent. The text that wraps
// them may quote the engine, and is not. File calls also return [fs.ErrNotExist] and [fs.ErrPermission].
var (
	ErrUnavailable  = errors.New("the container engine cannot be reached")
	ErrUnenforced   = errors.New("the container engine cannot enforce the configuration that was admitted")
	ErrDead         = errors.New("the sandbox has ended")
	ErrNoSpace      = errors.New("the sandbox's folder is full")
	ErrFileType     = errors.New("the path is not the right kind of file")
	ErrTooManyExecs = errors.New("the sandbox is running as many programs as it can")
	ErrNotListening = errors.New("nothing in the sandbox listens on that port")
	ErrNoUser       = errors.New("the sandbox has no such user or group")
	ErrNoDisk       = errors.New("the back end has no such disk")
	// ErrChangesCut ends a list of changes that has met a limit. What came before it is right.
	ErrChangesCut = errors.New("the list of changes is not whole")
)

// ErrCanaryLeak is the result of a canary whose connection got through.
var ErrCanaryLeak = errors.New("the deny-all NetworkPolicy is not enforced; use a network plugin that enforces it")

// Unenforced returns [ErrUnenforced] with its reason.
func Unenforced(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrUnenforced, fmt.Sprintf(format, args...))
}

// Backend is where sandboxes run. The gateway uses a back end only
// through this interface. Its methods are safe for concurrent use.
type Backend interface {
	// Facts describes the back end. With an error it may still return what was last known.
	Facts(ctx context.Context) (Facts, error)
	// Ping reports whether the back end answers.
	Ping(ctx context.Context) error
	// Diagnose examines the back end for an operator, once any first canaries have finished.
	// The facts are empty unless it can start sandboxes.
	Diagnose(ctx context.Context, defaultTier string) (Facts, []Diagnosis)
	// Watch runs the back end's canaries, if it has any, until ctx ends. It calls admit before each.
	Watch(ctx context.Context, admit AdmitCanary)

	// Provide fetches an image ahead of its first start, if the back end keeps images.
	Provide(ctx context.Context, image Image) error
	// Start refuses a launch that fails [Launch.Check], and returns once the guest answers.
	// On an error nothing is left running. The sandbox outlives ctx.
	Start(ctx context.Context, launch Launch) (Sandbox, error)

	Disks

	// Sweep removes the containers that are past their deadline, and returns their names.
	Sweep(ctx context.Context, now time.Time) (removed []string, err error)
	// RemoveOthers removes what this gateway's earlier processes left. The caller must know that those have ended.
	RemoveOthers(ctx context.Context) (removed []string, err error)
	// ImagesInUse returns the manifest or config digests of the kept images that containers use.
	ImagesInUse(ctx context.Context) (map[string]bool, error)
	// Prune removes the kept images that are not in use, unless keep wants their digest.
	Prune(ctx context.Context, keep func(digest string) bool) (removed []string, err error)
	// Close releases connections. It ends no sandbox.
	Close() error
}

// Facts describes a back end.
type Facts struct {
	// Remote says that sandboxes run on other machines. Those pull images from a
	// registry themselves, and take no sandbox until they have passed a canary.
	Remote bool
	// Tiers are the isolation tiers on offer, weakest first, and Overheads has what each needs for itself.
	Tiers     []string
	Overheads map[string]Overhead
	// VM is what the microvm tier boots, if the back end chooses that itself. [Container.InVM] then gives the overhead.
	VM *VM
	// UserNamespace is what every container gets: [UserNamespacePrivate], [UserNamespaceShared] or [UserNamespaceHost].
	UserNamespace string
	// Arch is spelled as in an image's platform, such as "amd64".
	Arch        string
	MemoryBytes int64
	// DiskLimit says how the size of a disk is held: [DiskOwn], [DiskQuota], or "" for not at all.
	DiskLimit string
	// KeptDisks are the tiers in which a launch may have a [Launch.Disk].
	KeptDisks []string
	// DiskBytes is the room for this gateway's disks: what is free, and what they use. It is 0 if that is not known.
	DiskBytes int64
	// NoZstd says that it cannot unpack layers that are compressed with zstd.
	NoZstd bool
	// Kernel has the kernel release of each machine that runs sandboxes.
	Kernel string
	// Sockets are the paths at which the back end is known to listen, as given and with symbolic links resolved.
	Sockets []string
	// PlainAddress is the network address at which it listens without TLS, if it does.
	PlainAddress string
	// DataDir is where it keeps images, on its own machine.
	DataDir string
	// Unenforced names the restrictions that it cannot enforce, for policy to accept or not.
	Unenforced []string
	// Lacks lists the missing requirements that keep any sandbox from starting.
	Lacks []string
	// Testing says that a node's first canary is still running, so Lacks may yet become empty.
	Testing bool
}

// Diagnosis is the result of one check of a back end. It passed unless it has a Fix.
type Diagnosis struct {
	Check, Detail, Fix string
	// Warning says that the gateway works without the fix.
	Warning bool
}

// AdmitCanary records that a tier is about to be tested on a node.
type AdmitCanary func(ctx context.Context, node, tier string) (Canary, error)

// Canary permits one test of a node's network isolation.
type Canary struct {
	// Decision is the id of the record that was made ahead of it.
	Decision string
	// Image is the verified sandbox image.
	Image Image
	// End records the result, which is nil for a pass. A pass counts only if End succeeds.
	End func(result error) error
	// Counted, if not nil, is called once [Backend.Facts] reflects the result.
	Counted func()
}

// DefaultOverhead returns what a tier needs beyond the program's own limits, under runc or runsc.
//
// The guest makes exactly as many threads as a plain container's overhead has
// process ids. gVisor takes about 30 host tasks, and two for each process inside;
// its figure leaves room for a limit of 512, since reaching the host's limit ends the sandbox.
func DefaultOverhead(tier string) Overhead {
	if tier == IsolationContainer {
		return Overhead{MemoryBytes: 8 << 20, PIDs: 12}
	}
	return Overhead{MemoryBytes: 64 << 20, PIDs: 640}
}

// FactsForTiers returns the facts of a back end that offers the tiers that has accepts, at their default overheads.
func FactsForTiers(has func(tier string) bool) Facts {
	facts := Facts{Tiers: []string{}, Overheads: map[string]Overhead{}}
	for _, tier := range []string{IsolationContainer, IsolationGVisor, IsolationMicroVM} {
		if has(tier) {
			facts.Tiers, facts.Overheads[tier] = append(facts.Tiers, tier), DefaultOverhead(tier)
		}
	}
	return facts
}

// FormatDeadline returns a deadline in the form that a back end stores with a container.
func FormatDeadline(deadline time.Time) string { return deadline.UTC().Format(time.RFC3339Nano) }

// PastDeadline reports whether a deadline from [FormatDeadline] is before now. A malformed one counts as past.
func PastDeadline(stored string, now time.Time) bool {
	deadline, err := time.Parse(time.RFC3339Nano, stored)
	return err != nil || deadline.Before(now)
}

// RemoveEach calls remove for every item, even after a failure, and returns the names of those that were removed.
// remove returns an empty name for an item that it keeps.
func RemoveEach[T any](items []T, remove func(T) (name string, err error)) (removed []string, err error) {
	for _, item := range items {
		name, failure := remove(item)
		if err = errors.Join(err, failure); failure == nil && name != "" {
			removed = append(removed, name)
		}
	}
	return removed, err
}
