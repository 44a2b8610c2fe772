//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"os"
	"runtime"
	"syscall"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// secureKeepCaps is SECBIT_NO_SETUID_FIXUP: a thread keeps its capabilities when it changes its user.
const secureKeepCaps = 1 << 2

// userNamespace is made before the container, because its id-mapped mounts need it.
type userNamespace struct {
	*os.File
	uids, gids []specs.LinuxIDMapping
}

// root is the host's id for the container's root, as a user and as a group.
func (n userNamespace) root() int { return int(n.uids[0].HostID) }

// path is where a runtime can join the namespace. The dot is for runc, which takes
// any path that begins with /proc/PID for that process's own namespace, and reads the wrong mappings.
func (n userNamespace) path() string { return fmt.Sprintf("/proc/./%d/fd/%d", os.Getpid(), n.Fd()) }

// newUserNamespace makes a namespace that belongs to the container's root. The kernel charges a namespace's inotify instances,
// queued signals and the like to its owner too. If a runtime made it, one container could use up the quotas of the host's root.
func (c *children) newUserNamespace(uids, gids []specs.LinuxIDMapping) (userNamespace, error) {
	n := userNamespace{uids: uids, gids: gids}
	err := n.asRoot(func() (err error) {
		n.File, err = c.openNewUserNamespace(uids, gids)
		return err
	})
	if err != nil {
		return n, fmt.Errorf("making a user namespace: %w", err)
	}
	return n, nil
}

// asRoot runs a function on a thread that has the host's ids of the container's root, and the launcher's capabilities.
func (n userNamespace) asRoot(run func() error) error {
	const unchanged = ^uintptr(0)
	done := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends with its changed user
		err := unix.Prctl(unix.PR_SET_SECUREBITS, secureKeepCaps, 0, 0, 0)
		// The library's calls would change every thread.
		for _, call := range []uintptr{unix.SYS_SETRESGID, unix.SYS_SETRESUID} {
			if _, _, errno := unix.RawSyscall(call, unchanged, uintptr(n.root()), unchanged); errno != 0 {
				err = errno
			}
		}
		if err == nil {
			err = run()
		}
		done <- err
	}()
	return <-done
}

// openNewUserNamespace starts a process in a new namespace. It is traced, so it stops before its first instruction.
// Package syscall could write the mappings, but would then copy all of the launcher's page tables.
func (c *children) openNewUserNamespace(uids, gids []specs.LinuxIDMapping) (*os.File, error) {
	holder, err := c.start([]string{"/proc/self/exe", "version"}, &syscall.ProcAttr{Sys: &syscall.SysProcAttr{
		Cloneflags: unix.CLONE_NEWUSER | unix.CLONE_VM | unix.CLONE_VFORK, Ptrace: true,
	}})
	if errors.Is(err, unix.EACCES) {
		return nil, fmt.Errorf("%w; every user must be allowed to execute the sallyport program", err)
	} else if err != nil {
		return nil, err
	}
	defer c.kill(holder)
	for file, mappings := range map[string][]specs.LinuxIDMapping{"uid_map": uids, "gid_map": gids} {
		var text []byte
		for _, m := range mappings {
			text = fmt.Appendln(text, m.ContainerID, m.HostID, m.Size)
		}
		if err := os.WriteFile(fmt.Sprintf("/proc/%d/%s", holder.pid, file), text, 0); err != nil {
			return nil, err
		}
	}
	return os.Open(fmt.Sprintf("/proc/%d/ns/user", holder.pid))
}
