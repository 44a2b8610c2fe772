//go:build linux && (amd64 || arm64)

package supervisor

import (
	"errors"
	"io"
	"os"
	"path"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/guest/internal/wire"
)

// workingInterval is how often the gateway hears that a move goes on.
const workingInterval = 5 * time.Second

func (s *supervisor) remove(stream *wire.Stream, entry *wire.Entry) error {
	s.beforeChange(entry)
	err := s.disk.do(func() error {
		parent, err := openFolder(path.Dir(entry.Path))
		if err != nil {
			return err
		}
		defer unix.Close(parent)
		if err = unix.Unlinkat(parent, path.Base(entry.Path), 0); errors.Is(err, unix.EISDIR) {
			err = unix.Unlinkat(parent, path.Base(entry.Path), unix.AT_REMOVEDIR)
		}
		return err
	})
	if err != nil {
		return err
	}
	return stream.Queue(wire.KindOK, nil)
}

func (s *supervisor) move(stream *wire.Stream, m *wire.Move) error {
	s.discardPrimed()
	done := make(chan error, 1)
	go func() { done <- s.disk.move(stream, m.From, m.To) }()
	for {
		select {
		case err := <-done:
			if err != nil {
				return err
			}
			return stream.Queue(wire.KindOK, nil)
		case <-time.After(workingInterval):
			_ = stream.Send(wire.KindWorking, nil) // the copy notices a closed stream
		}
	}
}

// move gives the folders that it makes to the owner of what it moves. If it fails to copy, it leaves nothing.
func (d disk) move(stream *wire.Stream, from, to string) (err error) {
	if from == "/" || to == "/" || strings.HasPrefix(to, from+"/") {
		return wire.FailedInvalid
	}
	source, _, err := d.open(unix.S_IFDIR, unix.AT_FDCWD, path.Dir(from), unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer source.close()
	target, name, made := file{disk: d}, path.Base(from), []string(nil)
	defer func() {
		if err != nil {
			defer d.acquire()()
			removeEmpty(made)
		}
	}()
	err = d.do(func() (err error) {
		var st unix.Stat_t
		if err := unix.Fstatat(source.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW); err != nil {
			return err
		}
		target.fd, made, err = makeFolder(path.Dir(to), ownerOf(&st))
		return err
	})
	if err != nil {
		return err
	}
	defer target.close()
	err = d.do(func() error { return unix.Renameat(source.fd, name, target.fd, path.Base(to)) })
	if !errors.Is(err, unix.EXDEV) { // an overlay says this also of a folder that comes from the image
		return err
	}
	if err := d.do(func() error { return unix.Faccessat(source.fd, ".", unix.W_OK, 0) }); err != nil {
		return err
	}
	temporary := temporaryName()
	err = copyTree(stream, source, name, target, temporary, 0)
	return d.do(func() error {
		if err == nil {
			err = unix.Renameat(target.fd, temporary, target.fd, path.Base(to))
		}
		if err != nil {
			_ = os.RemoveAll(path.Join(path.Dir(to), temporary)) // it may never have been made
			return err
		}
		return os.RemoveAll(from)
	})
}

// ownerOf returns nil unless the supervisor is root, as nobody else can give a file away.
func ownerOf(st *unix.Stat_t) *account {
	if unix.Geteuid() != 0 {
		return nil
	}
	return &account{uid: int(st.Uid), gid: int(st.Gid)}
}

// copyTree copies files, folders and links with their owners, permissions and times. It follows no link.
func copyTree(stream *wire.Stream, source file, name string, target file, as string, depth int) error {
	if depth > wire.MaxDepth {
		return wire.FailedTooLarge
	}
	d := source.disk
	var st unix.Stat_t
	if err := d.do(func() error { return unix.Fstatat(source.fd, name, &st, unix.AT_SYMLINK_NOFOLLOW) }); err != nil {
		return err
	}
	var err error
	switch kind := st.Mode & unix.S_IFMT; kind {
	case unix.S_IFLNK:
		var link wire.Entry
		if link, err = source.describe(name); err == nil {
			err = d.do(func() error { return unix.Symlinkat(link.Link, target.fd, as) })
		}
	case unix.S_IFREG, unix.S_IFDIR:
		err = copyContent(stream, kind, source, name, target, as, depth)
	default:
		err = wire.FailedFileType
	}
	if err != nil {
		return err
	}
	return d.do(func() error {
		_ = ownerOf(&st).give(target.fd, as) // not every mount has that user
		return setTime(target.fd, as, &wire.Entry{ModTime: st.Mtim.Nano()})
	})
}

func copyContent(stream *wire.Stream, kind uint32, source file, name string, target file, as string, depth int) error {
	d := source.disk
	in, st, err := d.open(kind, source.fd, name, unix.O_RDONLY|unix.O_NOFOLLOW)
	if err != nil {
		return err
	}
	defer in.close()
	out := file{disk: d}
	err = d.do(func() (err error) {
		if kind == unix.S_IFREG {
			out.fd, err = unix.Openat(target.fd, as, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL|unix.O_CLOEXEC, 0o600)
		} else if err = unix.Mkdirat(target.fd, as, 0o700); err == nil {
			out.fd, _, err = openAs(kind, target.fd, as, unix.O_RDONLY|unix.O_NOFOLLOW)
		}
		return err
	})
	if err != nil {
		return err
	}
	defer out.close()
	var names []string
	if kind == unix.S_IFREG {
		err = copySmall(out, whileOpen{stream, io.LimitReader(in, st.Size)})
	} else {
		names, err = in.names()
	}
	for i := 0; err == nil && i < len(names); i++ {
		err = copyTree(stream, in, names[i], out, names[i], depth+1)
	}
	if err != nil {
		return err
	}
	return d.do(func() error { return unix.Fchmod(out.fd, st.Mode&(unix.S_ISVTX|0o777)) })
}

// whileOpen is a reader that fails once the gateway has given up the call.
type whileOpen struct {
	stream *wire.Stream
	from   io.Reader
}

func (w whileOpen) Read(p []byte) (int, error) {
	if isClosed(w.stream.Done()) {
		return 0, wire.ErrClosed
	}
	return w.from.Read(p)
}
