package request

import (
	"cmp"
	"maps"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

func parseContainer(r *Parsed, given client.Container) error {
	c := policies.RequestContainer{
		Isolation: given.Isolation, Network: given.Network, User: given.User, Seccomp: given.Seccomp,
		ReadOnly: given.ReadOnly, Privileged: given.Privileged, NoNewPrivileges: given.NoNewPrivileges,
		CapAdd: given.CapAdd, Namespaces: given.Namespaces, Devices: given.Devices,
	}
	if given.CapDrop != nil {
		c.CapDrop = &given.CapDrop
	}
	if err := cmp.Or(checkMountCount(len(given.Mounts)+len(given.Tmpfs)), setQuantity(&c.ShmBytes, "/container/shm_size", string(given.ShmSize), policies.ParseSize)); err != nil {
		return err
	}
	for _, m := range given.Mounts {
		c.Mounts = append(c.Mounts, runner.Mount{Type: cmp.Or(m.Type, "bind"), Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly})
	}
	for i, t := range given.Tmpfs {
		size, err := TmpfsSize(item("/container/tmpfs", i)+"/size", string(t.Size))
		if err != nil {
			return err
		}
		c.Tmpfs = append(c.Tmpfs, runner.Tmpfs{Target: t.Target, SizeBytes: size, Exec: t.Exec, SUID: t.SUID, Dev: t.Dev})
	}
	return r.SetContainer(c)
}

// TmpfsSize parses the size of a tmpfs. An empty one is 0, which leaves it to the profile.
func TmpfsSize(field, text string) (int64, error) {
	if text == "" {
		return 0, nil
	}
	return quantity(field, text, policies.ParseSize)
}

// SetContainer validates and normalises container settings. It resolves the mounts' host paths,
// so the request must be decided at once and never kept for a later container.
func (r *Parsed) SetContainer(c policies.RequestContainer) error {
	if err := checkContainer(c); err != nil {
		return err
	}
	if c.CapAdd = capabilities(c.CapAdd); c.CapDrop != nil {
		c.CapDrop = new(capabilities(*c.CapDrop))
	}
	for i, mount := range c.Mounts {
		switch field := item("/container/mounts", i); {
		case checkList(field, []string{mount.Type, mount.Source, mount.Target}) != nil:
			return problem.Invalid(field, "a value is too long, or holds a NUL character")
		case mount.Type == "bind" && !filepath.IsAbs(mount.Source):
			return problem.Invalid(field+"/source", "want an absolute path")
		case !path.IsAbs(mount.Target):
			return problem.Invalid(field+"/target", "want an absolute path")
		}
		c.Mounts[i] = resolveMount(mount)
	}
	for i, tmpfs := range c.Tmpfs {
		field := item("/container/tmpfs", i) + "/target"
		if !path.IsAbs(tmpfs.Target) {
			return problem.Invalid(field, "want an absolute path")
		}
		if err := checkText(field, tmpfs.Target, maxPathBytes); err != nil {
			return err
		}
		c.Tmpfs[i].Target = path.Clean(tmpfs.Target)
	}
	r.Facts.Container = c
	return nil
}

func checkMountCount(count int) error {
	if count > maxListItems {
		return problem.Invalid("/container", "more than %d mounts and tmpfs folders", maxListItems)
	}
	return nil
}

func checkContainer(given policies.RequestContainer) error {
	errs := []error{
		checkList("/container/cap_add", given.CapAdd),
		checkList("/container/cap_drop", *cmp.Or(given.CapDrop, new([]string))),
		checkList("/container/devices", given.Devices),
	}
	for _, text := range []struct {
		name  string
		value *string
	}{{"isolation", given.Isolation}, {"network", given.Network}, {"user", given.User}, {"seccomp", given.Seccomp}} {
		if text.value != nil {
			errs = append(errs, checkText("/container/"+text.name, *text.value, maxNameBytes))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(given.Namespaces)) {
		field := member("/container/namespaces", name)
		if !slices.Contains([]string{"pid", "ipc", "uts", "user", "cgroup"}, name) {
			return problem.Invalid(field, "the namespaces are pid, ipc, uts, user and cgroup")
		}
		errs = append(errs, checkText(field, given.Namespaces[name], maxNameBytes))
	}
	return cmp.Or(append(errs, checkMountCount(len(given.Mounts)+len(given.Tmpfs)))...)
}

// capabilities normalises capability names as the engine does.
func capabilities(names []string) []string {
	spelled := make([]string, len(names))
	for i, name := range names {
		spelled[i] = strings.TrimPrefix(strings.ToUpper(name), "CAP_")
	}
	return spelled
}

// resolveMount follows a bind mount's source to what it really is, so that policy
// checks, and the engine mounts, that path and not a link to it.
func resolveMount(mount runner.Mount) runner.Mount {
	mount.Target, mount.Kind = path.Clean(mount.Target), "missing"
	if mount.Type != "bind" {
		return mount
	}
	mount.Source = ResolvePath(mount.Source)
	switch info, err := os.Stat(mount.Source); {
	case err != nil:
	case info.IsDir():
		mount.Kind = "folder"
	case info.Mode().IsRegular():
		mount.Kind = "file"
	default:
		mount.Kind = "other"
	}
	return mount
}

// ResolvePath resolves the symbolic links in as much of an absolute path as exists.
func ResolvePath(name string) string {
	if resolved, err := filepath.EvalSymlinks(name); err == nil {
		return resolved
	}
	name = filepath.Clean(name)
	if parent := filepath.Dir(name); parent != name {
		return filepath.Join(ResolvePath(parent), filepath.Base(name))
	}
	return name
}

// SetCaches mounts package caches, and sets their variables. Call it before [Parsed.SetEnv], whose variables win.
func (p Parser) SetCaches(r *Parsed, names []string) error {
	if err := checkList("/caches", names); err != nil {
		return err
	}
	for i, name := range names {
		if name == "" || slices.Contains(names[:i], name) {
			return problem.Invalid(item("/caches", i), "the name is empty, or given twice")
		}
		mount := runner.Mount{Type: "bind", ReadOnly: true, Kind: "missing"}
		if cache, ok := p.Caches[name]; ok {
			mount = resolveMount(runner.Mount{Type: "bind", Source: cache.Source, Target: cache.Target, ReadOnly: true})
			maps.Copy(r.Env, cache.Env)
		}
		mount.Cache = name
		r.Facts.Caches = append(r.Facts.Caches, mount)
	}
	return nil
}
