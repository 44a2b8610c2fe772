//go:build linux

package disk

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync"

	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

// volume is a disk that is mounted, or a raw one that is open and has no device or root.
type volume struct {
	// dir is empty unless it is kept.
	dir                string
	file, device, root *os.File
	// freezing is held while the file system is frozen. Whatever may write to it from this process holds it for reading:
	// a thread that waits for a thaw cannot be killed, and would hide this process's death from those who thaw after it.
	freezing sync.RWMutex

	// The store's mutex guards the rest. A disk has an overlay for a little longer than its container is running.
	record           Record
	users            int
	running, overlay bool
	// machine is the one that has a raw disk.
	machine Freezer
}

// mount takes over a locked file, also with an error.
func (s *Store) mount(dir string, file *os.File, record Record) (_ *volume, err error) {
	v := &volume{dir: dir, file: file, record: record, users: 1}
	defer func() {
		if err != nil {
			s.unmount(v)
		}
	}()
	if record.Raw {
		return v, nil
	}
	if v.device, err = attachLoop(file); err != nil {
		return nil, err
	}
	var options []string
	if dir == "" {
		options = []string{"nobarrier"}
	}
	if v.root, err = mountRoot(v.device, options...); err != nil {
		return nil, err
	}
	if err := overlay.MakeFolders(v.root); err != nil {
		return nil, err
	}
	return v, nil
}

func (s *Store) unmount(v *volume) {
	_, _ = v.root.Close(), v.device.Close() // either may be nil
	s.forget(v.file)
	_ = v.file.Close()
}

// acquire mounts a kept disk, unless this process has it mounted. It must be released.
func (s *Store) acquire(ctx context.Context, owner Owner, id string) (v *volume, err error) {
	dir, err := s.path(owner, id)
	if err != nil {
		return nil, err
	}
	var file *os.File
	err = whileBusy(ctx, func() (err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if v = s.open[dir]; v != nil {
			v.users++
			return nil
		}
		file, err = lockData(dir)
		return err
	})
	if err != nil || v != nil {
		return v, err
	}
	record, err := readRecord(dir)
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the disk's record: %w", err), file.Close())
	}
	if v, err = s.mount(dir, file, record); err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[dir] = v
	return v, nil
}

func (s *Store) release(v *volume) {
	s.mu.Lock()
	v.users--
	last := v.users == 0
	if last && s.open[v.dir] == v {
		delete(s.open, v.dir)
	}
	s.mu.Unlock()
	if last {
		s.unmount(v)
	}
}

func (s *Store) recordOf(v *volume) Record {
	s.mu.Lock()
	defer s.mu.Unlock()
	return v.record
}
