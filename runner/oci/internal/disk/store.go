//go:build linux

// Package disk keeps the file systems that take containers' writes: sparse ext4 files, mounted through loop devices.
//
// Only mke2fs and the kernel write the bytes of a file that is mounted. One that a virtual machine has had is raw, and is
// never mounted again. What is in the file system is hostile. Owners are stored as
// a container sees them, so a disk serves any range of host ids. Several launchers may share a folder: a file is
// locked through the descriptor that its loop device holds, so the lock ends only once the kernel has let go of it.
package disk

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/flock"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

const (
	keptDir = "disks"
	// scratchDir holds disks that are being made or removed, each locked by the process that works on it.
	scratchDir = "disks-scratch"

	// What a disk's folder holds.
	dataFile   = "ext4"
	recordFile = "record.json"

	// busyTimeout lets a container that is ending go, and the kernel write out what it left.
	busyTimeout = 30 * time.Second
	busyPause   = 5 * time.Millisecond
)

var errBusy = errors.New("the disk is in use")

// Owner is a gateway, and the user that the kernel says it is. No owner can name another's disk.
type Owner struct {
	UID int
	// Gateway must be safe in a file's name, and have no dot.
	Gateway string
}

func (o Owner) prefix() string { return fmt.Sprintf("%d.%s.", o.UID, o.Gateway) }

// Record is what is remembered of a disk.
type Record struct {
	Image     protocol.Image `json:"image"`
	SizeBytes int64          `json:"size_bytes"`
	// Layer has what the launcher put between the image and the disk at the last start, by path.
	Layer map[string]overlay.Entry `json:"layer"`
	// Raw says that a virtual machine has had the file, and may have written any bytes to it.
	Raw bool `json:"raw,omitempty"`
}

// mismatch says why the disk cannot serve a container that wants another record.
func (r Record) mismatch(wanted Record) error {
	switch {
	case r.Image != wanted.Image || r.SizeBytes != wanted.SizeBytes:
		return runner.Unenforced("the disk has %d bytes and belongs on the image %s", r.SizeBytes, r.Image.Manifest)
	case r.Raw && !wanted.Raw:
		return errRaw
	}
	return nil
}

// Store is safe for concurrent use.
type Store struct {
	dir    string
	format Formatter

	mu sync.Mutex
	// open has the kept disks that this process has mounted, by folder.
	open map[string]*volume
	// promised has the size to which each file may grow.
	promised map[*os.File]int64
}

// Open uses a folder that only root can enter.
func Open(dir string, format Formatter) (*Store, error) {
	s := &Store{dir: dir, format: format, open: map[string]*volume{}, promised: map[*os.File]int64{}}
	return s, errors.Join(os.MkdirAll(filepath.Join(dir, keptDir), 0o700), os.MkdirAll(filepath.Join(dir, scratchDir), 0o700))
}

func (s *Store) path(owner Owner, id string) (string, error) {
	if !runner.ValidDiskID(id) {
		return "", fmt.Errorf("%w: %.80q cannot name one", runner.ErrNoDisk, id)
	}
	return filepath.Join(s.dir, keptDir, owner.prefix()+id), nil
}

func (s *Store) scratch() (*os.File, error) {
	return flock.MakeDir(filepath.Join(s.dir, scratchDir), "")
}

// List returns the bytes that each of an owner's disks takes on the host.
func (s *Store) List(owner Owner) (map[string]int64, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, keptDir))
	used := map[string]int64{}
	for _, entry := range entries {
		var stat unix.Stat_t
		if id, ok := strings.CutPrefix(entry.Name(), owner.prefix()); ok {
			// A power cut may have left a folder with no file, which must still be found and removed.
			_ = unix.Stat(filepath.Join(s.dir, keptDir, entry.Name(), dataFile), &stat)
			used[id] = stat.Blocks * statBlockBytes
		}
	}
	return used, err
}

// Images returns the manifests of the images under all owners' disks.
func (s *Store) Images() (map[string]bool, error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, keptDir))
	images := map[string]bool{}
	for _, entry := range entries {
		// A disk with no record cannot be used.
		if record, err := readRecord(filepath.Join(s.dir, keptDir, entry.Name())); err == nil {
			images[record.Image.Manifest] = true
		}
	}
	return images, err
}

func readRecord(dir string) (record Record, err error) {
	text, err := os.ReadFile(filepath.Join(dir, recordFile))
	if err == nil {
		err = json.Unmarshal(text, &record)
	}
	return record, err
}

// publish gives a finished folder under scratchDir its name, unless a disk has that.
func publish(scratch, dir string) error {
	err := unix.Renameat2(unix.AT_FDCWD, scratch, unix.AT_FDCWD, dir, unix.RENAME_NOREPLACE)
	if errors.Is(err, unix.EEXIST) {
		return errors.New("a disk with that id exists already")
	}
	return os.NewSyscallError("rename", err)
}

// Remove waits for a container that uses the disk to end. A crash leaves the disk whole, or else under scratchDir.
func (s *Store) Remove(ctx context.Context, owner Owner, id string) error {
	dir, err := s.path(owner, id)
	if err != nil {
		return nil // it does not exist
	}
	scratch, err := s.scratch()
	if err != nil {
		return err
	}
	defer scratch.Close()
	var file *os.File
	err = whileBusy(ctx, func() (err error) {
		s.mu.Lock()
		defer s.mu.Unlock()
		if v := s.open[dir]; v == nil {
			if file, err = lockData(dir); err != nil && !errors.Is(err, runner.ErrNoDisk) {
				return err
			}
		} else if v.running {
			return errBusy
		}
		if err = os.Rename(dir, filepath.Join(scratch.Name(), "removed")); err == nil || errors.Is(err, fs.ErrNotExist) {
			delete(s.open, dir)
			return nil
		}
		return err
	})
	err = errors.Join(err, os.RemoveAll(scratch.Name()))
	if file != nil {
		go file.Close() // this frees its blocks, which takes a while
	}
	return err
}

// lockData opens a disk's file, or fails with errBusy.
func lockData(dir string) (*os.File, error) {
	file, err := flock.ExclusiveFile(filepath.Join(dir, dataFile))
	switch {
	case errors.Is(err, flock.ErrLocked):
		err = errBusy
	case errors.Is(err, fs.ErrNotExist):
		err = runner.ErrNoDisk
	}
	return file, err
}

func whileBusy(ctx context.Context, try func() error) error {
	for end := time.Now().Add(busyTimeout); ; {
		if err := try(); !errors.Is(err, errBusy) || time.Now().After(end) {
			return err
		}
		select {
		case <-ctx.Done():
			return errors.Join(errBusy, ctx.Err())
		case <-time.After(busyPause):
		}
	}
}

// RemoveAbandoned thaws what processes that have died left frozen in a store's folder, and removes what they were making or removing.
func RemoveAbandoned(dir string) error {
	entries, err := os.ReadDir(filepath.Join(dir, scratchDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if lock, lockErr := flock.Exclusive(filepath.Join(dir, scratchDir, entry.Name())); lockErr == nil {
			failure := thawNoted(lock.Name())
			if failure == nil {
				failure = os.RemoveAll(lock.Name())
			}
			err = errors.Join(err, failure, lock.Close())
		}
	}
	return err
}

func syncPaths(paths ...string) error {
	for _, path := range paths {
		file, err := os.Open(path)
		if err == nil {
			err = errors.Join(file.Sync(), file.Close())
		}
		if err != nil {
			return err
		}
	}
	return nil
}
