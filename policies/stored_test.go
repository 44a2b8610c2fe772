package policies_test

import (
	"encoding/json"
	"maps"
	"regexp"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/runner"
)

// wantSameReplay decides an input again in the form that the log keeps.
func wantSameReplay(t *testing.T, revision *policies.Revision, in *policies.Input, verdict policies.Verdict) {
	t.Helper()
	var again policies.Input
	if err := json.Unmarshal(policytest.JSON(t, in), &again); err != nil {
		t.Fatal(err)
	}
	recorded := again.Spec
	if diff := cmp.Diff(verdict, decide(t, revision, &again)) + cmp.Diff(recorded, again.Spec); diff != "" {
		t.Errorf("the replay differs: %s", diff)
	}
}

func TestAWaiverAllowsOnlyWhatTheBackEndStarts(t *testing.T) {
	revision := load(t, "data.yaml", "modes: {user.non_root: off}")
	for user, want := range map[string]string{
		"root": "", "0": "", "root:root": "", "0:root": "", "root:0": "", "0:0": "", "node": "isolation.enforced",
	} {
		in := workspaceCreate()
		in.Request.Profile, in.Request.Container.User, in.Host.UserNamespace = "default", &user, runner.UserNamespaceHost
		verdict := decide(t, revision, in)
		if deniedBy(verdict) != want || verdict.Allow != (in.Spec.Container.User == "0:0") {
			t.Errorf("%s: the user is %q, and the verdict %+v", user, in.Spec.Container.User, verdict)
		}
		wantSameReplay(t, revision, in, verdict)
	}
}

func TestAnInputFromBeforeSharedMemoryKeepsItsSpec(t *testing.T) {
	revision, in := load(t, "data.yaml", "modes: {user.non_root: off}"), plainRun()
	in.Request.Container.User = new("root")
	verdict := decide(t, revision, in)
	in.Spec.Container.ShmBytes, in.Spec.Container.User = 0, "root"
	wantSameReplay(t, revision, in, verdict)
}

func TestRulesThatDoNotReadARequestCannotAllowIt(t *testing.T) {
	files, err := policies.Sources(load(t).Bytes())
	if err != nil {
		t.Fatal(err)
	}
	newer := regexp.MustCompile(`/(disk|shm_size|ports|unchanged)/`)
	maps.DeleteFunc(files, func(name, _ string) bool { return newer.MatchString(name) })
	older, err := policies.Restore(withSources(t, files))
	if err != nil {
		t.Fatal(err)
	}
	if in := plainRun(); !decide(t, older, in).Allow || in.Spec.Container.ShmBytes != 4*mib {
		t.Errorf("a plain run is denied, or has %+v", in.Spec.Container)
	}
	for name, change := range map[string]func(*policies.Input){
		"disk":     func(in *policies.Input) { in.Request.Limits.DiskBytes = new(int64(32 * mib)) },
		"snapshot": func(in *policies.Input) { in.Snapshot = &policies.Snapshot{ID: "s"} },
		"resume":   func(in *policies.Input) { in.Resume = &policies.Sandbox{ID: "s", Profile: "default"} },
		"user":     func(in *policies.Input) { in.Request.Program.User = "root" },
		"ports":    func(in *policies.Input) { in.Request.Program.Ports = []int{8000} },
		"shm":      func(in *policies.Input) { in.Request.Container.ShmBytes = new(int64(1 << 40)) },
	} {
		in := plainRun()
		change(in)
		verdict := decide(t, older, in)
		if verdict.Allow || deniedBy(verdict) != "policy.input" {
			t.Errorf("%s: %+v", name, verdict)
		}
		wantSameReplay(t, older, in, verdict)
	}
}
