//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"io"
	"io/fs"
	"path"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

const diskCalls = 2

// disk makes file calls for the caller, on paths that a program may have
// prepared. The supervisor can open what a program cannot, namely its own
// entries in /proc, so each check is made on what was opened, never on a name.
//
// The channel bounds the calls that block at once, as each takes a thread.
type disk chan struct{}

func (d disk) do(f func() error) error {
	d <- struct{}{}
	defer func() { <-d }()
	return f()
}

// openAs opens a regular file or a folder, and nothing else. It cannot block.
func openAs(kind uint32, dir int, name string, flags int) (fd int, st unix.Stat_t, err error) {
	check := func(err error) error {
		if err == nil && st.Mode&unix.S_IFMT != kind {
			return wire.FailedFileType
		}
		return err
	}
	// Stat first, since opening a device or a FIFO has side effects.
	if err := check(unix.Fstatat(dir, name, &st, 0)); err != nil {
		return -1, st, err
	}
	if fd, err = unix.Openat(dir, name, flags|unix.O_NONBLOCK|unix.O_NOCTTY|unix.O_CLOEXEC, 0); err != nil {
		return -1, st, err
	}
	var system unix.Statfs_t
	if err = errors.Join(check(unix.Fstat(fd, &st)), unix.Fstatfs(fd, &system)); err == nil && system.Type == unix.PROC_SUPER_MAGIC {
		err = wire.FailedPermission
	}
	if err != nil {
		return -1, st, errors.Join(err, unix.Close(fd))
	}
	return fd, st, nil
}

func openFolder(name string) (int, error) {
	fd, _, err := openAs(unix.S_IFDIR, unix.AT_FDCWD, name, unix.O_RDONLY)
	return fd, err
}

func (d disk) open(kind uint32, dir int, name string, flags int) (f file, st unix.Stat_t, err error) {
	f.disk = d
	err = d.do(func() error {
		f.fd, st, err = openAs(kind, dir, name, flags)
		return err
	})
	return f, st, err
}

// file is an open file or folder whose calls count against the bound.
type file struct {
	disk disk
	fd   int
}

func (f file) Read(p []byte) (n int, err error) {
	if err = f.disk.do(func() error { n, err = unix.Read(f.fd, p); return err }); err != nil {
		return 0, err
	}
	if n == 0 {
		return 0, io.EOF
	}
	return n, nil
}

func (f file) Write(p []byte) (written int, err error) {
	err = f.disk.do(func() error {
		for written < len(p) {
			n, err := unix.Write(f.fd, p[written:])
			if err != nil {
				return err
			}
			written += n
		}
		return nil
	})
	return written, err
}

func (f file) close() { _ = f.disk.do(func() error { return unix.Close(f.fd) }) }

// names lists a folder of at most [wire.MaxEntries] entries.
func (f file) names() (names []string, err error) {
	buffer := make([]byte, chunkSize)
	err = f.disk.do(func() error {
		for len(names) <= wire.MaxEntries {
			n, err := unix.ReadDirent(f.fd, buffer)
			if err != nil || n == 0 {
				return err
			}
			_, _, names = unix.ParseDirent(buffer[:n], -1, names)
		}
		return wire.FailedTooLarge
	})
	return names, err
}

// describe does not follow a link.
func (f file) describe(name string) (entry wire.Entry, err error) {
	err = f.disk.do(func() error {
		var st unix.Stat_t
		if err := unix.Fstatat(f.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		if entry = entryOf(name, &st); st.Mode&unix.S_IFMT != unix.S_IFLNK {
			return nil
		}
		target := make([]byte, wire.MaxPath-1)
		n, err := unix.Readlinkat(f.fd, name, target)
		entry.Link = string(target[:max(n, 0)])
		return err
	})
	return entry, err
}

func entryOf(name string, st *unix.Stat_t) wire.Entry {
	mode := fs.FileMode(st.Mode) & fs.ModePerm
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFDIR:
		mode |= fs.ModeDir
	case unix.S_IFLNK:
		mode |= fs.ModeSymlink
	case unix.S_IFIFO:
		mode |= fs.ModeNamedPipe
	case unix.S_IFSOCK:
		mode |= fs.ModeSocket
	case unix.S_IFCHR:
		mode |= fs.ModeDevice | fs.ModeCharDevice
	case unix.S_IFBLK:
		mode |= fs.ModeDevice
	}
	if st.Mode&unix.S_ISVTX != 0 {
		mode |= fs.ModeSticky
	}
	return wire.Entry{Path: name, Size: st.Size, Mode: int64(mode), ModTime: st.Mtim.Nano()}
}

func (d disk) get(stream *wire.Stream, request *wire.Entry) error {
	f, st, err := d.open(unix.S_IFREG, unix.AT_FDCWD, request.Path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer f.close()
	return f.send(stream, entryOf("", &st))
}

// send sends no more than the size that it announced.
func (f file) send(stream *wire.Stream, entry wire.Entry) error {
	if err := stream.Queue(wire.KindEntry, wire.Encode(&entry)); err != nil {
		return err
	}
	if err := copySmall(stream, io.LimitReader(f, entry.Size)); err != nil {
		return err
	}
	return stream.Queue(wire.KindEnd, nil)
}

func (d disk) stat(stream *wire.Stream, request *wire.Entry) error {
	parent, _, err := d.open(unix.S_IFDIR, unix.AT_FDCWD, path.Dir(request.Path), unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer parent.close()
	entry, err := parent.describe(path.Base(request.Path))
	if err != nil {
		return err
	}
	return stream.Queue(wire.KindEntry, wire.Encode(&entry))
}

func (d disk) list(stream *wire.Stream, request *wire.Entry) error {
	folder, _, err := d.open(unix.S_IFDIR, unix.AT_FDCWD, request.Path, unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer folder.close()
	names, err := folder.names()
	if err != nil {
		return err
	}
	for _, name := range names {
		entry, err := folder.describe(name)
		if err == nil {
			err = stream.Queue(wire.KindEntry, wire.Encode(&entry))
		}
		if err != nil && !errors.Is(err, unix.ENOENT) {
			return err
		}
	}
	return stream.Queue(wire.KindOK, nil)
}
