package e2e

import (
	"context"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestContainerGoesWhenItsClientDoes(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	ctx, leave := context.WithCancel(t.Context())
	run := startSleeper(ctx, t, g.Agent)
	if containers := g.Containers(); len(containers) != 1 {
		t.Fatalf("the engine has %v", containers)
	}
	leave()
	if status := g.Outcome(run.decision); status != "cancelled" {
		t.Errorf("the outcome is %s", status)
	}
	waitForNoContainers(t, g)
}

func TestStopRemovesEverythingAndTellsTheCallers(t *testing.T) {
	t.Parallel()
	g := gt.Spawn(t, gt.NewState(t, gt.Options{}), "--pool", "1")
	run := startSleeper(t.Context(), t, g.Agent)
	sandbox := createSandbox(t, g.Agent, client.Request{})
	g.Stop()
	if containers := g.Containers(); len(containers) > 0 {
		t.Errorf("left behind: %v", containers)
	}
	if result := (<-run.ended).Result; result == nil || result.Status != "cancelled" {
		t.Errorf("the caller was told %+v", result)
	}
	if status := g.Outcome(sandbox); status != "stopped" {
		t.Errorf("the sandbox's outcome is %s", status)
	}
	if decisions, outcomes := g.Records(audit.Filter{Kind: audit.KindDecision}), g.Records(audit.Filter{Kind: audit.KindOutcome}); len(decisions) != len(outcomes) {
		t.Errorf("%d decisions and %d outcomes", len(decisions), len(outcomes))
	}
}

func TestKilledGatewayLeavesNoContainerAndAnUnknownOutcome(t *testing.T) {
	t.Parallel()
	g := gt.Spawn(t, gt.NewState(t, gt.Options{}), "--pool", "1")
	run := startSleeper(t.Context(), t, g.Agent)
	sandbox := createSandbox(t, g.Agent, client.Request{})
	waitForPool(t, g, 1)
	g.Kill()
	waitForNoContainers(t, g)
	next := serveCold(t, g.Dir)
	for _, id := range []string{run.decision, sandbox} {
		if status := next.Outcome(id); status != audit.StatusUnknown {
			t.Errorf("the outcome of %s is %s", id, status)
		}
	}
}

func TestRevokingATokenEndsItsContainers(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	other := g.Client("other", "agent")
	run, sandbox, kept := startSleeper(t.Context(), t, g.Agent), createSandbox(t, g.Agent, client.Request{}), createSandbox(t, other, client.Request{})
	if out := sallyport(t, g, "", "token", "revoke", "agent"); out.code != 0 {
		t.Fatalf("%+v", out)
	}
	_, err := g.Agent.Check(t.Context(), shell("true"))
	gt.Problem(t, err, 401, "token_revoked")
	if got := []string{g.Outcome(run.decision), g.Outcome(sandbox)}; !cmp.Equal(got, []string{"cancelled", "revoked"}) {
		t.Errorf("the outcomes are %v", got)
	}
	wantExit(t, mustExec(t, other, kept, shell("echo alive")), 0, "alive\n")
}

func TestQuotaHoldsUnderARace(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "defaults: {containers: 2}\n"}})
	errs := make([]error, 12)
	var requests sync.WaitGroup
	for i := range errs {
		requests.Go(func() { _, errs[i] = g.Agent.CreateSandbox(t.Context(), client.Request{}) })
	}
	requests.Wait()
	for _, err := range errs {
		if err != nil && !cmp.Equal(gt.Rules(*gt.Problem(t, err, 403, "denied").Decision), []string{"quota.containers"}) {
			t.Errorf("got %v", err)
		}
	}
	held, err := g.Agent.Sandboxes(t.Context())
	gt.Must(t, err)
	if len(held) != 2 {
		t.Fatalf("%d sandboxes started", len(held))
	}
	wantExit(t, mustRun(t, g.Client("other", "agent"), patient(shell("true"))), 0, "")
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), held[0].ID))
	for range 2 {
		wantExit(t, mustRun(t, g.Agent, patient(shell("true"))), 0, "")
	}
}

func TestQueueIsBoundedAndDecidesAfterTheWait(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: "capacity: {memory: 100MiB, queue: 1, queue_wait: 5m}\n"})
	wantProblem(t, post(g, "/v1/runs", `{"command": ["true"], "profile": "build"}`), 503, "over_budget")
	holder := createSandbox(t, g.Agent, client.Request{})
	queued := make(chan error, 1)
	go func() {
		_, err := g.Agent.Run(t.Context(), shell("true"))
		queued <- err
	}()
	gt.Eventually(t, "a request in the queue", func() bool { return g.Metric("sallyport_queue_waiting") == 1 })
	answer := post(g, "/v1/runs", `{"command": ["true"]}`)
	wantProblem(t, answer, 503, "overloaded")
	if answer.Header.Get("Retry-After") == "" {
		t.Error("no Retry-After")
	}

	gt.WriteFile(t, g.Dir+"/policies/closed.rego", "package sallyport.site.closed\n\ndeny contains {\"rule\": \"site.closed\", \"message\": \"closed\"} if input.action == \"run\"\n")
	gt.Eventually(t, "the new policy", func() bool { return g.Metric(`sallyport_reloads_total{result="ok",source="policy"}`) == 1 })
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), holder))
	gt.Problem(t, <-queued, 403, "denied")
	if reserved := g.Metric("sallyport_memory_reserved_bytes"); reserved != 0 {
		t.Errorf("%g bytes are still reserved", reserved)
	}
}

func TestNothingStartsWithoutARecord(t *testing.T) {
	t.Parallel()
	g := gt.Spawn(t, gt.NewState(t, gt.Options{}), "--pool", "0")
	gt.Must(t, os.Remove(filepath.Join(g.Dir, "audit.db")))
	for _, path := range []string{"/v1/runs", "/v1/decisions"} {
		wantProblem(t, post(g, path, toJSON(t, sleeper())), 503, "log_unavailable")
	}
	wantProblem(t, g.Do("", http.MethodGet, "/readyz", ""), 503, "log_unavailable")
	if containers := g.Containers(); len(containers) > 0 {
		t.Errorf("started: %v", containers)
	}
	g.Kill()
	for _, command := range []string{"serve", "init"} {
		if out := sallyport(t, g, "", command); out.code == 0 || !strings.Contains(out.stderr, "audit") {
			t.Errorf("%s with a deleted log: %+v", command, out)
		}
	}
}

func TestEngineDownIsItsOwnAnswer(t *testing.T) {
	t.Parallel()
	socket := filepath.Join(t.TempDir(), "absent.sock")
	g := gt.Start(t, gt.Options{Config: "engine: {host: 'unix://" + socket + "'}\n"})
	answer := post(g, "/v1/runs", `{"command": ["true"]}`)
	id := wantProblem(t, answer, 503, "engine_unavailable").Decision.ID
	if strings.Contains(answer.Body, "absent.sock") {
		t.Errorf("the agent was told a host path: %s", answer.Body)
	}
	if status := g.Outcome(id); status != "not_started" || !strings.Contains(g.OperatorLog(), "decision="+id) {
		t.Errorf("the outcome is %s, and the operator's log should name the decision", status)
	}
	wantProblem(t, g.Do("", http.MethodGet, "/readyz", ""), 503, "engine_unavailable")
}
