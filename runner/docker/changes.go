package docker

import (
	"context"
	"fmt"
	"io"
	"maps"
	"math"
	"path"
	"slices"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// treeCacheSize and maxTreeMemory bound the listings of images that are kept.
	treeCacheSize = 4
	maxTreeMemory = 128 << 20
	// maxOverrun is how many times its size a disk may hold and still be compared. Nothing keeps it within that size.
	maxOverrun = 2
)

// imageTree lists the root of a new container of an image.
type imageTree struct {
	files map[string]fingerprint
	bytes int64
}

// Changes implements [runner.Disks]. It compares one export of the disk with a listing of the image, by content.
// The engine's own diff goes by times and sizes, so a program could hide an edit from it, and it stops at the last commit.
func (e *Engine) Changes(ctx context.Context, disk string, each func(runner.Change) error) error {
	d, err := e.findDisk(ctx, disk)
	if err != nil {
		return err
	}
	base, err := e.imageTree(ctx, d)
	if err != nil {
		return err
	}
	export, err := e.api.ContainerExport(ctx, d.container.ID)
	if err != nil {
		return e.wrapError("reading the disk", err)
	}
	defer export.Close()
	return compareTree(base, export, d.diskRecord, each)
}

func (e *Engine) imageTree(ctx context.Context, d keptDisk) (imageTree, error) {
	return cached(ctx, e, e.trees, "tree "+d.Manifest, func(ctx context.Context) (imageTree, error) {
		tree, memory := imageTree{files: map[string]fingerprint{}}, 0
		image, err := e.imageUnder(ctx, d)
		if err != nil {
			return tree, err
		}
		err = e.withHelper(ctx, image, nil, func(helper string) error {
			export, err := e.api.ContainerExport(ctx, helper)
			if err != nil {
				return err
			}
			defer export.Close()
			return walkTree(export, math.MaxInt64, func(file treeFile) error {
				if memory += fileOverhead/4 + len(file.Path); memory > maxTreeMemory {
					return fmt.Errorf("it has more than %d files", len(tree.files))
				}
				tree.files[file.Path] = file.fingerprint
				tree.bytes += file.SizeBytes
				return nil
			})
		})
		return tree, e.wrapError("listing the disk's image", err)
	})
}

func compareTree(base imageTree, export io.Reader, d diskRecord, each func(runner.Change) error) error {
	// isFolder has the image's paths that are still there.
	isFolder := map[string]bool{"/": true}
	err := walkTree(export, base.bytes+maxOverrun*d.SizeBytes, func(file treeFile) error {
		before, existed := base.files[file.Path]
		own, ours := d.Own[file.Path]
		file.Kind = runner.ChangeAdded
		if existed {
			file.Kind, isFolder[file.Path] = runner.ChangeChanged, file.Type == runner.TypeFolder
		}
		mountPoint := ours && own == "" && !existed && (file.Type == runner.TypeFolder || file.Type == runner.TypeFile && file.SizeBytes == 0)
		if before == file.fingerprint || mountPoint || ours && own == file.fingerprint.String() {
			return nil
		}
		return each(file.Change)
	})
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(base.files)) {
		if _, remains := isFolder[name]; !remains && isFolder[path.Dir(name)] {
			if err := each(runner.Change{Path: name, Kind: runner.ChangeDeleted}); err != nil {
				return err
			}
		}
	}
	return nil
}
