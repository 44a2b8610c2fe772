//go:build linux

package launcher

import (
	"errors"
	"io"
	"os"
	"path"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
)

// errBlocked means that the image has a link or a file where a folder is needed.
var errBlocked = errors.New("the path does not lead through folders")

// layer lies between the image and the container's writes. It has the system's files and the
// mount points, so that root can edit the first, and neither shows among a disk's changes.
type layer struct {
	image string
	files []overlay.File
	// behindLinks has the system's files that cannot be in it, by path.
	behindLinks map[string][]byte
	// made has the paths that are in it, and own those that differ from the image's.
	made map[string]bool
	own  map[string]overlay.Entry
}

// planLayer returns the layer of the container that has a name.
func planLayer(name string, c runner.Container, imageRoot string) (*layer, error) {
	l := &layer{image: imageRoot, behindLinks: map[string][]byte{}, made: map[string]bool{"/": true}, own: map[string]overlay.Entry{}}
	for name, content := range c.SystemFiles(l.read) {
		if name == runner.PasswdFile || name == runner.GroupFile {
			if stat, err := l.stat(name); err == nil && stat.Mode&unix.S_IFMT != unix.S_IFREG || errors.Is(err, errBlocked) {
				continue // the image's users are behind a link, and must not be hidden
			}
		}
		if err := l.addFile(name, content); errors.Is(err, errBlocked) {
			l.behindLinks[name] = content
		} else if err != nil {
			return nil, err
		}
	}
	if c.Limits.DiskBytes == 0 {
		return l, nil // the runtime makes the mount points, in memory
	}
	return l, l.addFolders(c, name)
}

// addFolders leaves to the runtime any mount point that is behind a link.
func (l *layer) addFolders(c runner.Container, name string) error {
	failures := []error{l.addSharedFolder("/tmp", 0o1777), l.addSharedFolder(runner.Workspace, 0o777)}
	if c.Isolation == runner.IsolationGVisor && !c.Covers("/tmp") {
		// runsc mounts a tmpfs over an empty /tmp. The name is new at each start, so that deleting the file does not last.
		placeholder := "/tmp/.sallyport-" + name[len(name)-nameSuffixLength:]
		failures = append(failures, l.addFile(placeholder, nil))
		delete(l.own, placeholder)
	}
	if c.Isolation == runner.IsolationGVisor {
		// runsc makes this mount point in the root, though its own /sys then covers it.
		failures = append(failures, l.addFile(runner.CPUFile, nil))
	}
	folders := []string{"/proc", "/sys", "/dev", runner.GuestDir}
	for _, t := range c.Tmpfs {
		folders = append(folders, path.Clean(t.Target))
	}
	for _, m := range c.Mounts {
		if target := path.Clean(m.Target); m.Kind != "file" {
			folders = append(folders, target)
		} else if _, err := l.stat(target); errors.Is(err, unix.ENOENT) && !l.made[target] {
			failures = append(failures, l.addFile(target, nil))
		}
	}
	for _, folder := range folders {
		failures = append(failures, l.addFolder(folder))
	}
	return errors.Join(slices.DeleteFunc(failures, func(err error) bool { return errors.Is(err, errBlocked) })...)
}

// open opens a path of the image. With O_PATH, that may be a link itself.
func (l *layer) open(name string, flags uint64) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, l.image+name, &unix.OpenHow{Flags: flags | unix.O_NOFOLLOW | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ELOOP) || errors.Is(err, unix.ENOTDIR) {
		return nil, errBlocked
	} else if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

func (l *layer) stat(name string) (stat unix.Stat_t, err error) {
	file, err := l.open(name, unix.O_PATH)
	if err != nil {
		return stat, err
	}
	defer file.Close()
	return stat, unix.Fstat(int(file.Fd()), &stat)
}

// read returns nil for anything but a regular file.
func (l *layer) read(name string) []byte {
	if stat, err := l.stat(name); err != nil || stat.Mode&unix.S_IFMT != unix.S_IFREG {
		return nil
	}
	file, err := l.open(name, unix.O_RDONLY)
	if err != nil {
		return nil
	}
	defer file.Close()
	content, _ := io.ReadAll(io.LimitReader(file, runner.MaxSystemFileBytes+1))
	return content
}

// addFolder makes a folder and its parents. An overlay shows the mode and owner of the topmost, so they are the image's.
func (l *layer) addFolder(name string) error {
	if l.own[name].Mode&unix.S_IFMT == unix.S_IFREG {
		return errBlocked
	} else if l.made[name] {
		return nil
	}
	if err := l.addFolder(path.Dir(name)); err != nil {
		return err
	}
	stat, err := l.stat(name)
	entry := overlay.Entry{Mode: stat.Mode, UID: stat.Uid, GID: stat.Gid}
	switch {
	case errors.Is(err, unix.ENOENT):
		entry.Mode = unix.S_IFDIR | 0o755
		l.own[name] = entry
	case err != nil:
		return err
	case stat.Mode&unix.S_IFMT != unix.S_IFDIR:
		return errBlocked
	}
	l.add(name, entry, nil)
	return nil
}

// addSharedFolder makes a folder in which every user may write, unless the image has files there.
func (l *layer) addSharedFolder(name string, mode uint32) error {
	if err := l.addFolder(name); err != nil {
		return err
	}
	if folder, err := l.open(name, unix.O_DIRECTORY); err == nil {
		defer folder.Close()
		if names, _ := folder.Readdirnames(1); len(names) > 0 {
			return nil
		}
	}
	l.own[name] = overlay.Entry{Mode: unix.S_IFDIR | mode}
	l.add(name, l.own[name], nil)
	return nil
}

func (l *layer) addFile(name string, content []byte) error {
	if err := l.addFolder(path.Dir(name)); err != nil {
		return err
	}
	l.own[name] = overlay.FileEntry(content)
	l.add(name, l.own[name], content)
	return nil
}

func (l *layer) add(name string, entry overlay.Entry, content []byte) {
	l.made[name], l.files = true, append(l.files, overlay.File{Path: name, Entry: entry, Content: content})
}
