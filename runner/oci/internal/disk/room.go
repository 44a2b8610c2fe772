//go:build linux

package disk

import (
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

const (
	// hostReserveBytes of the host's file system are never given to disks.
	hostReserveBytes = 1 << 30
	statBlockBytes   = 512
)

// Room returns the bytes that are free for disks, and those that the owner's kept disks take.
func (s *Store) Room(owner Owner) (int64, error) {
	room, err := s.free()
	if err != nil {
		return 0, err
	}
	disks, err := s.List(owner)
	for _, used := range disks {
		room += used
	}
	return max(room, 1), err // 0 would mean that it is not known
}

func (s *Store) free() (int64, error) {
	var stat unix.Statfs_t
	err := unix.Statfs(s.dir, &stat)
	return int64(stat.Bavail)*stat.Bsize - hostReserveBytes, os.NewSyscallError("statfs", err)
}

// Promised returns the bytes by which the disks in use, and the copies being made, may still grow.
func (s *Store) Promised() int64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.growth()
}

func (s *Store) growth() (total int64) {
	for file, size := range s.promised {
		total += max(size-usedBytes(file), 0)
	}
	return total
}

// promise sets room aside for a sparse file to grow to a size, until [Store.forget].
// A gateway that is root could fill the host anyway, so its own budget decides how far it overcommits.
func (s *Store) promise(owner Owner, file *os.File, size int64) error {
	if owner.UID == 0 {
		return nil
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.promised[file] = size
	needed := s.growth() // first, so that a write in between counts twice and not never
	free, err := s.free()
	if err == nil && needed > free {
		err = fmt.Errorf("the launcher's data folder has room for %d MiB, and with this one its disks could grow by %d MiB", max(free, 0)>>20, needed>>20)
	}
	if err != nil {
		delete(s.promised, file)
	}
	return err
}

func (s *Store) forget(file *os.File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.promised, file)
}

// usedBytes is 0 if it cannot be known.
func usedBytes(file *os.File) int64 {
	var stat unix.Stat_t
	_ = unix.Fstat(int(file.Fd()), &stat)
	return stat.Blocks * statBlockBytes
}
