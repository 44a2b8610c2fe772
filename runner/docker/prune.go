package docker

import (
	"context"
	"errors"
	"strings"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/image"
	"github.com/docker/docker/api/types/volume"

	"github.com/sallyport-dev/sallyport/runner"
)

// Prune removes the images and volumes that this gateway put in the engine, and returns their
// names. It keeps those that a container uses, and those of an image for whose manifest or config
// digest keep returns true. An image that also has someone else's tag loses only ours.
func (e *Engine) Prune(ctx context.Context, keep func(digest string) bool) (removed []string, err error) {
	usedImages, usedInstances, err := e.inUse(ctx)
	if err != nil {
		return nil, err
	}
	// The engine does not count the bind of a hosts file as a use of its volume.
	volumes, volumeErr := e.removeVolumes(ctx, func(labels map[string]string) bool {
		manifest := labels[labelImage]
		return manifest == "" || (!keep(manifest) && !usedInstances[labels[labelInstance]])
	})
	images, imageErr := e.removeImages(ctx, func(id, tagged string) bool {
		return !usedImages[id] && !keep(id) && !keep(tagged)
	})
	return append(images, volumes...), errors.Join(imageErr, volumeErr)
}

// ImagesInUse returns the image IDs of all the engine's containers. An ID is a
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
		instances[c.Labels[labelInstance]] = true
	}
	return images, instances, nil
}

func (e *Engine) removeImages(ctx context.Context, unwanted func(id, tagged string) bool) (removed []string, err error) {
	ours := e.owner.repository()
	all, err := e.api.ImageList(ctx, image.ListOptions{Filters: filters.NewArgs(filters.Arg("reference", ours))})
	if err != nil {
		return nil, e.wrapError("listing images", err)
	}
	var failures []error
	for _, found := range all {
		for _, tag := range found.RepoTags {
			hex, ok := strings.CutPrefix(tag, ours+":")
			if !ok || !unwanted(found.ID, "sha256:"+hex) {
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
