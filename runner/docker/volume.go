package docker

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"
	"github.com/docker/docker/api/types/volume"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
)

// populatedVolume is a volume that this Engine made under a random name and populated completely. No
// other is mounted in a new container, so a volume left by a crash or made by another process cannot matter.
type populatedVolume struct {
	name string
	// folder is its path on the engine's machine.
	folder string
}

// guestVolume returns a volume that holds the image's guest.
func (e *Engine) guestVolume(ctx context.Context, source runner.Image) (populatedVolume, error) {
	return cached(ctx, e, e.volumes, "guest "+source.Manifest, func(ctx context.Context) (populatedVolume, error) {
		made, err := e.newVolume(ctx, source, false, func(helper string) error {
			_, err := e.api.ContainerStatPath(ctx, helper, guest.Path)
			if errdefs.IsNotFound(err) {
				return errors.New("the image " + source.Manifest + " holds no guest")
			}
			return err
		})
		return made, e.wrapError("preparing the guest volume", err)
	})
}

// newVolume makes a volume, and calls fill with a helper that has it at [runner.GuestDir].
// Unless it is to be empty, the engine has by then copied the image's folder into it.
func (e *Engine) newVolume(ctx context.Context, source runner.Image, empty bool, fill func(helper string) error) (populatedVolume, error) {
	// Filling is rare, and the image may have been pruned since its last use.
	e.images.Remove(source.Manifest)
	local, err := e.image(ctx, source)
	if err != nil {
		return populatedVolume{}, err
	}
	labels := e.owner.labels()
	labels[labelImage] = source.Manifest
	made, err := e.api.VolumeCreate(ctx, volume.CreateOptions{Name: newName(), Driver: "local", Labels: labels})
	if err != nil {
		return populatedVolume{}, err
	}
	err = e.withHelper(ctx, local, []mount.Mount{{Type: mount.TypeVolume, Source: made.Name, Target: runner.GuestDir,
		VolumeOptions: &mount.VolumeOptions{NoCopy: empty, Labels: e.owner.labels()}}}, fill)
	if err != nil {
		e.removeVolume(made.Name)
	}
	return populatedVolume{name: made.Name, folder: made.Mountpoint}, err
}

// withHelper calls use with the name of a container of the image, which is never started.
func (e *Engine) withHelper(ctx context.Context, image localImage, mounts []mount.Mount, use func(helper string) error) (err error) {
	helper := &host{engine: e, name: newName()}
	defer func() { err = errors.Join(err, helper.Destroy()) }()
	config, settings := neverStarted(image, mounts, e.owner.containerLabels("", time.Now().Add(loadTimeout)))
	if _, err := e.api.ContainerCreate(ctx, config, settings, nil, nil, helper.name); err != nil {
		return err
	}
	return use(helper.name)
}

// neverStarted describes a container that only holds files. It cannot run, whoever tries.
func neverStarted(image localImage, mounts []mount.Mount, labels map[string]string) (*container.Config, *container.HostConfig) {
	return &container.Config{Image: image.id, Entrypoint: []string{"/dev/null"}, WorkingDir: "/", Labels: labels},
		&container.HostConfig{NetworkMode: "none", Mounts: mounts, Tmpfs: closedVolumes(image, mounts)}
}

// volumeMissing reports whether a volume is gone, or is an empty one that the engine
// made in its place.
func (e *Engine) volumeMissing(ctx context.Context, v populatedVolume) bool {
	got, err := e.api.VolumeInspect(ctx, v.name)
	return errdefs.IsNotFound(err) || (err == nil && got.Labels[labelImage] == "")
}

func (e *Engine) volumeCached(name string) bool {
	return slices.ContainsFunc(e.volumes.Values(), func(v populatedVolume) bool { return v.name == name }) ||
		slices.ContainsFunc(e.systems.Values(), func(s systemFiles) bool { return s.volume.name == name })
}

func (e *Engine) forgetVolume(name string) {
	for _, key := range e.volumes.Keys() {
		if v, _ := e.volumes.Peek(key); v.name == name {
			e.volumes.Remove(key)
		}
	}
	for _, key := range e.systems.Keys() {
		if s, _ := e.systems.Peek(key); s.volume.name == name {
			e.systems.Remove(key)
		}
	}
}

// removeVolume removes a volume if it can. Otherwise [Engine.Prune] removes it later.
func (e *Engine) removeVolume(name string) {
	ctx, cancel := context.WithTimeout(context.Background(), callTimeout)
	defer cancel()
	if err := e.api.VolumeRemove(ctx, name, false); err != nil && !errdefs.IsNotFound(err) {
		e.log.Debug("a volume was not removed", "volume", name, "error", err)
	}
}
