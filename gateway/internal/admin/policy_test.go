package admin

import (
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	jsonpatch "github.com/evanphx/json-patch/v5"

	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/policies/suite"
)

func policyMust(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// policySite writes a policy folder, and returns it with a state that has no folder.
func policySite(t testing.TB, files map[string]string) (*Admin, string) {
	t.Helper()
	dir := t.TempDir()
	for name, content := range files {
		policyMust(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o700))
		policyMust(t, os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600))
	}
	local, err := OpenForPolicy(filepath.Join(t.TempDir(), "none"), nil)
	policyMust(t, err)
	return local, dir
}

func policyDecide(t testing.TB, a *Admin, revision *policies.Revision, c suite.Case) Evaluation {
	t.Helper()
	in, err := a.buildCaseInput(t.Context(), revision, c, nil, time.Now(), assumeVerified)
	if err != nil {
		t.Fatalf("%s: %v", c.Request, err)
	}
	return evaluate(t.Context(), revision, in)
}

func TestThePolicyPagesExamplesPassTheirOwnTests(t *testing.T) {
	page, err := os.ReadFile("../../../docs/policy.md")
	policyMust(t, err)
	files := map[string]string{}
	for _, block := range regexp.MustCompile("(?s)```(?:yaml|rego)\n# (\\S+)\n(.*?)```").FindAllStringSubmatch(string(page), -1) {
		files[block[1]] = block[2]
	}
	_, stateDir := policySite(t, map[string]string{state.ConfigFile: files[state.ConfigFile]})
	if local, err := Open(stateDir, nil); err != nil || local.Config.Policy.Bundle != "policy.tar.gz" {
		t.Errorf("the example configuration: %v", err)
	}
	delete(files, state.ConfigFile)
	local, dir := policySite(t, files)
	tests, err := local.TestPolicy(t.Context(), dir, time.Now())
	if err != nil || len(tests.Results) != 6 || tests.Failed > 0 || tests.Coverage.Percent != 100 {
		t.Errorf("got %+v, %v", tests, err)
	}
}

func TestACaseFailsWhenPolicyOrTheRequestIsBroken(t *testing.T) {
	local, dir := policySite(t, map[string]string{
		"bad.rego": "package sallyport.site.bad\n\ndeny contains \"x\" if to_number(input.principal.name) > 5\n",
		"bad_test.yaml": `
- {name: policy fails, request: {command: [ls]}, expect: {allow: false}}
- {name: misspelt, request: {comand: [ls]}, expect: {allow: false}}
- {name: quota, principal: "1", containers: 32, unverified: true, request: {command: [ls]}, expect: {rules: [image.verified, quota.containers]}}
`})
	tests, err := local.TestPolicy(t.Context(), dir, time.Now())
	policyMust(t, err)
	if r := tests.Results; tests.Failed != 2 || !strings.Contains(r[0].Detail, "bad.rego:3") || !strings.Contains(r[1].Detail, "/comand is not a field") || !r[2].Passed {
		t.Errorf("got %+v", tests)
	}
	if _, err := local.CheckPolicy(t.Context(), dir, time.Now()); err == nil || !strings.HasPrefix(err.Error(), "bad_test.yaml:3: a gateway would refuse") {
		t.Errorf("got %v", err)
	}
}

// fixableRequest mixes safe and unsafe members at random. Each list has its
// entries in any order, and each parent may be absent or empty.
func fixableRequest(random *rand.Rand, listed string, create bool) []byte {
	some := func(choices ...string) (list []any) {
		for range random.IntN(13) {
			list = append(list, json.RawMessage(choices[random.IntN(len(choices))]))
		}
		return list
	}
	object := func(members map[string][]string, always map[string]any) map[string]any {
		chosen := map[string]any{}
		for _, name := range slices.Sorted(maps.Keys(members)) {
			if random.IntN(4) == 0 {
				chosen[name] = json.RawMessage(members[name][random.IntN(len(members[name]))])
			}
		}
		for _, name := range slices.Sorted(maps.Keys(always)) {
			if random.IntN(3) > 0 {
				chosen[name] = always[name]
			}
		}
		return chosen
	}
	mount := func(source, target string, readOnly bool) string {
		return fmt.Sprintf(`{"source": %q, "target": %q, "read_only": %t}`, source, target, readOnly)
	}
	request := object(map[string][]string{
		"profile": {`"standard"`, `"build"`, `"huge"`},
		"caches":  {`["a"]`, `["a", "b"]`},
	}, map[string]any{
		"egress": some(`"pkg.example.org:443"`, `"other.example:443"`),
		"limits": object(map[string][]string{
			"memory": {`0`, `-1`, `"1MiB"`, `"8MiB"`, `"1GiB"`, `"64GiB"`}, "swap": {`0`, `-1`, `"1g"`}, "cpus": {`0`, `0.001`, `1`, `64`},
			"pids": {`-1`, `8`, `99999`}, "cpu_time": {`"0s"`, `"1s"`, `"9h"`}, "timeout": {`"0s"`, `"1s"`, `"9h"`}, "open_files": {`0`, `99999`},
		}, nil),
		"container": object(map[string][]string{
			"network": {`"none"`, `"host"`, `"bridge"`}, "user": {`"root"`, `""`, `"1:1"`}, "read_only": {`false`, `null`}, "privileged": {`true`},
			"no_new_privileges": {`false`}, "seccomp": {`"unconfined"`}, "cap_add": {`["ALL"]`, `[]`}, "cap_drop": {`[]`}, "devices": {`["/dev/null"]`},
			"isolation": {`"container"`, `"gvisor"`, `"other"`}, "namespaces": {`{"pid": "host", "ipc": "private"}`, `{"ipc": "host", "uts": ""}`},
		}, map[string]any{
			"mounts": some(mount(listed, "/a", true), mount(listed, "/b", false), mount(listed, "/tmp", true), mount(listed, "/data", true),
				mount("/", "/c", false), mount(listed+"/x", "/a", true), `{"type": "volume", "source": "v", "target": "/v"}`),
			"tmpfs": some(`{"target": "/tmp", "exec": true}`, `{"target": "/data", "size": "60MiB"}`, `{"target": "/big", "size": "900MiB", "suid": true}`,
				`{"target": "/proc", "size": -1}`, `{"target": "/small", "size": "1MiB"}`, `{"target": "/workspace", "dev": true}`),
		}),
	})
	if create {
		request["ttl"] = []string{"0s", "1m", "24h"}[random.IntN(3)]
	} else {
		request["command"] = []string{[]string{"ls", "make"}[random.IntN(2)]}
	}
	body, _ := json.Marshal(request) // it is made of valid JSON
	return body
}

func TestOneFixClearsAnyMixOfViolations(t *testing.T) {
	listed, err := filepath.EvalSymlinks(t.TempDir())
	policyMust(t, err)
	local, dir := policySite(t, map[string]string{"data.yaml": fmt.Sprintf(`
defaults: {mounts: [%q], egress: [pkg.example.org]}
profiles: {standard: {isolation: gvisor}}
principals:
  strict: {strict: true}
  modest: {profiles: [standard], ceilings: {memory: 100m, cpus: 0.25, timeout: 1500ms}}
  careful: {isolation: gvisor, strict: true, profiles: [default]}
`, listed)})
	revision, err := site.Load(dir)
	policyMust(t, err)
	random, fired := rand.New(rand.NewPCG(3, 3)), map[string]bool{}
	for i := range 240 {
		c := suite.Case{Principal: []string{"plain", "strict", "modest", "careful"}[i%4], Action: []string{"run", "run", "create"}[i%3]}
		c.Request = fixableRequest(random, listed, c.Action == policies.ActionCreate)
		sent, verdict := string(c.Request), policyDecide(t, local, revision, c).Verdict
		for _, violation := range verdict.Violations {
			fired[violation.Rule] = true
		}
		fix, err := json.Marshal(verdict.Fix)
		policyMust(t, err)
		patch, err := jsonpatch.DecodePatch(fix)
		policyMust(t, err)
		if c.Request, err = patch.Apply(c.Request); err != nil {
			t.Fatalf("%s sent %s\nand %s does not apply: %v", c.Principal, sent, fix, err)
		}
		if again := policyDecide(t, local, revision, c); !again.Verdict.Allow {
			t.Fatalf("%s sent %s\nand %s leaves %+v %s", c.Principal, sent, fix, again.Verdict.Violations, again.Error)
		}
	}
	if len(fired) < 32 {
		t.Errorf("only these rules fired: %v", slices.Sorted(maps.Keys(fired)))
	}
}
