package runner

import (
	"fmt"
	"path"
	"slices"
	"strings"
)

// MemoryLimits returns the cgroup's limits on memory, and on memory and swap together. The second is -1 for none.
func (c Container) MemoryLimits() (memory, withSwap int64) {
	memory = c.Limits.MemoryBytes + c.Overhead.MemoryBytes
	if c.Limits.SwapBytes < 0 {
		return memory, -1
	}
	return memory, memory + c.Limits.SwapBytes
}

// CPUs is the number of processors that the container's programs are told they have: its share, rounded up.
func (c Container) CPUs() int64 { return max((c.Limits.Millicores-1)/1000+1, 1) }

// TaskLimit is RLIMIT_NPROC in a tier that has a kernel of its own. The cgroup's limit counts the runtime's own threads there,
// and reaching it ends the sandbox. That kernel fails the fork instead, and counts no other container's processes.
func (c Container) TaskLimit() int64 { return c.Limits.PIDs + DefaultOverhead(IsolationContainer).PIDs }

// Covers reports whether one of the container's mounts or tmpfs folders is at a clean path, or above it.
func (c Container) Covers(name string) bool {
	covers := func(target string) bool { return strings.HasPrefix(name+"/", path.Clean(target)+"/") }
	return slices.ContainsFunc(c.Mounts, func(m Mount) bool { return !m.Anonymous() && covers(m.Target) }) ||
		slices.ContainsFunc(c.Tmpfs, func(t Tmpfs) bool { return covers(t.Target) })
}

// Options returns the options with which the tmpfs is mounted, in a container whose user is uid:gid.
func (t Tmpfs) Options(user string) string {
	flag := func(name string, on bool) string {
		if on {
			return name
		}
		return "no" + name
	}
	// Some runtimes keep the mode of the image's folder, so the user must own it.
	uid, gid, _ := strings.Cut(user, ":")
	return fmt.Sprintf("rw,%s,%s,%s,size=%d,mode=1777,uid=%s,gid=%s", flag("exec", t.Exec), flag("suid", t.SUID), flag("dev", t.Dev), t.SizeBytes, uid, gid)
}
