//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"strconv"

	"github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
)

// The folders of a bundle. The first becomes the container's root, and the others are its layers.
const (
	rootDir  = "root"
	imageDir = "image"
	layerDir = "layer"
	diskDir  = "disk"
)

// bundle is a tmpfs that holds a container's configuration, and the mounts that the runtime takes into the container.
// It is unmounted once the container has started, and so goes away with the container's own mount namespace.
type bundle struct {
	dir   string
	users userNamespace
	binds []specs.Mount
}

// newBundle makes room for a root's changes as large as the container's memory, against which the kernel counts them.
func newBundle(name string, c runner.Container, users userNamespace) (*bundle, error) {
	const ownBytes = 4 << 20
	b := &bundle{dir: filepath.Join(workDir, name), users: users}
	memory, _ := c.MemoryLimits()
	if err := os.Mkdir(b.dir, 0o700); err != nil {
		return nil, err
	}
	if err := mount("tmpfs", b.dir, "tmpfs", unix.MS_NOSUID|unix.MS_NODEV, fmt.Sprintf("mode=710,gid=%d,size=%d", users.root(), memory+ownBytes)); err != nil {
		return nil, errors.Join(err, os.Remove(b.dir))
	}
	return b, nil
}

func (b *bundle) remove() error {
	return errors.Join(unix.Unmount(b.dir, unix.MNT_DETACH), os.Remove(b.dir))
}

func (b *bundle) path(name string) string { return filepath.Join(b.dir, name) }

// addFile mounts a file of the launcher's.
func (b *bundle) addFile(target string, content []byte, readOnly bool) error {
	source := b.path("file-" + strconv.Itoa(len(b.binds)))
	b.addBind(source, target, readOnly)
	return errors.Join(os.WriteFile(source, content, 0o644), os.Chown(source, b.users.root(), b.users.root()))
}

// addHostPath mounts an opened file or folder, with the owners that it has on the host if users is not nil.
// Only SYS_ADMIN could lift the mount's flags, and [launcher.check] refuses a container that has both.
func (b *bundle) addHostPath(source *os.File, m runner.Mount, users *os.File) error {
	info, err := source.Stat()
	if err != nil {
		return err
	}
	point := b.path("mount-" + strconv.Itoa(len(b.binds)))
	switch {
	case m.Kind == "folder" && info.IsDir():
		err = os.Mkdir(point, 0o700)
	case m.Kind == "file" && info.Mode().IsRegular():
		err = os.WriteFile(point, nil, 0o600)
	default:
		err = runner.Unenforced("%q is no longer a %s", source.Name(), m.Kind)
	}
	if err != nil {
		return err
	}
	var flags uint64
	if m.ReadOnly {
		flags = unix.MOUNT_ATTR_RDONLY
	}
	if err = attach(source, point, flags, users); errors.Is(err, unix.EINVAL) {
		// This file system, such as NFS, cannot map ids. The container then has only the access that any user has.
		err = attach(source, point, flags, nil)
	}
	b.addBind(point, path.Clean(m.Target), m.ReadOnly)
	return err
}

func (b *bundle) addBind(source, target string, readOnly bool) {
	options := []string{"bind", "nosuid", "nodev"}
	if readOnly {
		options = append(options, "ro")
	}
	b.binds = append(b.binds, specs.Mount{Destination: target, Type: "bind", Source: source, Options: options})
}

// openWithoutLinks fails if any part of the path is a symbolic link. Policy saw a path that
// had none, so a link means that it was swapped since; and a link in an image may point anywhere.
func openWithoutLinks(name string) (*os.File, error) {
	fd, err := unix.Openat2(unix.AT_FDCWD, name, &unix.OpenHow{Flags: unix.O_PATH | unix.O_CLOEXEC, Resolve: unix.RESOLVE_NO_SYMLINKS})
	if errors.Is(err, unix.ELOOP) {
		return nil, runner.Unenforced("%q leads through a symbolic link", name)
	} else if err != nil {
		return nil, &os.PathError{Op: "open", Path: name, Err: err}
	}
	return os.NewFile(uintptr(fd), name), nil
}

// attach mounts what was opened, without the mounts below it. With users, its files' owners are shifted to that namespace's ids.
func attach(source *os.File, point string, flags uint64, users *os.File) error {
	tree, err := unix.OpenTree(int(source.Fd()), "", unix.OPEN_TREE_CLONE|unix.OPEN_TREE_CLOEXEC|unix.AT_EMPTY_PATH)
	if err == nil {
		defer unix.Close(tree)
		err = attachTree(tree, point, flags, users)
	}
	if err != nil {
		return &os.PathError{Op: "mounting", Path: source.Name(), Err: err}
	}
	return nil
}

// attachTree places a mount that is attached nowhere.
func attachTree(tree int, point string, flags uint64, users *os.File) error {
	attributes := unix.MountAttr{Attr_set: flags | unix.MOUNT_ATTR_NOSUID | unix.MOUNT_ATTR_NODEV, Propagation: unix.MS_PRIVATE}
	if users != nil {
		attributes.Attr_set, attributes.Userns_fd = attributes.Attr_set|unix.MOUNT_ATTR_IDMAP, uint64(users.Fd())
	}
	if err := unix.MountSetattr(tree, "", unix.AT_EMPTY_PATH, &attributes); err != nil {
		return err
	}
	return unix.MoveMount(tree, "", unix.AT_FDCWD, point, unix.MOVE_MOUNT_F_EMPTY_PATH)
}
