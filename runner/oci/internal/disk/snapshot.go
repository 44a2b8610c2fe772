//go:build linux

package disk

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

// frozenFile, in a folder under scratchDir, names a loop device that may be frozen, and its file.
// A freeze outlasts the process that asked for it, and a program that waits for the thaw cannot be killed.
const frozenFile = "frozen"

// Snapshot copies a disk as it is at one moment. Its container's writes wait meanwhile.
// The copy appears whole, and only once it is on the host's disk.
func (s *Store) Snapshot(ctx context.Context, owner Owner, id, copyID string) (err error) {
	dir, err := s.path(owner, copyID)
	if err != nil {
		return err
	}
	v, err := s.acquire(ctx, owner, id)
	if err != nil {
		return err
	}
	defer s.release(v)
	scratch, file, err := s.newFile(owner, 0)
	if err != nil {
		return err
	}
	defer scratch.Close()
	defer s.unmount(&volume{file: file})
	defer func() { err = errors.Join(err, os.RemoveAll(scratch.Name())) }()
	record := s.recordOf(v)
	if err := s.copyStill(ctx, owner, v, file); err != nil {
		return err
	}
	if err := errors.Join(writeRecord(scratch.Name(), record), syncFolder(scratch.Name()), ctx.Err()); err != nil {
		return err
	}
	if err := publish(scratch.Name(), dir); err != nil {
		return err
	}
	if err := syncPaths(filepath.Dir(dir)); err != nil {
		return errors.Join(err, os.Rename(dir, scratch.Name()))
	}
	return nil
}

// copyStill copies a disk to a new file, while nothing writes to it.
func (s *Store) copyStill(ctx context.Context, owner Owner, v *volume, to *os.File) (err error) {
	record := s.recordOf(v)
	work := func() error {
		if err := errors.Join(ctx.Err(), s.promise(owner, to, usedBytes(v.file))); err != nil {
			return err
		}
		// A virtual machine shares the descriptor of its disk, and so its offset.
		from, err := os.Open(fmt.Sprint("/proc/self/fd/", v.file.Fd()))
		if err != nil {
			return err
		}
		defer from.Close()
		return copyData(ctx, to, from, record.SizeBytes)
	}
	if record.Raw {
		err = s.whileRawIsStill(ctx, v, work)
	} else {
		err = s.whileFrozen(v, work)
	}
	if err != nil {
		return fmt.Errorf("copying the disk: %w", err)
	}
	return nil
}

// whileFrozen leaves a note for [RemoveAbandoned] unless it has thawed the disk itself.
func (s *Store) whileFrozen(v *volume, work func() error) error {
	v.freezing.Lock()
	defer v.freezing.Unlock()
	note, err := s.scratch()
	if err != nil {
		return err
	}
	defer note.Close()
	text, err := describeLoop(v.device)
	if err == nil {
		err = os.WriteFile(filepath.Join(note.Name(), frozenFile), []byte(text), 0o600)
	}
	if err == nil {
		err = overlay.Freeze(v.root)
	}
	if err == nil {
		err = overlay.Trim(v.root)
	}
	if err == nil {
		err = work()
	}
	if thawErr := overlay.Thaw(v.root); thawErr != nil {
		return errors.Join(err, thawErr)
	}
	return errors.Join(err, os.RemoveAll(note.Name()))
}

// describeLoop returns a device's path, and the identity of its file.
func describeLoop(device *os.File) (string, error) {
	status, err := unix.IoctlLoopGetStatus64(int(device.Fd()))
	if err != nil {
		return "", os.NewSyscallError("LOOP_GET_STATUS64", err)
	}
	return fmt.Sprintln(device.Name(), status.Device, status.Inode), nil
}

// thawNoted thaws the disk that a folder's note names, if the device still has that file.
func thawNoted(dir string) error {
	text, err := os.ReadFile(filepath.Join(dir, frozenFile))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	var name string
	_, _ = fmt.Sscan(string(text), &name) // without a whole note, nothing was frozen
	device, err := os.Open(name)
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENXIO) {
		return nil
	} else if err != nil {
		return err
	}
	defer device.Close()
	if now, _ := describeLoop(device); now != string(text) {
		return nil
	}
	root, err := mountRoot(device)
	if err != nil {
		return err
	}
	defer root.Close()
	return overlay.Thaw(root)
}
