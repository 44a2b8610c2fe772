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

// acquire waits until one more call may block. The caller must release before it acquires again.
func (d disk) acquire() (release func()) {
	d <- struct{}{}
	return func() { <-d }
}

func (d disk) do(f func() error) error {
	defer d.acquire()()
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

func (d disk) open(kind uint32, dir int, name string, flags int) (file, unix.Stat_t, error) {
	defer d.acquire()()
	fd, st, err := openAs(kind, dir, name, flags)
	return file{d, fd}, st, err
}

// file is an open file or folder whose calls count against the bound.
type file struct {
	disk disk
	fd   int
}

func (f file) Read(p []byte) (int, error) {
	defer f.disk.acquire()()
	n, err := unix.Read(f.fd, p)
	if err == nil && n == 0 {
		return 0, io.EOF
	}
	return max(n, 0), err
}

func (f file) Write(p []byte) (written int, err error) {
	defer f.disk.acquire()()
	for written < len(p) {
		n, err := unix.Write(f.fd, p[written:])
		if err != nil {
			return written, err
		}
		written += n
	}
	return written, nil
}

func (f file) close() { _ = f.disk.do(func() error { return unix.Close(f.fd) }) }

// names lists a folder of at most [wire.MaxEntries] entries.
func (f file) names() (names []string, err error) {
	defer f.disk.acquire()()
	buffer := make([]byte, chunkSize)
	for len(names) <= wire.MaxEntries {
		n, err := unix.ReadDirent(f.fd, buffer)
		if err != nil || n == 0 {
			return names, err
		}
		_, _, names = unix.ParseDirent(buffer[:n], -1, names)
	}
	return nil, wire.FailedTooLarge
}

// describe does not follow a link.
func (f file) describe(name string) (entry wire.Entry, err error) {
	defer f.disk.acquire()()
	var st unix.Stat_t
	if err := unix.Fstatat(f.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return entry, err
	}
	if entry = entryOf(name, &st); st.Mode&unix.S_IFMT != unix.S_IFLNK {
		return entry, nil
	}
	target := make([]byte, wire.MaxPath-1)
	n, err := unix.Readlinkat(f.fd, name, target)
	entry.Link = string(target[:max(n, 0)])
	return entry, err
}

var fileTypes = map[uint32]fs.FileMode{
	unix.S_IFDIR:  fs.ModeDir,
	unix.S_IFLNK:  fs.ModeSymlink,
	unix.S_IFIFO:  fs.ModeNamedPipe,
	unix.S_IFSOCK: fs.ModeSocket,
	unix.S_IFCHR:  fs.ModeDevice | fs.ModeCharDevice,
	unix.S_IFBLK:  fs.ModeDevice,
}

func entryOf(name string, st *unix.Stat_t) wire.Entry {
	mode := fileTypes[st.Mode&unix.S_IFMT] | fs.FileMode(st.Mode).Perm()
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
