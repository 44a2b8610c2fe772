package vminit

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"runtime"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"
)

// RunChild is the container's first process, until it has made its mounts, given up its privileges and become the supervisor.
func RunChild() error {
	setup := os.NewFile(setupFD, "setup")
	var config childConfig
	if err := json.NewDecoder(setup).Decode(&config); err != nil || os.Getpid() != 1 {
		return errors.New("it must be started by the first process of a virtual machine")
	}
	unix.CloseOnExec(setupFD)
	runtime.LockOSThread() // the privileges that it gives up are this thread's
	err := enterRoot(config)
	if err == nil {
		err = dropPrivileges(config.Process)
	}
	if err == nil {
		err = os.NewSyscallError("exec", unix.Exec("/proc/self/exe", config.Process.Args, config.Process.Env))
	}
	fmt.Fprint(setup, err)
	return err
}

// enterRoot changes the root first, so that no link in it leads anywhere else.
func enterRoot(c childConfig) error {
	if err := errors.Join(unix.Chdir(rootDir), unix.Mount(".", "/", "", unix.MS_MOVE, ""), unix.Chroot(".")); err != nil {
		return fmt.Errorf("changing the root: %w", err)
	}
	// Only now are these safe to follow, and /proc is not there yet to lead out.
	for name, content := range c.Files {
		if err := errors.Join(os.MkdirAll(path.Dir(name), 0o755), os.WriteFile(name, content, 0o644)); err != nil {
			return err
		}
	}
	for _, m := range c.Process.Mounts {
		flags, options := parseOptions(m.Options)
		if m.Type == "cgroup" {
			m.Type = "cgroup2"
		}
		if err := mount(m.Type, m.Target, m.Type, flags, options); err != nil {
			return err
		}
	}
	err := makeDevices()
	for _, name := range c.Process.MaskedPaths {
		err = errors.Join(err, mask(name))
	}
	for _, name := range c.Process.ReadOnlyPaths {
		if failure := unix.Mount(name, name, "", unix.MS_BIND, ""); !errors.Is(failure, unix.ENOENT) {
			err = errors.Join(err, failure, makeReadOnly(name))
		}
	}
	if c.Process.ReadOnly {
		err = errors.Join(err, makeReadOnly("/"))
	}
	return err
}

// parseOptions separates a mount's flags from the options of its file system.
func parseOptions(all []string) (flags uintptr, options string) {
	known := map[string]uintptr{"ro": unix.MS_RDONLY, "nosuid": unix.MS_NOSUID, "nodev": unix.MS_NODEV, "noexec": unix.MS_NOEXEC,
		"strictatime": unix.MS_STRICTATIME, "rw": 0, "suid": 0, "dev": 0, "exec": 0}
	var rest []string
	for _, option := range all {
		flag, ok := known[option]
		if flags |= flag; !ok {
			rest = append(rest, option)
		}
	}
	return flags, strings.Join(rest, ",")
}

// makeDevices makes those that every runtime gives a container.
func makeDevices() (err error) {
	defer unix.Umask(unix.Umask(0))
	for name, numbers := range map[string][2]uint32{"null": {1, 3}, "zero": {1, 5}, "full": {1, 7}, "random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}} {
		err = errors.Join(err, unix.Mknod("/dev/"+name, unix.S_IFCHR|0o666, int(unix.Mkdev(numbers[0], numbers[1]))))
	}
	for name, target := range map[string]string{"fd": "/proc/self/fd", "stdin": "/proc/self/fd/0", "stdout": "/proc/self/fd/1", "stderr": "/proc/self/fd/2", "ptmx": "pts/ptmx"} {
		err = errors.Join(err, os.Symlink(target, "/dev/"+name))
	}
	return err
}

func mask(name string) error {
	switch info, err := os.Stat(name); {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.IsDir():
		return mount("tmpfs", name, "tmpfs", unix.MS_RDONLY, "")
	}
	return os.NewSyscallError("masking "+name, unix.Mount("/dev/null", name, "", unix.MS_BIND, ""))
}

func makeReadOnly(name string) error {
	return os.NewSyscallError("making "+name+" read-only", unix.MountSetattr(unix.AT_FDCWD, name, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY}))
}

// dropPrivileges leaves the rest to the exec, after which root has the bounding set, and any other user no capability.
func dropPrivileges(p Process) error {
	for bit := range uintptr(64) {
		if p.Capabilities&(1<<bit) != 0 {
			continue
		}
		if err := unix.Prctl(unix.PR_CAPBSET_DROP, bit, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) { // or else the kernel has no such one
			return os.NewSyscallError("dropping a capability", err)
		}
	}
	if p.NoNewPrivileges {
		if err := unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0); err != nil {
			return os.NewSyscallError("setting no_new_privs", err)
		}
	}
	if len(p.Seccomp) > 0 {
		filter := unix.SockFprog{Len: uint16(len(p.Seccomp) / unix.SizeofSockFilter), Filter: (*unix.SockFilter)(unsafe.Pointer(&p.Seccomp[0]))}
		if _, _, errno := unix.RawSyscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&filter))); errno != 0 {
			return os.NewSyscallError("seccomp", errno)
		}
	}
	uid, gid := int(p.UID), int(p.GID)
	return os.NewSyscallError("changing the user", errors.Join(unix.Setgroups([]int{gid}), unix.Setresgid(gid, gid, gid), unix.Setresuid(uid, uid, uid)))
}
