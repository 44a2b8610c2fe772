package e2e

import (
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func withTags(c *client.Client, pairs ...string) *client.Client {
	tagged := *c
	tagged.Tags = auditMust(audit.ParseTags(pairs))
	return &tagged
}

// taggedSteps lists the door and the action of each decision that has some tags, oldest first.
func taggedSteps(g *gt.Gateway, pairs ...string) (steps []string) {
	for _, record := range g.Records(audit.Filter{Kind: audit.KindDecision, Tags: auditMust(audit.ParseTags(pairs)), Oldest: true}) {
		steps = append(steps, record.Leaf.Door+" "+record.Leaf.Action)
	}
	return steps
}

func TestTagsComeThroughEveryDoorAndASandboxsWorkInheritsThem(t *testing.T) {
	t.Parallel()
	site := egressServe(t, func(http.ResponseWriter, *http.Request) {})
	dir := dockerStateWith(t, egressConfig, site.policy("127.0.0.1/32")["policies/data.yaml"])
	g := serveCold(t, dir)
	want := func(tag string, steps ...string) {
		t.Helper()
		if diff := cmp.Diff(steps, taggedSteps(g, tag)); diff != "" {
			t.Errorf("%s: %s", tag, diff)
		}
	}

	program := site.program(`fetch("http://PLAIN/")`)
	b := newBox(t, g.Agent, client.Request{Tags: map[string]string{"task": "é & 1=2"}, Egress: program.Egress, Profile: program.Profile})
	program.Egress, program.Profile, program.Tags = nil, "", map[string]string{"step": "fetch"}
	wantExit(t, *b.exec(program).Result, 0, "0\n")
	gt.Must(t, withTags(g.Agent, "step=put").PutFile(t.Context(), b.id, "a", strings.NewReader("a")))
	want("task=é & 1=2", "rest create", "rest exec", "internal connect", "rest put")
	want("step=fetch", "rest exec")
	want("step=put", "rest put")
	if listed := sallyport(t, g, "", "sandbox", "list", "--tag", "task=é & 1=2").stdout + "|" + sallyport(t, g, "", "sandbox", "list", "--tag", "task=other").stdout; strings.Count(listed, b.id) != 1 || strings.HasSuffix(listed, b.id) {
		t.Errorf("the lists are %s", listed)
	}

	// Nothing moves work out of the task that it belongs to.
	program.Tags = map[string]string{"task": "other"}
	_, err := b.Exec(t.Context(), b.id, program)
	gt.Problem(t, err, http.StatusBadRequest, "invalid_field")
	_, err = withTags(g.Agent, "task=mine").Run(t.Context(), program)
	gt.Problem(t, err, http.StatusBadRequest, "invalid_field")
	want("task=other")
	if refusals := g.Records(audit.Filter{Kind: audit.KindRefusal, Tags: audit.Tags{"task": "mine"}}); len(refusals) != 1 {
		t.Errorf("the task has %d refusals", len(refusals))
	}

	dockerWant(t, sallyport(t, g, "", "run", "--tag", "task=cli", "--timeout", "2m", "--", "true"), printed{})
	want("task=cli", "rest run")

	bridge := exec.Command(gt.Binary(t), "mcp", "--tag", "task=mcp")
	bridge.Env = []string{"SALLYPORT_URL=" + g.URL, "SALLYPORT_TOKEN=" + g.Agent.Token}
	mcpCall(t, mcpConnect(t, &sdk.CommandTransport{Command: bridge}), "run_code", `{"command": ["true"], "tags": {"user": "ada"}, "limits": {"timeout": "2m"}}`, false)
	want("task=mcp", "mcp run")
	want("user=ada", "mcp run")

	d := dockerDoor{Gateway: g, socket: dockerSocketPath(t), program: "docker"}
	proxy := exec.CommandContext(t.Context(), gt.Binary(t), "docker-proxy", "--socket", d.socket, "--tag", "task=docker")
	proxy.Env = bridge.Env
	gt.Must(t, proxy.Start())
	t.Cleanup(func() { _ = proxy.Wait() }) // it is killed
	gt.Eventually(t, "the proxy to answer", func() bool { return d.try(t, "", "ps").code == 0 })
	d.must(t, "run", "--rm", dockerImage, "true")
	want("task=docker", "docker create", "docker start")
}

func TestADecisionRecordsItsCallerAndErasureRemovesThat(t *testing.T) {
	t.Parallel()
	const trace = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/task.rego": docExample(t, "audit.md", "rego", "input.tags")}})
	check := func(headers ...string) gt.Answer {
		return post(g, "/v1/decisions", `{"command": ["true"]}`, headers...)
	}
	if untagged := fromJSON[client.Response](t, check().Body).Decision; !slices.Equal(gt.Rules(untagged), []string{"site.task"}) {
		t.Errorf("with no tag, got %+v", untagged)
	}
	decision := fromJSON[client.Response](t, check(client.TagsHeader, "task=7&user=ada%40example.test", "traceparent", trace, "X-Forwarded-For", "192.0.2.7").Body).Decision
	record := auditMust(g.Agent.AuditRecord(t.Context(), decision.ID))
	want := audit.Caller{
		Token: strings.Split(g.Agent.Token, "_")[1], Address: "127.0.0.1", ForwardedFor: "192.0.2.7", Traceparent: trace, Tags: audit.Tags{"task": "7", "user": "ada@example.test"},
	}
	if diff := cmp.Diff(want, auditMust(record.Caller())); diff != "" || !decision.Allow {
		t.Errorf("%+v\n%s", decision, diff)
	}
	for _, personal := range []string{want.Token, want.Address, "ada", trace} {
		if strings.Contains(string(record.Bytes), `"`+personal) {
			t.Errorf("the permanent leaf has %q", personal)
		}
	}
	for _, bad := range []string{"a=1&a=2", "=1", "a b=1", "a=%0A", "a=%ff", "a=%", "a%3Db=1", "a=" + strings.Repeat("x", 257), strings.Repeat("a=1&", 1e4)} {
		wantProblem(t, check(client.TagsHeader, bad), http.StatusBadRequest, "invalid_field")
	}

	sh := newAuditShell(t, g, "ID="+decision.ID)
	sh.want("sallyport audit show $ID | head -14", 0, "task=7 user=ada@example.test", "127.0.0.1", want.Token, trace)
	sh.want("sallyport audit list --tag user=ada@example.test --tag task=7", 0, decision.ID)
	sh.want("sallyport audit list --tag task", 1, "KEY=VALUE")
	sh.want("sallyport audit export --format evidence --tag '' -o all", 1, "it is empty")
	sh.want("sallyport audit list --principal agent --kind token", 0, "create")
	_, err := g.Client("author", "author").AuditRecords(t.Context(), audit.Filter{Tags: want.Tags})
	gt.Problem(t, err, http.StatusForbidden, "role_forbidden")
	if others := auditMust(g.Client("other", "agent").AuditRecords(t.Context(), audit.Filter{Tags: want.Tags})).Records; len(others) > 0 {
		t.Errorf("another agent finds %+v", others)
	}

	// The auditor's own query named the user too.
	sh.want("sallyport audit erase $ID --reason asked; sallyport audit erase "+g.Records(audit.Filter{Action: audit.ActionList})[0].Leaf.ID+" --reason asked", 0)
	for _, record := range g.Records(audit.Filter{}) {
		for name, payload := range record.Payloads {
			if strings.Contains(string(payload), "example.test") {
				t.Errorf("the %s of %s still names the user", name, record.Bytes)
			}
		}
	}
	if left := taggedSteps(g, "task=7"); left != nil {
		t.Errorf("the tag still finds %v", left)
	}
	sh.want("sallyport audit verify", 0)
}

func TestAuditSearchFindsWhatRanForThoseWhoMayReadIt(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	other := g.Client("other", "agent")
	late := patient(python(`import sys; sys.stdout.write("." * 700_000 + "late" + "-needle")`))
	late.Profile = "standard"
	inOutput := auditMust(g.Agent.Run(t.Context(), late)).Decision.ID
	b := newBox(t, other, client.Request{})
	gt.Must(t, other.PutFile(t.Context(), b.id, "notes", strings.NewReader("a late-needle in a file")))
	inCommand := b.exec(patient(client.Request{Command: []string{"sh", "-c", "exit 3 # late-needle"}})).Decision.ID
	g.Outcome(inOutput)

	sh := newAuditShell(t, g)
	for _, where := range []string{"", ` --url "$SALLYPORT_URL"`} {
		sh.want("sallyport audit list --contains late-needle"+where, 0, inOutput, "[in stdout: ....", inCommand, "exited 3", "sh -c exit 3", "[in upload: a late-needle in a file]")
		first := fromJSON[audit.Page](t, sh.want("sallyport audit list --json --contains late-needle --limit 2"+where, 0))
		rest := fromJSON[audit.Page](t, sh.want("sallyport audit list --json --contains late-needle --cursor "+first.Next+where, 0))
		if len(first.Records) != 2 || len(rest.Records) != 1 || rest.Records[0].Leaf.ID != inOutput || rest.Searched != rest.Size {
			t.Errorf("got %+v and then %+v", first, rest)
		}
		if csv := sh.want("sallyport audit export --format csv --contains late-needle --principal agent"+where, 0, inOutput); strings.Count(csv, "\n") != 2 {
			t.Errorf("got %s", csv)
		}
	}
	f := audit.Filter{Contains: "late-needle"}
	if own := auditMust(g.Agent.AuditRecords(t.Context(), f)).Records; len(own) != 1 || own[0].Leaf.ID != inOutput {
		t.Errorf("an agent finds %+v", own)
	}
	if searches := g.Records(audit.Filter{Kind: audit.KindAccess, Action: audit.ActionSearch, Principal: "agent"}); len(searches) != 1 || !strings.Contains(string(searches[0].Payloads[audit.PayloadQuery]), "late-needle") {
		t.Errorf("its search is recorded as %+v", searches)
	}
	author := g.Client("author", "author")
	_, err := author.AuditRecords(t.Context(), f)
	gt.Problem(t, err, http.StatusForbidden, "role_forbidden")
	_, err = author.AuditReplay(t.Context(), f, client.ReplayRequest{})
	gt.Problem(t, err, http.StatusForbidden, "role_forbidden")
	if listed := toJSON(t, auditMust(author.AuditRecords(t.Context(), audit.Filter{Summaries: true}))); strings.Contains(listed, "needle") || !strings.Contains(listed, inCommand) {
		t.Errorf("an author's list is %s", listed)
	}
}

func TestAuditRecordsWhoseFilesAPolicyAndTrustCameFrom(t *testing.T) {
	t.Parallel()
	dir := gt.NewState(t, gt.Options{Files: map[string]string{"policies/data.yaml": "defaults: {rate: 99}\n"}})
	git := exec.CommandContext(t.Context(), "sh", "-ec", `git init -q; git add policies; git -c user.name=test -c user.email=test@example.test commit -qm rules; git rev-parse HEAD; id -un`)
	git.Dir, git.Env = dir, append(os.Environ(), "GIT_CONFIG_GLOBAL="+filepath.Join(dir, "none"))
	made := strings.Fields(capture(t, git).stdout)
	if len(made) != 2 {
		t.Fatalf("git is needed, and gave %q", made)
	}
	g := serveCold(t, dir)
	detail := func(kind string) string {
		return string(g.Records(audit.Filter{Kind: kind, Action: "activate"})[0].Payloads[audit.PayloadDetail])
	}
	owners := `"owners":["` + made[1] + `"]`
	dockerWantText(t, detail(audit.KindPolicy), owners, `"git_commit":"`+made[0]+`"`)
	if trust := detail(audit.KindTrust); !strings.Contains(trust, owners) || strings.Contains(trust, made[0]) {
		t.Errorf("git does not track the trust folder, whose record is %s", trust)
	}
}
