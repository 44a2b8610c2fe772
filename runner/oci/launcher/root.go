//go:build linux

package launcher

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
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

// addLayer writes the layer, with the owners that its files have in the container.
func (b *bundle) addLayer(l *layer, readOnly bool) error {
	for name, content := range l.behindLinks {
		if err := b.addFile(name, content, readOnly); err != nil {
			return err
		}
	}
	return overlay.WriteLayer(b.path(layerDir), l.files, func(e overlay.Entry) (uid, gid int) {
		return hostID(b.users.uids, e.UID), hostID(b.users.gids, e.GID)
	})
}

// mountOverlay makes the root, so that neither the runtime's mount points nor the container's writes reach the image.
func (b *bundle) mountOverlay(writesDir, options string) error {
	return mount("overlay", b.path(rootDir), "overlay", unix.MS_NODEV, overlay.Layers(b.path(layerDir), b.path(imageDir), writesDir)+options)
}

func (b *bundle) mountRootInMemory() error {
	upper := b.path(overlay.UpperDir)
	if err := errors.Join(os.Mkdir(upper, 0o755), os.Chown(upper, b.users.root(), b.users.root()), os.Mkdir(b.path(overlay.WorkDir), 0o755)); err != nil {
		return err
	}
	return b.mountOverlay(b.dir, "")
}

// mountRootOn makes a root whose writes go to a disk, and opens it.
func (b *bundle) mountRootOn(diskMount *os.File, kept bool) (*os.File, error) {
	if err := errors.Join(os.Mkdir(b.path(diskDir), 0o700), attachTree(int(diskMount.Fd()), b.path(diskDir), 0, b.users.File)); err != nil {
		return nil, fmt.Errorf("mounting the disk: %w", err)
	}
	// An overlay writes as the user that mounted it, who must have an id on the disk.
	if err := b.users.asRoot(func() error { return b.mountOverlay(b.path(diskDir), overlay.DiskOptions(kept)) }); err != nil {
		return nil, err
	}
	if err := overlay.CheckWritable(b.path(rootDir)); err != nil {
		return nil, err
	}
	return openWithoutLinks(b.path(rootDir))
}
