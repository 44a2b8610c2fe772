package policies_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/runner"
)

const mib = 1 << 20

func TestAPlainRunGetsTheDefaultProfile(t *testing.T) {
	in := plainRun()
	verdict := decide(t, load(t), in)
	want := policies.Verdict{Allow: true, Profile: "default", Violations: []policies.Violation{}, Warnings: []policies.Violation{}, Exceptions: []policies.Exception{}, Fix: []policies.PatchOp{}}
	if diff := cmp.Diff(want, verdict); diff != "" {
		t.Error(diff)
	}
	container := runner.Container{
		Isolation: "container", Hostname: "sandbox", Network: "none", User: "65534:65534", ReadOnly: true, NoNewPrivileges: true,
		Seccomp: "default", CapAdd: []string{}, CapDrop: []string{"ALL"}, Devices: []string{}, Mounts: []runner.Mount{}, Unsupported: []string{},
		Namespaces: runner.Namespaces{PID: "private", IPC: "none", UTS: "private", User: "private", Cgroup: "private"},
		Tmpfs:      []runner.Tmpfs{{Target: "/tmp", SizeBytes: 16 * mib}, {Target: "/workspace", SizeBytes: 16 * mib}},
		ShmBytes:   4 * mib,
		Limits:     runner.ContainerLimits{MemoryBytes: 64 * mib, Millicores: 500, PIDs: 16},
		Overhead:   runner.DefaultOverhead("container"),
	}
	if diff := cmp.Diff(container, in.Spec.Container); diff != "" {
		t.Error(diff)
	}
	warm := plainRun()
	warm.Action, warm.Door, warm.Principal, warm.Request, warm.Usage.Containers = policies.ActionWarm, "internal", policies.Principal{Name: "system:pool"}, policies.Request{}, 1000
	if !decide(t, load(t), warm).Allow || !cmp.Equal(container, warm.Spec.Container) {
		t.Errorf("the pool is denied, or gets another container: %+v", warm.Spec.Container)
	}
}

func TestApplyingAProfile(t *testing.T) {
	revision := load(t, "data.yaml", "principals:\n  small: {ceilings: {memory: 32m, timeout: 1s}}\n")
	// A row is the profile, memory and each tmpfs in MiB, millicores, processes, open files,
	// and CPU time, wall time, ttl and idle time in seconds.
	for name, test := range map[string]struct {
		change func(*policies.Input)
		want   string
	}{
		"default":      {func(*policies.Input) {}, "default 64 [16 16] 500 16 64 2 8 1800 600"},
		"standard":     {func(in *policies.Input) { in.Request.Profile = "standard" }, "standard 256 [96 96] 500 64 1024 15 15 1800 600"},
		"build":        {func(in *policies.Input) { in.Command = shell.ParseScript("cd app && npm ci") }, "build 2048 [768x 768x] 2000 512 8192 1200 600 1800 600"},
		"docker door":  {func(in *policies.Input) { in.Door = "docker" }, "standard 256 [96 96] 500 64 1024 15 15 9000 9000"},
		"main process": {func(in *policies.Input) { in.Door, in.Request.Main = "docker", true }, "standard 256 [96 96] 500 64 1024 9000 9000 9000 9000"},
		"main on two cores": {
			func(in *policies.Input) { in.Request.Main, in.Request.Limits.Millicores = true, new(int64(1500)) },
			"default 64 [16 16] 1500 16 64 3600 1800 1800 600",
		},
		"no workspace":  {func(in *policies.Input) { in.Request.NoWorkspace = true }, "default 64 [16] 500 16 64 2 8 1800 600"},
		"short ttl":     {func(in *policies.Input) { in.Request.Limits.TTLMS = new(int64(5000)) }, "default 64 [16 16] 500 16 64 2 8 5 5"},
		"little memory": {func(in *policies.Input) { in.Request.Limits.MemoryBytes = new(int64(16 * mib)) }, "default 16 [6 6] 500 16 64 2 8 1800 600"},
		"low ceilings":  {func(in *policies.Input) { in.Principal.Name = "small" }, "default 32 [12 12] 500 16 64 2 1 1800 600"},
		"image volumes": {
			func(in *policies.Input) { in.Image.Volumes = []string{"/data/", "data", "/tmp", "/cache"} },
			"default 64 [12 12 12 12] 500 16 64 2 8 1800 600",
		},
		"own tmpfs": {
			func(in *policies.Input) {
				in.Request.Container.Tmpfs = []runner.Tmpfs{{Target: "/workspace", SizeBytes: 56 * mib}}
			},
			"default 64 [56 4] 500 16 64 2 8 1800 600",
		},
	} {
		in := plainRun()
		test.change(in)
		verdict := decide(t, revision, in)
		c, p := in.Spec.Container, in.Spec.Program.Limits
		var sizes []string
		for _, tmpfs := range c.Tmpfs {
			sizes = append(sizes, fmt.Sprint(tmpfs.SizeBytes/mib, map[bool]string{true: "x"}[tmpfs.Exec]))
		}
		got := strings.TrimSpace(fmt.Sprintln(verdict.Profile, c.Limits.MemoryBytes/mib, sizes, c.Limits.Millicores, c.Limits.PIDs,
			p.OpenFiles, p.CPUTimeMS/1000, p.TimeoutMS/1000, p.TTLMS/1000, p.IdleMS/1000))
		if !verdict.Allow || got != test.want {
			t.Errorf("%s: got %q %v, want %q", name, got, verdict.Violations, test.want)
		}
	}
}

func TestAnExecKeepsItsSandboxsContainer(t *testing.T) {
	revision, created := load(t), plainRun()
	created.Action, created.Request.Profile, created.Request.Limits.PIDs = policies.ActionCreate, "standard", new(int64(7))
	decide(t, revision, created)

	exec := plainRun()
	exec.Action, exec.Sandbox, exec.Spec.Container = policies.ActionExec, &policies.Sandbox{ID: "s", Profile: "standard"}, created.Spec.Container
	exec.Command = shell.ParseArgs([]string{"make"})
	verdict := decide(t, revision, exec)
	if !verdict.Allow || verdict.Profile != "standard" || verdict.ProfileReason != "" || exec.Spec.Program.Limits.TimeoutMS != 15000 {
		t.Errorf("got %+v", verdict)
	}
	if diff := cmp.Diff(created.Spec.Container, exec.Spec.Container); diff != "" {
		t.Error(diff)
	}
}

func TestAMountCannotPassAsACache(t *testing.T) {
	in := plainRun()
	in.Request.Container.Mounts = []runner.Mount{{Type: "bind", Source: "/etc", Target: "/in", ReadOnly: true, Kind: "folder", Cache: "npm"}}
	if got := policies.RuleIDs(decide(t, load(t), in).Violations); !cmp.Equal(got, []string{"mounts.host_path"}) {
		t.Errorf("denied by %v", got)
	}
}

func TestAVerdictRevealsNothingAboutAHostPath(t *testing.T) {
	revision := load(t)
	for _, source := range []string{"/srv/canary", "/var/lib/sallyport/canary", "/srv/engine/api"} {
		seen := map[string]bool{}
		for _, kind := range []string{"folder", "file", "other", "missing"} {
			in := plainRun()
			in.Request.Container.Mounts = []runner.Mount{{Type: "bind", Source: source, Target: "/in", Kind: kind}}
			seen[string(policytest.JSON(t, decide(t, revision, in)))] = true
		}
		for text := range seen {
			if len(seen) != 1 || strings.Contains(text, "canary") || strings.Contains(text, "/srv") || strings.Contains(text, `"allow":true`) {
				t.Errorf("%s: one of %d verdicts is %s", source, len(seen), text)
			}
		}
	}
}

func TestWhatIsStoredIsWhatWasEvaluated(t *testing.T) {
	revision := load(t, "echo.rego", "package sallyport.site.echo\n\ndeny contains json.marshal(input)\n")
	rich := plainRun()
	rich.Principal.Labels = map[string]string{"team": "bad \xff\xfe bytes"}
	rich.Request.Container.CapDrop = new([]string)
	rich.Request.Container.ReadOnly = new(false)
	rich.Request.Limits.MemoryBytes = new(int64(math.MaxInt64))
	rich.Command = shell.ParseScript("a <b | c $(d) \"\u2028\"")
	rich.Connection, rich.Transfer = &policies.Connection{Port: 443}, &policies.Transfer{}
	rich.Image.Attestations = []policies.Attestation{{Predicate: map[string]any{"n": json.Number("9007199254740993")}}}
	for _, in := range []*policies.Input{plainRun(), rich, {Host: policies.Host{Isolation: "container"}}} {
		verdict := decide(t, revision, in)
		stored := policytest.JSON(t, in)
		seen := verdict.Violations[len(verdict.Violations)-1].Message
		if ast.MustParseTerm(seen).Value.Compare(ast.MustParseTerm(string(stored)).Value) != 0 || strings.Contains(seen, "null") {
			t.Errorf("Rego saw\n%s\nand the log would keep\n%s", seen, stored)
		}
		var again policies.Input
		if err := json.Unmarshal(stored, &again); err != nil {
			t.Fatal(err)
		}
		if diff := cmp.Diff(verdict, decide(t, revision, &again)); diff != "" {
			t.Errorf("the replay differs: %s", diff)
		}
	}
}

func TestAMissingFieldDenies(t *testing.T) {
	revision, in := load(t), plainRun()
	decide(t, revision, in)
	paths := []string{"version", "action", "principal", "profile", "spec", "image", "image/verified", "usage/containers", "host/tiers", "spec/program/egress"}
	// Without a size there is no disk and no /dev/shm, as in the inputs of earlier releases.
	harmless := []string{"hostname", "overhead", "unenforced,omitempty", "vm,omitempty", "held_by_vm,omitempty", "refused,omitempty", "disk_bytes", "shm_bytes"}
	for prefix, fields := range map[string]reflect.Type{
		"spec/container/":            reflect.TypeFor[runner.Container](),
		"spec/container/namespaces/": reflect.TypeFor[runner.Namespaces](),
		"spec/container/limits/":     reflect.TypeFor[runner.ContainerLimits](),
		"spec/container/tmpfs/0/":    reflect.TypeFor[runner.Tmpfs](),
	} {
		for field := range fields.Fields() {
			if name := field.Tag.Get("json"); !slices.Contains(harmless, name) {
				paths = append(paths, prefix+name)
			}
		}
	}
	for _, name := range []string{"cpu_time_ms", "timeout_ms", "open_files", "ttl_ms"} {
		paths = append(paths, "spec/program/limits/"+name)
	}
	for _, path := range paths {
		var document any
		if err := json.Unmarshal(policytest.JSON(t, in), &document); err != nil {
			t.Fatal(err)
		}
		parts, at := strings.Split(path, "/"), document
		for _, part := range parts[:len(parts)-1] {
			if list, ok := at.([]any); ok {
				at = list[0]
			} else {
				at = at.(map[string]any)[part]
			}
		}
		delete(at.(map[string]any), parts[len(parts)-1])

		verdict, err := revision.DecideDocument(t.Context(), document)
		if err != nil || verdict.Allow {
			t.Errorf("without %s: %+v, %v", path, verdict, err)
		}
	}
}

func TestAFailingRuleDeniesEveryTime(t *testing.T) {
	for want, body := range map[string]string{
		"took longer than":    `deny contains "x" if { some a in numbers.range(1, 100000); some b in numbers.range(1, 100000); a + b < 0 }`,
		"to_number":           `deny contains "x" if to_number(input.principal.name) > 0`,
		"conflicting values":  "deny contains sprintf(\"%v\", [x]) if x == 3\nx := 1 if input.version == 1\nx := 2 if input.action == \"run\"",
		"has the wrong shape": `deny contains {"message": 7}`,
	} {
		revision := load(t, "bad.rego", "package sallyport.site.bad\n\n"+body+"\n")
		if want == "took longer than" {
			revision.SetTimeLimits(100*time.Millisecond, time.Minute)
		}
		for range 2 {
			verdict, err := revision.Evaluate(t.Context(), plainRun())
			if err == nil || !strings.Contains(err.Error(), want) || verdict.Allow || !cmp.Equal(policies.RuleIDs(verdict.Violations), []string{policies.RuleError}) {
				t.Errorf("want %q, got %+v, %v", want, verdict, err)
			}
		}
	}
	gone, cancel := context.WithCancel(t.Context())
	cancel()
	if verdict, err := load(t).Evaluate(gone, plainRun()); verdict.Allow || !errors.Is(err, context.Canceled) {
		t.Errorf("got %+v, %v", verdict, err)
	}
}

func TestASiteRuleAddsToTheFixAndTakesModes(t *testing.T) {
	const rule = `package sallyport.site.small

deny contains {"message": "too long", "fix": [{"op": "replace", "path": "/limits/timeout", "value": "5s"}]} if input.request.limits.timeout_ms > 5000
`
	in := plainRun()
	in.Request.Limits.TimeoutMS, in.Request.Container.Privileged = new(int64(6000)), new(true)
	want := `[{"op":"replace","path":"/container/privileged","value":false},{"op":"replace","path":"/limits/timeout","value":"5s"}]`
	if got := string(policytest.JSON(t, decide(t, load(t, "small.rego", rule), in).Fix)); got != want {
		t.Errorf("the fix is %s", got)
	}
	in.Request.Container.Privileged = nil
	verdict := decide(t, load(t, "small.rego", rule, "modes.yaml", "modes: {site.small: warn}"), in)
	if !verdict.Allow || len(verdict.Fix) > 0 || !cmp.Equal(verdict.Warnings, []policies.Violation{{Rule: "site.small", Message: "too long"}}) {
		t.Errorf("got %+v", verdict)
	}
}

func TestAnExceptionEndsAtItsExpiry(t *testing.T) {
	revision := load(t, "exceptions.yaml", `
exceptions:
  - {id: T-1, rule: limits.pids, principal: coder, reason: load test, approver: security, expires: 2027-01-16}
`)
	used := policies.Exception{ID: "T-1", Rule: "limits.pids", Principal: "coder", Reason: "load test", Approver: "security", Expires: "2027-01-16T00:00:00Z"}
	for _, test := range []struct {
		principal, time string
		want            []policies.Exception
	}{
		{"coder", "2027-01-15T23:59:59.999Z", []policies.Exception{used}},
		{"coder", "2027-01-16T00:00:00Z", []policies.Exception{}},
		{"coder2", testTime, []policies.Exception{}},
		{"coder", testTime, []policies.Exception{used}},
	} {
		in := plainRun()
		in.Principal.Name, in.Time, in.Request.Limits.PIDs = test.principal, test.time, new(int64(1000))
		if verdict := decide(t, revision, in); verdict.Allow != (len(test.want) > 0) || !cmp.Equal(test.want, verdict.Exceptions) {
			t.Errorf("%s at %s: %+v", test.principal, test.time, verdict)
		}
	}
}

func TestAllowance(t *testing.T) {
	revision := load(t, "data.yaml", `
labels:
  team=ml: {rate: 0.5, ceilings: {memory: 128m}, egress: [PKG.example.org], mounts: [/srv/canary]}
principals:
  coder: {burst: 3, profiles: [standard]}
`)
	for range 2 {
		plain, err := revision.Allowance(t.Context(), policies.Principal{Name: "other"})
		if err != nil || plain.RatePerSecond != 5000 || plain.Burst != 10000 || plain.Containers != 32 || len(plain.Profiles) != 3 {
			t.Errorf("got %+v, %v", plain, err)
		}
		bare, err := revision.Allowance(t.Context(), policies.Principal{Name: "coder"})
		if err != nil || bare.RatePerSecond != 5000 || bare.Burst != 3 {
			t.Errorf("got %+v, %v", bare, err)
		}
		own, err := revision.Allowance(t.Context(), policies.Principal{Name: "coder", Labels: map[string]string{"team": "ml"}})
		if err != nil || own.RatePerSecond != 0.5 || own.Profile != "standard" || own.Profiles["standard"].MemoryBytes != 128*mib ||
			!cmp.Equal(own.Egress, []string{"pkg.example.org:443"}) || strings.Contains(string(policytest.JSON(t, own)), "canary") {
			t.Errorf("got %+v, %v", own, err)
		}
	}
}

// One revision decides every case, so a cached profile or finding that ignored the back end would show.
func TestTheSpecHasTheBackEndsUserNamespace(t *testing.T) {
	revision := load(t)
	for _, c := range []struct {
		given, asked, want string
		allow              bool
	}{
		{"host", "", "host", true}, {"shared", "", "shared", true}, {"private", "", "private", true},
		{"host", "host", "host", false}, {"host", "private", "private", false}, {"private", "private", "private", true},
		// Inputs that were recorded without the field.
		{"", "", "private", true}, {"", "private", "private", true}, {"", "host", "host", false},
	} {
		in := plainRun()
		in.Host.UserNamespace, in.Request.Container.Namespaces = c.given, map[string]string{"user": c.asked}
		verdict := decide(t, revision, in)
		if got := in.Spec.Container.Namespaces.User; got != c.want || verdict.Allow != c.allow || !c.allow && verdict.Violations[0].Rule != "namespaces.host" {
			t.Errorf("%+v: got %q and %+v", c, got, verdict)
		}
	}
}
