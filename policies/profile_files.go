package policies

import (
	"path"
	"slices"

	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// pageBytes is the unit, and the minimum size, of a tmpfs. A size of 0 would mean no limit.
	pageBytes = 4096
	// maxDefaultShm is the size that Docker gives /dev/shm.
	maxDefaultShm = 64 << 20
)

// applyFiles sets where the container can write, and what is mounted in it. Its memory limit must be set.
func (p *profile) applyFiles(c *runner.Container, in *Input) {
	request := &in.Request
	onDisk := p.Limits.DiskBytes > 0 && !valueOr(request.Container.ReadOnly, false)
	if onDisk {
		c.ReadOnly, c.Limits.DiskBytes = false, p.Limits.DiskBytes
	}
	c.ReadOnly = valueOr(request.Container.ReadOnly, c.ReadOnly)
	c.Limits.DiskBytes = valueOr(request.Limits.DiskBytes, c.Limits.DiskBytes)
	c.Mounts = mounts(request)

	var folders []string
	if !onDisk {
		folders = append(folders, "/tmp")
		if !request.NoWorkspace {
			folders = append(folders, runner.Workspace)
		}
		if request.Home != "" {
			folders = append(folders, request.Home)
		}
	}
	if !onDisk || in.Host.DiskLimit != runner.DiskOwn {
		folders = append(folders, uncoveredVolumes(in.Image.Volumes, c.Mounts, onDisk)...)
	}
	c.Tmpfs = p.tmpfs(request, folders)
	p.sizeTmpfs(c.Tmpfs, c.Limits.MemoryBytes)

	if !predatesShm(in) {
		share := max(min(c.Limits.MemoryBytes/16, maxDefaultShm)/pageBytes, 1) * pageBytes
		c.ShmBytes = valueOr(request.Container.ShmBytes, share)
	}
}

// mounts lists the request's own mounts before its caches, so that they keep their indexes.
func mounts(request *Request) []runner.Mount {
	var all []runner.Mount
	for _, mount := range request.Container.Mounts {
		mount.Cache = "" // Only a cache is exempt from the list of host paths.
		all = append(all, mount)
	}
	for _, cache := range request.Caches {
		cache.ReadOnly = true
		all = append(all, cache)
	}
	return all
}

// uncoveredVolumes lists the image's volumes at which nothing is mounted. An engine would put those outside every limit.
func uncoveredVolumes(volumes []string, mounts []runner.Mount, onDisk bool) (targets []string) {
	for _, volume := range slices.Sorted(slices.Values(volumes)) {
		target := path.Join("/", volume)
		// On a disk, a back end mounts nothing for an anonymous volume.
		covers := func(m runner.Mount) bool { return m.Target == target && (!onDisk || !m.Anonymous()) }
		if !slices.ContainsFunc(mounts, covers) {
			targets = append(targets, target)
		}
	}
	return targets
}

// tmpfs lists the request's own first, and then one for each of the folders that has none.
func (p *profile) tmpfs(request *Request, folders []string) []runner.Tmpfs {
	all := append(make([]runner.Tmpfs, 0, 2), request.Container.Tmpfs...)
	for _, target := range folders {
		if !slices.ContainsFunc(all, func(t runner.Tmpfs) bool { return t.Target == target }) {
			all = append(all, runner.Tmpfs{Target: target, Exec: p.TmpfsExec})
		}
	}
	return all
}

// sizeTmpfs gives the profile's size to each tmpfs that has none, or less if
// together they would leave the program under a quarter of its memory.
func (p *profile) sizeTmpfs(all []runner.Tmpfs, memory int64) {
	memory = max(memory, 0)
	var sized, unsized int64
	for _, t := range all {
		if t.SizeBytes == 0 {
			unsized++
		}
		sized += min(max(t.SizeBytes, 0), memory-sized)
	}
	for i := range all {
		if all[i].SizeBytes == 0 {
			room := max(memory/4*3-sized, (memory-sized)/2)
			all[i].SizeBytes = max(min(p.Limits.TmpfsBytes, room/unsized)/pageBytes, 1) * pageBytes
		}
	}
}
