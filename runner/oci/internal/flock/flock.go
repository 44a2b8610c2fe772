//go:build linux

// Package flock locks folders and files. The kernel drops a lock when its process dies,
// which is how one launcher tells another's work in progress from what a crash left.
package flock

import (
	"crypto/rand"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrLocked means that somebody else holds the lock.
var ErrLocked error = unix.EWOULDBLOCK

// Shared waits for a shared lock, which lasts until the file is closed.
func Shared(dir string) (*os.File, error) { return lock(dir, unix.O_DIRECTORY, unix.LOCK_SH) }

// Exclusive does not wait: it fails with [ErrLocked].
func Exclusive(dir string) (*os.File, error) {
	return lock(dir, unix.O_DIRECTORY, unix.LOCK_EX|unix.LOCK_NB)
}

// ExclusiveFile is [Exclusive] for a file, which it opens for writing.
func ExclusiveFile(name string) (*os.File, error) {
	return lock(name, os.O_RDWR, unix.LOCK_EX|unix.LOCK_NB)
}

// MakeDir makes a folder with a new name that begins with prefix, and locks it.
func MakeDir(parent, prefix string) (*os.File, error) {
	for {
		dir := filepath.Join(parent, prefix+strings.ToLower(rand.Text()[:12]))
		if err := os.Mkdir(dir, 0o755); err != nil {
			return nil, err
		}
		// Until it is locked, another process may take it for abandoned, and remove it.
		if file, err := Exclusive(dir); !errors.Is(err, ErrLocked) && !errors.Is(err, fs.ErrNotExist) {
			return file, err
		}
	}
}

// lock fails with [fs.ErrNotExist] if the folder was removed or replaced before the lock was granted.
func lock(dir string, flags, how int) (*os.File, error) {
	file, err := os.OpenFile(dir, flags, 0)
	if err != nil {
		return nil, err
	}
	if err = unix.Flock(int(file.Fd()), how); err == nil {
		locked, _ := file.Stat()
		if current, _ := os.Stat(dir); os.SameFile(locked, current) {
			return file, nil
		}
		err = fs.ErrNotExist
	}
	_ = file.Close()
	return nil, &fs.PathError{Op: "lock", Path: dir, Err: err}
}
