package e2e

import (
	"bytes"
	"compress/gzip"
	"context"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/replay"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func v1File(name string) []byte {
	return auditMust(os.ReadFile(filepath.Join("testdata/state-v1", name)))
}

func v1Unpacked(name string) string {
	return string(auditMust(io.ReadAll(auditMust(gzip.NewReader(bytes.NewReader(v1File(name)))))))
}

// v1State returns the fixture as a state folder, on the database under test, with today's sandbox image.
func v1State(t *testing.T) string {
	dir := gt.NewState(t, gt.Options{SQLite: true})
	for _, path := range auditMust(filepath.Glob(filepath.Join(dir, "audit.db*"))) {
		gt.Must(t, os.Remove(path))
	}
	for _, name := range []string{"config.yaml", "keys/log.key", "keys/log.pub", "keys/log.checkpoint", "policies/no_curl.rego"} {
		gt.WriteFile(t, filepath.Join(dir, name), string(v1File("state/"+name)))
	}
	if !storetest.Postgres {
		gt.WriteFile(t, filepath.Join(dir, "audit.db"), v1Unpacked("audit.db.gz"))
		return dir
	}
	// The tables go into this test's schema, and psql's own commands are left out.
	url := storetest.PostgresURL(t, dir)
	storetest.Exec(t, url, regexp.MustCompile(`(?m)^\\.*$|^.*set_config\('search_path'.*$|\bpublic\.`).ReplaceAllString(v1Unpacked("postgres.sql.gz"), ""))
	gt.WriteFile(t, filepath.Join(dir, "config.yaml"), fmt.Sprintf("%s\ndatabase: {url: %q}\n", v1File("state/config.yaml"), url))
	return dir
}

// v1Trust returns all that the fixture's users kept, and the id of each receipt's decision by the receipt's name.
func v1Trust() (audit.Trust, map[string]string) {
	trust, ids := audit.Trust{Key: new(auditMust(audit.ParseKey(v1File("kept/first.pub"))))}, map[string]string{}
	for _, name := range []string{"first", "last"} {
		trust.Checkpoints = append(trust.Checkpoints, auditMust(audit.ParseCheckpoint(v1File("kept/"+name+".checkpoint"))))
	}
	for name := range strings.FieldsSeq("run long denial dry erased sandbox put exec piped site late") {
		receipt := auditMust(audit.ParseReceipt(v1File("kept/" + name + ".receipt")))
		trust.Receipts, ids[name] = append(trust.Receipts, receipt), auditMust(audit.ParseLeaf(receipt.Leaf)).ID
	}
	return trust, ids
}

func TestStateFromVersion1OpensWhole(t *testing.T) {
	t.Parallel()
	ctx, dir := t.Context(), v1State(t)
	trust, ids := v1Trust()
	if report := auditMust(admin.VerifyLog(ctx, dir, trust, nil)); report.Witnessed != 260 || report.Payloads != 277 || report.Erased != 2 || len(report.Keys) != 2 {
		t.Fatalf("got %+v", report)
	}
	if leaf := auditMust(trust.Receipts[0].Verify(*trust.Key)); leaf.Version != 1 {
		t.Errorf("the first receipt is of %+v", leaf)
	}
	beforeExport := audit.Trust{Key: trust.Key, Checkpoints: trust.Checkpoints[:1], Receipts: trust.Receipts[:len(trust.Receipts)-1]}
	if report := auditMust(audit.VerifyEvidence(bytes.NewReader(v1File("kept/evidence.jsonl.gz")), beforeExport, nil)); report.Erased != 2 {
		t.Errorf("the old evidence: %+v", report)
	}

	g := serveCold(t, dir)
	as := func(role string) *client.Client {
		return &client.Client{URL: g.URL, Token: strings.TrimSpace(string(v1File("kept/" + role + ".token")))}
	}
	agent, auditor := as("agent"), as("auditor")
	_, err := as("revoked").Check(ctx, python("1"))
	gt.Problem(t, err, http.StatusUnauthorized, "token_revoked")

	payloads := 0
	for _, record := range g.Records(audit.Filter{}) {
		if record.Index < 260 {
			payloads += len(record.Payloads)
		}
	}
	if payloads != 277 {
		t.Errorf("%d payloads can be read", payloads)
	}
	for _, want := range []struct{ record, payload, text string }{
		{"run", "stdin", "from stdin"}, {"run", "stdout", "from a file from stdin\n"}, {"run", "stderr", "\xff\x00"},
		{"denial", "code", "echo denied"}, {"exec", "stdout", "uploaded\n"}, {"piped", "stdin", "piped in\n"},
	} {
		var got strings.Builder
		if err := agent.AuditPayload(ctx, &got, ids[want.record], want.payload); err != nil || got.String() != want.text {
			t.Errorf("the %s of %s: got %.100q, %v", want.payload, want.record, got.String(), err)
		}
	}
	gt.Problem(t, agent.AuditPayload(ctx, io.Discard, ids["erased"], "stdout"), http.StatusGone, "payload_erased")
	gt.Problem(t, agent.AuditPayload(ctx, io.Discard, ids["put"], "upload"), http.StatusNotFound, "payload_not_found")
	if page := auditMust(auditor.AuditRecords(ctx, audit.Filter{Rule: "site.no_curl"})); len(page.Records) != 1 || page.Records[0].Leaf.ID != ids["site"] {
		t.Errorf("a search of the old index found %+v", page)
	}
	console := signIn(t, g, auditor.Token)
	for name, id := range ids {
		page := console.page("/console/records/" + id)
		if !strings.Contains(page, ">holds<") || strings.Contains(page, "the caller only asked") != (name == "dry" || name == "late") {
			t.Errorf("the page of %s:\n%s", name, page)
		}
	}
	for _, read := range []func(context.Context, io.Writer, string, string) error{agent.AuditPayload, g.Admin.AuditPayload} {
		var got strings.Builder
		if err := read(ctx, &got, ids["long"], "stdout"); got.String() != strings.Repeat("x", 128<<10) || !strings.HasSuffix(fmt.Sprint(err), "131072 of 200001 bytes") {
			t.Errorf("output that was cut: %d bytes, %v", got.Len(), err)
		}
	}

	// Under their own revisions the old inputs give the old verdicts. Today's rules flip only what the site's rule does.
	if report := auditMust(as("author").AuditReplay(ctx, audit.Filter{}, client.ReplayRequest{})); report.Replayed != 12 || report.Unchanged != 12 || report.Erased != 1 {
		t.Errorf("under their own revisions: %+v", report)
	}
	gt.Must(t, g.Admin.WithHistory(ctx, func(history replay.History) error {
		report, err := replay.Run(ctx, history, replay.Options{Candidate: filepath.Join(dir, "policies")})
		if report.Replayed != 12 || report.NewlyAllowed != 0 || report.NewlyDenied != 1 || report.Differences[0].Examples[0] != ids["dry"] {
			t.Errorf("under today's rules: %+v", report)
		}
		return err
	}))

	run := auditMust(agent.Run(ctx, patient(python("print(2)"))))
	wantExit(t, *run.Result, 0, "2\n")
	g.Outcome(run.Decision.ID)
	trust.Receipts = append(trust.Receipts, auditMust(audit.ParseReceipt([]byte(run.Decision.Receipt))))
	if erasure := auditMust(as("admin").AuditErase(ctx, ids["sandbox"], "asked")); erasure.Records < 4 {
		t.Errorf("erasing the old sandbox: %+v", erasure)
	}
	gt.Problem(t, agent.AuditPayload(ctx, io.Discard, ids["exec"], "stdout"), http.StatusGone, "payload_erased")
	backup := filepath.Join(t.TempDir(), "backup")
	auditMust(g.Admin.BackUpLog(ctx, backup))
	evidence := auditMust(auditor.AuditExport(ctx, "evidence", audit.Filter{}))
	defer evidence.Close()
	auditMust(audit.VerifyEvidence(evidence, trust, nil))
	auditMust(admin.VerifyLog(ctx, backup, trust, nil))
	auditMust(admin.VerifyLog(ctx, dir, trust, nil))
}
