//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"io"
	"os"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

// bootFiles are one machine's own copies of its kernel and its initial disk, in memory. So the bytes that were checked are those that boot.
type bootFiles struct {
	vm             runner.VM
	kernel, initrd *os.File
}

// receiveBootFiles reads the files that follow a request. Without any it returns nil, on which the methods do nothing.
func receiveBootFiles(boot *protocol.Boot, from io.Reader) (_ *bootFiles, err error) {
	if boot == nil {
		return nil, nil
	}
	if err := boot.VM.Check(); err != nil {
		return nil, runner.Unenforced("%v", err)
	}
	b := &bootFiles{vm: boot.VM}
	if b.kernel, err = receiveFile("kernel", boot.VM.Kernel, boot.KernelBytes, from); err == nil {
		b.initrd, err = receiveFile("initial disk", boot.VM.Initrd, boot.InitrdBytes, from)
	}
	if err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

// receiveFile returns the file also with an error.
func receiveFile(what, digest string, size int64, from io.Reader) (*os.File, error) {
	if size > protocol.MaxBootFileBytes {
		return nil, runner.Unenforced("the virtual machine's %s has more than %d MiB", what, protocol.MaxBootFileBytes>>20)
	}
	fd, err := unix.MemfdCreate(what, unix.MFD_CLOEXEC|unix.MFD_ALLOW_SEALING)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), what)
	found, _, err := v1.SHA256(io.TeeReader(io.LimitReader(from, size), file))
	if err != nil {
		return file, fmt.Errorf("receiving the %s: %w", what, err)
	}
	if found.String() != digest {
		return file, runner.Unenforced(`the virtual machine's %s has the digest %s, and not %s; run "sallyport init --kernel PATH" again`, what, found, digest)
	}
	_, err = unix.FcntlInt(file.Fd(), unix.F_ADD_SEALS, unix.F_SEAL_WRITE|unix.F_SEAL_GROW|unix.F_SEAL_SEAL)
	return file, os.NewSyscallError("sealing the "+what, err)
}

// discard frees the memory, which QEMU's descriptors would keep outside its cgroup. A machine that has booted reads neither file again.
func (b *bootFiles) discard() error { return errors.Join(b.kernel.Truncate(0), b.initrd.Truncate(0)) }

func (b *bootFiles) close() {
	if b != nil {
		_, _ = b.kernel.Close(), b.initrd.Close() // either may be nil
	}
}
