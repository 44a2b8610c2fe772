//go:build linux

// Package store keeps unpacked images, in a folder that only root can enter.
//
// An image is found by its manifest's digest, against which all its bytes were checked, so no caller can
// put other files under that name. Several launchers may share a store: they coordinate through file locks.
package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sync/singleflight"

	"github.com/sallyport-dev/sallyport/runner/oci/internal/flock"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

const (
	imagesDir = "images"
	// scratchDir holds images that are being unpacked or removed, each locked by the process that works on it.
	scratchDir = "scratch"

	// What an image's folder holds. The second has the digest of its configuration, and the third is made for virtual machines.
	rootDir    = "root"
	configFile = "config"
	diskFile   = "ext4"
)

// Store is safe for concurrent use. Digests must have been checked with [runner.Image.Pinned].
type Store struct {
	dir     string
	limits  Limits
	writing singleflight.Group
}

// Open makes the folder if need be, and removes what a crash left in it.
func Open(dir string, limits Limits) (*Store, error) {
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	info, err := os.Stat(dir)
	if err != nil {
		return nil, err
	}
	if info.Mode().Perm()&0o077 != 0 || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return nil, fmt.Errorf("the data folder %s must belong to root and have mode 0700", dir)
	}
	s := &Store{dir: dir, limits: limits}
	for _, name := range []string{imagesDir, scratchDir} {
		if err := os.MkdirAll(filepath.Join(dir, name), 0o700); err != nil {
			return nil, err
		}
	}
	return s, s.RemoveAbandoned()
}

// RemoveAbandoned removes what processes that have died were unpacking or removing.
func (s *Store) RemoveAbandoned() error {
	entries, err := os.ReadDir(filepath.Join(s.dir, scratchDir))
	for _, entry := range entries {
		if lock, lockErr := flock.Exclusive(filepath.Join(s.dir, scratchDir, entry.Name())); lockErr == nil {
			err = errors.Join(err, os.RemoveAll(lock.Name()), lock.Close())
		}
	}
	return err
}

func (s *Store) path(image protocol.Image) string {
	return filepath.Join(s.dir, imagesDir, strings.TrimPrefix(image.Manifest, "sha256:"))
}

// Lease keeps an image from being removed until it is closed, or the process ends.
type Lease struct{ *os.File }

// Root is the folder that holds the image's files.
func (l Lease) Root() string { return filepath.Join(l.Name(), rootDir) }

// Use fails with [protocol.ErrNoImage] unless the image has been loaded.
func (s *Store) Use(image protocol.Image) (Lease, error) {
	lock, err := flock.Shared(s.path(image))
	if errors.Is(err, fs.ErrNotExist) {
		err = fmt.Errorf("%w: %s", protocol.ErrNoImage, image.Manifest)
	}
	return Lease{lock}, err
}

// List describes the images.
func (s *Store) List() (images []protocol.StoredImage, err error) {
	entries, err := os.ReadDir(filepath.Join(s.dir, imagesDir))
	if err != nil {
		return nil, err
	}
	for _, entry := range entries {
		image := protocol.Image{Manifest: "sha256:" + entry.Name()}
		config, err := os.ReadFile(filepath.Join(s.path(image), configFile))
		if errors.Is(err, fs.ErrNotExist) {
			continue // it has just been removed
		} else if err != nil {
			return nil, err
		}
		image.Config = string(config)
		lock, err := flock.Exclusive(s.path(image))
		if err == nil {
			_ = lock.Close()
		}
		images = append(images, protocol.StoredImage{Image: image, InUse: errors.Is(err, flock.ErrLocked)})
	}
	return images, nil
}

// Remove leaves an image that is in use. A crash leaves the image whole, or else under scratchDir.
func (s *Store) Remove(image protocol.Image) (removed bool, err error) {
	lock, err := flock.Exclusive(s.path(image))
	if errors.Is(err, flock.ErrLocked) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	defer lock.Close()
	scratch, err := flock.MakeDir(filepath.Join(s.dir, scratchDir), "")
	if err != nil {
		return false, err
	}
	defer scratch.Close()
	if err = os.Rename(lock.Name(), filepath.Join(scratch.Name(), rootDir)); err == nil {
		err = syncDir(filepath.Join(s.dir, imagesDir))
	}
	if err != nil {
		return false, err
	}
	_ = lock.Close() // a start that waits for it need not wait for the files to go
	return true, os.RemoveAll(scratch.Name())
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
