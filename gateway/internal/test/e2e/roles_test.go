package e2e

import (
	"encoding/json"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

type documentedRoute struct {
	method, path string
	// public routes take no token.
	public bool
}

func documentedRoutes(t *testing.T, g *gt.Gateway) (routes []documentedRoute) {
	document := fromJSON[struct {
		Paths map[string]map[string]struct{ Security json.RawMessage }
	}](t, g.Do(g.Agent.Token, http.MethodGet, "/openapi.json", "").Body)
	for path, operations := range document.Paths {
		for method, operation := range operations {
			routes = append(routes, documentedRoute{strings.ToUpper(method), path, operation.Security != nil})
		}
	}
	if len(routes) < 40 {
		t.Fatalf("only %d routes are documented", len(routes))
	}
	return routes
}

func TestRoleMonitorReadsOnlyMetrics(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	monitor, decision := g.Client("prometheus", "monitor").Token, auditDenial(t, g.Agent)
	fill := strings.NewReplacer("{id}", decision.ID, "{digest}", decision.Policy, "{name}", "code", "{path}", "_ping")
	for _, route := range documentedRoutes(t, g) {
		path := fill.Replace(route.path)
		answer := g.Do(monitor, route.method, path, "")
		switch {
		case path == "/metrics":
			if answer.Status != http.StatusOK || !strings.Contains(answer.Body, "sallyport_decisions_total") {
				t.Errorf("/metrics: %d %.200s", answer.Status, answer.Body)
			}
		case route.public || strings.HasPrefix(path, "/console"):
			if stranger := g.Do("", route.method, path, ""); answer.Status != stranger.Status || answer.Body != stranger.Body {
				t.Errorf("%s %s answers a monitor with %d, and a stranger with %d", route.method, path, answer.Status, stranger.Status)
			}
		case answer.Status != http.StatusForbidden || !strings.Contains(answer.Body, "monitor"):
			t.Errorf("%s %s: %d %.200s", route.method, path, answer.Status, answer.Body)
		}
	}
	answer := (&visitor{t: t, g: g}).submit("/console/sign-in", url.Values{"token": {monitor}})
	if answer.Status != http.StatusForbidden || answer.Header.Get("Set-Cookie") != "" {
		t.Errorf("signing in to the console: %d", answer.Status)
	}
}

func TestRoleAuthorReadsNoArgumentsCodeOrContent(t *testing.T) {
	t.Parallel()
	const quoting = "package sallyport.site.quote\n\ndeny contains concat(\" \", input.spec.program.args) if \"%\" in input.command.programs\n"
	g, ctx := gt.Start(t, gt.Options{Config: "policy: {shadow: shadow}", Files: map[string]string{
		"policies/quote.rego": strings.Replace(quoting, "%", "curl", 1), "shadow/quote.rego": strings.Replace(quoting, "%", "wget", 1),
	}}), t.Context()
	for _, body := range []string{
		`{"language": "shell", "code": "curl zq-shell"}`, `{"command": ["python3", "-c", "zq-python"]}`, `{"command": ["wget", "zq-shadow"]}`,
		`{"command": ["true"], "image": "zq-image.test/a:1"}`, `{"command": ["true"], "egress": ["zq-host.test:443"]}`, `{"zq-refusal": 1}`,
		`{"language": "python", "code": "zq-code", "stdin": "zq-stdin", "files": [{"path": "zq-path", "content": "zq-file"}]}`,
	} {
		post(g, "/v1/decisions", body)
	}
	sandbox := createSandbox(t, g.Agent, client.Request{Env: map[string]string{"zq_name": "value"}})
	gt.Must(t, g.Agent.PutFile(ctx, sandbox, "zq-transfer", strings.NewReader("zq-upload")))
	mustExec(t, g.Agent, sandbox, patient(shell("echo zq-$(echo output)")))
	gt.Eventually(t, "the shadow's records", func() bool { return len(g.Records(audit.Filter{Kind: audit.KindShadow})) == 2 })
	records, routes := g.Records(audit.Filter{}), documentedRoutes(t, g)

	// seen asks every route about every record, and returns the marks in the answers.
	seen := func(role string) (marks []string) {
		token := g.Client(role, role).Token
		cookie, asked, mark := signIn(t, g, token).cookie, map[string]bool{}, regexp.MustCompile(`zq[-_][a-z]+`)
		for _, route := range routes {
			for _, record := range records {
				names := []string{"stdout"}
				for name := range record.Leaf.Payloads {
					names = append(names, name)
				}
				for _, name := range names {
					path := strings.NewReplacer("{id}", record.Leaf.ID, "{digest}", record.Leaf.Policy, "{name}", name, "{path}", "x").Replace(route.path)
					if path == "/v1/audit/export" {
						path += "?format=opa"
					}
					if route.method == http.MethodGet && !asked[path] {
						asked[path] = true
						marks = append(marks, mark.FindAllString(g.Do(token, route.method, path, "", "Cookie", cookie).Body, -1)...)
					}
				}
			}
		}
		slices.Sort(marks)
		return slices.Compact(marks)
	}
	if marks := seen("author"); len(marks) > 0 {
		t.Errorf("an author read %v", marks)
	}
	const all = "zq-code zq-file zq-host zq-image zq-output zq-path zq-python zq-refusal zq-shadow zq-shell zq-stdin zq-transfer zq-upload zq_name"
	if marks := strings.Join(seen("auditor"), " "); marks != all {
		t.Errorf("the same requests gave an auditor only %s", marks)
	}
}
