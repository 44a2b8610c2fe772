package e2e

import (
	"errors"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

// policyCommand runs "sallyport policy" where no engine can be reached.
func policyCommand(t *testing.T, stateDir string, args ...string) printed {
	t.Helper()
	return policyCommandAs(t, stateDir, "", args...)
}

func policyCommandAs(t *testing.T, stateDir, token string, args ...string) printed {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), gt.Binary(t), append([]string{"policy"}, args...)...)
	cmd.Env = []string{"SALLYPORT_DIR=" + stateDir, "SALLYPORT_TOKEN=" + token, "DOCKER_HOST=unix://" + t.TempDir() + "/none.sock"}
	return capture(t, cmd)
}

func policyWant(t *testing.T, got printed, code int, text string) {
	t.Helper()
	if got.code != code || !strings.Contains(got.stdout+got.stderr, text) {
		t.Errorf("want exit %d and %q, got %+v", code, text, got)
	}
}

func TestPolicyCommandsNeedNoStateAndNoDocker(t *testing.T) {
	t.Parallel()
	none, dir, request := t.TempDir()+"/none", t.TempDir(), t.TempDir()+"/request.json"
	gt.WriteFile(t, request, "\ufeff{\"command\": [\"curl\", \"\\u001b[2J\"]}\r\n")
	policyWant(t, policyCommand(t, none, "check"), 1, "name a policy folder")
	policyWant(t, policyCommand(t, none, "test", dir), 1, "there are no tests")
	policyWant(t, policyCommand(t, none, "init", dir), 0, "no_curl_test.yaml")
	policyWant(t, policyCommand(t, none, "init", dir), 1, "exists already")
	policyWant(t, policyCommand(t, none, "check", dir), 0, policyDigest(t, dir))
	policyWant(t, policyCommand(t, none, "test", dir, "--min-coverage", "100"), 0, "4 passed, 0 failed")
	policyWant(t, policyCommand(t, none, "bundle", dir, "--out", dir+"/p.tar.gz"), 0, "not signed")
	policyWant(t, policyCommand(t, none, "bundle", dir, "--out", dir), 1, "is not a regular file")
	policyWant(t, policyCommand(t, none, "replay", dir), 2, "is not a state folder")
	policyWant(t, policyCommand(t, none, "replay", "--after", "7d"), 2, "unknown flag")
	shown := policyCommand(t, none, "eval", "--policy", dir, request)
	if policyWant(t, shown, 126, "taken as verified"); strings.Contains(shown.stdout, "\x1b") {
		t.Error("a terminal escape was printed")
	}

	gt.WriteFile(t, dir+"/untested.rego", "package sallyport.site.untested\n\ndeny contains \"x\" if {\n\tinput.door == \"mcp\"\n}\n")
	policyWant(t, policyCommand(t, none, "test", dir, "--min-coverage", "100"), 1, "not covered: untested.rego")
	gt.WriteFile(t, dir+"/more_test.yml", "\ufeffname: wget\r\nrequest: {command: [wget]}\r\nexpect: {allow: false}\r\n")
	policyWant(t, policyCommand(t, none, "test", dir), 1, "allow is true, expected false")
	gt.WriteFile(t, dir+"/untested.rego", "package sallyport.site.untested\n\ndeny contains \"x\" if input.spec.netwrok\n")
	if got := policyCommand(t, none, "check", dir, "--json"); got.code != 1 || !strings.HasPrefix(fromJSON[map[string]string](t, got.stdout)["error"], "untested.rego:3:") {
		t.Errorf("got %+v", got)
	}
	if _, err := os.Stat(none); err == nil {
		t.Error("a state folder was made")
	}
}

func TestPolicyInitInTheLiveFolderOnlyWarns(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	policyWant(t, policyCommand(t, g.Dir, "init"), 0, "no_curl.yaml")
	policyWant(t, policyCommand(t, g.Dir, "test"), 0, "4 passed")
	policyAwait(t, g, policyDigest(t, g.Dir+"/policies"))
	if d := policyAsk(t, g, "curl"); !d.Allow || len(d.Warnings) != 1 {
		t.Errorf("got %+v", d)
	}
	policyWant(t, policyCommand(t, g.Dir, "check", "--strict"), 0, "compiles as")

	// Deleting the rule takes it out of force, though its mode stays behind.
	gt.Must(t, errors.Join(os.Remove(g.Dir+"/policies/no_curl.rego"), os.Remove(g.Dir+"/policies/no_curl_test.rego")))
	const warning = "there is no rule"
	gt.Eventually(t, "the rule to go", func() bool {
		return len(policyAsk(t, g, "curl").Warnings) == 0 && strings.Contains(g.OperatorLog(), warning)
	})
	policyWant(t, policyCommand(t, g.Dir, "check"), 0, "warning: "+warning)
	policyWant(t, policyCommand(t, g.Dir, "check", "--strict"), 1, "--strict is set")
}

func TestPolicyEvalSeesWhatTheGatewaySaw(t *testing.T) {
	t.Parallel()
	g, file := gt.Start(t, gt.Options{}), t.TempDir()+"/request.json"
	for _, body := range []string{
		`{"language": "shell", "code": "make | tee log", "env": {"A": "b"}, "egress": ["pkg.example.org:443"]}`,
		`{"command": ["true"], "image": "sallyport.local/unsigned:1"}`,
	} {
		decision, err := g.Agent.CheckJSON(t.Context(), []byte(body))
		gt.Must(t, err)
		gt.WriteFile(t, file, body)
		past := fromJSON[admin.Evaluation](t, policyCommand(t, g.Dir, "eval", "--json", decision.ID).stdout)
		fresh := fromJSON[admin.Evaluation](t, policyCommand(t, g.Dir, "eval", "--json", file).stdout)
		if past.Recorded != audit.VerdictDeny || past.Policy != decision.Policy || !cmp.Equal(policies.RuleIDs(past.Verdict.Violations), gt.Rules(decision)) {
			t.Errorf("got %+v for %+v", past, decision)
		}
		fresh.Recorded, fresh.Input.Time, fresh.Input.Host = past.Recorded, past.Input.Time, past.Input.Host
		if diff := cmp.Diff(past, fresh); diff != "" {
			t.Error(diff)
		}
	}
}

func TestPolicyReplayOfEveryActionHereAndByURL(t *testing.T) {
	t.Parallel()
	g, candidate, none := gt.Spawn(t, gt.NewState(t, gt.Options{}), "--pool", "1"), t.TempDir(), t.TempDir()+"/none"
	gt.WriteFile(t, candidate+"/no_curl.rego", policyNoCurl)
	mustRun(t, g.Agent, patient(python("print('<\\xff>')")))
	sandbox := createSandbox(t, g.Agent, client.Request{})
	gt.Must(t, g.Agent.PutFile(t.Context(), sandbox, "a", strings.NewReader("a")))
	readFile(t, g.Agent, sandbox, "a")
	mustExec(t, g.Agent, sandbox, patient(shell("curl --version || true")))
	erased := policyAsk(t, g, "curl").ID
	_, err := g.Admin.AuditErase(t.Context(), erased, "test")
	gt.Must(t, err)

	author, auditor := g.Client("author", "author").Token, g.Client("auditor", "auditor").Token
	for _, run := range []func(args ...string) printed{
		func(args ...string) printed { return policyCommand(t, g.Dir, args...) },
		func(args ...string) printed {
			return policyCommandAs(t, none, auditor, append(args, "--url", g.URL)...)
		},
	} {
		policyWant(t, run("replay", "--progress"), 0, "] 1 decisions")
		policyWant(t, run("replay", candidate, "--principal", "agent"), 1,
			"replayed 5: 1 newly denied, 0 newly allowed, 0 otherwise changed, 4 unchanged\nnot replayed: 1 whose input was erased")
		policyWant(t, run("replay", candidate, "--action", "put"), 0, "replayed 1:")
		policyWant(t, run("eval", sandbox), 0, "the log has: allow")
		policyWant(t, run("eval", erased), 1, "was erased")
	}
	for _, args := range [][]string{{"replay"}, {"replay", candidate}, {"replay", candidate, "--json", "--action", "exec"}} {
		if diff := cmp.Diff(policyCommand(t, g.Dir, append(args, "--principal", "agent")...),
			policyCommandAs(t, none, author, append(args, "--principal", "agent", "--url", g.URL)...), cmp.AllowUnexported(printed{})); diff != "" {
			t.Errorf("%v in the gateway: %s", args, diff)
		}
	}
	policyWant(t, policyCommandAs(t, none, author, "eval", sandbox, "--url", g.URL), 1, "the role auditor or admin")
	policyWant(t, policyCommandAs(t, none, g.Agent.Token, "replay", "--url", g.URL), 2, "role_forbidden")
	policyWant(t, policyCommandAs(t, none, g.Agent.Token, "eval", sandbox, "--url", g.URL), 1, "the role auditor or admin")
}
