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

	"github.com/opencontainers/runtime-spec/specs-go"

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
	// machine is set if the container runs a virtual machine, and flush if that has a disk to write out before it ends.
	machine *machine
	flush   bool
	// files and counters are for the gateway.
	files    []*os.File
	counters []protocol.Counter
}

func (l *launcher) newContainer(owner disk.Owner, deadline time.Time) *container {
	name := owner.Gateway + "-" + strings.ToLower(rand.Text()[:nameSuffixLength])
	return &container{name: name, owner: owner, cgroup: path.Join(l.cgroup, name), deadline: deadline}
}

// start runs a launch that has been checked. The container must be destroyed, also after an error.
func (l *launcher) start(ctx context.Context, c *container, launch runner.Launch, boot *bootFiles) error {
	err := l.startIn(c, launch.Container, func(b *bundle) (*specs.LinuxResources, error) {
		if boot != nil {
			return l.startVM(ctx, b, c, launch, boot)
		}
		return l.startContainer(ctx, b, c, launch)
	})
	if err == nil && c.disk != nil {
		err = c.disk.Synced()
	}
	if err != nil {
		return err
	}
	files, counters, err := l.cgroups.openCounters(c.cgroup)
	c.files, c.counters = append(c.files, files...), counters
	return err
}

// startIn calls run with a new bundle, and checks the limits that it returns. The guest runs nothing until the gateway has its streams.
func (l *launcher) startIn(c *container, wanted runner.Container, run func(*bundle) (*specs.LinuxResources, error)) (err error) {
	ids, err := l.ids.acquire()
	if err != nil {
		return err
	}
	c.held = append(c.held, ids)
	uid, gid, _ := wanted.UserIDs()
	users, err := l.children.newUserNamespace(mappings(ids.first, uid), mappings(ids.first, gid))
	if err != nil {
		return err
	}
	defer users.Close()
	b, err := newBundle(c.name, wanted, users)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.remove()) }()
	limits, err := run(b)
	if err != nil {
		return err
	}
	return l.cgroups.checkLimits(c.cgroup, limits)
}

func (l *launcher) startContainer(ctx context.Context, b *bundle, c *container, launch runner.Launch) (*specs.LinuxResources, error) {
	if err := l.fillBundle(ctx, b, c, launch); err != nil {
		return nil, err
	}
	spec, err := buildSpec(launch, l.prepared(b, c))
	if err != nil {
		return nil, err
	}
	stdio, err := c.makePipes()
	defer closeAll(stdio)
	if err != nil {
		return nil, err
	}
	return spec.Linux.Resources, l.runSpec(b, spec, launch.Container, stdio)
}

func (l *launcher) prepared(b *bundle, c *container) prepared {
	return prepared{bundle: b.dir, cgroup: c.cgroup, userNamespace: b.users.path(), uids: b.users.uids, gids: b.users.gids, oomScore: l.oomScore, binds: b.binds}
}

func (l *launcher) runSpec(b *bundle, spec *specs.Spec, c runner.Container, files []*os.File) error {
	config, err := json.Marshal(spec)
	if err != nil {
		return err
	}
	if err := os.WriteFile(b.path("config.json"), config, 0o644); err != nil {
		return err
	}
	return l.runtimes[c.Isolation].run(l.children, b.dir, c, files)
}

func (l *launcher) fillBundle(ctx context.Context, b *bundle, c *container, launch runner.Launch) error {
	image, err := l.store.Use(protocol.ImageOf(launch.Image))
	if err != nil {
		return err
	}
	c.held = append(c.held, image)
	layer, err := planLayer(c.name, launch.Container, image.Root())
	if err != nil {
		return err
	}
	if err := errors.Join(b.addLayer(layer, launch.Container.ReadOnly), b.mountImage(image.Root())); err != nil {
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
	if err := l.takeDisk(ctx, c, launch, layer.own); err != nil {
		return err
	}
	return c.disk.Overlay(func(mount *os.File) (*os.File, error) { return b.mountRootOn(mount, launch.Disk != nil) })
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
	return b.addHostPath(source, m, b.users.File)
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
	if c.flush {
		c.machine.stop()
	}
	if err := l.cgroups.remove(c.cgroup); err != nil {
		return err
	}
	c.released.Do(func() {
		if c.machine != nil {
			c.machine.close()
		}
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
