package docker

import (
	"archive/tar"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"time"

	"github.com/containerd/errdefs"
	"github.com/docker/docker/api/types/container"

	"github.com/sallyport-dev/sallyport/runner"
)

// systemCacheSize bounds the volumes of system files, of which each user, host name and CPU share may need one.
const systemCacheSize = 64

// systemFiles is what a container gets on top of its image, to look like an ordinary machine.
type systemFiles struct {
	// volume holds a file for each of the paths in bound, under its base name.
	volume populatedVolume
	bound  []string
	// placed is copied into a writable root before its first start.
	placed []placedFile
}

type placedFile struct {
	header  tar.Header
	content []byte
}

// systemNeeds is all that the system files depend on, besides the image.
type systemNeeds struct {
	// container has only the fields that matter.
	container runner.Container
	cpus      []byte
	// hosts says that the engine's /etc/hosts is not used.
	hosts bool
	// folders must exist, and be writable.
	folders []string
}

// editsSystemFiles reports whether the container may replace its system files, which a bind would prevent.
func editsSystemFiles(c runner.Container) bool { return isRoot(c) && !c.ReadOnly }

func needsOf(c runner.Container, at prepared, hostCPUs int) systemNeeds {
	needs := systemNeeds{
		container: runner.Container{User: c.User, Hostname: c.Hostname, ReadOnly: c.ReadOnly},
		folders:   diskFolders(c),
		cpus:      c.OnlineCPUs(hostCPUs),
		hosts:     at.skipNetwork || c.Network == "none" && !editsSystemFiles(c),
	}
	for _, name := range []string{hostsPath, runner.PasswdFile, runner.GroupFile} {
		if c.Covers(name) {
			needs.container.Tmpfs = append(needs.container.Tmpfs, runner.Tmpfs{Target: name})
		}
	}
	return needs
}

// diskFolders are those that a container with a disk can write to, whatever its image has there.
func diskFolders(c runner.Container) []string {
	if c.Limits.DiskBytes == 0 {
		return nil
	}
	folders := []string{"/tmp", runner.Workspace}
	for _, m := range c.Mounts {
		if m.Anonymous() {
			folders = append(folders, path.Clean(m.Target))
		}
	}
	slices.Sort(folders)
	return slices.Compact(slices.DeleteFunc(folders, c.Covers))
}

var plainHostname = regexp.MustCompile(`^[[:alnum:]_.-]+$`)

// extraHosts names the host in the engine's own /etc/hosts, which does so by itself only on a network.
func extraHosts(c runner.Container, at prepared) []string {
	if c.Network == "none" && !at.skipNetwork && editsSystemFiles(c) && plainHostname.MatchString(c.Hostname) {
		return []string{c.Hostname + ":127.0.0.1"}
	}
	return nil
}

// systemFiles takes no call to the engine once the same needs have been met on the image.
func (e *Engine) systemFiles(ctx context.Context, image runner.Image, needs systemNeeds) (systemFiles, error) {
	return cached(ctx, e, e.systems, fmt.Sprintf("system %s %#v", image.Manifest, needs), func(ctx context.Context) (system systemFiles, err error) {
		made, err := e.newVolume(ctx, image, true, func(helper string) (err error) {
			system, err = e.fillSystemVolume(ctx, helper, needs)
			return err
		})
		system.volume = made
		return system, e.wrapError("preparing the system files", err)
	})
}

func (e *Engine) fillSystemVolume(ctx context.Context, helper string, needs systemNeeds) (system systemFiles, err error) {
	c := needs.container
	files := c.SystemFiles(func(name string) []byte {
		content, readErr := e.readFile(ctx, helper, name)
		err = errors.Join(err, readErr)
		return content
	})
	if err != nil {
		return system, err
	}
	files[runner.CPUFile] = needs.cpus
	if !needs.hosts {
		delete(files, hostsPath)
	}
	var inVolume []placedFile
	for _, name := range []string{runner.GroupFile, hostsPath, runner.PasswdFile, runner.CPUFile} {
		file := placedFile{tar.Header{Typeflag: tar.TypeReg, Name: name[1:], Mode: 0o644, Size: int64(len(files[name]))}, files[name]}
		switch {
		case file.content == nil:
		case editsSystemFiles(c) && name != runner.CPUFile:
			system.placed = append(system.placed, file)
		default:
			file.header.Name = path.Base(name)
			system.bound, inVolume = append(system.bound, name), append(inVolume, file)
		}
	}
	for _, folder := range needs.folders {
		stat, err := e.api.ContainerStatPath(ctx, helper, folder)
		if err != nil && !errdefs.IsNotFound(err) {
			return system, err
		}
		if header, needed := writableFolder(c, folder, stat.Mode, err == nil); needed {
			system.placed = append(system.placed, placedFile{header: header})
		}
	}
	return system, e.place(ctx, helper, runner.GuestDir, inVolume)
}

// writableFolder returns what to put in place of the image's folder, unless the container's user can write to that as it is.
func writableFolder(c runner.Container, name string, mode fs.FileMode, exists bool) (_ tar.Header, needed bool) {
	header := tar.Header{Typeflag: tar.TypeDir, Name: name[1:] + "/", Mode: 0o1777}
	if name != "/tmp" {
		uid, gid, _ := c.UserIDs()
		header.Uid, header.Gid = int(uid), int(gid)
	}
	switch {
	case !exists || mode&(fs.ModeDir|fs.ModeSymlink) == 0:
		return header, true
	case !mode.IsDir() || mode.Perm() == 0o777:
		return header, false
	case name == runner.Workspace:
		header.Mode = int64(mode.Perm() | 0o700)
		return header, !isRoot(c)
	}
	return header, name == "/tmp" // a volume takes the image's folder as it is
}

// readFile returns the start of a file in a container, or nil if there is none. Anything but a file
// or a link to one reads as too long, so that it is left alone.
func (e *Engine) readFile(ctx context.Context, name, file string) ([]byte, error) {
	for range 2 { // the engine resolves a link to its end
		archive, stat, err := e.api.CopyFromContainer(ctx, name, file)
		if errdefs.IsNotFound(err) {
			return nil, nil
		} else if err != nil {
			return nil, err
		}
		defer archive.Close()
		if stat.Mode.IsRegular() {
			files := tar.NewReader(archive)
			if _, err := files.Next(); err != nil {
				return nil, err
			}
			return io.ReadAll(io.LimitReader(files, runner.MaxSystemFileBytes+1))
		}
		if file = stat.LinkTarget; file == "" {
			break
		}
	}
	return make([]byte, runner.MaxSystemFileBytes+1), nil
}

// place copies files into a folder of a container that is not running.
func (e *Engine) place(ctx context.Context, name, folder string, files []placedFile) error {
	if len(files) == 0 {
		return nil
	}
	var archive bytes.Buffer
	out := tar.NewWriter(&archive)
	for _, file := range files {
		file.header.ModTime = time.Now().Truncate(time.Second)
		if err := out.WriteHeader(&file.header); err != nil {
			return err
		}
		if _, err := out.Write(file.content); err != nil {
			return err
		}
	}
	if err := out.Close(); err != nil {
		return err
	}
	return e.api.CopyToContainer(ctx, name, folder, &archive, container.CopyToContainerOptions{AllowOverwriteDirWithFile: true})
}

// ownFiles maps each path that the request makes or changes in the root to its fingerprint.
// That is empty for a mount point, and for a folder that is made on the way.
func ownFiles(r createRequest) map[string]string {
	targets := slices.Collect(maps.Keys(r.host.Tmpfs))
	for _, m := range r.host.Mounts {
		targets = append(targets, m.Target)
	}
	own := map[string]string{}
	for _, file := range r.placed {
		targets = append(targets, path.Dir(path.Clean("/"+file.header.Name)))
	}
	for _, target := range targets {
		for ; target != "/"; target = path.Dir(target) {
			own[target] = ""
		}
	}
	for _, file := range r.placed {
		described, _ := describe(&file.header, bytes.NewReader(file.content)) // reading memory cannot fail
		own[described.Path] = described.fingerprint.String()
	}
	return own
}
