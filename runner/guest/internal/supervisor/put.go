//go:build linux && (amd64 || arm64)

package supervisor

import (
	"cmp"
	"errors"
	"io/fs"
	"math/rand/v2"
	"path"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

func (s *supervisor) put(stream *wire.Stream, entry *wire.Entry) error {
	s.beforeChange(entry)
	owner, err := s.disk.lookUp(entry.Owner)
	if err != nil {
		return err
	}
	switch fs.FileMode(entry.Mode).Type() {
	case fs.ModeDir:
		err = s.disk.do(func() error { return putFolder(entry, owner) })
	case fs.ModeSymlink, 0:
		_, err = s.disk.receive(stream, entry, owner)
	default:
		err = wire.FailedFileType
	}
	if err != nil {
		return err
	}
	return stream.Queue(wire.KindOK, nil)
}

// makeFolder opens a folder, and returns those that it had to make, outermost first.
func makeFolder(name string, owner *account) (fd int, made []string, err error) {
	if fd, err = openFolder(name); !errors.Is(err, unix.ENOENT) || path.Dir(name) == name {
		return fd, nil, err
	}
	parent, made, err := makeFolder(path.Dir(name), owner)
	if err != nil {
		return -1, made, err
	}
	defer unix.Close(parent)
	if err := unix.Mkdirat(parent, path.Base(name), 0o755); err == nil {
		made = append(made, name)
		if err := owner.give(parent, path.Base(name)); err != nil {
			return -1, made, err
		}
	} else if !errors.Is(err, unix.EEXIST) {
		return -1, made, err
	}
	fd, err = openFolder(name)
	return fd, made, err
}

// putFolder leaves a folder that exists as it is. A new one stays open to its
// owner, or nothing could be put in it.
func putFolder(entry *wire.Entry, owner *account) error {
	fd, made, err := makeFolder(entry.Path, owner)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	if !slices.Contains(made, entry.Path) {
		return nil
	}
	return errors.Join(unix.Fchmod(fd, permissions(entry, 0o755)|0o700), setTime(fd, ".", entry))
}

func permissions(entry *wire.Entry, otherwise uint32) uint32 {
	return cmp.Or(uint32(fs.FileMode(entry.Mode).Perm()), otherwise)
}

func setTime(dir int, name string, entry *wire.Entry) error {
	if entry.ModTime == 0 {
		return nil
	}
	t := unix.NsecToTimespec(entry.ModTime)
	return unix.UtimesNanoAt(dir, name, []unix.Timespec{t, t}, unix.AT_SYMLINK_NOFOLLOW)
}

// receive makes a file or a link under a new name and then renames it. So it
// appears whole, and replaces whatever was there rather than write through it.
func (d disk) receive(stream *wire.Stream, entry *wire.Entry, owner *account) (made []string, err error) {
	parent := file{disk: d}
	err = d.do(func() error {
		parent.fd, made, err = makeFolder(path.Dir(entry.Path), owner)
		return err
	})
	if err != nil {
		return made, err
	}
	defer parent.close()
	if entry.HardLink != "" {
		return made, d.do(func() error { return putHardLink(parent.fd, entry) })
	}
	temporary := temporaryName()
	if entry.Link != "" || fs.FileMode(entry.Mode).Type() == fs.ModeSymlink {
		err = d.do(func() error { return unix.Symlinkat(entry.Link, parent.fd, temporary) })
	} else {
		err = parent.create(temporary, entry, stream)
	}
	return made, d.do(func() error {
		if err == nil {
			err = errors.Join(setTime(parent.fd, temporary, entry), owner.give(parent.fd, temporary))
		}
		if err == nil {
			err = unix.Renameat(parent.fd, temporary, parent.fd, path.Base(entry.Path))
		}
		if err != nil {
			_ = unix.Unlinkat(parent.fd, temporary, 0) // it may never have been made
		}
		return err
	})
}

func temporaryName() string { return ".sallyport-" + strconv.FormatUint(rand.Uint64(), 36) }

// putHardLink follows no final link, so it cannot name what a descriptor in /proc leads to. The file keeps its owner, mode and time.
func putHardLink(parent int, entry *wire.Entry) error {
	source, err := openFolder(path.Dir(entry.HardLink))
	if err != nil {
		return err
	}
	defer unix.Close(source)
	name, temporary := path.Base(entry.HardLink), temporaryName()
	if err := requireRegular(source, name); err != nil {
		return err
	}
	if err := unix.Linkat(source, name, parent, temporary, 0); err != nil {
		return err
	}
	// A rename between two names of one file leaves both.
	defer func() { _ = unix.Unlinkat(parent, temporary, 0) }()
	if err := requireRegular(parent, temporary); err != nil { // a program may have replaced it meanwhile
		return err
	}
	return unix.Renameat(parent, temporary, parent, path.Base(entry.Path))
}

func requireRegular(dir int, name string) error {
	var st unix.Stat_t
	err := unix.Fstatat(dir, name, &st, unix.AT_SYMLINK_NOFOLLOW)
	if err == nil && st.Mode&unix.S_IFMT != unix.S_IFREG {
		return wire.FailedFileType
	}
	return err
}

// create writes entry's content under the temporary name. The mode is set last and through
// the descriptor, so it is that of the file about to be replaced, and no link can redirect it.
func (f file) create(temporary string, entry *wire.Entry, stream *wire.Stream) error {
	created, mode := file{disk: f.disk}, permissions(entry, 0o644)
	err := f.disk.do(func() (err error) {
		created.fd, err = unix.Openat(f.fd, temporary, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, mode)
		return err
	})
	if err != nil {
		return err
	}
	defer created.close()
	if err := copySmall(created, &wire.Reader{Next: stream.Receive}); err != nil {
		return err
	}
	return f.disk.do(func() error {
		var old unix.Stat_t
		if entry.KeepMode && unix.Fstatat(f.fd, path.Base(entry.Path), &old, unix.AT_SYMLINK_NOFOLLOW) == nil && old.Mode&unix.S_IFMT == unix.S_IFREG {
			return unix.Fchmod(created.fd, old.Mode&uint32(fs.ModePerm))
		}
		if mode&umask == 0 {
			return nil
		}
		return unix.Fchmod(created.fd, mode)
	})
}

// removeScript deletes a script, and the folders made for it if they are empty. The program may have moved any of them.
func (d disk) removeScript(name string, folders []string) {
	defer d.acquire()()
	_ = unix.Unlink(name)
	removeEmpty(folders)
}

func removeEmpty(folders []string) {
	for _, folder := range slices.Backward(folders) {
		_ = unix.Rmdir(folder)
	}
}
