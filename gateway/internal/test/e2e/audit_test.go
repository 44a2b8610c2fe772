package e2e

import (
	"encoding/json"
	"io"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

func auditMust[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func auditKey(dir string) audit.Key {
	return auditMust(audit.ParseKey(auditMust(os.ReadFile(filepath.Join(dir, "keys/log.pub")))))
}

func auditDenial(t *testing.T, c *client.Client) client.Decision {
	return auditMust(c.CheckJSON(t.Context(), []byte(`{"language": "python", "code": "1", "container": {"network": "bridge"}}`)))
}

func TestAuditOverREST(t *testing.T) {
	t.Parallel()
	g, ctx := gt.Start(t, gt.Options{}), t.Context()
	other, author, auditor := g.Client("other", "agent"), g.Client("author", "author"), g.Client("auditor", "auditor")
	run := auditMust(g.Agent.Run(ctx, patient(python("print(6 * 7)")))).Decision
	_, err := other.Run(ctx, client.Request{Language: "python", Code: "1", Container: client.Container{Network: new("bridge")}})
	denial := gt.Problem(t, err, http.StatusForbidden, client.CodeDenied).Decision
	g.Outcome(run.ID)

	for caller, want := range map[*client.Client]string{g.Agent: "caller code messages", author: "", auditor: "caller code input messages"} {
		record := auditMust(caller.AuditRecord(ctx, run.ID))
		gt.Must(t, record.CheckPayloads())
		if got := strings.Join(slices.Sorted(maps.Keys(record.Payloads)), " "); got != want || record.Outcome != "exited" {
			t.Errorf("got the payloads %q and the outcome %q, want %q", got, record.Outcome, want)
		}
	}
	if reads := g.Records(audit.Filter{Kind: audit.KindAccess, Parent: run.ID}); len(reads) != 2 {
		t.Errorf("%d reads were recorded", len(reads))
	}
	if body := g.Do(g.Agent.Token, "GET", "/v1/audit/records/"+run.ID, "").Body; strings.Contains(body, g.Dir) || !strings.Contains(body, "print(6 * 7)") {
		t.Errorf("the agent got %s", body)
	}
	for _, f := range []audit.Filter{{Rule: "network.none"}, {Verdict: "deny", Door: "rest", Since: time.Now().Add(-time.Hour)}, {Principal: "other", Image: denial.Image.Manifest}} {
		page, hidden := auditMust(auditor.AuditRecords(ctx, f)), auditMust(g.Agent.AuditRecords(ctx, audit.Filter{Rule: f.Rule, Verdict: "deny"}))
		if len(page.Records) != 1 || page.Records[0].Leaf.ID != denial.ID || len(hidden.Records) != 0 {
			t.Errorf("%+v: the auditor got %+v, and another agent %+v", f, page, hidden)
		}
	}
	for _, receipt := range []audit.Receipt{auditMust(audit.ParseReceipt([]byte(run.Receipt))), auditMust(g.Agent.AuditReceipt(ctx, run.ID))} {
		if leaf := auditMust(receipt.Verify(auditKey(g.Dir))); leaf.ID != run.ID {
			t.Errorf("the receipt is of %+v", leaf)
		}
	}
	overview := auditMust(author.AuditOverview(ctx, time.Time{}, time.Time{}))
	if diff := cmp.Diff([]audit.Count{{Name: "network.none", Denials: 1}}, overview.Rules); diff != "" || overview.Allows != 1 {
		t.Errorf("%d allows; %s", overview.Allows, diff)
	}

	var replayed []bool
	gt.Must(t, auditor.AuditInputs(ctx, audit.Filter{Oldest: true}, func(r audit.Record) error {
		input := fromJSON[policies.Input](t, string(r.Payloads[audit.PayloadInput]))
		verdict, err := auditMust(policies.Restore(auditMust(author.AuditRevision(ctx, r.Leaf.Policy)))).Evaluate(ctx, &input)
		replayed = append(replayed, verdict.Allow)
		return err
	}))
	if !slices.Equal(replayed, []bool{true, false}) {
		t.Errorf("the replay gave %v", replayed)
	}
}

func TestAuditRefusals(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	admin, author := g.Client("admin", "admin"), g.Client("author", "author")
	theirs, token := "records/"+auditDenial(t, admin).ID, g.Records(audit.Filter{Kind: audit.KindToken})[0].Leaf.ID
	sandbox := createSandbox(t, g.Agent, client.Request{})
	for _, test := range []struct {
		token, path, body string
		status            int
		code              string
	}{
		{"", "checkpoint", "", 401, "token_missing"},
		{g.Agent.Token, theirs, "", 404, "record_not_found"},
		{g.Agent.Token, theirs + "/receipt", "", 404, "record_not_found"},
		{g.Agent.Token, "records?principal=admin", "", 403, "role_forbidden"},
		{g.Agent.Token, "inputs", "", 403, "role_forbidden"},
		{author.Token, "inputs", "", 403, "role_forbidden"},
		{g.Agent.Token, "replay", "{}", 403, "role_forbidden"},
		{author.Token, "replay", `{"candidate": {"files": {"../a.rego": ""}}}`, 400, "invalid_policy"},
		{author.Token, "replay", strings.Repeat(" ", 1<<20+1), 413, "request_too_large"},
		{author.Token, "export?format=opa", "", 403, "role_forbidden"},
		{author.Token, theirs + "/erase", `{"reason": "x"}`, 403, "role_forbidden"},
		{admin.Token, "records?verdict=denied", "", 400, "invalid_filter"},
		{admin.Token, "records?principal=%zz", "", 400, "invalid_filter"},
		{admin.Token, "inputs?cursor=x", "", 400, "invalid_filter"},
		{admin.Token, "overview?rule=a", "", 400, "invalid_filter"},
		{admin.Token, "export?format=xml", "", 400, "invalid_format"},
		{admin.Token, "revisions/sha256:0", "", 404, "record_not_found"},
		{admin.Token, theirs + "/erase", `{}`, 400, "invalid_field"},
		{admin.Token, "records/" + token + "/erase", `{"reason": "x"}`, 409, "not_erasable"},
		{admin.Token, "records/" + sandbox + "/erase", `{"reason": "x"}`, 409, "still_running"},
	} {
		method := http.MethodGet
		if test.body != "" {
			method = http.MethodPost
		}
		t.Log(test.path)
		wantProblem(t, g.Do(test.token, method, "/v1/audit/"+test.path, test.body), test.status, test.code)
	}
}

func TestAuditErasureReachesTheOutcomeAndTheCachedReply(t *testing.T) {
	t.Parallel()
	const marker = "MARKER-7c1e"
	g, ctx := gt.Start(t, gt.Options{}), t.Context()
	admin, request := g.Client("admin", "admin"), patient(python("print('"+marker+"')"))
	run := auditMust(g.Agent.Run(ctx, request, client.WithIdempotencyKey("k"))).Decision
	holders := func() (n int) {
		for _, record := range g.Records(audit.Filter{}) {
			n += min(1, strings.Count(toJSON(t, record), marker))
		}
		return n
	}
	if g.Outcome(run.ID); holders() != 2 {
		t.Fatalf("%d records hold the marker", holders())
	}
	if erasure := auditMust(admin.AuditErase(ctx, run.ID, "asked")); erasure.Records != 2 || holders() != 0 {
		t.Errorf("got %+v, and %d records hold the marker", erasure, holders())
	}
	_, err := g.Agent.Run(ctx, request, client.WithIdempotencyKey("k"))
	gt.Problem(t, err, http.StatusConflict, "already_done")
	evidence, key := auditMust(admin.AuditExport(ctx, "evidence", audit.Filter{})), auditKey(g.Dir)
	defer evidence.Close()
	auditMust(audit.VerifyEvidence(evidence, audit.Trust{Key: &key, Receipts: []audit.Receipt{auditMust(audit.ParseReceipt([]byte(run.Receipt)))}}, nil))
	if files := foundInState(t, g, marker); len(files) > 0 {
		t.Errorf("the marker is in %v", files)
	}
}

func TestAuditRetentionAndForwardingSettings(t *testing.T) {
	t.Parallel()
	var received sync.Map
	sink := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var batch audit.Page
		if body, _ := io.ReadAll(r.Body); r.Header.Get("Authorization") != "Bearer secret" || json.Unmarshal(body, &batch) != nil {
			w.WriteHeader(http.StatusBadRequest)
			return
		}
		for _, record := range batch.Records {
			received.Store(record.Leaf.ID, true)
		}
	}))
	t.Cleanup(sink.Close)
	g := gt.Start(t, gt.Options{
		Config: "audit:\n  retention: 1s\n  forward: {url: " + sink.URL + ", token_file: keys/sink.token}\n",
		Files:  map[string]string{"keys/sink.token": "secret\n"},
	})
	denial, auditor := auditDenial(t, g.Agent), g.Client("auditor", "auditor")
	gt.Eventually(t, "the decision to be forwarded and erased", func() bool {
		_, sent := received.Load(denial.ID)
		state := auditMust(auditor.AuditState(t.Context()))
		return sent && g.Records(audit.Filter{Kind: audit.KindDecision})[0].Erased && state.RetentionMS == 1000 && *state.Forwarding == audit.Forwarding{}
	})
}

func TestAuditLowDiskSettingStopsAdmission(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: "audit: {min_free: 1000000GiB}"})
	_, err := g.Agent.Run(t.Context(), python("1"))
	gt.Problem(t, err, http.StatusServiceUnavailable, "log_unavailable")
	if ready := g.Do("", "GET", "/readyz", ""); ready.Status != http.StatusServiceUnavailable || len(g.Containers()) > 0 {
		t.Errorf("/readyz answers %d, with the containers %v", ready.Status, g.Containers())
	}
}
