//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/moby/sys/user"
	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// idAllocator gives each container a range of host ids that no other live container and no user of the host has.
// A range is held by a lock on one byte of a file that all launchers share, so the kernel frees it after a crash.
type idAllocator struct {
	ids IDs
	// lockFile is shared by all launchers, and etcDir holds the host's lists of users.
	lockFile, etcDir string

	mu   sync.Mutex
	next uint32
}

func newIDAllocator(ids IDs, lockFile, etcDir string) *idAllocator {
	return &idAllocator{ids: ids, lockFile: lockFile, etcDir: etcDir, next: rand.Uint32()}
}

// idRange is held until it is closed.
type idRange struct {
	*os.File
	first uint32
}

// acquire goes round the ranges, so that one is used again as late as possible.
func (a *idAllocator) acquire() (idRange, error) {
	taken, err := hostIDs(a.etcDir)
	if err != nil {
		return idRange{}, fmt.Errorf("reading the host's users: %w", err)
	}
	file, err := os.OpenFile(a.lockFile, os.O_CREATE|os.O_RDWR, 0o600)
	if err != nil {
		return idRange{}, err
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	ranges := a.ids.Count / rangeSize
	for range ranges {
		a.next = (a.next + 1) % ranges
		first := int64(a.ids.First + a.next*rangeSize)
		if slices.ContainsFunc(taken, func(t user.SubID) bool { return t.SubID < first+rangeSize && first < t.SubID+t.Count }) {
			continue
		}
		if unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK, Start: first / rangeSize, Len: 1}) == nil {
			return idRange{file, uint32(first)}, nil
		}
	}
	_ = file.Close()
	return idRange{}, fmt.Errorf("all %d ranges of ids in %s belong to containers or to the host's users; give the launcher others with --ids", ranges, &a.ids)
}

// hostIDs lists the ids of the host's users and groups, and those set aside for their own containers.
func hostIDs(etcDir string) ([]user.SubID, error) {
	users, errUsers := user.ParsePasswdFile(filepath.Join(etcDir, "passwd"))
	groups, errGroups := user.ParseGroupFile(filepath.Join(etcDir, "group"))
	subUsers, errSubUsers := user.ParseSubIDFile(filepath.Join(etcDir, "subuid"))
	subGroups, errSubGroups := user.ParseSubIDFile(filepath.Join(etcDir, "subgid"))
	taken := slices.Concat(subUsers, subGroups)
	for _, u := range users {
		taken = append(taken, user.SubID{SubID: int64(u.Uid), Count: 1}, user.SubID{SubID: int64(u.Gid), Count: 1})
	}
	for _, g := range groups {
		taken = append(taken, user.SubID{SubID: int64(g.Gid), Count: 1})
	}
	failures := []error{errUsers, errGroups, errSubUsers, errSubGroups}
	return taken, errors.Join(slices.DeleteFunc(failures, func(err error) bool { return errors.Is(err, fs.ErrNotExist) })...)
}

// mappings maps a container's ids to the range. If the container's own id is beyond the range's size, it takes the last place.
func mappings(first uint32, own int64) []specs.LinuxIDMapping {
	if own < rangeSize {
		return []specs.LinuxIDMapping{{HostID: first, Size: rangeSize}}
	}
	return []specs.LinuxIDMapping{{HostID: first, Size: rangeSize - 1}, {ContainerID: uint32(own), HostID: first + rangeSize - 1, Size: 1}}
}

// hostID returns the host's id for one of a container's, or its root's for one that is not mapped.
func hostID(mappings []specs.LinuxIDMapping, id uint32) int {
	for _, m := range mappings {
		if id >= m.ContainerID && id-m.ContainerID < m.Size {
			return int(m.HostID + id - m.ContainerID)
		}
	}
	return int(mappings[0].HostID)
}
