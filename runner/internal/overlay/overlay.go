//go:build linux

// Package overlay has what the launcher and a virtual machine's init both do with a sandbox's root. That is an overlay of
// the image, a layer with the system's files, and a disk that takes the writes. What is on the disk is hostile.
package overlay

import (
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The folders of a disk.
const (
	UpperDir = "upper"
	WorkDir  = "work"
)

// The ioctls FIFREEZE, FITHAW and FITRIM.
const (
	ioctlFreeze = 0xc0045877
	ioctlThaw   = 0xc0045878
	ioctlTrim   = 0xc0185879
)

// Layers returns the mount options that name an overlay's folders.
func Layers(layer, image, writes string) string {
	return fmt.Sprintf("lowerdir=%s:%s,upperdir=%s/%s,workdir=%s/%s", layer, image, writes, UpperDir, writes, WorkDir)
}

// DiskOptions returns the options that follow [Layers] if the writes go to a disk.
// With them the upper folder is plain files and whiteouts, and does not depend on the inodes below it.
func DiskOptions(kept bool) string {
	const options = ",index=off,metacopy=off,redirect_dir=nofollow,xino=off,nfs_export=off"
	if kept {
		return options
	}
	return options + ",volatile"
}

// MakeFolders makes those that a new disk lacks, in its top folder.
func MakeFolders(disk *os.File) error {
	for _, name := range []string{UpperDir, WorkDir} {
		if err := unix.Mkdirat(int(disk.Fd()), name, 0o755); err != nil && !errors.Is(err, unix.EEXIST) {
			return fmt.Errorf("preparing the disk: %w", err)
		}
	}
	return nil
}

// CheckWritable fails if the kernel fell back to a read-only overlay, which it does without an error.
func CheckWritable(root string) error {
	var stat unix.Statfs_t
	if err := unix.Statfs(root, &stat); err != nil || stat.Flags&unix.ST_RDONLY != 0 {
		return errors.Join(errors.New("the disk cannot be written to"), err)
	}
	return nil
}

// OpenAt opens a name in a folder, and follows no link.
func OpenAt(dir *os.File, name string, flags uint64) (*os.File, error) {
	fd, err := unix.Openat2(int(dir.Fd()), name, &unix.OpenHow{Flags: flags | unix.O_NOFOLLOW | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_BENEATH | unix.RESOLVE_NO_SYMLINKS | unix.RESOLVE_NO_XDEV})
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// Freeze writes a file system out, and makes all further writes wait for [Thaw].
func Freeze(disk *os.File) error {
	return os.NewSyscallError("FIFREEZE", unix.IoctlSetInt(int(disk.Fd()), ioctlFreeze, 0))
}

// Thaw does nothing to a file system that is not frozen.
func Thaw(disk *os.File) error {
	if err := unix.IoctlSetInt(int(disk.Fd()), ioctlThaw, 0); !errors.Is(err, unix.EINVAL) {
		return os.NewSyscallError("FITHAW", err)
	}
	return nil
}

// Trim turns a file system's free blocks into holes in its file, so that what was deleted is neither copied nor counted.
func Trim(disk *os.File) error {
	span := struct{ start, length, shortest uint64 }{length: math.MaxUint64}
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, disk.Fd(), ioctlTrim, uintptr(unsafe.Pointer(&span))); errno != 0 {
		return os.NewSyscallError("FITRIM", errno)
	}
	return nil
}
