//go:build linux

package overlay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// maxDepth bounds the memory and the descriptors of a walk.
	maxDepth     = 512
	namesPerRead = 64
)

// ErrTooDeep ends a list of changes that has all that lies above the greatest depth.
var ErrTooDeep = fmt.Errorf("%w, because folders are nested more than %d deep", runner.ErrChangesCut, maxDepth)

// Comparison is a disk and what lies below it.
type Comparison struct {
	// Disk and Image are their top folders. Layer has what lies between them, by path.
	Disk, Image *os.File
	Layer       map[string]Entry
	// SizeBytes is the disk's size, and so the most that is hashed.
	SizeBytes int64
	// Writing is held for whatever may write to the disk.
	Writing sync.Locker
}

// Changes does the work of [runner.Disks.Changes].
func (c Comparison) Changes(ctx context.Context, each func(runner.Change) error) error {
	upper, err := OpenAt(c.Disk, UpperDir, unix.O_DIRECTORY)
	if err != nil {
		return err
	}
	defer upper.Close()
	w := &walk{ctx: ctx, layer: c.Layer, each: each, unread: c.SizeBytes, writing: c.Writing, buffer: make([]byte, 256<<10)}
	return w.run(upper, c.Image)
}

// walk compares an overlay's upper folder with what lies below it. It reaches each file through its
// folder's descriptor, and opens none for reading before it knows what it is, so a program gains nothing by swapping them.
type walk struct {
	ctx   context.Context
	layer map[string]Entry
	each  func(runner.Change) error
	// unread is how many more bytes may be hashed.
	unread  int64
	writing sync.Locker
	buffer  []byte
	// path is that of the file in hand, and is empty for the root.
	path    []byte
	tooDeep bool
}

// folders are the same folder on the disk and in the image, where it may be nil.
type folders struct {
	upper, image *os.File
	// opaque says that nothing of the layers below shows in it.
	opaque bool
	depth  int
}

func (w *walk) run(upper, image *os.File) error {
	root, err := find(upper, ".")
	if err != nil {
		return err
	}
	defer w.close(root)
	if root.Entry != (Entry{Mode: unix.S_IFDIR | 0o755}) {
		if err := w.each(root.change("/", runner.ChangeChanged)); err != nil {
			return err
		}
	}
	if err := w.folder(folders{upper: upper, image: image}); err != nil || !w.tooDeep {
		return err
	}
	return ErrTooDeep
}

// close may free a file that was deleted meanwhile, which is a write.
func (w *walk) close(file io.Closer) {
	w.writing.Lock()
	defer w.writing.Unlock()
	_ = file.Close()
}

// names calls each for every name in a folder, with the walk's path set to it.
func (w *walk) names(dir *os.File, each func(name string) error) error {
	parent := len(w.path)
	defer func() { w.path = w.path[:parent] }()
	for {
		names, err := dir.Readdirnames(namesPerRead)
		for _, name := range names {
			w.path = append(append(w.path[:parent], '/'), name...)
			if err := w.ctx.Err(); err != nil {
				return err
			}
			if err := each(name); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) || errors.Is(err, fs.ErrNotExist) {
			return nil
		} else if err != nil {
			return err
		}
	}
}

func (w *walk) folder(in folders) error {
	if err := w.names(in.upper, func(name string) error { return w.compare(in, name) }); err != nil || !in.opaque {
		return err
	}
	hidden := func(name string) error {
		var stat unix.Stat_t
		if err := unix.Fstatat(int(in.upper.Fd()), path.Base(name), &stat, unix.AT_SYMLINK_NOFOLLOW); !errors.Is(err, unix.ENOENT) {
			return os.NewSyscallError("stat", err)
		}
		return w.each(runner.Change{Path: name, Kind: runner.ChangeDeleted})
	}
	for name := range w.layer {
		if path.Dir(name) == string(w.path) {
			if err := hidden(name); err != nil {
				return err
			}
		}
	}
	if in.image == nil {
		return nil
	}
	return w.names(in.image, func(string) error {
		if _, done := w.layer[string(w.path)]; done {
			return nil
		}
		return hidden(string(w.path))
	})
}

func (w *walk) compare(in folders, name string) error {
	now, err := find(in.upper, name)
	if err != nil {
		return err
	}
	defer w.close(now)
	inImage, err := find(in.image, name)
	if err != nil {
		return err
	}
	defer inImage.Close()
	if err := w.report(now, inImage); err != nil || !now.is(unix.S_IFDIR) {
		return err
	}
	if in.depth == maxDepth {
		w.tooDeep = true
		return nil
	}
	next := folders{depth: in.depth + 1}
	if next.upper, err = OpenAt(now.File, ".", unix.O_DIRECTORY); errors.Is(err, fs.ErrNotExist) {
		return nil
	} else if err != nil {
		return err
	}
	defer w.close(next.upper)
	if inImage.is(unix.S_IFDIR) {
		if next.image, err = OpenAt(inImage.File, ".", unix.O_DIRECTORY); err != nil {
			return err
		}
		defer next.image.Close()
	}
	n, err := unix.Fgetxattr(int(next.upper.Fd()), "trusted.overlay.opaque", w.buffer[:1])
	if err != nil && !errors.Is(err, unix.ENODATA) {
		return os.NewSyscallError("getxattr", err)
	}
	next.opaque = in.opaque || n == 1 && w.buffer[0] == 'y'
	return w.folder(next)
}

// report says nothing of a file that was copied up and is still the same.
func (w *walk) report(now, inImage found) (err error) {
	was, ours := w.layer[string(w.path)]
	if !ours {
		was = inImage.Entry
	}
	switch {
	case now.File == nil, now.whiteout() && was.Mode == 0:
		return nil
	case now.whiteout():
		return w.each(runner.Change{Path: string(w.path), Kind: runner.ChangeDeleted})
	}
	if now.is(unix.S_IFREG) && now.Size <= w.unread {
		w.unread -= now.Size
		if !ours && was == now.Entry {
			if was.SHA256, err = w.hash(inImage); err != nil {
				return err
			}
		}
		if now.SHA256, err = w.hash(now); err != nil {
			return err
		}
	}
	switch {
	case was.Mode == 0:
		return w.each(now.change(string(w.path), runner.ChangeAdded))
	case was != now.Entry || now.is(unix.S_IFREG) && now.SHA256 == "":
		return w.each(now.change(string(w.path), runner.ChangeChanged))
	}
	return nil
}
