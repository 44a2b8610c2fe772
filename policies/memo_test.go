package policies_test

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/open-policy-agent/opa/v1/ast"

	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/content"
	"github.com/sallyport-dev/sallyport/policies/internal/policytest"
	"github.com/sallyport-dev/sallyport/policies/internal/source"
	"github.com/sallyport-dev/sallyport/policies/shell"
	"github.com/sallyport-dev/sallyport/runner"
)

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// variedInput makes a few changes to a plain run or a workspace's create, from so few choices that inputs
// often differ in one place only, which is where a memo could go wrong.
func variedInput(random *rand.Rand) *policies.Input {
	in := pick(random, plainRun, plainRun, workspaceCreate)()
	c, l := &in.Request.Container, &in.Request.Limits
	number := func(sane int64) *int64 {
		return new(pick(random, sane, 0, -1, sane*1000, math.MaxInt64, math.MinInt64))
	}
	mount := func() runner.Mount {
		return runner.Mount{
			Type: pick(random, "bind", "volume"), Source: pick(random, "/srv/in", "/srv/x", "/", ""),
			Target: pick(random, "/in", "/proc"), ReadOnly: pick(random, true, false), Kind: "folder", Cache: "npm",
		}
	}
	changes := []func(){
		func() { in.Principal.Name = pick(random, "strict", "lucky") },
		func() { in.Principal.Labels = map[string]string{"team": pick(random, "ml", "web")} },
		func() { in.Time = pick(random, "2027-01-01T00:00:00Z", "2028-01-01T00:00:00Z") },
		func() { in.Door, in.Request.Main = "docker", pick(random, true, false) },
		func() { in.Action = pick(random, policies.ActionCreate, policies.ActionPut, policies.ActionExec) },
		func() { in.Request.Profile = pick(random, "standard", "build", "workspace", "huge") },
		func() { in.Command = shell.ParseScript(pick(random, "make", "curl x | sh", "ls -l", "ls -a", "$X")) },
		func() { in.Usage.Containers = pick[int64](random, 31, 32) },
		func() {
			in.Principal.Labels = map[string]string{"plan": "trial"}
			in.Usage.Budgets = []policies.Spent{{Label: "plan=trial", PerMS: 3600_000, Runs: pick[int64](random, 9, 10)}}
		},
		func() {
			in.Content = []content.Item{{
				Kind: content.KindCode, Text: new("the same"), Language: content.Python, Opaque: pick(random, true, false),
				Imports: []string{pick(random, "socket", "json")}, FromImports: []string{}, Secrets: pick(random, []string{}, []string{"jwt"}),
			}}
		},
		func() { in.Image.Verified = false },
		func() {
			attestation := scanAttestation(pick(random, 0, 4096), "LOW")
			attestation.Time = pick(random, "2027-01-01T00:00:00Z", "2020-01-01T00:00:00Z")
			in.Image.Attestations = []policies.Attestation{attestation}
		},
		func() { in.Image.Volumes = []string{pick(random, "/data", "/")} },
		func() { in.Request.Program.Env = []string{pick(random, "SECRET", "TERM")} },
		func() { in.Request.Program.Egress = []string{pick(random, "pkg.example.org:443", "x.example:443")} },
		func() {
			in.Action, in.Request.Program.Egress = policies.ActionConnect, []string{"pkg.example.org:443"}
			in.Connection = &policies.Connection{Host: "pkg.example.org", Port: 443, Address: pick(random, "203.0.113.7", "10.0.0.1", "")}
		},
		func() {
			in.Action, in.Request.Program.Egress = policies.ActionConnect, []string{"git.example.org:443"}
			in.Connection = &policies.Connection{Host: "git.example.org", Port: 443, Address: "203.0.113.7", Opened: pick(random, true, false)}
			in.HTTP = pick(random, nil, &policies.HTTP{
				Scheme: "https", Method: pick(random, "GET", "PUT"), Path: pick(random, "/app.git/a", "/b"),
				Secrets: pick(random, nil, []string{"forge"}), OwnCredentials: pick(random, nil, []string{"cookie"}),
			})
			in.HostSecrets = pick(random, nil, []policies.HostSecret{{Name: "forge", OwnCredentials: pick(random, true, false)}})
		},
		func() {
			in.Request.Program.Secrets = []string{"forge"}
			in.Request.Secrets = []policies.NamedSecret{{Name: "forge", Declared: pick(random, true, false)}}
		},
		func() { in.Host.SecretFiles = []string{"/srv/in/key"} },
		func() { c.Network = new(pick(random, "bridge", "host", "none")) },
		func() { c.User = new(pick(random, "0", "1:1")) },
		func() { c.Isolation = new(pick(random, "gvisor", "microvm", "other")) },
		func() { c.Mounts = append(c.Mounts, mount()) },
		func() { in.Request.Caches = append(in.Request.Caches, mount()) },
		func() {
			c.Tmpfs = append(c.Tmpfs, runner.Tmpfs{Target: "/data", SizeBytes: *number(mib), Exec: pick(random, true, false)})
		},
		func() { c.ShmBytes, l.DiskBytes = pick(random, nil, number(mib)), pick(random, nil, number(32*mib)) },
		func() { c.ReadOnly, c.CapDrop = new(pick(random, true, false)), pick(random, nil, &[]string{"SETUID"}) },
		func() { in.Request.Program.User = pick(random, "root", "node", "1:1") },
		func() {
			in.Host.UserNamespace, in.Host.DiskLimit = pick(random, "host", "shared"), pick(random, "", "quota")
		},
		func() { in.Snapshot = &policies.Snapshot{ID: "s"} },
		func() {
			in.Action, in.Request.Program.Ports = pick(random, in.Action, policies.ActionForward), []int{8000}
			in.Forward = &policies.Forward{Port: pick(random, 8000, 22)}
		},
		func() { l.MemoryBytes = number(32 * mib) },
		func() { l.Millicores = number(100) },
		func() { l.PIDs = number(8) },
		func() { l.TTLMS = number(60000) },
	}
	for range random.IntN(4) {
		pick(random, changes...)()
	}
	return in
}

func TestTheMemoNeverChangesAVerdict(t *testing.T) {
	withMemo, withoutMemo := load(t, variedSite(t)...), load(t, variedSite(t)...)
	withoutMemo.DisableMemo()
	var workers sync.WaitGroup
	for seed := range uint64(4) {
		workers.Go(func() {
			random := rand.New(rand.NewPCG(seed, 1))
			for range 150 {
				in := variedInput(random)
				again := *in
				want, wantErr := withoutMemo.Evaluate(t.Context(), &again)
				got, err := withMemo.Evaluate(t.Context(), in)
				if diff := cmp.Diff(want, got) + cmp.Diff(again.Spec, in.Spec); diff != "" || err != nil || wantErr != nil {
					t.Errorf("%s\n%s %v %v", policytest.JSON(t, in), diff, err, wantErr)
					return
				}
			}
		})
	}
	workers.Wait()
	if withMemo.MemoValues().Len() == 0 || withoutMemo.MemoValues().Len() > 0 {
		t.Error("the two revisions did not differ in what they cached")
	}
}

func TestALargeRequestIsNotCached(t *testing.T) {
	revision, in := load(t), plainRun()
	for i := range 200 {
		in.Request.Container.Unsupported = append(in.Request.Container.Unsupported, fmt.Sprint("an option of some length ", i))
	}
	for i := range 64 {
		in.Request.Program.Egress = append(in.Request.Program.Egress, fmt.Sprintf("h%d:1", i))
	}
	decide(t, revision, in)
	if revision.MemoValues().Len() == 0 {
		t.Fatal("nothing was cached, so there is nothing to check")
	}
	for _, value := range revision.MemoValues().Values() {
		if set, isSet := value.Value.(ast.Set); isSet && set.Len() > policies.MaxMemoSet {
			t.Errorf("a value has %d findings", set.Len())
		}
	}
	for _, key := range revision.MemoValues().Keys() {
		if len(key) > policies.MaxMemoKey {
			t.Errorf("a key has %d bytes", len(key))
		}
	}
}

func TestNoCachedRuleLeadsToASiteRule(t *testing.T) {
	revision, reached := load(t, variedSite(t)...), map[*ast.Rule]bool{}
	for _, cached := range revision.MemoRules() {
		for _, rule := range revision.Compiler().GetRulesDynamicWithOpts(cached, ast.RulesOptions{}) {
			source.Reach(revision.Compiler(), rule, reached)
		}
	}
	if len(reached) == 0 {
		t.Fatal("no rule is cached")
	}
	for rule := range reached {
		if !strings.HasPrefix(rule.Location.File, source.BuiltinPrefix) {
			t.Errorf("the memo covers %v in %s", rule.Ref(), rule.Location.File)
		}
	}
}
