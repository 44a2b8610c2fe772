//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/oci/internal/disk"
)

// mountImage shifts the owners of the shared image to the container's ids.
func (b *bundle) mountImage(imageRoot string) error {
	if err := errors.Join(os.Mkdir(b.path(imageDir), 0o755), os.Mkdir(b.path(rootDir), 0o755)); err != nil {
		return err
	}
	image, err := openWithoutLinks(imageRoot)
	if err != nil {
		return err
	}
	defer image.Close()
	if err := attach(image, b.path(imageDir), unix.MOUNT_ATTR_RDONLY, b.users.File); err != nil {
		return fmt.Errorf("%w; the data folder's file system must support id-mapped mounts, as ext4, XFS and Btrfs do", err)
	}
	return nil
}

// mountOverlay makes the root, so that neither the runtime's mount points nor the container's writes reach the image.
func (b *bundle) mountOverlay(writesDir, options string) error {
	layers := fmt.Sprintf("lowerdir=%s:%s,upperdir=%s/%s,workdir=%s/%s", b.path(layerDir), b.path(imageDir), writesDir, disk.UpperDir, writesDir, disk.WorkDir)
	return mount("overlay", b.path(rootDir), "overlay", unix.MS_NODEV, layers+options)
}

func (b *bundle) mountRootInMemory() error {
	upper := b.path(disk.UpperDir)
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Chown(upper, b.users.root(), b.users.root()), os.Mkdir(b.path(disk.WorkDir), 0o755)); err != nil {
		return err
	}
	return b.mountOverlay(b.dir, "")
}

// mountRootOn makes a root whose writes go to a disk, and opens it.
func (b *bundle) mountRootOn(diskMount *os.File, kept bool) (*os.File, error) {
	if err := errors.Join(os.Mkdir(b.path(diskDir), 0o700), attachTree(int(diskMount.Fd()), b.path(diskDir), 0, b.users.File)); err != nil {
		return nil, fmt.Errorf("mounting the disk: %w", err)
	}
	// With these off, the upper folder is plain files and whiteouts, and does not depend on the inodes below it.
	options := ",index=off,metacopy=off,redirect_dir=nofollow,xino=off,nfs_export=off"
	if !kept {
		options += ",volatile"
	}
	// An overlay writes as the user that mounted it, who must have an id on the disk.
	if err := b.users.asRoot(func() error { return b.mountOverlay(b.path(diskDir), options) }); err != nil {
		return nil, err
	}
	var stat unix.Statfs_t
	if err := unix.Statfs(b.path(rootDir), &stat); err != nil || stat.Flags&unix.ST_RDONLY != 0 {
		return nil, errors.Join(errors.New("the disk cannot be written to"), err)
	}
	return openWithoutLinks(b.path(rootDir))
}
