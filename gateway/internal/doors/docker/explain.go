package docker

import (
	"cmp"
	"errors"
	"fmt"
	"path"
	"strconv"
	"strings"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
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
		{"/user", "--user", "use --user 65534:65534"},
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
		{"/container/shm_size", "--shm-size", "leave out --shm-size, or raise --memory"},
		{"/limits/disk", "--storage-opt size=", ""},
		{"/ports", "--publish", ""},
		{"/limits/memory", "--memory", ""},
		{"/limits/swap", "--memory-swap", "leave out --memory-swap, or make it equal to --memory"},
		{"/limits/cpus", "--cpus", ""},
		{"/limits/pids", "--pids-limit", ""},
		{"/limits/cpu_time", "--ulimit cpu=", ""},
		{"/limits/open_files", "--ulimit nofile=", ""},
		{"/ttl", "--label sallyport.ttl=", ""},
		{"/profile", "--label sallyport.profile=", ""},
		{"/egress", "--label sallyport.egress=", ""},
		{"/secrets", "--label sallyport.secrets=", ""},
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
	if p.Code != client.CodeDenied || d.Asked() {
		return p.Text()
	}
	text := "Sallyport's policy denied this request (decision " + d.ID + "):"
	for _, v := range d.Violations {
		text += "\n  " + v.Rule + ": " + v.Message
		if fix := withWorkspace(fixFor(v, d), v.Hint); fix != "" {
			text += "\n    fix: " + fix
		}
	}
	return problem.Printable(text)
}

// withWorkspace keeps the end of a hint that says what a workspace would allow. To a Docker user, a plain "label" is a container's.
func withWorkspace(fix, hint string) string {
	const label = "the label workspace=true"
	if end := hint[max(strings.LastIndex(hint, "; "), 0):]; strings.Contains(end, label) && !strings.Contains(fix, label) {
		fix += end
	}
	return strings.Replace(fix, label, "the token label workspace=true", 1)
}

func fixFor(v policies.Violation, d *decision.Decision) string {
	s, known := flagFor(v.Field)
	asked := d.Requested.Container
	switch value, hasValue := patchedValue(d.Fix, v.Field); {
	case !known || strings.HasPrefix(v.Rule, "site.") && v.Hint != "":
		return v.Hint
	case d.Action == policies.ActionForward:
		return v.Hint
	case d.Action == policies.ActionExec && (v.Rule == "isolation.unchanged" || s.flag == "--user"):
		return "leave out " + s.name()
	case d.Action != policies.ActionCreate && d.Action != policies.ActionPull:
		return "create another container, and " + cmp.Or(s.fix, "change "+s.name())
	case v.Rule == "limits.explicit" && hasValue && statedFix(s, value) != "":
		return statedFix(s, value)
	case s.field == "/container/read_only" && asked.ReadOnly != nil:
		return "leave out --storage-opt size and --label " + diskLabel
	case s.field == "/secrets":
		return strings.NewReplacer("leave it out", "leave it out of "+s.name(), "name in egress", "name in --label sallyport.egress").Replace(v.Hint)
	case s.field == "/container/mounts":
		if m, ok := itemAt(asked.Mounts, v.Field, s.field); ok {
			return mountFix(v, m)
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

// statedFix is how a principal in strict mode states what a workspace has, where that differs from other profiles.
func statedFix(s flagInfo, value any) string {
	switch names, isList := value.([]any); {
	case s.flag == "--user":
		return "use " + s.with(value)
	case s.flag == "--read-only" && value == false:
		return "use --storage-opt size=4g; a disk of any size states a writable root"
	case s.flag == "--cap-add" && isList:
		fix := "use"
		for _, name := range names {
			fix += " " + s.with(name)
		}
		return fix
	}
	return ""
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
func mountFix(v policies.Violation, m runner.Mount) string {
	target := strconv.Quote(problem.Shorten(m.Target))
	switch {
	case v.Rule == "mounts.read_only" || v.Rule == "user.non_root":
		return "add :ro to the --volume at " + target + ", or readonly to its --mount"
	case v.Rule == "mounts.type" && !strings.Contains(v.Hint, "tmpfs"): // the container has a disk
		return "leave out the --volume or --mount at " + target + ", or give it no name and no options"
	case v.Rule == "mounts.type":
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
