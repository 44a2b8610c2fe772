package policies_test

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

const seven = "CHOWN DAC_OVERRIDE FOWNER FSETID KILL SETGID SETUID"

// workspaceCreate is a create with nothing set, by a principal with the label, on a back end that holds root and disks.
func workspaceCreate() *policies.Input {
	in := plainRun()
	in.Action, in.Principal.Labels = policies.ActionCreate, map[string]string{"workspace": "true"}
	in.Host.UserNamespace, in.Host.DiskLimit = runner.UserNamespacePrivate, runner.DiskOwn
	in.Host.Refusals = func(c runner.Container) []string { return c.Refusals() }
	return in
}

// execIn is an exec in the sandbox that created was admitted as.
func execIn(created *policies.Input) *policies.Input {
	in := plainRun()
	in.Action, in.Principal, in.Host = policies.ActionExec, created.Principal, created.Host
	in.Sandbox, in.Spec.Container = &policies.Sandbox{ID: "s", Profile: created.Profile}, created.Spec.Container
	return in
}

func deniedBy(verdict policies.Verdict) string {
	return strings.Join(policies.RuleIDs(verdict.Violations), " ")
}

func TestAWorkspaceHasBuildsLimitsWithRootAndADisk(t *testing.T) {
	revision, in, build := load(t), workspaceCreate(), workspaceCreate()
	build.Request.Profile = "build"
	if !decide(t, revision, in).Allow || !decide(t, revision, build).Allow {
		t.Fatal("denied")
	}
	want := build.Spec
	c := &want.Container
	c.User, c.CapAdd, c.ReadOnly, c.Tmpfs, c.Limits.DiskBytes = "0:0", strings.Fields(seven), false, []runner.Tmpfs{}, 4096*mib
	want.Program.User, want.Program.Limits.CutOutput = "0:0", true
	if diff := cmp.Diff(want, in.Spec); diff != "" {
		t.Error(diff)
	}

	got, err := revision.Allowance(t.Context(), in.Principal)
	limits := got.Profiles["build"]
	limits.DiskBytes, limits.Root, limits.CutOutput = 4096*mib, true, true
	if err != nil || got.Profile != "default" || got.SandboxProfile != "workspace" || !got.Ports || got.DiskBytes != 0 ||
		got.Ceilings.DiskBytes != 16384*mib || got.Profiles["workspace"] != limits {
		t.Errorf("got %+v, %v", got, err)
	}
	if got, err = revision.Allowance(t.Context(), plainRun().Principal); err != nil || got.SandboxProfile != "default" || got.Ports {
		t.Errorf("without the label: %+v, %v", got, err)
	}
}

func TestTheUsersOfAWorkspace(t *testing.T) {
	revision := load(t)
	drop := func(names ...string) *[]string { return &names }
	type container = policies.RequestContainer
	// A row wants the container's user, the program's, the capabilities, and the rules that deny.
	for _, test := range []struct {
		program, image string
		asked          container
		want           string
	}{
		{"", "node", container{}, "0:0|node|" + seven + "|"},
		{"", "node", container{User: new("root")}, "0:0|0:0|" + seven + "|"},
		{"app:0", "node", container{User: new("root")}, "0:0|app:0|" + seven + "|"},
		{"", "", container{CapDrop: drop("NET_RAW", "CHOWN", "FOWNER", "FSETID")}, "0:0|0:0|DAC_OVERRIDE KILL SETGID SETUID|"},
		{"", "", container{CapDrop: drop("ALL"), CapAdd: []string{"SETUID", "SETGID"}}, "0:0|0:0|SETGID SETUID|"},
		{"root", "", container{CapDrop: drop("ALL"), CapAdd: []string{"KILL"}}, "0:0||KILL|"},
		{"5:5", "", container{CapDrop: drop("SETGID")}, "5:5|||"},
		{"", "node", container{CapDrop: drop("ALL")}, "node|||user.non_root"},
		{"", "", container{CapAdd: []string{"SYS_ADMIN", "KILL"}}, "0:0|0:0|" + seven + " SYS_ADMIN|capabilities.none_added"},
	} {
		in := workspaceCreate()
		in.Request.Program.User, in.Request.DefaultUser, in.Request.Container = test.program, test.image, test.asked
		verdict, c := decide(t, revision, in), &in.Spec.Container
		got := strings.Join([]string{c.User, in.Spec.Program.User, strings.Join(c.CapAdd, " "), deniedBy(verdict)}, "|")
		if got != test.want || !cmp.Equal(c.CapDrop, []string{"ALL"}) {
			t.Errorf("got %q and %v, want %q", got, c.CapDrop, test.want)
		}
	}
}

func TestAnExecSwitchesUsersOnlyWhereRootCan(t *testing.T) {
	revision, switches, fixed, plain := load(t), workspaceCreate(), workspaceCreate(), workspaceCreate()
	fixed.Request.Container.CapDrop, plain.Request.Profile = &[]string{"SETUID"}, "default"
	for _, test := range []struct {
		created     *policies.Input
		asked, want string
	}{
		{switches, "", "node|"}, {switches, "0", "0:0|"}, {switches, "app", "app|"},
		{fixed, "", "|"}, {fixed, "root", "|"}, {fixed, "app", "|isolation.unchanged"},
		{plain, "", "|"}, {plain, "root", "|isolation.unchanged"},
	} {
		decide(t, revision, test.created)
		in := execIn(test.created)
		in.Request.Program.User, in.Request.DefaultUser = test.asked, "node"
		verdict := decide(t, revision, in)
		if got := in.Spec.Program.User + "|" + deniedBy(verdict); got != test.want {
			t.Errorf("%q in %+v: got %q, want %q", test.asked, in.Spec.Container, got, test.want)
		}
	}
}

func TestWhereAWorkspaceWrites(t *testing.T) {
	revision := load(t)
	// A row wants the disk and /dev/shm in MiB, each tmpfs, what is unenforced, and the rules that deny.
	for want, change := range map[string]func(*policies.Input){
		"4096 64 [] [] ":      func(in *policies.Input) { in.Image.Volumes = []string{"/data", "/tmp"} },
		"4096 64 [/data] [] ": func(in *policies.Input) { in.Image.Volumes, in.Host.DiskLimit = []string{"/data"}, runner.DiskQuota },
		"32 64 [] [] ":        func(in *policies.Input) { in.Request.Limits.DiskBytes = new(int64(32 * mib)) },
		"4096 16 [] [] ":      func(in *policies.Input) { in.Request.Limits.MemoryBytes = new(int64(256 * mib)) },
		"4096 100 [] [] ":     func(in *policies.Input) { in.Request.Container.ShmBytes = new(int64(100 * mib)) },
		"4096 64 [/run] [] ":  func(in *policies.Input) { in.Request.Container.Tmpfs = []runner.Tmpfs{{Target: "/run"}} },

		"0 64 [/tmp /workspace] [] ": func(in *policies.Input) { in.Request.Container.ReadOnly, in.Host.DiskLimit = new(true), "" },
		"32 64 [/tmp /workspace] [] limits.disk": func(in *policies.Input) {
			in.Request.Container.ReadOnly, in.Request.Limits.DiskBytes = new(true), new(int64(32*mib))
		},
		"4096 64 [] [] limits.profile": func(in *policies.Input) { in.Principal.Labels, in.Request.Profile = nil, "workspace" },
		"4096 64 [] [disk user_namespace] isolation.enforced": func(in *policies.Input) {
			in.Host.UserNamespace, in.Host.DiskLimit = runner.UserNamespaceHost, ""
		},
		"4096 64 [] [disk] isolation.enforced": func(in *policies.Input) {
			in.Host.UserNamespace, in.Host.DiskLimit, in.Host.Isolation = runner.UserNamespaceHost, "", runner.IsolationGVisor
		},
	} {
		in := workspaceCreate()
		change(in)
		verdict, c := decide(t, revision, in), &in.Spec.Container
		var targets []string
		for _, tmpfs := range c.Tmpfs {
			targets = append(targets, tmpfs.Target)
		}
		if got := fmt.Sprintf("%d %d %v %v %s", c.Limits.DiskBytes/mib, c.ShmBytes/mib, targets, c.Unenforced, deniedBy(verdict)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

// A back end mounts nothing for the anonymous volume, so the engine would make the image's own, with no limit.
func TestAnAnonymousVolumeLeavesTheImagesVolumeItsTmpfs(t *testing.T) {
	in := workspaceCreate()
	in.Host.DiskLimit, in.Image.Volumes = runner.DiskQuota, []string{"/data"}
	in.Request.Container.Mounts = []runner.Mount{{Type: "volume", Target: "/data"}}
	decide(t, load(t), in)
	if got := in.Spec.Container.Tmpfs; len(got) != 1 || got[0].Target != "/data" {
		t.Errorf("got %+v", got)
	}
}

func TestTheLineInTheDenialAcceptsAWorkspace(t *testing.T) {
	in := workspaceCreate()
	in.Host.UserNamespace, in.Host.DiskLimit = runner.UserNamespaceHost, ""
	_, line, _ := strings.Cut(decide(t, load(t), in).Violations[0].Hint, "data file: ")
	if verdict := decide(t, load(t, "data.yaml", line), in); !verdict.Allow {
		t.Errorf("with %q: %+v", line, verdict)
	}
}

func TestAnyProfileCanHaveRootADiskOrCutOutput(t *testing.T) {
	revision := load(t, "data.yaml", `
profiles: {rooted: {root: true}, roomy: {disk: 1GiB, cut_output: true}}
principals: {coder: {profiles: ["*", rooted], disk: 2GiB, ports: true, ceilings: {disk: 512MiB}}}
`)
	for _, test := range []struct{ principal, profile, want string }{
		{"coder", "rooted", "0:0 true 0 false "},
		{"coder", "roomy", "65534:65534 false 512 true "},
		{"other", "roomy", "65534:65534 false 1024 true "},
		{"other", "rooted", "0:0 true 0 false limits.profile"},
	} {
		in := plainRun()
		in.Principal.Name, in.Request.Profile, in.Host.DiskLimit = test.principal, test.profile, runner.DiskOwn
		verdict, c := decide(t, revision, in), &in.Spec.Container
		got := fmt.Sprintf("%s %t %d %t %s", c.User, c.ReadOnly, c.Limits.DiskBytes/mib, in.Spec.Program.Limits.CutOutput, deniedBy(verdict))
		if got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
	if got, err := revision.Allowance(t.Context(), plainRun().Principal); err != nil || got.DiskBytes != 2048*mib || !got.Ports {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestABackgroundProcessMayLastAsLongAsItsSandbox(t *testing.T) {
	revision, created := load(t), workspaceCreate()
	decide(t, revision, created)
	in := execIn(created)
	in.Request.Background = true
	verdict, limits := decide(t, revision, in), &in.Spec.Program.Limits
	if !verdict.Allow || limits.TimeoutMS != limits.TTLMS || limits.CPUTimeMS != 2*limits.TTLMS {
		t.Errorf("got %+v, %+v", limits, verdict)
	}
}

func TestThePolicyPagesRuleForbidsSnapshots(t *testing.T) {
	page, err := os.ReadFile("../docs/policy.md")
	if err != nil {
		t.Fatal(err)
	}
	revision := load(t, "rule.rego", regexp.MustCompile("package sallyport.site.no_snapshots[^`]*").FindString(string(page)))
	created, restored := workspaceCreate(), workspaceCreate()
	restored.Snapshot = &policies.Snapshot{ID: "s"}
	if !decide(t, revision, created).Allow {
		t.Fatal("a workspace is denied")
	}
	copied := execIn(created)
	copied.Action = policies.ActionSnapshot
	for _, in := range []*policies.Input{copied, restored} {
		if got := deniedBy(decide(t, revision, in)); got != "site.no_snapshots" {
			t.Errorf("%s is denied by %q", in.Action, got)
		}
	}
}
