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

func (d disk) put(stream *wire.Stream, entry *wire.Entry) (err error) {
	switch fs.FileMode(entry.Mode).Type() {
	case fs.ModeDir:
		err = d.do(func() error { return putFolder(entry) })
	case fs.ModeSymlink, 0:
		_, err = d.receive(stream, entry)
	default:
		err = wire.FailedFileType
	}
	if err != nil {
		return err
	}
	return stream.Queue(wire.KindOK, nil)
}

// makeFolder opens a folder, and returns those that it had to make, outermost first.
func makeFolder(name string) (fd int, made []string, err error) {
	if fd, err = openFolder(name); !errors.Is(err, unix.ENOENT) || path.Dir(name) == name {
		return fd, nil, err
	}
	parent, made, err := makeFolder(path.Dir(name))
	if err != nil {
		return -1, made, err
	}
	defer unix.Close(parent)
	if err := unix.Mkdirat(parent, path.Base(name), 0o755); err == nil {
		made = append(made, name)
	} else if !errors.Is(err, unix.EEXIST) {
		return -1, made, err
	}
	fd, err = openFolder(name)
	return fd, made, err
}

// putFolder leaves a folder that exists as it is. A new one stays open to its
// owner, or nothing could be put in it.
func putFolder(entry *wire.Entry) error {
	fd, made, err := makeFolder(entry.Path)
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
func (d disk) receive(stream *wire.Stream, entry *wire.Entry) (made []string, err error) {
	parent := file{disk: d}
	err = d.do(func() error {
		parent.fd, made, err = makeFolder(path.Dir(entry.Path))
		return err
	})
	if err != nil {
		return made, err
	}
	defer parent.close()
	temporary := ".sallyport-" + strconv.FormatUint(rand.Uint64(), 36)
	if entry.Link != "" || fs.FileMode(entry.Mode).Type() == fs.ModeSymlink {
		err = d.do(func() error { return unix.Symlinkat(entry.Link, parent.fd, temporary) })
	} else {
		err = parent.create(temporary, entry, stream)
	}
	return made, d.do(func() error {
		if err == nil {
			err = setTime(parent.fd, temporary, entry)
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

// remove deletes a script, and the folders made for it if they are empty. The program may have moved any of them.
func (d disk) remove(name string, folders []string) {
	defer d.acquire()()
	_ = unix.Unlink(name)
	for _, folder := range slices.Backward(folders) {
		_ = unix.Rmdir(folder)
	}
}
