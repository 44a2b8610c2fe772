//go:build linux

package overlay

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
)

// Entry is all that makes two files differ. Its owner is as the container sees it.
type Entry struct {
	// Mode has the file's type too, so it is 0 only where there is no file.
	Mode uint32 `json:"mode"`
	UID  uint32 `json:"uid,omitempty"`
	GID  uint32 `json:"gid,omitempty"`
	// Size and SHA256 are those of a regular file.
	Size   int64  `json:"size,omitempty"`
	SHA256 string `json:"sha256,omitempty"`
	Link   string `json:"link,omitempty"`
}

// FileEntry describes a regular file of root's that all may read.
func FileEntry(content []byte) Entry {
	sum := sha256.Sum256(content)
	return Entry{Mode: unix.S_IFREG | 0o644, Size: int64(len(content)), SHA256: hex.EncodeToString(sum[:])}
}

func (e Entry) is(kind uint32) bool { return e.Mode&unix.S_IFMT == kind }

func (e Entry) change(path, kind string) runner.Change {
	types := map[uint32]string{unix.S_IFREG: runner.TypeFile, unix.S_IFDIR: runner.TypeFolder, unix.S_IFLNK: runner.TypeLink}
	return runner.Change{Path: path, Kind: kind, Type: cmp.Or(types[e.Mode&unix.S_IFMT], runner.TypeOther),
		Mode: int64(e.Mode &^ unix.S_IFMT), SizeBytes: e.Size, SHA256: e.SHA256, Link: e.Link}
}

// found is a file that is held but not opened. It is the zero value where there is none.
type found struct {
	*os.File
	Entry
	stat unix.Stat_t
}

func (f found) whiteout() bool { return f.is(unix.S_IFCHR) && f.stat.Rdev == 0 }

// find looks a name up in a folder, which may be nil.
func find(dir *os.File, name string) (f found, err error) {
	if dir == nil {
		return f, nil
	}
	// The kernel gives EXDEV if the folder was moved away during the look-up.
	if f.File, err = OpenAt(dir, name, unix.O_PATH); errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.EXDEV) {
		return f, nil
	} else if err != nil {
		return f, err
	}
	err = unix.Fstat(int(f.Fd()), &f.stat)
	f.Entry = Entry{Mode: f.stat.Mode, UID: f.stat.Uid, GID: f.stat.Gid}
	switch {
	case f.is(unix.S_IFREG):
		f.Size = f.stat.Size
	case f.is(unix.S_IFLNK):
		var target [unix.PathMax]byte
		var n int
		n, err = unix.Readlinkat(int(f.Fd()), "", target[:])
		f.Link = string(target[:max(n, 0)])
	}
	if err != nil {
		return found{}, errors.Join(&os.PathError{Op: "stat", Path: name, Err: err}, f.Close())
	}
	return f, nil
}

// hash returns a regular file's digest, or "" if it changed after it was found.
func (w *walk) hash(f found) (string, error) {
	file, err := os.OpenFile("/proc/self/fd/"+strconv.Itoa(int(f.Fd())), os.O_RDONLY|unix.O_NONBLOCK, 0)
	if errors.Is(err, unix.EWOULDBLOCK) {
		return "", nil // a program has a lease on it
	} else if err != nil {
		return "", err
	}
	defer file.Close()
	sum := sha256.New()
	for left := f.Size; left > 0; {
		n, err := file.Read(w.buffer[:min(left, int64(len(w.buffer)))])
		if errors.Is(err, io.EOF) {
			return "", nil
		} else if err = cmp.Or(err, w.ctx.Err()); err != nil {
			return "", err
		}
		sum.Write(w.buffer[:n])
		left -= int64(n)
	}
	var after unix.Stat_t
	if err := unix.Fstat(int(f.Fd()), &after); err != nil || after.Size != f.Size || after.Ctim != f.stat.Ctim {
		return "", os.NewSyscallError("stat", err)
	}
	return hex.EncodeToString(sum.Sum(nil)), nil
}
