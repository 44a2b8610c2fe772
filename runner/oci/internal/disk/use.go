//go:build linux

package disk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

// Lease is one container's use of a disk.
type Lease struct {
	store  *Store
	volume *volume
	// overlay keeps the container's root mounted, so that its last process need not wait for the disk to be written.
	overlay *os.File
	synced  chan error
}

// Temporary makes a disk that has no name and no journal. Nothing is left of it once it is closed, or the process ends.
func (s *Store) Temporary(owner Owner, record Record) (*Lease, error) {
	file, err := s.newUnnamedFile(owner, record.SizeBytes)
	if err != nil {
		return nil, err
	}
	if err := s.format.write(file, record.SizeBytes, false); err != nil {
		s.unmount(&volume{file: file})
		return nil, err
	}
	v, err := s.mount("", file, record)
	if err != nil {
		return nil, err
	}
	return &Lease{store: s, volume: v}, nil
}

func (s *Store) newUnnamedFile(owner Owner, size int64) (*os.File, error) {
	scratch, file, err := s.newFile(owner, size)
	if err != nil {
		return nil, err
	}
	if err := errors.Join(os.RemoveAll(scratch.Name()), scratch.Close()); err != nil {
		s.unmount(&volume{file: file})
		return nil, err
	}
	return file, nil
}

// newFile makes a locked file with room to grow to a size, in a locked folder under scratchDir.
func (s *Store) newFile(owner Owner, size int64) (scratch, file *os.File, err error) {
	if scratch, err = s.scratch(); err != nil {
		return nil, nil, err
	}
	if err = os.WriteFile(filepath.Join(scratch.Name(), dataFile), nil, 0o600); err == nil {
		file, err = lockData(scratch.Name())
	}
	if err == nil {
		if err = s.promise(owner, file, size); err == nil {
			return scratch, file, nil
		}
		_ = file.Close()
	}
	return nil, nil, errors.Join(err, os.RemoveAll(scratch.Name()), scratch.Close())
}

// Create makes a kept disk. Until [Lease.Synced] has returned, a power cut may leave one that can only be removed.
func (s *Store) Create(owner Owner, id string, record Record) (*Lease, error) {
	dir, err := s.path(owner, id)
	if err != nil {
		return nil, err
	}
	scratch, file, err := s.newFile(owner, record.SizeBytes)
	if err != nil {
		return nil, err
	}
	defer scratch.Close()
	if err = errors.Join(s.format.write(file, record.SizeBytes, true), writeRecord(scratch.Name(), record)); err == nil {
		err = publish(scratch.Name(), dir)
	}
	if err != nil {
		s.unmount(&volume{file: file})
		return nil, errors.Join(err, os.RemoveAll(scratch.Name()))
	}
	v, err := s.mount(dir, file, record)
	if err != nil {
		return nil, errors.Join(err, os.RemoveAll(dir))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[dir], v.running, v.overlay = v, true, true
	lease := &Lease{store: s, volume: v, synced: make(chan error, 1)}
	go func() { lease.synced <- errors.Join(syncFolder(dir), syncPaths(filepath.Dir(dir))) }()
	return lease, nil
}

func writeRecord(dir string, record Record) error {
	text, err := json.Marshal(record)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, recordFile), text, 0o600)
}

func syncFolder(dir string) error {
	return syncPaths(filepath.Join(dir, dataFile), filepath.Join(dir, recordFile), dir)
}

// Resume takes a kept disk, which must have the record's image and size. It waits for a container that still has it.
func (s *Store) Resume(ctx context.Context, owner Owner, id string, record Record) (*Lease, error) {
	if record.Raw {
		if err := s.makeRaw(ctx, owner, id, record); err != nil {
			return nil, err
		}
	}
	v, err := s.acquire(ctx, owner, id)
	if err != nil {
		return nil, err
	}
	if err = s.recordOf(v).mismatch(record); err == nil && s.recordOf(v).Raw != record.Raw {
		err = errors.New("the disk is still mounted")
	} else if err == nil {
		err = whileBusy(ctx, func() error { return s.claim(v) })
	}
	if err != nil {
		s.release(v)
		return nil, err
	}
	lease := &Lease{store: s, volume: v}
	if err := errors.Join(s.promise(owner, v.file, record.SizeBytes), s.update(v, record)); err != nil {
		return nil, errors.Join(err, lease.Close())
	}
	return lease, nil
}

func (s *Store) claim(v *volume) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case s.open[v.dir] != v:
		return runner.ErrNoDisk
	case v.overlay:
		return errBusy
	}
	v.running, v.overlay = true, true
	return nil
}

func (s *Store) update(v *volume, record Record) error {
	if maps.Equal(s.recordOf(v).Layer, record.Layer) {
		return nil
	}
	if err := replaceRecord(v.dir, record); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	v.record = record
	return nil
}

func replaceRecord(dir string, record Record) error {
	text, err := json.Marshal(record)
	if err == nil {
		err = renameio.WriteFile(filepath.Join(dir, recordFile), text, 0o600)
	}
	if err != nil {
		return fmt.Errorf("the disk's record: %w", err)
	}
	return nil
}

// Overlay calls lay with a mount of the disk that is attached nowhere. lay returns the top folder of the overlay that it made.
func (l *Lease) Overlay(lay func(mount *os.File) (*os.File, error)) error {
	l.volume.freezing.RLock()
	defer l.volume.freezing.RUnlock()
	mount, err := mountDevice(l.volume.device)
	if err != nil {
		return err
	}
	defer mount.Close()
	return overlay.WithSpareRoom(l.volume.root, func() (err error) {
		l.overlay, err = lay(mount)
		return err
	})
}

// Synced waits until a new disk would outlast a power cut. It may be called once.
func (l *Lease) Synced() error {
	if l.synced == nil {
		return nil
	}
	return <-l.synced
}

// Close must be called once, when the container's processes are gone. The disk is written out and unmounted afterwards.
func (l *Lease) Close() error {
	s, v := l.store, l.volume
	s.mu.Lock()
	defer s.mu.Unlock()
	v.running, v.machine = false, nil
	go func() {
		v.freezing.RLock()
		_ = l.overlay.Close() // it may be nil
		v.freezing.RUnlock()
		s.mu.Lock()
		v.overlay = false
		s.mu.Unlock()
		s.release(v)
	}()
	return nil
}
