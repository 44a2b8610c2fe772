package docker

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/mount"

	"github.com/sallyport-dev/sallyport/runner"
)

// diskRecord is what a kept disk's container says about itself, in a label.
type diskRecord struct {
	ID        string `json:"id"`
	SizeBytes int64  `json:"size_bytes"`
	// Manifest and ImageID name the verified image under the disk.
	Manifest string `json:"manifest"`
	ImageID  string `json:"image_id"`
	// Layer is the tag of the commit that the container was made from, if any, and LayerBytes what that adds to the image.
	Layer      string `json:"layer,omitempty"`
	LayerBytes int64  `json:"layer_bytes,omitempty"`
	// Generation is higher in a container that replaces another. A crash may leave both.
	Generation int `json:"generation,omitempty"`
	// Settings is from [settingsOf]. It is empty for a snapshot, whose container never runs.
	Settings string `json:"settings,omitempty"`
	// Own is from [ownFiles].
	Own map[string]string `json:"own"`
}

func (d diskRecord) addTo(labels map[string]string) map[string]string {
	text, _ := json.Marshal(d) // it has only strings and numbers
	labels[labelDisk], labels[labelDiskRecord] = d.ID, string(text)
	return labels
}

// keptDisk is a container that is stopped rather than removed. Its writable layer is the disk.
type keptDisk struct {
	diskRecord
	container container.Summary
}

// asDisk reports whether a container is a kept disk. Labels alone could come from an image.
func asDisk(c container.Summary) (d keptDisk, ok bool) {
	d.container = c
	return d, len(c.Names) > 0 && strings.HasPrefix(c.Names[0], "/"+diskPrefix) && json.Unmarshal([]byte(c.Labels[labelDiskRecord]), &d.diskRecord) == nil
}

func (d keptDisk) name() string { return d.container.Names[0][1:] }

func (d keptDisk) running() bool {
	return d.container.State == container.StateRunning || d.container.State == container.StatePaused
}

// disks returns the containers that have a label, oldest generation first.
func (e *Engine) disks(ctx context.Context, label string, sizes bool) (disks []keptDisk, err error) {
	filter := e.owner.filter()
	filter.Add("label", label)
	all, err := e.api.ContainerList(ctx, container.ListOptions{All: true, Size: sizes, Filters: filter})
	for _, c := range all {
		if d, ok := asDisk(c); ok {
			disks = append(disks, d)
		}
	}
	slices.SortFunc(disks, func(a, b keptDisk) int { return cmp.Compare(a.Generation, b.Generation) })
	return disks, e.wrapError("listing disks", err)
}

func (e *Engine) findDisk(ctx context.Context, id string) (keptDisk, error) {
	found, err := e.disks(ctx, labelDisk+"="+id, false)
	if len(found) == 0 {
		return keptDisk{}, cmp.Or(err, fmt.Errorf("%w: %q", runner.ErrNoDisk, id))
	}
	return found[len(found)-1], nil
}

// requireNoDisk returns an error unless the id is free.
func (e *Engine) requireNoDisk(ctx context.Context, id string) error {
	_, err := e.findDisk(ctx, id)
	if errors.Is(err, runner.ErrNoDisk) {
		return nil
	}
	return cmp.Or(err, fmt.Errorf("the disk %q exists already", id))
}

func diskInUse(id string) error { return fmt.Errorf("the disk %q is in use", id) }

// claim keeps this process from using a disk twice at once. release may be called again.
func (e *Engine) claim(id string) (release func(), err error) {
	if _, taken := e.claimed.LoadOrStore(id, true); taken {
		return nil, diskInUse(id)
	}
	return sync.OnceFunc(func() { e.claimed.Delete(id) }), nil
}

// ListDisks implements [runner.Disks]. What copies share counts for each of them.
func (e *Engine) ListDisks(ctx context.Context) (map[string]int64, error) {
	disks, err := e.disks(ctx, labelDisk, true)
	sizes := map[string]int64{}
	for _, d := range disks {
		sizes[d.ID] += d.LayerBytes + max(d.container.SizeRw, 0)
	}
	return sizes, err
}

// RemoveDisk implements [runner.Disks].
func (e *Engine) RemoveDisk(ctx context.Context, id string) error {
	release, err := e.claim(id)
	if err != nil {
		return err
	}
	defer release()
	disks, err := e.disks(ctx, labelDisk+"="+id, false)
	if slices.ContainsFunc(disks, keptDisk.running) {
		return diskInUse(id)
	}
	// The oldest goes first, so that a crash never brings old files back.
	for _, d := range disks {
		if err := e.removeDisk(ctx, d); err != nil {
			return err
		}
	}
	return err
}

// removeDisk removes a disk's container, and what only that one kept in the engine.
func (e *Engine) removeDisk(ctx context.Context, d keptDisk) error {
	if err := e.remove(ctx, d.container.ID); err != nil {
		return err
	}
	e.removeLayer(ctx, d.Layer)
	for _, m := range d.container.Mounts {
		if m.Type == mount.TypeVolume && strings.HasPrefix(m.Name, namePrefix) && !e.volumeCached(m.Name) {
			e.removeVolume(m.Name)
		}
	}
	return nil
}

// mergeOwn adds to what was ours on a disk what its next container brings. A mount point does not undo a placed file.
func mergeOwn(earlier, next map[string]string) map[string]string {
	own := maps.Clone(next)
	for name, fingerprint := range earlier {
		own[name] = cmp.Or(own[name], fingerprint)
	}
	return own
}
