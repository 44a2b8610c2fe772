package e2e

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admin"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

func TestAuditPayloadsReachThoseWhoMayReadThem(t *testing.T) {
	t.Parallel()
	g, ctx := gt.Start(t, gt.Options{}), t.Context()
	request := patient(python("import sys; sys.stdout.buffer.write(sys.stdin.buffer.read() + bytes(range(256)) * 3000)"))
	request.Stdin, request.Env = "in", map[string]string{"A": "b"}
	response := auditMust(g.Agent.Run(ctx, request))
	id, stdout := response.Decision.ID, string(auditMust(client.Decode(response.Result.Stdout, response.Result.StdoutEncoding)))
	g.Outcome(id)

	for _, where := range [][]string{nil, {"--url", g.URL}} {
		for name, want := range map[string]string{"stdout": stdout, "stdin": "in", "stderr": "", "code": request.Code} {
			if got := sallyport(t, g, "", append(where, "audit", "show", id, "--payload", name)...); got != (printed{stdout: want}) {
				t.Errorf("%s with %v: %d bytes, exit %d, %s", name, where, len(got.stdout), got.code, got.stderr)
			}
		}
		policyWant(t, sallyport(t, g, "", append(where, "audit", "show", id)...), 0, "raw payloads: stdin stdout\n")
		policyWant(t, sallyport(t, g, "", append(where, "audit", "show", id, "--payload", "upload")...), 1, `has none named "upload"`)
		if list := sallyport(t, g, "", append(where, "audit", "list")...); strings.Contains(list.stdout, "chunk") {
			t.Errorf("the list has chunks:\n%s", list.stdout)
		}
		policyWant(t, sallyport(t, g, "", append(where, "audit", "list", "--kind", "chunk")...), 0, "chunk")
	}
	policyWant(t, sallyport(t, g, "", "audit", "show", id, "--payload", "stdot"), 1, "is not one of upload, stdin, stdout")

	auditor := g.Client("auditor", "auditor")
	console, link := signIn(t, g, auditor.Token), "/console/records/"+id+"/payloads/stdout"
	if !strings.Contains(console.page("/console/records/"+id), link) {
		t.Error("the console offers no download")
	}
	for _, got := range []gt.Answer{console.get(link), g.Do(g.Agent.Token, http.MethodGet, "/v1/audit/records/"+id+"/payloads/stdout", "")} {
		if got.Body != stdout || got.Header.Get("Content-Type") != "application/octet-stream" || !strings.HasPrefix(got.Header.Get("Content-Disposition"), "attachment") {
			t.Errorf("got %d bytes with %v", len(got.Body), got.Header)
		}
	}
	gt.Problem(t, g.Client("other", "agent").AuditPayload(ctx, io.Discard, id, "stdout"), http.StatusNotFound, "record_not_found")
	gt.Problem(t, g.Client("author", "author").AuditPayload(ctx, io.Discard, id, "stdout"), http.StatusForbidden, "role_forbidden")
	outcome := g.Records(audit.Filter{Kind: audit.KindOutcome, Parent: id})[0].Leaf.ID
	for _, name := range []string{"input", "env", "detail"} {
		gt.Problem(t, g.Agent.AuditPayload(ctx, io.Discard, id, name), http.StatusForbidden, "role_forbidden")
		gt.Problem(t, g.Agent.AuditPayload(ctx, io.Discard, outcome, name), http.StatusForbidden, "role_forbidden")
	}
	gt.Must(t, g.Client("second", "auditor").AuditPayload(ctx, io.Discard, outcome, "stdout"))
	if reads := g.Records(audit.Filter{Kind: audit.KindAccess, Principal: "second"}); len(reads) != 1 || reads[0].Leaf.Parent != outcome {
		t.Errorf("one download left the records %+v", reads)
	}
}

func TestAuditPayloadsTakeTurnsAndBreakOffWhenErased(t *testing.T) {
	t.Parallel()
	g, ctx := gt.Start(t, gt.Options{}), t.Context()
	sandbox := createSandbox(t, g.Agent, client.Request{Profile: "standard"})
	// More than the sockets hold, so that a download which is not read stays in progress.
	gt.Must(t, g.Agent.PutFile(ctx, sandbox, "big", bytes.NewReader(make([]byte, 48<<20))))
	put := g.Records(audit.Filter{Kind: audit.KindDecision, Action: "put"})[0].Leaf.ID
	g.Outcome(put)
	var paused []*io.PipeReader
	for range 2 {
		r, w := io.Pipe()
		go func() { w.CloseWithError(g.Agent.AuditPayload(ctx, w, put, "upload")) }()
		auditMust(r.Read(make([]byte, 1)))
		defer r.Close()
		paused = append(paused, r)
	}
	brief, cancel := context.WithTimeout(ctx, 300*time.Millisecond)
	defer cancel()
	if _, err := g.Agent.AuditRecord(brief, put); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("a third read did not wait: %v", err)
	}
	other := g.Client("other", "agent")
	auditMust(other.AuditRecord(ctx, auditDenial(t, other).ID))

	auditMust(g.Admin.AuditErase(ctx, put, "asked"))
	if n, err := io.Copy(io.Discard, paused[0]); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("the download ended after %d bytes with %v", n, err)
	}
	gt.Problem(t, g.Agent.AuditPayload(ctx, io.Discard, put, "upload"), http.StatusGone, "payload_erased")
}

func TestAuditReadersSeeAPredicateThatIsStoredOnce(t *testing.T) {
	team, image, ctx := newImageTeam(t, gt.Options{}), newMottoImage(t, v1.Config{}), t.Context()
	report := map[string]any{"critical": 3, "notes": strings.Repeat("finding ", 12_000)}
	ref := team.publish("team/app", image, team.key.Signature(image.manifest), team.key.Bundle(image.manifest, "https://example.test/scan", report))
	var decision client.Decision
	for range 3 {
		decision = auditMust(team.Agent.Check(ctx, imageSay(ref)))
	}
	stored := team.Records(audit.Filter{Kind: audit.KindDecision, Image: image.manifest})[0].Payloads[audit.PayloadInput]
	if n := len(team.Records(audit.Filter{Kind: audit.KindPredicate})); !decision.Allow || n != 1 || bytes.Contains(stored, []byte("finding")) {
		t.Fatalf("%d predicate records, an input of %d bytes, and %+v", n, len(stored), decision)
	}

	candidate, auditor := t.TempDir(), team.Client("auditor", "auditor")
	gt.WriteFile(t, candidate+"/scan.rego", "package sallyport.site.scan\n\ndeny contains \"critical\" if {\n\tsome a in input.image.attestations\n\ta.predicate.critical > 0\n}\n")
	for _, token := range []string{auditor.Token, team.Client("author", "author").Token} {
		policyWant(t, policyCommandAs(t, team.Dir, token, "replay", candidate, "--url", team.URL), 1, "replayed 3: 3 newly denied")
	}
	policyWant(t, policyCommand(t, team.Dir, "replay", candidate), 1, "replayed 3: 3 newly denied")
	if e := auditMust(admin.EvalDecision(ctx, auditor, candidate, decision.ID)); e.Verdict.Allow || e.Error != "" {
		t.Errorf("eval gave %+v", e.Verdict)
	}
	var inputs []policies.Input
	gt.Must(t, auditor.AuditInputs(ctx, audit.Filter{}, func(r audit.Record) error {
		inputs = append(inputs, fromJSON[policies.Input](t, string(r.Payloads[audit.PayloadInput])))
		return nil
	}))
	for line := range strings.Lines(team.Do(auditor.Token, http.MethodGet, "/v1/audit/export?format=opa", "").Body) {
		inputs = append(inputs, fromJSON[struct{ Input policies.Input }](t, line).Input)
	}
	for _, in := range inputs {
		if got := toJSON(t, in.Image.Attestations[0].Predicate); len(inputs) != 6 || got != toJSON(t, report) {
			t.Errorf("one of %d inputs has the predicate %.100s", len(inputs), got)
		}
	}
}
