package docker

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/volume"

	"github.com/sallyport-dev/sallyport/runner"
)

// Sweep removes this gateway's containers whose deadline is before now, whichever
// of its processes made them, and returns their names. That of a kept disk is only stopped.
func (e *Engine) Sweep(ctx context.Context, now time.Time) (removed []string, err error) {
	return e.removeWhere(ctx, func(labels map[string]string) bool { return runner.PastDeadline(labels[labelDeadline], now) })
}

// RemoveOthers removes the containers of this gateway's other instances, and
// returns their names. Those of kept disks are only stopped. The caller must know that those instances have ended.
func (e *Engine) RemoveOthers(ctx context.Context) ([]string, error) {
	other := func(labels map[string]string) bool { return labels[labelInstance] != e.owner.instance }
	removed, err := e.removeWhere(ctx, func(labels map[string]string) bool {
		// A container that was resumed has the label of the instance that made it.
		_, resumed := e.claimed.Load(labels[labelDisk])
		return other(labels) && !resumed
	})
	if err == nil {
		_, err = e.removeVolumes(ctx, other)
	}
	return removed, err
}

func (e *Engine) removeWhere(ctx context.Context, due func(labels map[string]string) bool) (removed []string, err error) {
	all, err := e.api.ContainerList(ctx, container.ListOptions{All: true, Filters: e.owner.filter()})
	if err != nil {
		return nil, e.wrapError("listing containers", err)
	}
	return runner.RemoveEach(all, func(c container.Summary) (string, error) {
		if len(c.Names) == 0 || !strings.HasPrefix(c.Names[0], "/"+namePrefix) || !due(c.Labels) {
			return "", nil
		}
		if strings.HasPrefix(c.Names[0], "/"+diskPrefix) {
			if (keptDisk{container: c}).running() {
				return "", e.stop(ctx, c.ID)
			}
			return "", nil
		}
		return c.Names[0][1:], e.remove(ctx, c.ID)
	})
}

// stop returns once the container has ended. Its stop signal is SIGKILL.
func (e *Engine) stop(ctx context.Context, name string) error {
	if err := e.api.ContainerStop(ctx, name, container.StopOptions{}); err != nil && !errdefs.IsNotFound(err) {
		return e.wrapError("stopping the container "+name, err)
	}
	return nil
}

// remove returns once the container is gone, whoever removes it.
func (e *Engine) remove(ctx context.Context, name string) error {
	err := e.api.ContainerRemove(ctx, name, container.RemoveOptions{Force: true, RemoveVolumes: true})
	if errdefs.IsConflict(err) {
		// The engine is removing it already. Its wait call can miss that removal's
		// end, so ask again instead.
		select {
		case <-time.After(20 * time.Millisecond):
			return e.remove(ctx, name)
		case <-ctx.Done():
		}
	}
	if err != nil && !errdefs.IsNotFound(err) {
		return e.wrapError("removing the container "+name, err)
	}
	return nil
}

// Prune removes the images and volumes that this gateway put in the engine, and returns their
// names. It keeps those that a container uses, and those of an image for whose manifest or config
// digest keep returns true. An image that also has someone else's tag loses only ours.
func (e *Engine) Prune(ctx context.Context, keep func(digest string) bool) (removed []string, err error) {
	usedImages, usedInstances, err := e.inUse(ctx)
	if err != nil {
		return nil, err
	}
	// The engine does not count the bind of a system file as a use of its volume.
	volumes, volumeErr := e.removeVolumes(ctx, func(labels map[string]string) bool {
		manifest := labels[labelImage]
		return manifest == "" || (!keep(manifest) && !usedInstances[labels[labelInstance]])
	})
	layers, layerErr := e.removeOrphanLayers(ctx, usedImages)
	images, imageErr := e.removeImages(ctx, usedImages, keep)
	return slices.Concat(layers, images, volumes), errors.Join(layerErr, imageErr, volumeErr)
}

// ImagesInUse returns the image IDs of all the engine's containers, and those under kept disks. An ID is a
// config digest or a manifest digest, depending on the engine.
func (e *Engine) ImagesInUse(ctx context.Context) (map[string]bool, error) {
	images, _, err := e.inUse(ctx)
	return images, err
}

func (e *Engine) inUse(ctx context.Context) (images, instances map[string]bool, err error) {
	containers, err := e.api.ContainerList(ctx, container.ListOptions{All: true})
	if err != nil {
		return nil, nil, e.wrapError("listing containers", err)
	}
	images, instances = map[string]bool{}, map[string]bool{}
	for _, c := range containers {
		images[c.ImageID] = true
		if d, ok := asDisk(c); ok {
			images[d.ImageID] = true
		}
		instances[c.Labels[labelInstance]] = true
	}
	return images, instances, nil
}

func (e *Engine) removeImages(ctx context.Context, used map[string]bool, keep func(digest string) bool) (removed []string, err error) {
	ours := e.owner.repository()
	all, err := e.api.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", ours))})
	if err != nil {
		return nil, e.wrapError("listing images", err)
	}
	var failures []error
	for _, found := range all {
		for _, tag := range found.RepoTags {
			hex, ok := strings.CutPrefix(tag, ours+":")
			if !ok || used[found.ID] || keep(found.ID) || keep("sha256:"+hex) {
				continue
			}
			switch _, err := e.api.ImageRemove(ctx, tag, image.RemoveOptions{PruneChildren: true}); {
			case err == nil:
				e.images.Remove("sha256:" + hex)
				removed = append(removed, tag)
			case !inUseOrGone(err):
				failures = append(failures, e.wrapError("removing the image "+tag, err))
			}
		}
	}
	return removed, errors.Join(failures...)
}

func (e *Engine) removeVolumes(ctx context.Context, unwanted func(labels map[string]string) bool) (removed []string, err error) {
	all, err := e.api.VolumeList(ctx, volume.ListOptions{Filters: e.owner.filter()})
	if err != nil {
		return nil, e.wrapError("listing volumes", err)
	}
	return runner.RemoveEach(all.Volumes, func(v *volume.Volume) (string, error) {
		if !unwanted(v.Labels) {
			return "", nil
		}
		err := e.api.VolumeRemove(ctx, v.Name, false)
		if inUseOrGone(err) {
			return "", nil
		} else if err == nil {
			e.forgetVolume(v.Name)
		}
		return v.Name, e.wrapError("removing the volume "+v.Name, err)
	})
}

func inUseOrGone(err error) bool { return errdefs.IsConflict(err) || errdefs.IsNotFound(err) }
