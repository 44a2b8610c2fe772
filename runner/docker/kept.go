package docker

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/containerd/errdefs"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/guest"
)

// deadlineSlack is how far a kept container's deadline may be from a launch's, and still count as the same.
const deadlineSlack = 5 * time.Second

// startKept starts a container on a kept disk. After an error the disk is as it was, or still does not exist.
func (e *Engine) startKept(ctx context.Context, launch runner.Launch, at prepared) (_ runner.Sandbox, err error) {
	disk := *launch.Disk
	release, err := e.claim(disk.ID)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			release()
		}
	}()
	source, err := e.sourceOf(ctx, disk)
	if err != nil {
		return nil, err
	}
	record := diskRecord{ID: disk.ID, SizeBytes: launch.Container.Limits.DiskBytes,
		Manifest: launch.Image.Manifest, ImageID: at.image.id, Settings: settingsOf(launch, at)}
	r := request(launch, at)
	record.Own = ownFiles(r)
	if source != nil {
		if source.Manifest != record.Manifest {
			return nil, runner.Unenforced("the disk %q belongs to another image, %s", source.ID, source.Manifest)
		}
		if disk.Resume && source.Settings == record.Settings && sameDeadline(source.container.Labels[labelDeadline], launch.Deadline) {
			if err := e.checkUserFiles(ctx, source.name()); err != nil {
				return nil, err
			}
			h := &host{engine: e, name: source.name(), release: release}
			return guest.Start(ctx, h, func() (*guest.Stream, error) { return e.attach(ctx, h.name) })
		}
		// A container's settings cannot be changed, so its files move to a new one.
		from, err := e.commit(ctx, *source)
		if err != nil {
			return nil, err
		}
		check := func(helper string) error { return e.checkUserFiles(ctx, helper) }
		if err := e.withHelper(ctx, localImage{id: from.id, volumes: at.image.volumes}, nil, check); err != nil {
			e.removeLayer(context.WithoutCancel(ctx), from.tag)
			return nil, err
		}
		r.config.Image, record.Layer, record.LayerBytes = from.id, from.tag, from.bytes
		record.Generation = source.Generation + 1
		// What was placed before may have been edited since. The engine empties /etc/hosts in each new container.
		r.placed = slices.DeleteFunc(slices.Clone(r.placed), func(file placedFile) bool {
			name := path.Clean("/" + file.header.Name)
			return name != hostsPath && source.Own[name] == record.Own[name]
		})
		record.Own = mergeOwn(source.Own, record.Own)
	}
	record.addTo(r.config.Labels)
	return e.createKept(ctx, r, record, release, source)
}

// sourceOf returns the disk whose files a launch begins with, or nil if there is none.
func (e *Engine) sourceOf(ctx context.Context, disk runner.Disk) (*keptDisk, error) {
	if disk.Resume {
		source, err := e.findDisk(ctx, disk.ID)
		if err == nil && source.running() {
			err = diskInUse(disk.ID)
		}
		return &source, err
	}
	if err := e.requireNoDisk(ctx, disk.ID); err != nil || disk.From == "" {
		return nil, err
	}
	source, err := e.findDisk(ctx, disk.From)
	return &source, err
}

// checkUserFiles looks at the two files of a used disk that the engine reads when it starts a container.
// It does so outside the container's limits, and would wait for ever on a pipe.
func (e *Engine) checkUserFiles(ctx context.Context, name string) error {
	for _, file := range []string{runner.PasswdFile, runner.GroupFile} {
		stat, err := e.api.ContainerStatPath(ctx, name, file)
		if errdefs.IsNotFound(err) {
			continue
		}
		if err == nil && stat.LinkTarget != "" {
			stat, err = e.api.ContainerStatPath(ctx, name, stat.LinkTarget)
		}
		if err != nil && !errdefs.IsNotFound(err) {
			return e.wrapError("looking at the disk's "+file, err)
		}
		if err != nil || !stat.Mode.IsRegular() || stat.Size > runner.MaxSystemFileBytes {
			return fmt.Errorf("%w: no container can start on the disk, as its %s is not a file of at most %d bytes", runner.ErrFileType, file, runner.MaxSystemFileBytes)
		}
	}
	return nil
}

// createKept makes and starts a disk's container. A crash leaves it stopped, perhaps beside the one that it replaces.
func (e *Engine) createKept(ctx context.Context, r createRequest, record diskRecord, release func(), source *keptDisk) (runner.Sandbox, error) {
	h := &host{engine: e, name: newDiskName(), release: release}
	sandbox, err := guest.Start(ctx, h, func() (*guest.Stream, error) { return e.createAndAttach(ctx, r, h.name) })
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), callTimeout)
	defer cancel()
	if err != nil {
		err = errors.Join(err, e.remove(ctx, h.name))
		e.removeLayer(ctx, record.Layer)
		return nil, err
	}
	if source != nil && source.ID == record.ID {
		if err := e.removeDisk(ctx, *source); err != nil {
			e.log.Warn("a disk's earlier container was not removed", "container", source.name(), "error", err)
		}
	}
	return sandbox, nil
}

// settingsOf digests all that a container is created with, apart from its deadline and from names that differ between processes.
func settingsOf(launch runner.Launch, at prepared) string {
	launch.Decision, launch.Deadline = "", time.Time{}
	at.owner, at.guest, at.system.volume = owner{}, populatedVolume{name: launch.Image.GuestSource().Manifest}, populatedVolume{}
	r := request(launch, at)
	text, _ := json.Marshal([]any{r.config, r.host, ownFiles(r), launch.Container.Limits}) // the engine's client does the same
	return fmt.Sprintf("%x", sha256.Sum256(text))
}

func sameDeadline(stored string, deadline time.Time) bool {
	return !runner.PastDeadline(stored, deadline.Add(-deadlineSlack)) && runner.PastDeadline(stored, deadline.Add(deadlineSlack))
}
