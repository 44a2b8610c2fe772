//go:build linux

package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/sallyport-dev/sallyport/runner/oci/internal/flock"
)

// DiskWriter writes a file system with the files of a folder. It first calls reserve with the bytes that it will take.
type DiskWriter func(file *os.File, root string, reserve func(bytes int64) error) error

// OpenDisk opens, for reading, the image as a file system in a file. The first call for an image has write make that.
// It appears whole, and only once it is on the disk, and is removed with the image.
func (s *Store) OpenDisk(image Lease, write DiskWriter) (*os.File, error) {
	name := filepath.Join(image.Name(), diskFile)
	if file, err := os.Open(name); !errors.Is(err, fs.ErrNotExist) {
		return file, err
	}
	if _, err, _ := s.writing.Do(name, func() (any, error) { return nil, s.writeDisk(name, image.Root(), write) }); err != nil {
		return nil, err
	}
	return os.Open(name)
}

func (s *Store) writeDisk(name, root string, write DiskWriter) (err error) {
	scratch, err := flock.MakeDir(filepath.Join(s.dir, scratchDir), "")
	if err != nil {
		return err
	}
	defer scratch.Close()
	defer func() { err = errors.Join(err, os.RemoveAll(scratch.Name())) }()
	file, err := os.OpenFile(filepath.Join(scratch.Name(), diskFile), os.O_CREATE|os.O_RDWR, 0o400)
	if err != nil {
		return err
	}
	defer file.Close()
	if err := write(file, root, (&budget{Limits: s.limits, dir: s.dir}).requireRoom); err != nil {
		return err
	}
	if err := file.Sync(); err != nil {
		return err
	}
	return os.Rename(file.Name(), name)
}
