package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

// asking returns a program with ask(method, path, body), which uses the secret and prints the status line.
func (s *keyedSite) asking(code string) client.Request {
	request := s.with(patient(python(fmt.Sprintf(`import http.client, os, urllib.parse
proxy, key = urllib.parse.urlsplit(os.environ["HTTPS_PROXY"]), os.environ["FORGE_TOKEN"]
conn = http.client.HTTPSConnection(proxy.hostname, proxy.port)
conn.set_tunnel(%q)
def ask(method, path, body=None):
    conn.request(method, path, body, {"Authorization": "Bearer " + key})
    response = conn.getresponse()
    response.read()
    print(response.status, response.reason)
`, s.keyed.secure) + code)))
	request.Profile = "standard"
	return request
}

func TestEachRequestOnAnOpenedConnectionIsOnTheRecord(t *testing.T) {
	t.Parallel()
	site := serveKeyed(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.WriteHeader(http.StatusCreated)
		_, _ = io.Copy(w, r.Body)
	}))
	// At this rate, the program's requests must wait their turn.
	g := gt.Start(t, site.options("", fmt.Sprintf(
		"principals: {agent: {rate: 5, burst: 1, egress: [%q, {host: %q, methods: [POST], paths: [/team/**]}]}}\n", site.other.secure, site.keyed.secure)))
	response, err := g.Agent.Run(t.Context(), site.asking(`
ask("POST", "/team/./app?hidden=value", "x" * 1000)
ask("DELETE", "/team/app")
ask("POST", "/team/%2e%2e/app")
ask("POST", "/team/app", key)
`))
	gt.Must(t, err)
	wantExit(t, *response.Result, 0, "201 Created\n403 Forbidden (sallyport: egress.allowed_request)\n400 Bad Request (sallyport: egress_path)\n403 Forbidden (sallyport: secret_misplaced)\n")
	var got []string
	for _, decision := range g.Records(audit.Filter{Kind: audit.KindDecision, Action: policies.ActionConnect, Parent: response.Decision.ID, Oldest: true}) {
		sent := fromJSON[policies.Input](t, string(decision.Payloads[audit.PayloadInput])).HTTP
		line := fmt.Sprint(decision.Leaf.Verdict, " ", sent.Method, " ", sent.Path, sent.Query, decision.Leaf.Rules)
		if decision.Leaf.Verdict == audit.VerdictAllow {
			status := g.Outcome(decision.Leaf.ID)
			detail := fromJSON[struct {
				egressRecord
				Method, Path, Code string
				Status             int
				Secrets            []string
			}](t, string(g.Records(audit.Filter{Parent: decision.Leaf.ID})[0].Payloads[audit.PayloadDetail]))
			line += fmt.Sprintf(": %s %s %s %d %v %dk %dk %s", status, detail.Method, detail.Path, detail.Status, detail.Secrets, detail.Sent/1000, detail.Received/1000, detail.Code)
		}
		got = append(got, strings.TrimSpace(line))
	}
	for _, refusal := range g.Records(audit.Filter{Kind: audit.KindRefusal, Parent: response.Decision.ID}) {
		got = append(got, refusal.Leaf.Status)
	}
	if diff := cmp.Diff([]string{
		"allow POST /team/app[hidden] []: done POST /team/app 201 [forge] 1k 1k",
		"deny DELETE /team/app[] [egress.allowed_request]",
		"allow POST /team/app[] []: failed POST /team/app 0 [forge] 0k 0k secret_misplaced",
		"egress_path",
	}, got); diff != "" {
		t.Errorf("records (-want +got):\n%s", diff)
	}
}

func TestSuspendEndsAStreamOnAnOpenedConnection(t *testing.T) {
	t.Parallel()
	began, ended := make(chan struct{}), make(chan struct{})
	site := serveKeyed(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_ = http.NewResponseController(w).Flush()
		close(began)
		<-r.Context().Done()
		close(ended)
	}))
	g := gt.Start(t, site.options("", ""))
	ran := make(chan struct{})
	go func() {
		defer close(ran)
		_, _ = g.Agent.Run(t.Context(), site.asking(`ask("GET", "/v1/events")`)) // the suspension ends it
	}()
	select {
	case <-began:
	case <-ran:
		t.Fatal("the program did not reach the host")
	}
	_, err := g.Client("root", "admin").SuspendPrincipal(t.Context(), client.SuspensionRequest{Principal: "agent", Reason: "a test"})
	gt.Must(t, err)
	<-ended
	<-ran
	requests := g.Records(audit.Filter{Kind: audit.KindDecision, Action: policies.ActionConnect})
	if len(requests) != 1 || g.Outcome(requests[0].Leaf.ID) != "done" {
		t.Errorf("got %+v", requests)
	}
}
