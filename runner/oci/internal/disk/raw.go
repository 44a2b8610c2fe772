//go:build linux

package disk

import (
	"context"
	"errors"
	"os"
	"path/filepath"

	"github.com/sallyport-dev/sallyport/runner"
)

// errRaw refuses to mount a disk whose bytes a guest could write.
var errRaw = runner.Unenforced("a virtual machine has used the disk, so it can be used only in the %s tier", runner.IsolationMicroVM)

// Freezer is a virtual machine that has a raw disk.
type Freezer interface {
	// Freeze returns once the disk is whole and nothing is written to it. Thaw must follow, also after an error.
	Freeze(ctx context.Context) error
	Thaw()
}

// Attach calls boot with a raw disk's file. From its return until the lease is closed, the machine that it started may write.
func (l *Lease) Attach(boot func(file *os.File) (Freezer, error)) error {
	v := l.volume
	v.freezing.Lock()
	defer v.freezing.Unlock()
	machine, err := boot(v.file)
	l.store.mu.Lock()
	defer l.store.mu.Unlock()
	v.machine = machine
	return err
}

func (s *Store) machineOf(v *volume) Freezer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return v.machine
}

// whileRawIsStill runs work while no machine writes to the disk.
func (s *Store) whileRawIsStill(ctx context.Context, v *volume, work func() error) error {
	v.freezing.Lock()
	defer v.freezing.Unlock()
	if machine := s.machineOf(v); machine != nil {
		defer machine.Thaw()
		if err := machine.Freeze(ctx); err != nil {
			return err
		}
	}
	return work()
}

// inspectRaw calls inspect with a file that has the disk's bytes, and that nothing else writes. While a machine
// has the disk that is a copy with no name, so that the machine waits only for the copying.
func (s *Store) inspectRaw(ctx context.Context, owner Owner, v *volume, inspect func(*os.File) error) error {
	v.freezing.Lock()
	if s.machineOf(v) == nil {
		defer v.freezing.Unlock()
		return inspect(v.file)
	}
	v.freezing.Unlock()
	file, err := s.newUnnamedFile(owner, 0)
	if err != nil {
		return err
	}
	defer s.unmount(&volume{file: file})
	if err := s.copyStill(ctx, owner, v, file); err != nil {
		return err
	}
	return inspect(file)
}

// makeRaw waits until the host has let go of a kept disk, and then makes sure that it never mounts it again, even after a power cut.
func (s *Store) makeRaw(ctx context.Context, owner Owner, id string, wanted Record) error {
	dir, err := s.path(owner, id)
	if err != nil {
		return err
	}
	// Whatever is wrong with the disk is reported when it is taken.
	if was, err := readRecord(dir); err != nil || was.Raw || was.mismatch(wanted) != nil {
		return nil
	}
	return whileBusy(ctx, func() error {
		file, err := lockData(dir)
		if err != nil {
			return err
		}
		defer file.Close()
		record, err := readRecord(dir)
		if record.Raw = true; err != nil {
			return err
		}
		return errors.Join(replaceRecord(dir, record), syncPaths(filepath.Join(dir, recordFile), dir))
	})
}
