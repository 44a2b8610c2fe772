package docker

import (
	"maps"
	"path"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/docker/go-units"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/runner"
)

// tmpfsMode is the mode of every tmpfs.
const tmpfsMode = 0o1777

// diskLabel is another spelling of --storage-opt size=.
const diskLabel = "sallyport.disk"

// disk reads the sizes of the disk and of /dev/shm.
func (t *translation) disk() error {
	r, limit := t.from, &t.to.Facts.Limits.DiskBytes
	t.container.ShmBytes = ifSet(r.shmSize)
	for name := range r.storageOpts {
		if name != "size" {
			t.unsupported.add("--storage-opt other than size")
		}
	}
	for _, given := range [][2]string{{"--storage-opt size", r.storageOpts["size"]}, {"--label " + diskLabel, r.labels[diskLabel]}} {
		switch size, err := units.RAMInBytes(given[1]); {
		case given[1] == "":
		case err != nil || size < 0 || size > maxInteger:
			return problem.Invalid(given[0], "want a size such as 512m or 8g")
		case *limit != nil && **limit != size:
			return problem.Invalid(given[0], "it differs from --storage-opt size; set only one of them")
		default:
			*limit = &size
		}
	}
	// Docker has no other way to state a writable root, as a principal in strict mode must.
	if *limit != nil && !r.readOnly {
		t.container.ReadOnly = new(false)
	}
	return nil
}

// storage gathers Docker's four ways to ask for a mount into the two lists that policy sees.
func (t *translation) storage() error {
	r, c := t.from, &t.container
	if len(r.binds)+len(r.mounts)+len(r.tmpfs)+len(r.volumes) > 2*maxItems {
		return problem.Invalid("--mount", "more than %d mounts and tmpfs folders", maxItems)
	}
	for _, bind := range r.binds {
		if err := t.addBind(bind); err != nil {
			return err
		}
	}
	for _, m := range r.mounts {
		if err := t.addMount(m); err != nil {
			return err
		}
	}
	for _, target := range slices.Sorted(maps.Keys(r.tmpfs)) {
		if err := t.addTmpfs(target, strings.Split(r.tmpfs[target], ",")); err != nil {
			return err
		}
	}
	for _, target := range slices.Sorted(maps.Keys(r.volumes)) {
		// docker-py lists the target of each bind here as well.
		if !t.mountsAt(path.Clean(target)) {
			c.Mounts = append(c.Mounts, runner.Mount{Type: "volume", Target: target})
		}
	}
	return nil
}

func (t *translation) mountsAt(target string) bool {
	c := t.container
	return slices.ContainsFunc(c.Mounts, func(m runner.Mount) bool { return path.Clean(m.Target) == target }) ||
		slices.ContainsFunc(c.Tmpfs, func(m runner.Tmpfs) bool { return path.Clean(m.Target) == target })
}

// addBind reads [SOURCE:]TARGET[:OPTIONS]. A source that is not a path names a volume.
func (t *translation) addBind(bind string) error {
	parts := strings.Split(bind, ":")
	if len(parts) == 1 {
		parts = []string{"", bind}
	}
	if len(parts) > 3 {
		return problem.Invalid("--volume", "want SOURCE:TARGET or SOURCE:TARGET:OPTIONS")
	}
	m := runner.Mount{Type: "volume", Source: parts[0], Target: parts[1]}
	if path.IsAbs(m.Source) {
		m.Type = "bind"
	}
	options := strings.Split(strings.Join(parts[2:], ""), ",")
	for _, option := range options {
		if !slices.Contains([]string{"", "ro", "rw", "private", "rprivate", "cached", "delegated", "consistent"}, option) {
			t.unsupported.add("--volume options other than ro and rw")
		}
	}
	m.ReadOnly = slices.Contains(options, "ro") && !slices.Contains(options, "rw")
	t.container.Mounts = append(t.container.Mounts, m)
	return nil
}

func (t *translation) addMount(m mount) error {
	var options []string
	for _, option := range m.options {
		options = append(options, strings.Join(option, "="))
	}
	if m.size != 0 {
		options = append(options, "size="+strconv.FormatInt(m.size, 10))
	}
	if m.mode != 0 {
		options = append(options, "mode="+strconv.FormatInt(m.mode, 8))
	}
	switch isTmpfs := m.kind == "tmpfs"; {
	case m.kind == "":
		return problem.Invalid("--mount", "name its type")
	case isTmpfs && m.source != "", !isTmpfs && len(options) > 0:
		return problem.Invalid("--mount", "a tmpfs has no source, and only a tmpfs has tmpfs options")
	case isTmpfs && m.readOnly:
		return t.addTmpfs(m.target, append(options, "ro"))
	case isTmpfs:
		return t.addTmpfs(m.target, options)
	default:
		t.container.Mounts = append(t.container.Mounts, runner.Mount{Type: m.kind, Source: m.source, Target: m.target, ReadOnly: m.readOnly})
	}
	return nil
}

var tmpfsSize = regexp.MustCompile(`^size=(0*)([0-9]*)([kmgKMG]?)$`)

// addTmpfs reads mount options, of which a later one wins.
func (t *translation) addTmpfs(target string, options []string) (err error) {
	tmpfs, sizeText := runner.Tmpfs{Target: target}, ""
	switches := map[string]*bool{"exec": &tmpfs.Exec, "suid": &tmpfs.SUID, "dev": &tmpfs.Dev}
	for _, option := range options {
		name, off := strings.CutPrefix(option, "no")
		mode, modeErr := strconv.ParseUint(strings.TrimPrefix(option, "mode="), 8, 32)
		switch size := tmpfsSize.FindStringSubmatch(option); {
		case option == "" || option == "rw" || (strings.HasPrefix(option, "mode=") && modeErr == nil && mode == tmpfsMode):
		case switches[name] != nil:
			*switches[name] = !off
		case size != nil && size[2] == "":
			sizeText = "-1" // the kernel reads 0 as "unlimited"
		case size != nil && size[1] == "": // and a leading 0 as octal
			sizeText = size[2] + strings.ToLower(size[3])
		default:
			t.unsupported.add("--tmpfs options other than size, exec, suid, dev and mode=1777")
		}
	}
	tmpfs.SizeBytes, err = request.TmpfsSize("/container/tmpfs", sizeText)
	t.container.Tmpfs = append(t.container.Tmpfs, tmpfs)
	return err
}
