package e2e

import (
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestMalformedRequestsAreRefusedAndRecorded(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	for _, test := range []struct {
		body        string
		status      int
		code, field string
	}{
		{``, 400, "invalid_json", ""},
		{`null`, 400, "invalid_json", ""},
		{`{"command": ["true"]} {}`, 400, "invalid_json", ""},
		{`{}`, 400, "invalid_field", "/code"},
		{`{"command": ["true"], "container": {"Privileged": true}}`, 400, "unknown_field", "/container/Privileged"},
		{`{"command": ["true"], "container": {"privileged": false, "privileged": true}}`, 400, "duplicate_field", "/container/privileged"},
		{`{"command": ["true"], "files": [{"path": "../x", "content": ""}]}`, 400, "invalid_field", "/files/0/path"},
		{`{"env": ` + strings.Repeat("[", 33), 400, "json_too_deep", ""},
		{`{"language": "python", "code": "` + strings.Repeat("#", 256<<10+1) + `"}`, 413, "source_too_large", "/code"},
		{`{"command": ["true"], "stdin": "` + strings.Repeat("x", 1<<20) + `"}`, 413, "request_too_large", ""},
	} {
		if problem := wantProblem(t, post(g, "/v1/runs", test.body), test.status, test.code); problem.Field != test.field {
			t.Errorf("%.80s: the field is %q, want %q", test.body, problem.Field, test.field)
		}
		if leaf := g.Records(audit.Filter{})[0].Leaf; leaf.Kind != audit.KindRefusal || leaf.Status != test.code || leaf.Principal != "agent" {
			t.Errorf("%.80s: the last record is %+v", test.body, leaf)
		}
	}
	wantProblem(t, post(g, "/v1/nothing", "{}"), 404, "route_not_found")
	wantProblem(t, g.Do(g.Agent.Token, http.MethodGet, "/v1/runs", ""), 405, "method_not_allowed")
	if decisions := g.Records(audit.Filter{Kind: audit.KindDecision}); len(decisions) > 0 {
		t.Errorf("a malformed request was decided: %+v", decisions[0].Leaf)
	}
}

// Every operation that /openapi.json describes is tried, so a new route cannot be left open by oversight.
func TestOnlyHealthIsOpenAndStrangersWriteNothing(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	document := fromJSON[struct{ Paths map[string]map[string]any }](t, g.Do(g.Agent.Token, http.MethodGet, "/openapi.json", "").Body)
	for _, path := range []string{"/v1/runs", "/v1/decisions", "/v1/sandboxes/{id}/files/{path}", "/healthz", "/readyz", "/mcp"} {
		if document.Paths[path] == nil {
			t.Errorf("%s is not described", path)
		}
	}
	before := len(g.Records(audit.Filter{}))
	for path, operations := range document.Paths {
		if strings.HasPrefix(path, "/console") {
			continue // it signs in with a cookie, and has tests of its own
		}
		want := http.StatusUnauthorized
		if path == "/healthz" || path == "/readyz" {
			want = http.StatusOK
		}
		for method := range operations {
			for _, token := range []string{"", "not-a-token", g.Agent.Token + "x"} {
				if answer := g.Do(token, strings.ToUpper(method), strings.NewReplacer("{", "", "}", "").Replace(path), ""); answer.Status != want {
					t.Errorf("%s %s with %q: got %d", method, path, token, answer.Status)
				}
			}
		}
	}
	if after := len(g.Records(audit.Filter{})); after != before {
		t.Errorf("unknown callers wrote %d records", after-before)
	}
}

func TestRolesAndTokens(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	for _, role := range []string{"author", "auditor"} {
		_, err := g.Client(role, role).Run(t.Context(), shell("true"))
		gt.Problem(t, err, 403, "role_forbidden")
	}
	wantProblem(t, post(g, "/v1/tokens", `{"name": "boss", "role": "admin"}`), 403, "role_forbidden")
	wantProblem(t, g.Do(g.Agent.Token, http.MethodGet, "/metrics", ""), 403, "role_forbidden")

	admin := g.Client("root", "admin").Token
	create := func(body string) client.Token {
		return fromJSON[client.Token](t, g.Do(admin, http.MethodPost, "/v1/tokens", body).Body)
	}
	lasting, brief := create(`{"name": "bot", "role": "agent", "ttl": "30d"}`), create(`{"name": "brief", "role": "agent", "ttl": "1ms"}`)
	time.Sleep(2 * time.Millisecond)
	wantProblem(t, g.Do(brief.Secret, http.MethodGet, "/v1/me", ""), 401, "token_expired")
	if me := g.Do(lasting.Secret, http.MethodGet, "/v1/me", ""); !strings.Contains(me.Body, `"principal":"bot"`) {
		t.Errorf("got %s", me.Body)
	}
	if list := g.Do(admin, http.MethodGet, "/v1/tokens", "").Body; !strings.Contains(list, lasting.ID) || strings.Contains(list, lasting.Secret) {
		t.Errorf("got %s", list)
	}
	g.Do(admin, http.MethodDelete, "/v1/tokens/"+lasting.ID, "")
	wantProblem(t, g.Do(lasting.Secret, http.MethodGet, "/v1/me", ""), 401, "token_revoked")
	wantProblem(t, g.Do(admin, http.MethodPost, "/v1/tokens", `{"name": "system:pool", "role": "agent"}`), 400, "invalid_token_request")
}

func TestRateIsPerPrincipal(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "principals: {agent: {rate: 0.01, burst: 2}}\n"}})
	for range 2 {
		_, err := g.Agent.Check(t.Context(), shell("true"))
		gt.Must(t, err)
	}
	answer := post(g, "/v1/decisions", `{"command": ["true"]}`)
	wantProblem(t, answer, 429, "rate_limited")
	if after := answer.Header.Get("Retry-After"); after != "100" {
		t.Errorf("Retry-After is %q", after)
	}
	_, err := g.Client("other", "agent").Check(t.Context(), shell("true"))
	gt.Must(t, err)
}

func TestMetricsCountDecisionsAndRuns(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	mustRun(t, g.Agent, patient(shell("exit 3")))
	post(g, "/v1/runs", `{"command": ["true"], "container": {"network": "bridge"}}`)
	for series, want := range map[string]float64{
		`sallyport_decisions_total{action="run",door="rest",verdict="allow"}`: 1,
		`sallyport_violations_total{effect="deny",rule="network.none"}`:       1,
		`sallyport_outcomes_total{action="run",status="exited"}`:              1,
		`sallyport_stage_seconds_count{stage="policy"}`:                       2,
		`sallyport_run_memory_ratio_count`:                                    1,
		`sallyport_run_cpu_ratio_count`:                                       1,
		`sallyport_engine_up`:                                                 1,
	} {
		if got := g.Metric(series); got != want {
			t.Errorf("%s is %g, want %g", series, got, want)
		}
	}
}
