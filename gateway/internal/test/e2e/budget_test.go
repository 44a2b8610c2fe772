package e2e

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// teamBudget has the longest period, so that none ends during a test.
func teamBudget(limits string) string {
	return "labels: {team=research: {budget: {per: 366d, " + limits + "}}}\n"
}

func researcher(t *testing.T, g *gt.Gateway, name string) *client.Client {
	t.Helper()
	token, err := g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: name, Role: "agent", Labels: map[string]string{"team": "research"}})
	gt.Must(t, err)
	return &client.Client{URL: g.URL, Token: token.Secret, HTTP: g.Agent.HTTP}
}

func teamSpent(t *testing.T, c *client.Client) client.Spent {
	t.Helper()
	budgets := auditMust(c.Budgets(t.Context()))
	return budgets[len(budgets)-1].Spent
}

func wantOverBudget(t *testing.T, c *client.Client, err error, rule string) {
	t.Helper()
	p, resets := gt.Problem(t, err, http.StatusForbidden, client.CodeDenied), teamSpent(t, c).Resets
	if !slices.Equal(gt.Rules(*p.Decision), []string{rule}) || !strings.HasSuffix(p.Detail, "there is room again at "+resets.Format(time.RFC3339)) ||
		time.Until(resets) > time.Duration(p.RetryAfter)*time.Second {
		t.Errorf("got %+v, want a denial by %s until %v", p, rule, resets)
	}
}

// raceForTenRuns has 50 callers, of two principals at each gateway, ask for the 10 runs that their team has.
func raceForTenRuns(t *testing.T, gateways ...*gt.Gateway) {
	var senders []func() error
	for i, g := range slices.Repeat(gateways, 2) {
		c := researcher(t, g, fmt.Sprint("member", i))
		id := createSandbox(t, c, client.Request{Profile: "standard"})
		senders = append(senders, func() error { _, err := c.Exec(t.Context(), id, patient(shell("true"))); return err })
	}
	var callers sync.WaitGroup
	var ran atomic.Int64
	for i := range 50 {
		callers.Go(func() {
			err := senders[i%len(senders)]()
			if p, _ := errors.AsType[*client.Problem](err); err == nil {
				ran.Add(1)
			} else if p == nil || p.Decision == nil || !slices.Equal(gt.Rules(*p.Decision), []string{"budget.runs"}) {
				t.Error(err)
			}
		})
	}
	if callers.Wait(); ran.Load() != 10 {
		t.Errorf("%d ran", ran.Load())
	}
}

func TestBudgetOfRunsIsExactAndSurvivesAKill(t *testing.T) {
	t.Parallel()
	dir := gt.NewState(t, gt.Options{Files: map[string]string{"policies/data.yaml": teamBudget("runs: 10")}})
	g := gt.Spawn(t, dir, "--pool", "0")
	raceForTenRuns(t, g)
	before := teamSpent(t, researcher(t, g, "newcomer"))
	g.Kill()

	g = serveCold(t, dir)
	c := researcher(t, g, "newcomer")
	if after := teamSpent(t, c); after.Runs != 10 || before.CPUTimeMS == 0 || after.CPUTimeMS == 0 || !after.Since.Equal(before.Since) {
		t.Errorf("spent %+v before the kill, and %+v after it", before, after)
	}
	_, err := c.Run(t.Context(), shell("true"))
	wantOverBudget(t, c, err, "budget.runs")
	mcpCall(t, mcpOverHTTP(t, c), "describe", `{}`, false, `"label":"team=research"`, `"runs":10,"cpu_time_ms"`)
	if out := sallyport(t, g, "", "policy", "replay"); out.code != 0 {
		t.Errorf("the decisions do not replay: %+v", out)
	}
}

// burnBesideADaemon has a team spend its CPU time in a daemon at one gateway, and in a program at another.
func burnBesideADaemon(t *testing.T, a, b *gt.Gateway) {
	one, other := researcher(t, a, "one"), researcher(t, b, "other")
	withDaemon, withFile := createSandbox(t, one, client.Request{Profile: "standard"}), createSandbox(t, other, client.Request{Profile: "standard"})
	wantExit(t, mustExec(t, other, withFile, patient(shell("echo kept >note"))), 0, "")
	// This one only waits, so what stops it is what the daemon uses.
	started, waited := make(signalWriter), make(chan client.Response, 1)
	go func() {
		response, _ := other.ExecStream(t.Context(), withFile, sleeper(), client.Stream{Stdout: started})
		waited <- response
	}()
	select {
	case <-started:
	case response := <-waited:
		t.Fatalf("the program did not start: %s", toJSON(t, response))
	}
	mustExec(t, one, withDaemon, patient(shell(`setsid sh -c 'while :; do :; done' >/dev/null 2>&1 &`)))
	if result := (<-waited).Result; result == nil || result.Status != "cpu_limit" || !strings.Contains(result.Detail, "the budget of team=research is used up") {
		t.Errorf("the program ended with %s", toJSON(t, result))
	}
	if status := a.Outcome(withDaemon); status != "budget_spent" {
		t.Errorf("the daemon's sandbox ended as %s", status)
	}
	_, err := other.Exec(t.Context(), withFile, shell("true"))
	wantOverBudget(t, other, err, "budget.cpu_time")
	if got := string(readFile(t, other, withFile, "note")); got != "kept\n" {
		t.Errorf("the file holds %q", got)
	}
	gt.Must(t, other.DeleteSandbox(t.Context(), withFile))
	if spent := teamSpent(t, one).CPUTimeMS; spent < 1500 {
		t.Errorf("%d ms were counted, which is less than the budget and the daemon's last second", spent)
	}
}

func TestBudgetOfCPUTimeCoversADaemon(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": teamBudget("cpu_time: 500ms")}})
	burnBesideADaemon(t, g, g)
}

const egressBudget = 1 << 20

// endlessSite never ends a response.
func endlessSite(t *testing.T) (egressSite, gt.Options) {
	site := egressServe(t, func(w http.ResponseWriter, _ *http.Request) {
		for err := error(nil); err == nil; {
			_, err = io.WriteString(w, strings.Repeat("x", 4096))
		}
	})
	files := site.policy("127.0.0.1")
	files["policies/budget.yaml"] = teamBudget(fmt.Sprint("egress_bytes: ", egressBudget))
	return site, gt.Options{Config: egressConfig, Files: files}
}

// drainATunnel spends a team's egress through one tunnel at one gateway, and tries again at another.
func drainATunnel(t *testing.T, site egressSite, a, b *gt.Gateway) {
	request := site.program(`got, response = 0, urllib.request.urlopen("https://SECURE/", context=context)
try:
    while piece := response.read1(): got += len(piece)
except Exception: pass
print(0 < got < 1 << 20)
fetch("https://SECURE/")`)
	result := mustRun(t, researcher(t, a, "one"), request)
	if !strings.HasPrefix(result.Stdout, "True\n") || !strings.Contains(result.Stdout, "budget.egress_bytes") {
		t.Errorf("got %s", toJSON(t, result))
	}
	other := researcher(t, b, "other")
	gt.Eventually(t, "the bytes to be stored", func() bool { return teamSpent(t, other).EgressBytes >= egressBudget })
	if got := teamSpent(t, other).EgressBytes; got != egressBudget {
		t.Errorf("%d bytes were spent", got)
	}
	_, err := other.Run(t.Context(), request)
	wantOverBudget(t, other, err, "budget.egress_bytes")
}

func TestBudgetOfEgressEndsATunnel(t *testing.T) {
	t.Parallel()
	site, options := endlessSite(t)
	g := gt.Start(t, options)
	drainATunnel(t, site, g, g)
}

func TestDocumentedBudgets(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{
		"policies/data.yaml":  docExample(t, "budgets.md", "yaml", "defaults:"),
		"policies/large.rego": docExample(t, "budgets.md", "rego", "deny"),
	}})
	type me struct {
		Allowance struct{ Budgets []client.Budget }
	}
	got, want := fromJSON[me](t, g.Do(researcher(t, g, "ci").Token, http.MethodGet, "/v1/me", "").Body), fromJSON[me](t, docExample(t, "budgets.md", "json", "allowance"))
	if toJSON(t, got) != toJSON(t, want) {
		t.Errorf("got %s, documented %s", toJSON(t, got), toJSON(t, want))
	}
	gt.Must(t, os.WriteFile(filepath.Join(g.Dir, "policies/budget_test.yaml"), []byte(docExample(t, "budgets.md", "yaml", "expect:")), 0o600))
	if out := sallyport(t, g, "", "policy", "test"); out.code != 0 {
		t.Errorf("the documented cases fail: %+v", out)
	}
}
