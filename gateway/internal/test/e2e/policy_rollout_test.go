package e2e

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies/site"
)

const (
	policyNoCurl = "package sallyport.site.no_curl\n\ndeny contains \"curl is not allowed\" if \"curl\" in input.command.programs\n"
	// policyRunaway runs away on the command "spin" alone.
	policyRunaway = `package sallyport.site.runaway

deny contains "never" if {
	"spin" in input.command.programs
	some a in numbers.range(1, 100000)
	some b in numbers.range(1, 100000)
	a + b < 0
}
`
)

func policyDigest(t *testing.T, dir string) string {
	t.Helper()
	revision, err := site.Load(dir)
	gt.Must(t, err)
	return revision.Digest()
}

func policyAsk(t *testing.T, g *gt.Gateway, command ...string) client.Decision {
	t.Helper()
	decision, err := g.Agent.Check(t.Context(), client.Request{Command: command})
	gt.Must(t, err)
	return decision
}

func policyAwait(t *testing.T, g *gt.Gateway, digest string) {
	t.Helper()
	gt.Eventually(t, "the revision "+digest, func() bool { return policyAsk(t, g, "true").Policy == digest })
}

// policyRejection waits for the gateway to reject its nth change, and returns the reason in the log.
func policyRejection(t *testing.T, g *gt.Gateway, n int) string {
	t.Helper()
	var rejected []audit.Record
	gt.Eventually(t, "a rejection", func() bool {
		rejected = g.Records(audit.Filter{Kind: audit.KindPolicy, Action: "reject"})
		return len(rejected) >= n
	})
	return string(rejected[0].Payloads[audit.PayloadDetail])
}

func policyStartError(t *testing.T, dir string) string {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	return fmt.Sprint(gateway.Serve(ctx, dir, gateway.ServeOptions{Listen: "127.0.0.1:0", Pool: new(0), Listening: func(string) { cancel() }}))
}

func TestPolicyReloadUnderLoadNeverMixesRevisions(t *testing.T) {
	t.Parallel()
	// Each revision puts its number in a rule, in data, and in the profile that the first step reads.
	revision := func(n int) string {
		dir := t.TempDir()
		gt.WriteFile(t, dir+"/data.yaml", fmt.Sprintf("site: {number: %d}\nprofiles: {default: {pids: %[1]d}}\n", n))
		gt.WriteFile(t, dir+"/show.rego", fmt.Sprintf(
			"package sallyport.site.show\n\ndeny contains sprintf(\"%d %%d %%d\", [data.config.site.number, input.spec.container.limits.pids])\n", n))
		return dir
	}
	dir := gt.NewState(t, gt.Options{})
	gt.Must(t, os.Remove(dir+"/policies"))
	install := func(folder string) {
		gt.Must(t, os.Symlink(folder, dir+"/next"))
		gt.Must(t, os.Rename(dir+"/next", dir+"/policies"))
	}
	folders, want := []string{}, map[string]string{}
	for n := 1; n <= 5; n++ {
		folders = append(folders, revision(n))
		want[policyDigest(t, folders[n-1])] = fmt.Sprint(n, n, n)
	}
	install(folders[0])
	g := serveCold(t, dir)
	var done atomic.Bool
	var decided atomic.Int64
	var callers sync.WaitGroup
	defer func() { done.Store(true); callers.Wait() }()
	for range 4 {
		callers.Go(func() {
			for ; !done.Load(); decided.Add(1) {
				d, err := g.Agent.Check(t.Context(), client.Request{Command: []string{"true"}})
				if err != nil || len(d.Violations) != 1 || d.Violations[0].Message != want[d.Policy] {
					t.Errorf("want %q, got %+v, %v", want[d.Policy], d.Violations, err)
					return
				}
			}
		})
	}
	for _, folder := range folders[1:] {
		install(folder)
		policyAwait(t, g, policyDigest(t, folder))
	}
	done.Store(true)
	callers.Wait()
	got := sallyport(t, g, "", "policy", "replay", "--json")
	if report := fromJSON[client.ReplayReport](t, got.stdout); got.code != 0 || int64(report.Unchanged) < decided.Load() || decided.Load() < 20 {
		t.Errorf("after %d decisions: %+v", decided.Load(), got)
	}
}

func TestPolicyABrokenChangeKeepsTheLastGoodRevision(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/no_curl.rego": policyNoCurl}})
	good, file := policyAsk(t, g, "true").Policy, g.Dir+"/policies/no_curl.rego"
	const broken = `sallyport_reload_broken{source="policy"}`

	gt.WriteFile(t, file, strings.Replace(policyNoCurl, "command", "comand", 1))
	if reason := policyRejection(t, g, 1); !strings.Contains(reason, "no_curl.rego:3") {
		t.Errorf("the log has %s", reason)
	}
	gt.Eventually(t, "the metric", func() bool { return g.Metric(broken) == 1 && strings.Contains(g.OperatorLog(), "no_curl.rego:3") })
	gt.Must(t, os.Rename(g.Dir+"/policies", g.Dir+"/away"))
	policyRejection(t, g, 2)
	if d := policyAsk(t, g, "curl"); d.Allow || d.Policy != good {
		t.Errorf("got %+v", d)
	}
	gt.Must(t, os.Rename(g.Dir+"/away", g.Dir+"/policies"))
	gt.WriteFile(t, file, policyNoCurl)
	gt.Eventually(t, "the metric to clear", func() bool { return g.Metric(broken) == 0 })

	g.Stop()
	gt.WriteFile(t, g.Dir+"/policies/data.yaml", "modes: {privileges.privileged: off}")
	if err := policyStartError(t, g.Dir); !strings.Contains(err, "data.yaml:1: the rule privileges.privileged can never be relaxed") {
		t.Errorf("the start gave: %s", err)
	}
}

func TestPolicyARunawayRuleDenies(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/runaway.rego": policyRunaway}})
	_, err := g.Agent.Run(t.Context(), client.Request{Command: []string{"spin"}})
	if rules := gt.Rules(*gt.Problem(t, err, http.StatusForbidden, "denied").Decision); !cmp.Equal(rules, []string{"policy.error"}) {
		t.Errorf("denied by %v", rules)
	}
	if !policyAsk(t, g, "true").Allow || !strings.Contains(g.OperatorLog(), "look for a runaway rule") {
		t.Error("the gateway did not go on, or did not tell the operator")
	}
}

func TestPolicyShadowRecordsDisagreementsAndChangesNoAnswer(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: "policy: {shadow: candidate}", Files: map[string]string{
		"policies/data.yaml":     "modes: {command.deny_list: enforce}\ncommands: {deny: [wget]}",
		"candidate/no_curl.rego": policyNoCurl, "candidate/runaway.rego": policyRunaway,
	}})
	same, stricter, looser := policyAsk(t, g, "true"), policyAsk(t, g, "curl"), policyAsk(t, g, "wget")
	if !same.Allow || !stricter.Allow || looser.Allow {
		t.Errorf("the candidate changed an answer: %+v %+v %+v", same, stricter, looser)
	}
	got := map[string]string{}
	gt.Eventually(t, "two disagreements", func() bool {
		for _, record := range g.Records(audit.Filter{Kind: audit.KindShadow}) {
			got[record.Leaf.Parent] = fmt.Sprint(record.Leaf.Verdict, record.Leaf.Rules, record.Leaf.Policy)
		}
		return len(got) >= 2
	})
	candidate := policyDigest(t, g.Dir+"/candidate")
	if diff := cmp.Diff(map[string]string{stricter.ID: "deny[site.no_curl]" + candidate, looser.ID: "allow[]" + candidate}, got); diff != "" {
		t.Error(diff)
	}
	for _, verdict := range []string{"allow", "deny"} {
		if count := g.Metric(`sallyport_shadow_disagreements_total{verdict="` + verdict + `"}`); count != 1 {
			t.Errorf("%v are counted as %s", count, verdict)
		}
	}
	// Had each of these waited for the candidate's time-out, none could have found the queue full.
	for g.Metric("sallyport_shadow_skipped_total") == 0 {
		for range 100 {
			if d := policyAsk(t, g, "spin"); !d.Allow {
				t.Fatalf("got %+v", d)
			}
		}
		if len(g.Records(audit.Filter{Kind: audit.KindShadow})) > 100 {
			t.Fatal("requests wait for a runaway candidate")
		}
	}
}

func TestPolicyAnExpiredExceptionIsRefusedEverywhere(t *testing.T) {
	t.Parallel()
	exception := func(id, principal string, left time.Duration) string {
		return fmt.Sprintf("- {id: %s, rule: limits.pids, principal: %s, reason: load test, approver: security, expires: %s}\n",
			id, principal, time.Now().Add(left).Format(time.RFC3339))
	}
	g := gt.Start(t, gt.Options{Files: map[string]string{
		"policies/exceptions.yaml": "exceptions:\n" + exception("OLD", "agent", -time.Second) + exception("LIVE", "lucky", time.Hour),
	}})
	const body = `{"command": ["true"], "limits": {"pids": 600}}`
	lucky, err := g.Client("lucky", "agent").CheckJSON(t.Context(), []byte(body))
	if used := g.Records(audit.Filter{Exception: "LIVE"}); err != nil || !lucky.Allow || len(used) != 1 || used[0].Leaf.ID != lucky.ID {
		t.Errorf("a live exception: %+v, %v, and in the log %+v", lucky, err, used)
	}
	if got := sallyport(t, g, body, "policy", "eval", "--principal", "lucky", "-"); got.code != 0 || !strings.Contains(got.stdout, "lifted limits.pids: by LIVE") {
		t.Errorf("eval with a live exception: %+v", got)
	}
	denied := wantProblem(t, post(g, "/v1/runs", body), http.StatusForbidden, "denied").Decision
	if !cmp.Equal(gt.Rules(*denied), []string{"limits.pids"}) || len(denied.Exceptions) > 0 {
		t.Errorf("the gateway: %+v", denied)
	}
	for _, args := range [][]string{{"check", "-"}, {"policy", "eval", "-"}, {"policy", "eval", denied.ID}} {
		if got := sallyport(t, g, body, args...); got.code != 126 || !strings.Contains(got.stdout, "limits.pids: "+denied.Violations[0].Message) {
			t.Errorf("%v: %+v", args, got)
		}
	}
	if got := sallyport(t, g, "", "policy", "check"); got.code != 1 || !strings.Contains(got.stderr, "the exception OLD to limits.pids expired") || strings.Contains(got.stderr, "LIVE") {
		t.Errorf("policy check: %+v", got)
	}
}

func TestPolicyOnlyFromASignedBundle(t *testing.T) {
	t.Parallel()
	dir := gt.NewState(t, gt.Options{Config: "policy: {bundle: policy.tar.gz}"})
	strict, lax, out := t.TempDir(), t.TempDir(), dir+"/policy.tar.gz"
	gt.WriteFile(t, strict+"/no_curl.rego", policyNoCurl)
	bundle := func(args ...string) {
		t.Helper()
		if got := policyCommand(t, dir, append([]string{"bundle", "--out", out}, args...)...); got.code != 0 {
			t.Fatalf("%v: %+v", args, got)
		}
	}
	bundle(strict)
	if err := policyStartError(t, dir); !strings.Contains(err, "policy.bundle_key") {
		t.Errorf("with no key the start gave: %s", err)
	}
	bundle(strict, "--sign", "--serial", "10")
	if key, err := os.Stat(dir + "/keys/bundle.key"); err != nil || key.Mode().Perm() != 0o600 {
		t.Fatalf("the key: %v, %v", key, err)
	}
	// The gateway needs only the public half.
	key := t.TempDir() + "/bundle.key"
	gt.Must(t, os.Rename(dir+"/keys/bundle.key", key))
	if got := policyCommand(t, dir, "bundle", "--out", out, "--sign"); got.code != 1 || !strings.Contains(got.stderr, "is here without keys/bundle.key") {
		t.Errorf("a second key was made: %+v", got)
	}
	stranger, _, err := site.NewBundleKey()
	gt.Must(t, err)
	gt.WriteFile(t, key+".other", string(stranger))

	g := serveCold(t, dir)
	for n, bad := range [][]string{
		{"no valid signature", "--serial", "11"},
		{"no valid signature", "--serial", "11", "--key", key + ".other"},
		{"older than one that was in force", "--serial", "9", "--key", key},
	} {
		bundle(append([]string{lax}, bad[1:]...)...)
		if reason := policyRejection(t, g, n+1); !strings.Contains(reason, bad[0]) || policyAsk(t, g, "curl").Allow {
			t.Errorf("%v: %s", bad, reason)
		}
	}
	g.Stop()
	if err := policyStartError(t, dir); !strings.Contains(err, "older than one that was in force") {
		t.Errorf("a restart with the older bundle gave: %s", err)
	}
	bundle(strict, "--serial", "10", "--key", key)
	g = serveCold(t, dir)
	if got := sallyport(t, g, `{"command": ["curl"]}`, "policy", "eval", "-"); got.code != 126 {
		t.Errorf("eval does not use the bundle: %+v", got)
	}
	bundle(lax, "--key", key)
	gt.Eventually(t, "the newer bundle", func() bool { return policyAsk(t, g, "curl").Allow })
	if got := sallyport(t, g, "", "policy", "replay"); got.code != 0 {
		t.Errorf("replay: %+v", got)
	}
}

func TestPolicyGivesALabelItsOwnRate(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "labels: {tier=trial: {rate: 0.001, burst: 2}}"}})
	token, err := g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: "trial", Role: "agent", Labels: map[string]string{"tier": "trial"}})
	gt.Must(t, err)
	for _, want := range []int{http.StatusOK, http.StatusOK, http.StatusTooManyRequests} {
		if got := g.Do(token.Secret, http.MethodPost, "/v1/decisions", `{"command": ["true"]}`); got.Status != want || !policyAsk(t, g, "true").Allow {
			t.Errorf("want %d, got %+v", want, got)
		}
	}
}
