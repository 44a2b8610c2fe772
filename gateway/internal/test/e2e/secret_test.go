package e2e

import (
	"crypto/rand"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

// forge is a gateway that is set up as the manual says, and a host that answers 200 to the key and 401 to all else.
type forge struct {
	*gt.Gateway
	t    *testing.T
	site egressSite
	key  string
}

func startForge(t *testing.T, moreData string, files map[string]string) *forge {
	f := &forge{t: t, key: rand.Text()}
	f.site = egressServe(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Authorization") != "Bearer "+f.key {
			w.WriteHeader(http.StatusUnauthorized)
		}
	})
	files["keys/forge.token"], files["keys/ca.pem"] = f.key+"\n", f.site.authority.Content
	files["policies/data.yaml"] = f.example("yaml", "principals:") + "    private_addresses: [127.0.0.1]\n" + moreData
	f.Gateway = gt.Start(t, gt.Options{Config: f.example("yaml", "keys/forge.token") + "egress: {ca: keys/ca.pem, hosts: {pkg.example.org: 127.0.0.1}}\n", Files: files})
	return f
}

func (f *forge) example(language, holding string) string {
	return strings.ReplaceAll(docExample(f.t, "secrets.md", language, holding), "git.example.org:443", f.site.secure)
}

// fetch is Python that sends the variable to a path, and prints the answer's status line.
func (f *forge) fetch(path string) string {
	return fmt.Sprintf(`import os, urllib.request as web
try:
    print(web.urlopen(web.Request("https://%s%s", headers={"Authorization": "Bearer " + os.environ["FORGE_TOKEN"]})).status)
except OSError as error:
    print(error)
`, f.site.secure, path)
}

func (f *forge) wantAnswer(b box, path, want string) {
	f.t.Helper()
	if got := b.exec(patient(python(f.fetch(path)))).Result; !strings.Contains(got.Stdout, want) {
		f.t.Errorf("want %q, got %+v", want, got)
	}
}

// rewrite changes a file of the state folder, and waits for the gateway to load or reject it.
func (f *forge) rewrite(name, old, replacement, source, result string) {
	f.t.Helper()
	series, path := fmt.Sprintf(`sallyport_reloads_total{result=%q,source=%q}`, result, source), filepath.Join(f.Dir, name)
	before := f.Metric(series)
	gt.WriteFile(f.t, path, strings.Replace(contractRead(f.t, path), old, replacement, 1))
	gt.Eventually(f.t, series, func() bool { return f.Metric(series) > before })
}

const forgeHead = "/team/app.git/HEAD"

func TestASecretIsNamedAtEveryDoor(t *testing.T) {
	t.Parallel()
	f := startForge(t, "", map[string]string{})
	documented := patient(fromJSON[client.Request](t, f.example("json", `"secrets"`)))
	wantExit(t, mustRun(t, f.Agent, documented), 0, "200\n")
	dockerWant(t, sallyport(t, f.Gateway, "", "run", "--secret", "forge", "--profile", "standard", "--", "python3", "-c", f.fetch(forgeHead)), printed{stdout: "200\n"})
	session := mcpOverHTTP(t, f.Agent)
	mcpCall(t, session, "run_code", toJSON(t, documented), false, "200")
	mcpCall(t, session, "describe", "{}", false, "FORGE_TOKEN")

	stranger := f.Client("stranger", "agent")
	listed := func(c *client.Client) []sandboxes.UsableSecret {
		return fromJSON[sandboxes.Abilities](t, f.Do(c.Token, http.MethodGet, "/v1/me", "").Body).Secrets
	}
	want := []sandboxes.UsableSecret{{Name: "forge", Env: "FORGE_TOKEN", Hosts: []string{f.site.secure}, Headers: []string{"Authorization"}}}
	if diff := cmp.Diff(want, listed(f.Agent)) + cmp.Diff(want[:0], listed(stranger)); diff != "" {
		t.Error(diff)
	}
	denied := auditMust(stranger.Check(t.Context(), documented))
	if !slices.Contains(gt.Rules(denied), "secrets.granted") || strings.Contains(toJSON(t, denied), "pkg.example.org") {
		t.Errorf("a stranger got %s", toJSON(t, denied))
	}

	dockerSign(t, f.Dir, dockerImage, dockerBusybox(t, v1.Config{Env: []string{"FORGE_TOKEN=the image's"}}, nil))
	door, run := dockerProxy(t, f.Gateway, f.Agent), []string{"run", "--rm", "--label", "sallyport.secrets=forge"}
	dockerEqual(t, door.must(t, append(run, dockerImage, "sh", "-c", `echo ${#FORGE_TOKEN} ${FORGE_TOKEN:0:9}`)...), "40 sallyport")
	door.fails(t, append(run, "--env", "FORGE_TOKEN=mine", dockerImage, "true"), "holds the placeholder")
	dockerProxy(t, f.Gateway, stranger).fails(t, append(run, dockerImage, "true"),
		"secrets.granted", "fix: leave it out of --label sallyport.secrets", "fix: name in --label sallyport.egress")
}

func TestASandboxKeepsItsSecretsUntilTheyAreTakenAway(t *testing.T) {
	t.Parallel()
	f := startForge(t, "", map[string]string{})
	b := newBox(t, f.Agent, client.Request{Profile: "standard", Secrets: []string{"forge"}})
	f.wantAnswer(b, forgeHead, "200")
	if cell := auditMust(b.Cell(t.Context(), b.id, python(f.fetch(forgeHead)))).Result; cell.Stdout != "200\n" {
		t.Errorf("a cell got %+v", cell)
	}
	f.wantAnswer(b, "/team/other.git/HEAD", "egress.allowed_request")
	for field, change := range map[string]client.Request{"/secrets": {Secrets: []string{"forge"}}, "/env/FORGE_TOKEN": {Env: map[string]string{"FORGE_TOKEN": "mine"}}} {
		change.Command = []string{"true"}
		_, err := b.Exec(t.Context(), b.id, change)
		if p := gt.Problem(t, err, http.StatusBadRequest, "invalid_field"); p.Field != field {
			t.Errorf("want %s, got %+v", field, p)
		}
	}

	used := f.Records(audit.Filter{Kind: audit.KindDecision, Action: policies.ActionConnect, Verdict: audit.VerdictAllow, Parent: b.id})[0].Leaf
	f.Outcome(used.ID)
	if diff := cmp.Diff([]string{audit.PartialNetwork, audit.PartialSecret}, used.Partial); diff != "" {
		t.Error(diff)
	}
	line := "GET https://" + f.site.secure + forgeHead
	shown := newAuditShell(t, f.Gateway).want("sallyport audit show "+used.ID, 0)
	dockerWantText(t, strings.Join(strings.Fields(shown), " "), "request "+line+" secrets forge answer 200")
	dockerWantText(t, signIn(t, f.Gateway, f.Client("reader", "auditor").Token).page("/console/records/"+used.ID), line+"</code>, answered 200", `id="secrets">forge<`)

	f.rewrite("policies/data.yaml", "[forge]", "[]", "policy", "ok")
	f.wantAnswer(b, forgeHead, "secrets.granted")
	f.rewrite("policies/data.yaml", "[]", "[forge]", "policy", "ok")
	f.rewrite("config.yaml", f.site.secure, "other.example:443", "config", "ok")
	f.wantAnswer(b, forgeHead, "secrets.placeholder")
	f.rewrite("config.yaml", "other.example:443", f.site.secure, "config", "ok")
	f.wantAnswer(b, forgeHead, "200")
	f.rewrite("config.yaml", "forge:", "renamed:", "config", "ok")
	f.wantAnswer(b, forgeHead, "secrets.placeholder")
}

func TestSettingsReloadOnTheRecord(t *testing.T) {
	t.Parallel()
	folder := auditMust(filepath.EvalSymlinks(t.TempDir()))
	f := startForge(t, "    mounts: ["+folder+"]\n", map[string]string{})
	cached, mounted := shell("true"), shell("true")
	cached.Caches, mounted.Container.Mounts = []string{"wheels"}, []client.Mount{{Type: "bind", Source: folder, Target: "/in", ReadOnly: true}}
	wantRules := func(request client.Request, want ...string) {
		t.Helper()
		if diff := cmp.Diff(want, gt.Rules(auditMust(f.Agent.Check(t.Context(), request)))); diff != "" {
			t.Error(diff)
		}
	}
	wantRules(cached, "mounts.cache")
	f.rewrite("config.yaml", "secrets:", fmt.Sprintf("capacity: {queue: 7}\ncaches: {wheels: {source: %q, target: /in, env: {A: unrecorded}}}\nsecrets:", folder), "config", "ok")
	wantRules(cached)
	wantRules(mounted)
	detail := string(f.Records(audit.Filter{Kind: audit.KindConfig, Action: "reload"})[0].Payloads[audit.PayloadDetail])
	dockerWantText(t, detail, `"changed":["caches"]`, `"need_restart":["capacity"]`, `"queue":256`, "keys/forge.token")
	dockerWantText(t, f.OperatorLog(), `only after a restart" settings=[capacity]`)
	if strings.Contains(detail, f.key) || strings.Contains(detail, "unrecorded") {
		t.Errorf("the record has a value: %s", detail)
	}

	const broken = `sallyport_reload_broken{source="config"}`
	good := contractRead(t, filepath.Join(f.Dir, "config.yaml"))
	for _, change := range [][2]string{{good, ""}, {"", "pasted-by-mistake: 1"}} {
		f.rewrite("config.yaml", change[0], change[1], "config", "failed")
		gt.Eventually(t, broken, func() bool { return f.Metric(broken) == 1 })
		wantRules(cached)
	}
	rejected := f.Records(audit.Filter{Kind: audit.KindConfig, Action: "reject"})
	if len(rejected) != 2 || strings.Contains(fmt.Sprintf("%s", rejected[0].Payloads), "pasted") || !strings.Contains(f.OperatorLog(), "pasted-by-mistake") {
		t.Errorf("the rejections are %+v", rejected)
	}

	// A secret's file now lies in the folder, behind a link that is elsewhere.
	link := filepath.Join(t.TempDir(), "link")
	gt.WriteFile(t, folder+"/key", f.key)
	gt.Must(t, os.Symlink(folder+"/key", link))
	f.rewrite("config.yaml", "pasted-by-mistake: 1", strings.Replace(good, "keys/forge.token", link, 1), "config", "ok")
	gt.Eventually(t, broken, func() bool { return f.Metric(broken) == 0 })
	wantRules(cached, "mounts.state_folder")
	wantRules(mounted, "mounts.state_folder")
}

func TestAnApprovalCoversARequestWithASecret(t *testing.T) {
	t.Parallel()
	f := startForge(t, "", map[string]string{"policies/keys.rego": `package sallyport.site.keys

ask contains "it names a key" if input.request.secrets

ask contains "it uses a key" if "forge" in input.http.secrets
`})
	ann := f.Client("ann", "approver")
	approveShowing := func(id string, want ...client.Field) {
		t.Helper()
		shown := toJSON(t, auditMust(ann.ApprovalRequest(t.Context(), id)))
		for _, field := range want {
			dockerWantText(t, shown, toJSON(t, field))
		}
		approve(t, ann, id)
	}
	create := client.Request{Profile: "standard", Secrets: []string{"forge"}}
	_, err := f.Agent.CreateSandbox(t.Context(), create)
	approveShowing(wantAsked(t, err, client.ApprovalPending).ID, client.Field{Name: "Secret", Value: "forge"})
	b := newBox(t, f.Agent, create)
	f.wantAnswer(b, forgeHead, "403")
	approveShowing(auditMust(ann.Approvals(t.Context(), false)).Approvals[0].ID,
		client.Field{Name: "Request", Value: `"GET" "` + forgeHead + `" over https`}, client.Field{Name: "Uses secret", Value: "forge"})
	f.wantAnswer(b, "/team/app.git/other", "403")
	f.wantAnswer(b, forgeHead, "200")
	f.wantAnswer(b, forgeHead, "403")
}
