package docker

import (
	"archive/tar"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"

	"github.com/sallyport-dev/sallyport/runner"
)

// layer is an image that has a disk's files on top of the verified image.
type layer struct {
	id, tag string
	// bytes is what it adds to the verified image.
	bytes int64
}

// Snapshot implements [runner.Disks]. The copy is a commit, and a container of it that never runs.
// A crash between the two leaves only the commit, for [Engine.Prune].
func (e *Engine) Snapshot(ctx context.Context, disk, copyID string) error {
	if !runner.ValidDiskID(copyID) {
		return fmt.Errorf("%q is not a disk's id", copyID)
	}
	release, err := e.claim(copyID)
	if err != nil {
		return err
	}
	defer release()
	source, err := e.sourceOf(ctx, runner.Disk{ID: copyID, From: disk})
	if err != nil {
		return err
	} else if source == nil {
		return runner.ErrNoDisk
	}
	base, err := e.imageUnder(ctx, *source)
	if err != nil {
		return err
	}
	from, err := e.commit(ctx, *source)
	if err != nil {
		return err
	}
	record := source.diskRecord
	record.ID, record.Layer, record.LayerBytes, record.Settings = copyID, from.tag, from.bytes, ""
	config, settings := neverStarted(localImage{id: from.id, volumes: base.volumes}, nil, record.addTo(e.owner.labels()))
	calls, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	name := newDiskName()
	if _, err = e.api.ContainerCreate(calls, config, settings, nil, nil, name); err != nil {
		err = errors.Join(e.wrapError("keeping the snapshot", err), e.remove(calls, name))
		e.removeLayer(calls, from.tag)
	}
	return err
}

func (e *Engine) imageUnder(ctx context.Context, d keptDisk) (localImage, error) {
	return e.image(ctx, runner.Image{Manifest: d.Manifest, Config: d.ImageID})
}

// commit returns a layer with the disk's files. A running container is paused meanwhile.
func (e *Engine) commit(ctx context.Context, d keptDisk) (layer, error) {
	if d.Settings == "" {
		return layer{id: d.container.ImageID, tag: d.Layer, bytes: d.LayerBytes}, nil
	}
	measured, _, err := e.api.ContainerInspectWithRaw(ctx, d.container.ID, true)
	if err != nil {
		return layer{}, e.wrapError("measuring the disk", err)
	}
	if measured.SizeRw == nil || measured.SizeRootFs == nil || *measured.SizeRw < 0 {
		return layer{}, errors.New("the engine could not measure the disk; try again")
	} else if *measured.SizeRw > d.SizeBytes {
		return layer{}, fmt.Errorf("%w: the disk cannot be copied, as its files have %d bytes and its size is %d", runner.ErrNoSpace, *measured.SizeRw, d.SizeBytes)
	}
	if err := e.checkHoles(ctx, d, *measured.SizeRootFs+d.SizeBytes); err != nil {
		return layer{}, err
	}
	// The engine finishes a commit that its client has dropped.
	calls, cancel := context.WithTimeout(context.WithoutCancel(ctx), loadTimeout)
	defer cancel()
	tag := e.owner.layers() + ":" + strings.ToLower(rand.Text())
	made, err := e.api.ContainerCommit(calls, d.container.ID, container.CommitOptions{Reference: tag, Pause: true})
	if err = errors.Join(e.wrapError("copying the disk", err), ctx.Err()); err != nil {
		e.removeLayer(calls, tag)
		return layer{}, err
	}
	return layer{id: made.ID, tag: tag, bytes: d.LayerBytes + *measured.SizeRw}, nil
}

// checkHoles fails if the root's files add up to more than maxBytes. A commit writes out
// the holes of a sparse file, which containerd's store leaves out of the sizes that it reports.
func (e *Engine) checkHoles(ctx context.Context, d keptDisk, maxBytes int64) error {
	export, err := e.api.ContainerExport(ctx, d.container.ID)
	if err != nil {
		return e.wrapError("measuring the disk", err)
	}
	defer export.Close()
	for entries := tar.NewReader(export); ; {
		header, err := entries.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return e.wrapError("measuring the disk", err)
		}
		if maxBytes -= header.Size; maxBytes < 0 {
			return fmt.Errorf("%w: the disk cannot be copied, as with %q its files add up to more than its size", runner.ErrNoSpace, header.Name)
		}
	}
}

// removeLayer reports whether it removed the layer. The engine keeps one that a container uses.
func (e *Engine) removeLayer(ctx context.Context, tag string) bool {
	if !strings.HasPrefix(tag, e.owner.layers()+":") {
		return false
	}
	_, err := e.api.ImageRemove(ctx, tag, image.RemoveOptions{PruneChildren: true})
	if err != nil && !inUseOrGone(err) {
		e.log.Warn("a disk's layer was not removed", "image", tag, "error", err)
	}
	return err == nil
}

// removeOrphanLayers removes the commits that have long been without a container.
func (e *Engine) removeOrphanLayers(ctx context.Context, used map[string]bool) (removed []string, err error) {
	all, err := e.api.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", e.owner.layers()))})
	for _, found := range all {
		for _, tag := range found.RepoTags {
			if !used[found.ID] && time.Since(time.Unix(found.Created, 0)) > loadTimeout && e.removeLayer(ctx, tag) {
				removed = append(removed, tag)
			}
		}
	}
	return removed, e.wrapError("listing images", err)
}
