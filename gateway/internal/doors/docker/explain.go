package docker

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/docker/go-units"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// flagInfo is how "docker run" writes a field of the REST request, and how to make that field safe.
type flagInfo struct{ field, flag, fix string }

func flagFor(field string) (flagInfo, bool) {
	for _, s := range []flagInfo{
		{"/container/network", "--network", "use --network none; where policy allows a host, name it with --label sallyport.egress=HOST:PORT"},
		{"/container/user", "--user", "use --user 65534:65534"},
		{"/container/read_only", "--read-only", "use --read-only"},
		{"/container/privileged", "--privileged", "leave out --privileged"},
		{"/container/no_new_privileges", "--security-opt", "use --security-opt no-new-privileges"},
		{"/container/seccomp", "--security-opt", "leave out --security-opt seccomp"},
		{"/container/cap_add", "--cap-add", "leave out --cap-add"},
		{"/container/cap_drop", "--cap-drop", "use --cap-drop ALL"},
		{"/container/devices", "--device", "leave out --device"},
		{"/container/isolation", "--runtime", "leave out --runtime"},
		{"/container/namespaces/pid", "--pid", "leave out --pid"},
		{"/container/namespaces/ipc", "--ipc", "use --ipc none"},
		{"/container/namespaces/uts", "--uts", "leave out --uts"},
		{"/container/namespaces/user", "--userns", "leave out --userns"},
		{"/container/namespaces/cgroup", "--cgroupns", "leave out --cgroupns"},
		{"/container/mounts", "--volume or --mount", ""},
		{"/container/tmpfs", "--tmpfs", "leave size= out of --tmpfs, or raise --memory"},
		{"/limits/memory", "--memory", ""},
		{"/limits/swap", "--memory-swap", "leave out --memory-swap, or make it equal to --memory"},
		{"/limits/cpus", "--cpus", ""},
		{"/limits/pids", "--pids-limit", ""},
		{"/limits/cpu_time", "--ulimit cpu=", ""},
		{"/limits/open_files", "--ulimit nofile=", ""},
		{"/ttl", "--label sallyport.ttl=", ""},
		{"/profile", "--label sallyport.profile=", ""},
		{"/egress", "--label sallyport.egress=", ""},
		{"/caches", "--label sallyport.caches=", ""},
		{"/env", "--env", ""},
		{"/command", "the command", ""},
		{"/image", "the image", `name an image that a trusted signer has signed; "docker images" lists some`},
	} {
		if request.Within(field, s.field) {
			return s, true
		}
	}
	return flagInfo{}, false
}

func (s flagInfo) name() string { return strings.TrimSuffix(s.flag, "=") }

// inFlags rewords an error about a field of the REST request, which a Docker user has never seen.
func inFlags(err error) error {
	if p, ok := errors.AsType[*problem.Error](err); ok {
		if s, ok := flagFor(p.Field); ok {
			p.Detail = strings.Replace(p.Detail, p.Field, s.name(), 1)
		}
	}
	return err
}

// message words a problem for a Docker user. A denial lists each violation, with its fix in Docker's flags.
func message(p *problem.Error) string {
	d := p.Decision
	if p.Code == "file_forbidden" && d != nil && d.Action == policies.ActionPut {
		hinted := *p
		hinted.Detail += "; copy to /workspace or /tmp, or add a folder with --tmpfs"
		return hinted.Text()
	}
	if p.Code != client.CodeDenied {
		return p.Text()
	}
	text := "Sallyport's policy denied this request (decision " + d.ID + "):"
	for _, v := range d.Violations {
		text += "\n  " + v.Rule + ": " + v.Message
		if fix := fixFor(v, d); fix != "" {
			text += "\n    fix: " + fix
		}
	}
	return problem.Printable(text)
}

func fixFor(v policies.Violation, d *decision.Decision) string {
	s, known := flagFor(v.Field)
	asked := d.Requested.Container
	switch value, hasValue := patchedValue(d.Fix, v.Field); {
	case !known || strings.HasPrefix(v.Rule, "site.") && v.Hint != "":
		return v.Hint
	case d.Action == policies.ActionExec && v.Rule == "isolation.unchanged":
		return "leave out " + s.name()
	case d.Action != policies.ActionCreate && d.Action != policies.ActionPull:
		return "create another container, and " + cmp.Or(s.fix, "change "+s.name())
	case s.field == "/container/mounts":
		if m, ok := itemAt(asked.Mounts, v.Field, s.field); ok {
			return mountFix(v.Rule, m)
		}
	case s.field == "/container/tmpfs":
		if t, ok := itemAt(asked.Tmpfs, v.Field, s.field); ok {
			return tmpfsFix(v.Rule, t)
		} else if v.Field != s.field {
			return v.Hint
		}
	case s.fix == "" && hasValue:
		return "use " + s.with(value)
	}
	return cmp.Or(s.fix, s.name()+": "+v.Hint)
}

// patchedValue finds what policy's patch sets a field to, alone or with its siblings.
func patchedValue(patch []policies.PatchOp, field string) (any, bool) {
	for _, op := range patch {
		if members, ok := op.Value.(map[string]any); ok && op.Path == path.Dir(field) {
			op.Path, op.Value = field, members[path.Base(field)]
		}
		if op.Path == field && op.Value != nil {
			return op.Value, true
		}
	}
	return nil, false
}

// with writes the flag with a value of the REST request's.
func (s flagInfo) with(value any) string {
	text := fmt.Sprint(value)
	if number, ok := value.(float64); ok {
		text = strconv.FormatFloat(number, 'f', -1, 64)
	}
	if limit, err := time.ParseDuration(text); err == nil && s.field == "/limits/cpu_time" {
		text = strconv.Itoa(max(int(limit.Seconds()), 1))
	}
	if mebibytes, ok := strings.CutSuffix(text, "MiB"); ok {
		text = mebibytes + "m"
	}
	if strings.HasSuffix(s.flag, "=") {
		return s.flag + text
	}
	return s.flag + " " + text
}

func itemAt[T any](items []T, field, list string) (item T, ok bool) {
	index, _, _ := strings.Cut(strings.TrimPrefix(field, list+"/"), "/")
	i, err := strconv.Atoi(index)
	if err != nil || i < 0 || i >= len(items) {
		return item, false
	}
	return items[i], true
}

// mountFix names a mount by its target, because its source has been resolved on the host.
func mountFix(rule string, m runner.Mount) string {
	target := strconv.Quote(problem.Shorten(m.Target))
	switch rule {
	case "mounts.read_only":
		return "add :ro to the --volume at " + target + ", or readonly to its --mount"
	case "mounts.type":
		return "use --tmpfs " + target + " in place of that --volume or --mount"
	}
	return "leave out the --volume or --mount at " + target + `, and send files with "docker cp"`
}

func tmpfsFix(rule string, t runner.Tmpfs) string {
	target := strconv.Quote(problem.Shorten(t.Target))
	if rule == "filesystem.tmpfs_options" {
		return "leave exec, suid and dev out of --tmpfs " + target + "; --label sallyport.profile=build allows exec"
	}
	return "leave out --tmpfs " + target
}

// warnings says what the profile filled in, and what policy warned of.
func warnings(container *admission.Container) []string {
	all := []string{}
	spec := container.Spec
	if flags := applied(container.Decision.Requested, spec); len(flags) > 0 {
		limits := spec.Program.Limits
		all = append(all, fmt.Sprintf("Sallyport's %s profile applied %s. The container may live for %v, and each exec for %v (decision %s).",
			container.Decision.Profile, strings.Join(flags, " "), time.Duration(limits.TTLMS)*time.Millisecond, time.Duration(limits.TimeoutMS)*time.Millisecond, container.ID))
	}
	if dir := spec.Program.WorkDir; spec.Container.ReadOnly && !writable(spec.Container, dir) {
		all = append(all, problem.Printable(fmt.Sprintf("The working folder %s is read-only, and must exist in the image. Write to /tmp, or add a folder with --tmpfs.", dir)))
	}
	for _, v := range container.Decision.Warnings {
		all = append(all, problem.Printable(v.Rule+": "+v.Message))
	}
	return all
}

func writable(c runner.Container, dir string) bool {
	return slices.ContainsFunc(c.Tmpfs, func(t runner.Tmpfs) bool { return request.Within(dir, t.Target) }) ||
		slices.ContainsFunc(c.Mounts, func(m runner.Mount) bool { return !m.ReadOnly && request.Within(dir, m.Target) })
}

// applied lists, as flags, the settings that the request left to the profile.
func applied(asked policies.Request, spec runner.Spec) (flags []string) {
	c, set := spec.Container, asked.Container
	add := func(unset bool, format string, args ...any) {
		if unset {
			flags = append(flags, problem.Printable(fmt.Sprintf(format, args...)))
		}
	}
	size := func(bytes int64) string {
		return units.CustomSize("%.6g%s", float64(bytes), 1024, []string{"", "k", "m"})
	}
	add(set.Network == nil, "--network %s", c.Network)
	add(set.User == nil, "--user %s", c.User)
	add(set.ReadOnly == nil && c.ReadOnly, "--read-only")
	add(set.CapDrop == nil, "--cap-drop %s", strings.Join(c.CapDrop, ","))
	add(set.NoNewPrivileges == nil && c.NoNewPrivileges, "--security-opt no-new-privileges")
	add(set.Namespaces["ipc"] == "", "--ipc %s", c.Namespaces.IPC)
	add(asked.Limits.MemoryBytes == nil, "--memory %s", size(c.Limits.MemoryBytes))
	add(asked.Limits.Millicores == nil, "--cpus %g", float64(c.Limits.Millicores)/1000)
	add(asked.Limits.PIDs == nil, "--pids-limit %d", c.Limits.PIDs)
	add(asked.Limits.OpenFiles == nil, "--ulimit nofile=%d", spec.Program.Limits.OpenFiles)
	for i, t := range c.Tmpfs {
		add(i >= len(set.Tmpfs) || set.Tmpfs[i].SizeBytes == 0, "--tmpfs %s:size=%s", t.Target, size(t.SizeBytes))
	}
	return flags
}
