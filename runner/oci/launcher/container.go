//go:build linux

package launcher

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/disk"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

// nameSuffixLength is that of the random end of a container's name.
const nameSuffixLength = 12

// container is one that is starting or has started.
type container struct {
	name, cgroup string
	owner        disk.Owner
	deadline     time.Time
	// held are its range of ids and its images. They and its disk are released once its processes are gone.
	held     []io.Closer
	disk     *disk.Lease
	released sync.Once
	// files and counters are for the gateway.
	files    []*os.File
	counters []protocol.Counter
}

func (l *launcher) newContainer(owner disk.Owner, deadline time.Time) *container {
	name := owner.Gateway + "-" + strings.ToLower(rand.Text()[:nameSuffixLength])
	return &container{name: name, owner: owner, cgroup: path.Join(l.cgroup, name), deadline: deadline}
}

// start runs a launch that has been checked. The container must be destroyed, also after an error.
func (l *launcher) start(ctx context.Context, c *container, launch runner.Launch) (err error) {
	ids, err := l.ids.acquire()
	if err != nil {
		return err
	}
	c.held = append(c.held, ids)
	uid, gid, _ := launch.Container.UserIDs()
	users, err := l.children.newUserNamespace(mappings(ids.first, uid), mappings(ids.first, gid))
	if err != nil {
		return err
	}
	defer users.Close()
	b, err := newBundle(c.name, launch.Container, users)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.remove()) }()
	if err := l.fillBundle(ctx, b, c, launch); err != nil {
		return err
	}
	spec, err := buildSpec(launch, prepared{bundle: b.dir, cgroup: c.cgroup, userNamespace: users.path(), uids: users.uids, gids: users.gids,
		oomScore: l.oomScore, binds: b.binds})
	if err != nil {
		return err
	}
	config, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	if err := os.WriteFile(b.path("config.json"), config, 0o644); err != nil {
		return err
	}
	stdio, err := c.makePipes()
	defer closeAll(stdio)
	if err != nil {
		return err
	}
	if err := l.runtimes[launch.Container.Isolation].run(l.children, b.dir, launch.Container, stdio); err != nil {
		return err
	}
	// The guest runs nothing until the gateway has its streams.
	if err := l.cgroups.checkLimits(c.cgroup, spec.Linux.Resources); err != nil {
		return err
	}
	if c.disk != nil {
		if err := c.disk.Synced(); err != nil {
			return err
		}
	}
	files, counters, err := l.cgroups.openCounters(c.cgroup)
	c.files, c.counters = append(c.files, files...), counters
	return err
}

func (l *launcher) fillBundle(ctx context.Context, b *bundle, c *container, launch runner.Launch) error {
	image, err := l.store.Use(protocol.ImageOf(launch.Image))
	if err != nil {
		return err
	}
	c.held = append(c.held, image)
	layer, err := b.fillLayer(launch.Container, image.Root())
	if err = errors.Join(err, b.mountImage(image.Root())); err != nil {
		return err
	}
	if online := launch.Container.OnlineCPUs(runtime.NumCPU()); online != nil {
		if err := b.addFile(runner.CPUFile, online, true); err != nil {
			return err
		}
	}
	if from := launch.Image.GuestFrom; from != nil {
		if image, err = l.store.Use(protocol.ImageOf(*from)); err != nil {
			return err
		}
		c.held = append(c.held, image)
		guest := runner.Mount{Source: image.Root() + runner.GuestDir, Target: runner.GuestDir, Kind: "folder", ReadOnly: true}
		if err := l.addMount(b, launch.Container, guest); err != nil {
			return err
		}
	}
	for _, m := range launch.Container.Mounts {
		if m.Anonymous() {
			continue
		}
		if err := l.addMount(b, launch.Container, m); err != nil {
			return err
		}
	}
	if launch.Container.Limits.DiskBytes == 0 {
		return b.mountRootInMemory()
	}
	return l.mountDisk(ctx, b, c, launch, layer)
}

func (l *launcher) addMount(b *bundle, c runner.Container, m runner.Mount) error {
	source, err := openWithoutLinks(m.Source)
	if err != nil {
		return err
	}
	defer source.Close()
	if !m.ReadOnly {
		if err := l.checkWriter(c, source); err != nil {
			return err
		}
	}
	return b.addHostPath(source, m)
}

// makePipes keeps the gateway's ends of the three streams, and returns the container's, also with an error.
func (c *container) makePipes() (inside []*os.File, err error) {
	for stream := range protocol.FileStderr + 1 {
		ours, theirs, err := os.Pipe()
		if err != nil {
			return inside, err
		}
		if stream == protocol.FileStdin {
			ours, theirs = theirs, ours
		}
		c.files, inside = append(c.files, ours), append(inside, theirs)
	}
	return inside, nil
}

// destroy releases nothing while a process of the container may be alive.
func (l *launcher) destroy(c *container) error {
	closeAll(c.files)
	if err := l.cgroups.remove(c.cgroup); err != nil {
		return err
	}
	c.released.Do(func() {
		if c.disk != nil {
			_ = c.disk.Close()
		}
		closeAll(c.held)
	})
	return nil
}

func closeAll[T io.Closer](all []T) {
	for _, c := range all {
		_ = c.Close()
	}
}
