//go:build linux

package overlay

import (
	"errors"
	"os"
	"strconv"

	"golang.org/x/sys/unix"
)

// Mounting an overlay takes a few blocks and inodes. Spare files, which no container
// sees, hold those in the meantime, so that a disk that was filled can be used again.
const (
	spareFiles     = 8
	spareFileBytes = 32 << 10
)

// WithSpareRoom removes the spare files from a disk's top folder while it calls mount.
func WithSpareRoom(disk *os.File, mount func() error) error {
	root := int(disk.Fd())
	var stat unix.Statfs_t
	if err := unix.Fstatfs(root, &stat); err != nil {
		return os.NewSyscallError("statfs", err)
	}
	// What is freed can be used only once the journal has that.
	commit := func() error {
		if stat.Bavail*uint64(stat.Bsize) > spareFiles*spareFileBytes {
			return nil
		}
		return os.NewSyscallError("syncfs", unix.Syncfs(root))
	}
	for i := range spareFiles {
		_ = unix.Unlinkat(root, spareName(i), 0) // a new disk has none
	}
	err := commit()
	if err == nil {
		err = errors.Join(mount(), commit())
	}
	for i := range spareFiles {
		// With fewer, the container can still run now.
		if fd, err := unix.Openat(root, spareName(i), unix.O_CREAT|unix.O_WRONLY|unix.O_CLOEXEC, 0o600); err == nil {
			_, _ = unix.Fallocate(fd, 0, 0, spareFileBytes), unix.Close(fd)
		}
	}
	return err
}

func spareName(i int) string { return "spare-" + strconv.Itoa(i) }
