package docker

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/http"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	engine "github.com/docker/docker/api/types/container"
	enginemount "github.com/docker/docker/api/types/mount"
	gocmp "github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sallyport-dev/sallyport/runner"
)

const recordedBodies = "../../test/e2e/testdata/docker/create-bodies/*.json"

// FuzzCreate holds three readings of a request equal: the one that Docker would
// have made of the client's bytes, Rego's, and the engine's of what it was sent.
func FuzzCreate(f *testing.F) {
	files, err := filepath.Glob(recordedBodies)
	if err != nil || len(files) == 0 {
		f.Fatalf("no recorded bodies: %v", err)
	}
	for _, file := range files {
		body, err := os.ReadFile(file)
		must(f, err)
		var compact bytes.Buffer
		must(f, json.Compact(&compact, body))
		f.Add(compact.String())
	}
	for _, body := range append(bind("ROOT/srv/in", "ROOT/srv/alias"),
		config(`"User": "7:8", "Hostname": "h", "Env": ["A=b"], "Labels": {"sallyport.profile": "build"}, "HostConfig": {"Tmpfs": {"/x": "exec,size=9m"}}`),
		host(`"Memory": 99999999, "MemorySwap": 99999999, "PidsLimit": 33, "CpuQuota": 25000, "CpuPeriod": 50000, "Runtime": "runsc"`),
		host(`"NanoCpus": 1250000000, "CapDrop": ["all", "CAP_CHOWN"], "SecurityOpt": ["no-new-privileges:true", "seccomp=builtin"], "IpcMode": "none"`),
		host(`"Mounts": [{"Type": "tmpfs", "Target": "/y/", "TmpfsOptions": {"SizeBytes": 8192, "Mode": 1023}}], "Privileged": false`),
		host(`"ShmSize": 4096, "StorageOpt": {"size": "1g"}, "PortBindings": {"80/tcp": [{"HostIp": "::1", "HostPort": "8080"}], "81": null}`),
	) {
		f.Add(body)
	}
	r := newRig(f)
	f.Fuzz(func(t *testing.T, body string) { checkCreate(t, r, body) })
}

func checkCreate(t *testing.T, r *rig, body string) (allowed bool) {
	t.Helper()
	got := r.post(createPath, body)
	if got.verdict() != "allow" {
		if len(got.created) > 0 || got.verdict() == "" || got.status/100 != 4 || got.status == http.StatusNotFound {
			t.Fatalf("%q was answered with %d %s, and the engine got %q", got.verdict(), got.status, got.message, got.created)
		}
		return false
	}
	wantEngineGotWhatRegoSaw(t, got)
	wantNothingChanged(t, strings.ReplaceAll(strings.TrimPrefix(body, "\uFEFF"), "ROOT", r.root), got.input(t).Spec.Container)
	return true
}

// Changed bytes seldom make good JSON, so this mixes whole settings.
func TestMixedSettingsReachTheEngineAsRegoSawThem(t *testing.T) {
	t.Parallel()
	r, random := newRig(t), rand.New(rand.NewPCG(1, 2))
	choices := map[string][]string{
		"Memory": {"0", "67108864", "99999999", "2147483648"}, "MemorySwap": {"0", "67108864"}, "PidsLimit": {"null", "1", "512", "513"},
		"NanoCpus": {"0", "10000000", "1999999999"}, "CpuQuota": {"0", "33333"}, "CpuPeriod": {"0", "70000"},
		"NetworkMode": {`"none"`, `"default"`}, "IpcMode": {`"none"`, `""`}, "Runtime": {`"runc"`, `"runsc"`}, "CgroupnsMode": {`"private"`},
		"CapDrop": {`"all"`, `["mknod", "CAP_ALL", "ALL"]`}, "SecurityOpt": {`["no-new-privileges=1"]`, `["seccomp:builtin"]`},
		"Binds":   {`["ROOT/srv/in:/in:ro"]`, `["ROOT/srv/alias/:/a/../b/:ro,rprivate"]`},
		"Tmpfs":   {`{"/tmp": "size=1m"}`, `{"/a": "", "/b/": "noexec,size=12k"}`, `{"/workspace": "rw"}`},
		"Mounts":  {`[{"Type": "tmpfs", "Target": "/m"}]`, `[{"Type": "bind", "Source": "ROOT/srv/in", "Target": "/in", "ReadOnly": true}]`},
		"ShmSize": {"0", "1048576"},
		"Ulimits": {`[{"Name": "core"}]`, `[{"Name": "nofile", "Soft": 99, "Hard": 99}]`},
	}
	const rounds = 300
	allowed := 0
	for range rounds {
		var members []string
		for _, name := range slices.Sorted(maps.Keys(choices)) {
			if random.IntN(3) == 0 {
				members = append(members, `"`+name+`": `+choices[name][random.IntN(len(choices[name]))])
			}
		}
		body := host(strings.Join(members, ", "))
		if checkCreate(t, r, body) {
			allowed++
		}
		if t.Failed() {
			t.Fatalf("with %s", body)
		}
	}
	if allowed < rounds/3 || allowed == rounds {
		t.Errorf("%d of %d were allowed", allowed, rounds)
	}
}

// wantEngineGotWhatRegoSaw compares the engine's whole request with the recorded policy input.
func wantEngineGotWhatRegoSaw(t *testing.T, e exchange) {
	t.Helper()
	if len(e.created) != 1 {
		t.Fatalf("the engine got %d create calls: %s", len(e.created), e.message)
	}
	var got engine.CreateRequest
	decoder := json.NewDecoder(bytes.NewReader(e.created[0]))
	decoder.DisallowUnknownFields()
	must(t, decoder.Decode(&got))
	input := e.input(t)
	want := engineRequest(input.Spec.Container, input.Image.Config)
	// These two hold the gateway's own ids and deadline.
	want.Entrypoint = []string{"/.sallyport/guest", "--deadline", got.Entrypoint[len(got.Entrypoint)-1]}
	want.Labels = map[string]string{
		"dev.sallyport.gateway": "rig", "dev.sallyport.decision": e.record.Leaf.ID,
		"dev.sallyport.instance": got.Labels["dev.sallyport.instance"], "dev.sallyport.deadline": got.Labels["dev.sallyport.deadline"],
	}
	// The back end adds its own system files.
	got.HostConfig.Mounts = slices.DeleteFunc(got.HostConfig.Mounts, func(m enginemount.Mount) bool {
		return m.ReadOnly && m.Source == path.Join(systemVolume, path.Base(m.Target)) && slices.Contains([]string{"/etc/hosts", runner.PasswdFile, runner.GroupFile, runner.CPUFile}, m.Target)
	})
	// Docker's library sorts capabilities, drops repeats, and writes the optional prefix.
	for _, h := range []*engine.HostConfig{want.HostConfig, got.HostConfig} {
		for i, name := range h.CapDrop {
			h.CapDrop[i] = strings.TrimPrefix(name, "CAP_")
		}
		h.CapDrop = slices.Compact(slices.Sorted(slices.Values(h.CapDrop)))
	}
	if diff := gocmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("(-Rego +engine):\n%s", diff)
	}
	// To the engine an empty list of paths is not the same as none, and 0 is no limit.
	if h := got.HostConfig; h.MaskedPaths != nil || h.ReadonlyPaths != nil || min(h.Memory, h.NanoCPUs, *h.PidsLimit) <= 0 || h.MemorySwap != h.Memory || got.User == "" {
		t.Errorf("the engine got %s", e.created[0])
	}
}

// engineRequest says in Docker's terms what a container of Rego's means.
func engineRequest(c runner.Container, image string) engine.CreateRequest {
	memory := c.Limits.MemoryBytes + c.Overhead.MemoryBytes
	unless := func(usual, mode string) string { return map[bool]string{false: mode}[mode == usual] }
	h := &engine.HostConfig{
		Runtime: map[string]string{"container": "runc", "gvisor": "runsc"}[c.Isolation], NetworkMode: engine.NetworkMode(c.Network),
		IpcMode: engine.IpcMode(c.Namespaces.IPC), CgroupnsMode: engine.CgroupnsMode(c.Namespaces.Cgroup), PidMode: engine.PidMode(unless("private", c.Namespaces.PID)),
		UTSMode: engine.UTSMode(unless("private", c.Namespaces.UTS)), UsernsMode: engine.UsernsMode(unless("host", c.Namespaces.User)),
		ReadonlyRootfs: c.ReadOnly, Privileged: c.Privileged, CapAdd: c.CapAdd, CapDrop: c.CapDrop,
		Init: new(false), AutoRemove: true, LogConfig: engine.LogConfig{Type: "none"}, Tmpfs: map[string]string{},
		Resources: engine.Resources{
			Memory: memory, MemorySwap: memory + c.Limits.SwapBytes, NanoCPUs: c.Limits.Millicores * 1e6,
			PidsLimit: new(c.Limits.PIDs + c.Overhead.PIDs), Ulimits: []*engine.Ulimit{{Name: "core"}},
		},
	}
	if c.NoNewPrivileges {
		h.SecurityOpt = append(h.SecurityOpt, "no-new-privileges")
	}
	if c.Seccomp != "default" {
		h.SecurityOpt = append(h.SecurityOpt, "seccomp="+c.Seccomp)
	}
	if tasks := c.Limits.PIDs + runner.DefaultOverhead("container").PIDs; c.Isolation != "container" {
		h.Ulimits = append(h.Ulimits, &engine.Ulimit{Name: "nproc", Soft: tasks, Hard: tasks})
	}
	for _, m := range c.Mounts {
		h.Mounts = append(h.Mounts, enginemount.Mount{
			Type: enginemount.Type(m.Type), Source: m.Source, Target: m.Target, ReadOnly: m.ReadOnly, BindOptions: &enginemount.BindOptions{NonRecursive: true},
		})
	}
	uid, gid, _ := strings.Cut(c.User, ":")
	no := map[bool]string{false: "no"}
	if !c.Covers("/dev/shm") {
		h.Tmpfs["/dev/shm"] = fmt.Sprintf("rw,noexec,nosuid,nodev,size=%d,mode=1777", c.ShmBytes)
	}
	for _, m := range c.Tmpfs {
		h.Tmpfs[m.Target] = fmt.Sprintf("rw,%sexec,%ssuid,%sdev,size=%d,mode=1777,uid=%s,gid=%s", no[m.Exec], no[m.SUID], no[m.Dev], m.SizeBytes, uid, gid)
	}
	return engine.CreateRequest{HostConfig: h, Config: &engine.Config{
		Image: image, User: c.User, Hostname: c.Hostname, WorkingDir: "/", Env: []string{"GOMAXPROCS=1"}, StopSignal: "SIGKILL",
		Healthcheck: &engine.HealthConfig{Test: []string{"NONE"}}, OpenStdin: true, StdinOnce: true, AttachStdin: true, AttachStdout: true, AttachStderr: true,
	}}
}

// wantNothingChanged reads an allowed body as Docker does, and checks that Rego saw each setting in it.
func wantNothingChanged(t *testing.T, body string, c runner.Container) {
	t.Helper()
	asked := engine.CreateRequest{Config: &engine.Config{}}
	if json.Unmarshal([]byte(body), &asked) != nil {
		return // Docker has no reading of it: a field that the door ignores has the wrong type
	}
	h := cmp.Or(asked.HostConfig, &engine.HostConfig{})
	millicores := cmp.Or(h.NanoCPUs/1e6, h.CPUQuota*1000/cmp.Or(h.CPUPeriod, 100_000))
	for name, pair := range map[string][2]any{
		"User": {asked.User, c.User}, "Hostname": {asked.Hostname, c.Hostname}, "Privileged": {h.Privileged, c.Privileged},
		"NetworkMode": {strings.Replace(string(h.NetworkMode), "default", "", 1), c.Network},
		"PidMode":     {string(h.PidMode), c.Namespaces.PID}, "IpcMode": {string(h.IpcMode), c.Namespaces.IPC}, "UTSMode": {string(h.UTSMode), c.Namespaces.UTS},
		"UsernsMode": {string(h.UsernsMode), c.Namespaces.User}, "CgroupnsMode": {string(h.CgroupnsMode), c.Namespaces.Cgroup},
		"Runtime": {strings.NewReplacer("runc", "container", "runsc", "gvisor").Replace(h.Runtime), c.Isolation}, "ShmSize": {h.ShmSize, c.ShmBytes},
		"Memory": {h.Memory, c.Limits.MemoryBytes}, "MemorySwap": {h.MemorySwap, c.Limits.MemoryBytes + c.Limits.SwapBytes},
		"CPUs": {millicores, c.Limits.Millicores}, "PidsLimit": {*cmp.Or(h.PidsLimit, new(int64)), c.Limits.PIDs},
		"CapAdd": {len(h.CapAdd), len(c.CapAdd)}, "CapDrop": {len(h.CapDrop), len(c.CapDrop)}, "Devices": {len(h.Devices), len(c.Devices)},
	} {
		if set := !slices.Contains([]any{"", false, 0, int64(0)}, pair[0]); set && pair[0] != pair[1] {
			t.Errorf("the client set %s to %v, and Rego saw %v", name, pair[0], pair[1])
		}
	}
	var targets []string
	for _, bind := range h.Binds {
		parts := strings.Split(bind, ":")
		targets = append(targets, parts[min(1, len(parts)-1)])
	}
	for _, m := range h.Mounts {
		targets = append(targets, m.Target)
	}
	for target := range h.Tmpfs {
		targets = append(targets, target)
	}
	for target := range asked.Volumes {
		targets = append(targets, target)
	}
	for _, target := range targets {
		if !slices.ContainsFunc(c.Mounts, func(m runner.Mount) bool { return m.Target == path.Clean(target) }) &&
			!slices.ContainsFunc(c.Tmpfs, func(m runner.Tmpfs) bool { return m.Target == path.Clean(target) }) {
			t.Errorf("the client asked for a mount at %q, and Rego saw none", target)
		}
	}
}
