package e2e

import (
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// askRule asks about every request that sets the variable ASK, and every upload to a path with "ask" in it.
const askRule = `package sallyport.site.careful

ask contains "it sets ASK" if {
	input.action in {"run", "exec"}
	"ASK" in input.spec.program.env
}

ask contains "it writes there" if {
	input.action == "put"
	contains(input.transfer.path, "ask")
}
`

func askOptions(config string) gt.Options {
	return gt.Options{Config: config, Files: map[string]string{"policies/careful.rego": askRule}}
}

func askable(code string) client.Request {
	request := patient(shell(code))
	request.Env = map[string]string{"ASK": "1"}
	return request
}

// wantAsked returns the approval, in a state, that an error must name.
func wantAsked(t *testing.T, err error, state string) client.Approval {
	t.Helper()
	decision := gt.Problem(t, err, http.StatusForbidden, client.CodeDenied).Decision
	if decision.Allow || len(decision.Violations) > 0 || len(decision.Asks) == 0 || decision.Approval == nil || decision.Approval.State != state {
		t.Fatalf("want an ask with a %s approval, got %s", state, toJSON(t, decision))
	}
	return *decision.Approval
}

func askToRun(t *testing.T, c *client.Client, request client.Request) client.Approval {
	t.Helper()
	_, err := c.Run(t.Context(), request)
	return wantAsked(t, err, client.ApprovalPending)
}

func approve(t *testing.T, by *client.Client, id string) {
	t.Helper()
	_, err := by.Approve(t.Context(), id, "")
	gt.Must(t, err)
}

func TestApprovalIsAskedAnsweredAndUsedOnTheRecord(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	ann, request := g.Client("ann", "approver"), askable("echo ran")
	if checked := auditMust(g.Agent.Check(t.Context(), request)); checked.Allow || len(checked.Asks) != 1 || checked.Approval != nil {
		t.Errorf("a check must say that it would ask, and ask nobody: %s", toJSON(t, checked))
	}
	asked := askToRun(t, g.Agent, request)
	if again := askToRun(t, g.Agent, request); again.ID != asked.ID || asked.Expires.Sub(asked.Created).Round(time.Second) != time.Hour || len(g.Containers()) > 0 {
		t.Errorf("got %+v and %+v, with the containers %v", asked, again, g.Containers())
	}
	if diff := cmp.Diff([]client.Approval{asked}, auditMust(ann.Approvals(t.Context(), false)).Approvals); diff != "" {
		t.Error(diff)
	}
	waited := make(chan client.Approval, 1)
	go func() {
		approval, _ := g.Agent.Approval(t.Context(), asked.ID, 5*time.Minute)
		waited <- approval
	}()
	auditMust(ann.Approve(t.Context(), asked.ID, "it only prints"))
	if got := <-waited; got.State != client.ApprovalApproved || got.Approver != "ann" || got.Reason != "it only prints" {
		t.Errorf("the wait ended with %+v", got)
	}
	if checked := auditMust(g.Agent.Check(t.Context(), request)); !checked.Allow {
		t.Errorf("a check after the approval: %s", toJSON(t, checked))
	}
	ran := auditMust(g.Agent.Run(t.Context(), request))
	wantExit(t, *ran.Result, 0, "ran\n")
	if used := auditMust(g.Agent.Approval(t.Context(), asked.ID, 0)); used.State != client.ApprovalUsed || used.UsedBy != ran.Decision.ID {
		t.Errorf("after its use it is %+v", used)
	}
	if next := askToRun(t, g.Agent, request); next.ID == asked.ID {
		t.Error("a used approval is pending again")
	}

	var steps []string
	for _, r := range g.Records(audit.Filter{Approval: asked.ID, Oldest: true}) {
		steps = append(steps, fmt.Sprint(r.Leaf.Kind, " ", r.Leaf.Principal, " ", r.Leaf.Action, " ", r.Leaf.Asked, " ", r.Leaf.Executes))
	}
	want := []string{"decision agent run true false", "decision agent run true false", "approval ann approve false false", "decision agent run false false", "decision agent run false true"}
	if diff := cmp.Diff(want, steps); diff != "" {
		t.Error(diff)
	}
	for _, command := range [][]string{{"audit", "verify"}, {"policy", "replay"}} {
		if out := sallyport(t, g, "", command...); out.code != 0 {
			t.Errorf("%v: %+v", command, out)
		}
	}
	stricter := t.TempDir()
	gt.WriteFile(t, stricter+"/more.rego", "package sallyport.site.more\n\nask contains \"always\" if input.action == \"run\"\n")
	if out := sallyport(t, g, "", "policy", "replay", stricter); out.code != 1 || !strings.Contains(out.stdout, "newly in need of an approval: 2") {
		t.Errorf("an approval answered a rule that its approver never saw: %+v", out)
	}
}

func TestApprovalCoversNoOtherRequest(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	dockerSign(t, g.Dir, dockerImage, dockerBusybox(t, v1.Config{}, nil))
	original := func() client.Request {
		request := askable("cat - a")
		request.Env["MODE"], request.Stdin, request.Files = "safe", "in", []client.File{{Path: "a", Content: "file"}, {Path: "main.sh", Content: "taken"}}
		return request
	}
	id := askToRun(t, g.Agent, original()).ID
	approve(t, g.Client("ann", "approver"), id)
	for name, change := range map[string]func(*client.Request){
		"script":          func(r *client.Request) { r.Code = "cat a -" },
		"language":        func(r *client.Request) { r.Language = "python" },
		"value":           func(r *client.Request) { r.Env["MODE"] = "evil" },
		"swapped values":  func(r *client.Request) { r.Env["MODE"], r.Env["ASK"] = "1", "safe" },
		"variable":        func(r *client.Request) { r.Env["BASH_ENV"] = "a" },
		"stdin":           func(r *client.Request) { r.Stdin = "IN" },
		"file":            func(r *client.Request) { r.Files[0].Content = "FILE" },
		"name of a file":  func(r *client.Request) { r.Files[0].Path = "b" },
		"mode of a file":  func(r *client.Request) { r.Files[0].Mode = client.ModeOf(0o755) },
		"limit":           func(r *client.Request) { r.Limits.Timeout = "3m" },
		"collected files": func(r *client.Request) { r.Collect = []string{"*"} },
		"profile":         func(r *client.Request) { r.Profile = "standard" },
		"image":           func(r *client.Request) { r.Image = dockerImage },
	} {
		changed := original()
		if change(&changed); askToRun(t, g.Agent, changed).ID == id {
			t.Errorf("with another %s it is the same approval", name)
		}
	}
	if askToRun(t, g.Client("other", "agent"), original()).ID == id {
		t.Error("another principal has the same approval")
	}
	wantExit(t, mustRun(t, g.Agent, original()), 0, "infile")

	command := func(arg string) client.Request {
		return patient(client.Request{Command: []string{"echo", arg}, Env: map[string]string{"ASK": "1"}})
	}
	id = askToRun(t, g.Agent, command("a")).ID
	approve(t, g.Client("ann", "approver"), id)
	if askToRun(t, g.Agent, command("b")).ID == id {
		t.Error("with other arguments it is the same approval")
	}
}

func TestApprovalOfAnImageEndsWhenItsNameMoves(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	dockerSign(t, g.Dir, dockerImage, dockerBusybox(t, v1.Config{}, nil))
	request := askable("true")
	request.Image = dockerImage
	id := askToRun(t, g.Agent, request).ID
	approve(t, g.Client("ann", "approver"), id)
	dockerSign(t, g.Dir, dockerImage, dockerBusybox(t, v1.Config{}, map[string]string{"new": "file"}))
	gt.Eventually(t, "the name to move", func() bool { return !auditMust(g.Agent.Check(t.Context(), request)).Allow })
	if askToRun(t, g.Agent, request).ID == id {
		t.Error("another image has the same approval")
	}
}

func TestApprovalInASandboxShowsAllAndKeepsNoValue(t *testing.T) {
	t.Parallel()
	const inherited, own = "value-of-the-sandbox", "$(touch /tmp/owned)-of-the-exec"
	g := gt.Start(t, askOptions(""))
	ann := g.Client("ann", "approver")
	create := patient(client.Request{Env: map[string]string{"BASH_ENV": inherited}})
	box, other := createSandbox(t, g.Agent, create), createSandbox(t, g.Agent, create)
	request := shell("cat")
	request.Env, request.Stdin, request.Files = map[string]string{"ASK": own}, "input", []client.File{{Path: "a", Content: "file"}}
	_, err := g.Agent.Exec(t.Context(), box, request)
	asked := wantAsked(t, err, client.ApprovalPending)

	shown := auditMust(ann.ApprovalRequest(t.Context(), asked.ID))
	if diff := cmp.Diff(map[string]string{"ASK": own, "BASH_ENV": inherited}, shown.Variables); diff != "" {
		t.Error(diff)
	}
	if shown.Code != "cat" || shown.Stdin.Content != "input" || shown.Files[0].Content != "file" || !strings.Contains(shown.Cautions[0], "files and processes are not pinned") {
		t.Errorf("the approver sees %s", toJSON(t, shown))
	}
	if reads := g.Records(audit.Filter{Kind: audit.KindAccess, Principal: "ann", Parent: asked.ID}); len(reads) != 1 || !strings.Contains(string(reads[0].Payloads[audit.PayloadDetail]), "variables") {
		t.Errorf("the read has the records %s", toJSON(t, reads))
	}
	if files := slices.Concat(foundInState(t, g, own), foundInState(t, g, inherited)); len(files) > 0 {
		t.Errorf("a value is in %v", files)
	}
	backup := filepath.Join(t.TempDir(), "backup")
	auditMust(g.Admin.BackUpLog(t.Context(), backup))
	if kept := approvalsWithValues(t, backup); kept != 0 || approvalsWithValues(t, g.Dir) != 1 {
		t.Errorf("the backup has the values of %d approvals, and the log's database of %d", kept, approvalsWithValues(t, g.Dir))
	}

	approve(t, ann, asked.ID)
	if shown := auditMust(ann.ApprovalRequest(t.Context(), asked.ID)); shown.Variables != nil {
		t.Errorf("after the answer it shows %v", shown.Variables)
	}
	if _, err = g.Agent.Exec(t.Context(), other, request); wantAsked(t, err, client.ApprovalPending).ID == asked.ID {
		t.Error("another sandbox has the same approval")
	}
	wantExit(t, mustExec(t, g.Agent, box, request), 0, "input")
	gt.Eventually(t, "only the pending approval to have values", func() bool { return approvalsWithValues(t, g.Dir) == 1 })

	put := func(content string) error {
		return g.Agent.PutFile(t.Context(), box, "ask.txt", strings.NewReader(content))
	}
	upload := wantAsked(t, put("harmless"), client.ApprovalPending)
	if files := auditMust(ann.ApprovalRequest(t.Context(), upload.ID)).Files; len(files) != 1 || files[0].Path != "/workspace/ask.txt" || files[0].Content != "harmless" {
		t.Errorf("of an upload the approver sees %+v", files)
	}
	approve(t, ann, upload.ID)
	wantAsked(t, put("HARMLESS"), client.ApprovalPending)
	gt.Must(t, put("harmless"))
	large := wantAsked(t, put(strings.Repeat("x", 4<<20+1)), client.ApprovalPending)
	if shown := auditMust(ann.ApprovalRequest(t.Context(), large.ID)); len(shown.Files) != 0 || !strings.Contains(strings.Join(shown.Cautions, " "), "its content is not shown") {
		t.Errorf("a large upload has the cautions %q", shown.Cautions)
	}

	auditMust(g.Admin.AuditErase(t.Context(), large.ID, "asked to"))
	_, err = ann.Approve(t.Context(), large.ID, "")
	gt.Problem(t, err, http.StatusNotFound, "approval_not_found")
}

func approvalsWithValues(t *testing.T, dir string) (count int) {
	t.Helper()
	driver, source := "pgx", gt.DatabaseURL(dir)
	if source == "" {
		driver, source = "sqlite", "file:"+filepath.Join(dir, "audit.db")+"?mode=ro&_pragma=busy_timeout(10000)"
	}
	db := auditMust(sql.Open(driver, source))
	defer db.Close()
	gt.Must(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM approvals WHERE length(variables) > 0").Scan(&count))
	return count
}

// wantOneUse sends an approved request from 50 callers at once, spread over the gateways.
func wantOneUse(t *testing.T, gateways ...*gt.Gateway) {
	t.Helper()
	first, last, request := gateways[0], gateways[len(gateways)-1], askable("echo ran")
	id := askToRun(t, first.Agent, request).ID
	approve(t, last.Client("ann", "approver"), id)
	var callers sync.WaitGroup
	var ran atomic.Int64
	start := make(chan struct{})
	for i := range 50 {
		callers.Go(func() {
			<-start
			_, err := gateways[i%len(gateways)].Agent.Run(t.Context(), request)
			if p, refused := errors.AsType[*client.Problem](err); err == nil {
				ran.Add(1)
			} else if !refused || p.Decision == nil || p.Decision.Approval == nil || p.Decision.Approval.ID == id {
				t.Errorf("want a new approval, got %v", err)
			}
		})
	}
	// While nothing can be committed, every caller finds the approval unused. Otherwise the first would be done before the second looks.
	auditMust(state.WithLedger(t.Context(), first.Admin.Folder, func(l *ledger.Ledger) (any, error) {
		return nil, l.Transact(t.Context(), func(*store.Tx) ([]ledger.Entry, error) {
			close(start)
			time.Sleep(time.Second)
			return nil, nil
		})
	}))
	callers.Wait()
	allows, pending := first.Records(audit.Filter{Kind: audit.KindDecision, Verdict: audit.VerdictAllow}), auditMust(first.Agent.Approvals(t.Context(), false)).Approvals
	if ran.Load() != 1 || len(allows) != 1 || len(pending) != 1 {
		t.Errorf("%d ran, %d allows are recorded, and %d approvals wait", ran.Load(), len(allows), len(pending))
	}
}

// askManyAtOnce lifts the quota, which would deny some of the callers before they are asked about.
func askManyAtOnce() gt.Options {
	o := askOptions("")
	o.Files["policies/data.yaml"] = "defaults: {containers: 64}\n"
	return o
}

func TestApprovalWorksOnceForManyCallers(t *testing.T) {
	t.Parallel()
	wantOneUse(t, gt.Start(t, askManyAtOnce()))
}

func TestApprovalExpires(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions("approvals: {ttl: 3s}"))
	ann := g.Client("ann", "approver")
	var approved client.Approval
	gt.Eventually(t, "an answer in time", func() (ok bool) {
		var err error
		approved, err = ann.Approve(t.Context(), askToRun(t, g.Agent, askable("true")).ID, "")
		return err == nil
	})
	unanswered := askToRun(t, g.Agent, askable("false"))
	if got := auditMust(g.Agent.Approval(t.Context(), unanswered.ID, 5*time.Minute)); got.State != client.ApprovalExpired {
		t.Errorf("the wait ended with %+v", got)
	}
	_, err := ann.Approve(t.Context(), unanswered.ID, "")
	gt.Problem(t, err, http.StatusConflict, "approval_closed")
	if askToRun(t, g.Agent, askable("true")).ID == approved.ID {
		t.Error("an expired approval is still in force")
	}
}

func TestApprovalEndsWithItsApproverOrItsRequester(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	root := g.Client("root", "admin")
	revoke := func(name string) { auditMust(g.Admin.RevokeToken(t.Context(), name)) }
	suspend := func(name string) {
		for _, verb := range []string{"suspend", "resume"} {
			if out := sallyport(t, g, "", "principal", verb, name, "--reason", "a drill"); out.code != 0 {
				t.Fatalf("%+v", out)
			}
		}
	}
	for i, end := range []func(string){revoke, suspend} {
		for _, party := range []string{"requester", "approver"} {
			name := func(role string) string { return fmt.Sprint(role, i, party) }
			agent := g.Client(name("requester"), "agent")
			approved, pending := askToRun(t, agent, askable("true")).ID, askToRun(t, agent, askable("false")).ID
			approve(t, g.Client(name("approver"), "approver"), approved)
			end(name(party))
			// A new token of the same principal does not bring it back.
			if again := askToRun(t, g.Client(name("requester"), "agent"), askable("true")); again.ID == approved {
				t.Errorf("case %d: the approval outlived its %s", i, party)
			}
			if state := auditMust(root.Approval(t.Context(), approved, 0)).State; state != client.ApprovalCancelled {
				t.Errorf("case %d: without its %s it is %s", i, party, state)
			}
			if _, err := root.Approve(t.Context(), pending, ""); (err != nil) != (party == "requester") {
				t.Errorf("case %d: approving a pending request after the %s's end: %v", i, party, err)
			}
		}
	}
}

func TestApprovalNeverLiftsADenial(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	request := askable("true")
	request.Container.Network = new("bridge")
	_, err := g.Agent.Run(t.Context(), request)
	if denied := gt.Problem(t, err, http.StatusForbidden, client.CodeDenied).Decision; denied.Approval != nil || len(denied.Asks) > 0 {
		t.Errorf("a person is asked about a denied request: %s", toJSON(t, denied))
	}
	id := askToRun(t, g.Agent, askable("true")).ID
	approve(t, g.Client("ann", "approver"), id)
	change := func(rule string) {
		gt.WriteFile(t, g.Dir+"/policies/later.rego", "package sallyport.site.later\n\n"+rule+"\n")
		policyAwait(t, g, policyDigest(t, g.Dir+"/policies"))
	}
	for _, rule := range []string{`deny contains "no" if input.action == "run"`, `deny contains "not by ann" if input.approval.approver == "ann"`} {
		change(rule)
		_, err = g.Agent.Run(t.Context(), askable("true"))
		if rules := gt.Rules(*gt.Problem(t, err, http.StatusForbidden, client.CodeDenied).Decision); !slices.Equal(rules, []string{"site.later"}) {
			t.Errorf("under %s the rules are %v", rule, rules)
		}
	}
	change(`ask contains "a new question" if input.action == "run"`)
	if askToRun(t, g.Agent, askable("true")).ID == id {
		t.Error("the approval answers a rule that its approver never saw")
	}
}

func TestApprovalsAreForApprovers(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	root, ann, stranger := g.Client("root", "admin"), g.Client("ann", "approver"), g.Client("stranger", "agent")
	id := askToRun(t, root, askable("true")).ID
	for _, self := range []*client.Client{root, g.Client("ROOT", "approver")} {
		_, err := self.Approve(t.Context(), id, "")
		gt.Problem(t, err, http.StatusForbidden, "own_request")
	}
	for _, role := range []string{"agent", "author", "auditor", "monitor"} {
		token := g.Client("an-"+role, role).Token
		wantProblem(t, g.Do(token, http.MethodGet, "/v1/approvals/"+id+"/request", ""), http.StatusForbidden, "role_forbidden")
		wantProblem(t, g.Do(token, http.MethodPost, "/v1/approvals/"+id+"/approve", ""), http.StatusForbidden, "role_forbidden")
		wantProblem(t, g.Do(token, http.MethodPost, "/v1/approvals/"+id+"/reject", ""), http.StatusForbidden, "role_forbidden")
	}
	for _, unknown := range []string{id, "none", "\x00", "\xff"} {
		_, err := stranger.Approval(t.Context(), unknown, 0)
		gt.Problem(t, err, http.StatusNotFound, "approval_not_found")
	}
	if theirs := auditMust(stranger.Approvals(t.Context(), true)).Approvals; len(theirs) > 0 {
		t.Errorf("a stranger lists %v", theirs)
	}
	_, err := ann.Run(t.Context(), shell("true"))
	gt.Problem(t, err, http.StatusForbidden, "role_forbidden")
	_, err = ann.AuditRecords(t.Context(), audit.Filter{})
	gt.Problem(t, err, http.StatusForbidden, "role_forbidden")
	_, err = ann.Reject(t.Context(), id, "\x1b[2J")
	gt.Problem(t, err, http.StatusBadRequest, "invalid_field")

	// A rejection takes back an approval, and stands until it expires.
	approve(t, ann, id)
	auditMust(ann.Reject(t.Context(), id, "on second thoughts"))
	_, err = root.Run(t.Context(), askable("true"))
	if wantAsked(t, err, client.ApprovalRejected).ID != id || !strings.Contains(err.Error(), "rejected by ann: on second thoughts") {
		t.Errorf("got %v", err)
	}
	_, err = ann.Approve(t.Context(), id, "")
	gt.Problem(t, err, http.StatusConflict, "approval_closed")

	for i := range 32 {
		askToRun(t, stranger, askable(fmt.Sprint("echo ", i)))
	}
	_, err = stranger.Run(t.Context(), askable("echo more"))
	gt.Problem(t, err, http.StatusTooManyRequests, "too_many_approvals")
	askToRun(t, g.Agent, askable("true"))
}

func TestApprovalIsAnnouncedOnceEvenAfterAnOutage(t *testing.T) {
	t.Parallel()
	var up atomic.Bool
	refused, accepted := make(signalWriter), make(chan string, 8)
	sink := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if !up.Load() || r.Header.Get("Authorization") != "Bearer hook-token" {
			_, _ = refused.Write(nil)
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		accepted <- string(body)
	}))
	t.Cleanup(sink.Close)
	o := askOptions(strings.ReplaceAll(docExample(t, "approvals.md", "yaml", "webhook:"), "https://chat.example.org/hooks/sallyport", sink.URL))
	o.Files["keys/webhook.token"] = "hook-token\r\n"
	g := gt.Start(t, o)
	first := askToRun(t, g.Agent, askable("echo private-words"))
	<-refused
	g.Stop()
	up.Store(true)
	g = serveCold(t, g.Dir)
	askToRun(t, g.Agent, askable("echo private-words"))
	for _, approval := range []client.Approval{first, askToRun(t, g.Agent, askable("true"))} {
		body := <-accepted
		got, want := fromJSON[map[string]any](t, body), fromJSON[map[string]any](t, strings.ReplaceAll(docExample(t, "approvals.md", "json", `"text"`), "ID", approval.ID))
		want["expires"], want["rules"] = approval.Expires.Format(time.RFC3339Nano), []any{"site.careful"}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
}

func TestApprovalThroughMCPAndTheCommandLine(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	session := mcpOverHTTP(t, g.Agent)
	const arguments = `{"language": "shell", "code": "echo ran # \u001b[2J\n# variable FAKE:", "env": {"ASK": "seen"}, "limits": {"timeout": "2m"}}`
	refusal := mcpCall(t, session, "run_code", arguments, true, "needs a person's approval", "it sets ASK", "wait_approval")
	var problem client.Problem
	gt.Must(t, json.Unmarshal([]byte(toJSON(t, refusal.StructuredContent)), &problem))
	id := problem.Decision.Approval.ID
	mcpCall(t, session, "wait_approval", `{"approval_id": "`+id+`", "wait": "10ms"}`, false, "waits for a person")

	asAnn := gt.Gateway{Dir: g.Dir, URL: g.URL, Agent: g.Client("ann", "approver")}
	dockerWantText(t, sallyport(t, &asAnn, "", "approval", "list").stdout, id, "pending", "site.careful")
	dockerWantText(t, sallyport(t, &asAnn, "", "approval", "show", id).stdout, "variable ASK:\n  | seen\n", "code:\n  | echo ran # \\x1b[2J\n  | # variable FAKE:\n", "it sets ASK")
	dockerWantText(t, sallyport(t, &asAnn, "", "approval", "approve", id, "--reason", "fine").stdout, "approved")
	mcpCall(t, session, "wait_approval", `{"approval_id": "`+id+`"}`, false, "was given by ann")
	mcpCall(t, session, "run_code", arguments, false, "ran")

	out := sallyport(t, g, "", "run", "--env", "ASK=1", "--", "true")
	id = auditMust(g.Agent.Approvals(t.Context(), false)).Approvals[0].ID
	if dockerWantText(t, out.stderr, "needs approval", id); out.code != 126 {
		t.Errorf("got %+v", out)
	}
	dockerWantText(t, sallyport(t, &asAnn, "", "approval", "reject", id).stdout, "rejected")
	if out := sallyport(t, g, "", "approval", "wait", id); out.code != 126 || !strings.Contains(out.stdout, "rejected by ann") {
		t.Errorf("got %+v", out)
	}
}

func TestDockerRequestsCanBeApproved(t *testing.T) {
	t.Parallel()
	dir := dockerState(t, "")
	gt.WriteFile(t, dir+"/policies/careful.rego", strings.Replace(askRule, `"run"`, `"create"`, 1)+
		"\nask contains \"it sets ASK\" if {\n\tinput.action == \"start\"\n\t\"AT_START\" in input.spec.program.env\n}\n")
	g := serveCold(t, dir)
	d, ann := dockerProxy(t, g, g.Agent), g.Client("ann", "approver")
	name := strings.TrimSpace(d.must(t, "run", "--detach", dockerImage, "sleep", "300"))
	for _, args := range [][]string{
		{"run", "--rm", "--env", "ASK=1", dockerImage, "echo", "ran"},
		{"run", "--rm", "--env", "AT_START=1", dockerImage, "echo", "ran"},
		{"exec", "--env", "ASK=1", name, "echo", "ran"},
	} {
		out := d.fails(t, args, "needs a person's approval", "it sets ASK")
		id := auditMust(ann.Approvals(t.Context(), false)).Approvals[0].ID
		dockerWantText(t, out.stderr, id)
		approve(t, ann, id)
		dockerEqual(t, strings.TrimSpace(d.must(t, args...)), "ran")
	}
}

func TestApprovalHoldsWhileAWorkspaceIsResumed(t *testing.T) {
	t.Parallel()
	o := askOptions("")
	o.Files["policies/data.yaml"] = "accept_unenforced: [disk, user_namespace]\nbase: {idle: 0}\n"
	o.Files["policies/resume.rego"] = "package sallyport.site.resume\n\nask contains \"it resumes\" if input.resume\n"
	g := gt.Start(t, o)
	owner := workspaceUser(t, g, "coder")
	id, background := newBox(t, owner, smallWorkspace()).id, askable("true")
	background.Background, background.Limits = true, client.Limits{}
	requests := []client.Request{askable("true"), background}
	askAndApprove := func(request client.Request) {
		_, err := owner.Exec(t.Context(), id, request)
		approve(t, g.Client("ann", "approver"), wantAsked(t, err, client.ApprovalPending).ID)
	}
	for _, request := range requests {
		askAndApprove(request)
	}
	g.Stop()
	g = serveCold(t, g.Dir)
	owner.URL = g.URL
	askAndApprove(shell("true"))
	for _, request := range requests {
		if _, err := owner.Exec(t.Context(), id, request); err != nil {
			t.Errorf("%s: %v", toJSON(t, request), err)
		}
	}
}

func TestApprovalOfAConnectionHoldsForTheNextRun(t *testing.T) {
	t.Parallel()
	site := egressServe(t, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "hello") })
	files := map[string]string{
		"policies/data.yaml":    fmt.Sprintf("defaults: {egress: [%q, {host: %q}], private_addresses: [127.0.0.0/8]}", site.secure, site.plain),
		"policies/careful.rego": "package sallyport.site.careful\n\nask contains \"it connects\" if input.action == \"connect\"\n",
	}
	g := gt.Start(t, gt.Options{Config: egressConfig, Files: files})
	const refused = "Forbidden (sallyport: site.careful)\n"
	wantExit(t, mustRun(t, g.Agent, site.program(`fetch("http://PLAIN/a")`)), 0, refused)
	approve(t, g.Client("ann", "approver"), auditMust(g.Agent.Approvals(t.Context(), false)).Approvals[0].ID)
	wantExit(t, mustRun(t, g.Agent, site.program(`for path in "baa": fetch("http://PLAIN/" + path)`)), 0, refused+"5\n"+refused)
}
