//go:build linux

package disk

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

const (
	loopControl = "/dev/loop-control"
	blockBytes  = 4096
	// bytesPerInode suits trees of small files, such as node_modules.
	bytesPerInode = 8192
	// copyStep is how much is copied between looks at a context.
	copyStep = 16 << 20
)

// Formatter runs mke2fs.
type Formatter struct {
	Program string
	// Run runs a program to its end, with a file as its descriptor 3.
	Run func(args, env []string, file *os.File) error
}

// FindProgram returns the path of mke2fs if there is one, and the reason that this machine cannot make disks if it cannot.
func FindProgram() (string, error) {
	device, err := openFreeLoop()
	if err != nil {
		err = fmt.Errorf("there are no loop devices: %w", err)
	} else {
		_ = device.Close()
	}
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if program, missing := exec.LookPath(name); missing == nil {
			return program, err
		}
	}
	return "", errors.New("mke2fs is not installed")
}

// run leaves out the machine's own defaults. Holes read as zeros, so no table needs to be written.
func (f Formatter) run(file *os.File, more ...string) error {
	args := []string{f.Program, "-q", "-F", "-m", "0", "-b", strconv.Itoa(blockBytes), "-I", "256",
		"-E", "lazy_itable_init=1,lazy_journal_init=1,nodiscard,num_backup_sb=0",
		"-O", "none,extent,flex_bg,dir_index,dir_nlink,filetype,ext_attr,extra_isize,large_file,huge_file,metadata_csum,sparse_super,sparse_super2"}
	return f.Run(append(append(args, more...), "/proc/self/fd/3"), []string{"MKE2FS_CONFIG=/dev/null"}, file)
}

// write makes an empty file system in a new file. It does so in memory first, since mke2fs waits for the disk several times.
func (f Formatter) write(file *os.File, size int64, journal bool) error {
	fd, err := unix.MemfdCreate("disk", unix.MFD_CLOEXEC)
	if err != nil {
		return os.NewSyscallError("memfd_create", err)
	}
	memory := os.NewFile(uintptr(fd), "disk")
	defer memory.Close()
	if err := memory.Truncate(size); err != nil {
		return err
	}
	args := []string{"-i", strconv.Itoa(bytesPerInode)}
	if journal {
		args = append(args, "-J", fmt.Sprintf("size=%d", min(max(size>>27, 4), 64)))
	}
	if err := f.run(memory, args...); err != nil {
		return fmt.Errorf("making a file system: %w", err)
	}
	return copyData(context.Background(), file, memory, size)
}

// copyData copies a sparse file without its holes. File systems that can share blocks do so.
func copyData(ctx context.Context, to, from *os.File, size int64) error {
	for offset := int64(0); ctx.Err() == nil; {
		start, err := from.Seek(offset, unix.SEEK_DATA)
		if errors.Is(err, unix.ENXIO) {
			return to.Truncate(size)
		} else if err != nil {
			return err
		}
		end, err := from.Seek(start, unix.SEEK_HOLE)
		if err != nil {
			return err
		}
		offset = min(end, start+copyStep)
		_, errFrom := from.Seek(start, io.SeekStart)
		_, errTo := to.Seek(start, io.SeekStart)
		if err := errors.Join(errFrom, errTo); err != nil {
			return err
		}
		if _, err := io.CopyN(to, from, offset-start); err != nil {
			return err
		}
	}
	return ctx.Err()
}

func openFreeLoop() (*os.File, error) {
	control, err := os.OpenFile(loopControl, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	defer control.Close()
	number, err := unix.IoctlRetInt(int(control.Fd()), unix.LOOP_CTL_GET_FREE)
	if err != nil {
		return nil, os.NewSyscallError("LOOP_CTL_GET_FREE", err)
	}
	return os.OpenFile("/dev/loop"+strconv.Itoa(number), os.O_RDWR, 0)
}

// attachLoop returns a device that lets go of the file once it is neither open nor mounted.
// Direct I/O keeps the data from being cached twice; the kernel leaves it off where it cannot be had.
func attachLoop(file *os.File) (*os.File, error) {
	const attempts = 1000 // others may take the device that was free
	config := unix.LoopConfig{Fd: uint32(file.Fd()), Size: blockBytes, Info: unix.LoopInfo64{Flags: unix.LO_FLAGS_AUTOCLEAR | unix.LO_FLAGS_DIRECT_IO}}
	for range attempts {
		device, err := openFreeLoop()
		if errors.Is(err, unix.ENXIO) {
			continue
		} else if err != nil {
			return nil, err
		}
		if err = unix.IoctlLoopConfigure(int(device.Fd()), &config); err == nil {
			return device, nil
		}
		_ = device.Close()
		if !errors.Is(err, unix.EBUSY) {
			return nil, os.NewSyscallError("LOOP_CONFIGURE", err)
		}
	}
	return nil, errors.New("no loop device stayed free")
}

// mountDevice returns a mount that is attached nowhere, and so ends when it is closed.
// If the device is mounted already, it is another mount of the same file system.
func mountDevice(device *os.File, options ...string) (*os.File, error) {
	config, err := unix.Fsopen("ext4", unix.FSOPEN_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("fsopen ext4", err)
	}
	defer unix.Close(config)
	err = unix.FsconfigSetString(config, "source", device.Name())
	for _, option := range append(options, "noinit_itable", "acl", "user_xattr") {
		err = errors.Join(err, unix.FsconfigSetFlag(config, option))
	}
	// After an error, nothing more is written.
	err = errors.Join(err, unix.FsconfigSetString(config, "errors", "remount-ro"))
	if err == nil {
		err = unix.FsconfigCreate(config)
	}
	if err != nil {
		return nil, fmt.Errorf("mounting the disk: %w", err)
	}
	fd, err := unix.Fsmount(config, unix.FSMOUNT_CLOEXEC, unix.MOUNT_ATTR_NODEV|unix.MOUNT_ATTR_NOSUID|unix.MOUNT_ATTR_NOATIME)
	if err != nil {
		return nil, os.NewSyscallError("fsmount", err)
	}
	return os.NewFile(uintptr(fd), device.Name()), nil
}

// mountRoot returns the top folder of a new mount, opened for reading.
func mountRoot(device *os.File, options ...string) (*os.File, error) {
	mount, err := mountDevice(device, options...)
	if err != nil {
		return nil, err
	}
	defer mount.Close()
	return overlay.OpenAt(mount, ".", unix.O_DIRECTORY)
}
