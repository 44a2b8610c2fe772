//go:build postgres

package e2e

import (
	"bytes"
	"crypto/tls"
	"database/sql"
	"encoding/json"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store/storetest"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// replicaFolders returns two state folders that share one log.
func replicaFolders(t *testing.T, o gt.Options) (one, other string) {
	t.Helper()
	one = gt.NewState(t, o)
	o.ReplicaOf = one
	return one, gt.NewState(t, o)
}

func startReplicas(t *testing.T, o gt.Options) (a, b *gt.Gateway) {
	t.Helper()
	one, other := replicaFolders(t, o)
	return serveCold(t, one), serveCold(t, other)
}

func replicaDatabase(t *testing.T, g *gt.Gateway) *sql.DB {
	db := auditMust(sql.Open("pgx", gt.DatabaseURL(g.Dir)))
	t.Cleanup(func() { _ = db.Close() })
	return db
}

func TestReplicasPassASandboxsCallsToItsOwner(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{})
	id := createSandbox(t, a.Agent, patient(client.Request{}))
	const path = "a b/50%é?.bin"
	data := dockerBytes()
	gt.Must(t, b.Agent.PutFile(t.Context(), id, path, io.MultiReader(strings.NewReader(data))))
	if string(readFile(t, a.Agent, id, path)) != data || string(readFile(t, b.Agent, id, path)) != data {
		t.Error("the file changed on its way")
	}
	wantExit(t, mustExec(t, b.Agent, id, shell("ls; exit 3")), 3, "a b\n")
	if answer := b.Do(b.Agent.Token, http.MethodGet, "/v1/sandboxes/"+id, ""); len(answer.Header["Cache-Control"]) != 1 {
		t.Errorf("got the headers %v", answer.Header)
	}
	wantProblem(t, post(b, "/v1/sandboxes/"+id+"/exec", `{"Code": 1}`), 400, "unknown_field")
	if refusals := a.Records(audit.Filter{Kind: audit.KindRefusal}); len(refusals) != 1 {
		t.Errorf("one refusal has %d records", len(refusals))
	}
	session := mcpOverHTTP(t, b.Agent)
	mcpCall(t, session, "exec_in_sandbox", `{"sandbox_id": "`+id+`", "command": ["ls"]}`, false, "a b")
	mcpCall(t, session, "list_sandboxes", `{}`, false, id)

	stranger := b.Client("other", "agent")
	_, err := stranger.Exec(t.Context(), id, shell("true"))
	gt.Problem(t, err, 404, "sandbox_not_found")
	for _, odd := range []string{"none", "\x00", "\xff"} {
		gt.Problem(t, b.Agent.DeleteSandbox(t.Context(), odd), 404, "sandbox_not_found")
	}
	if theirs := auditMust(stranger.Sandboxes(t.Context())); len(theirs) != 0 || len(b.Containers()) != 0 {
		t.Errorf("a stranger sees %v, and the second replica runs %v", theirs, b.Containers())
	}

	// Output arrives while the program runs, and deleting the sandbox ends it.
	started, ended := make(signalWriter), make(chan struct{})
	go func() {
		defer close(ended)
		_, _ = b.Agent.ExecStream(t.Context(), id, shell("echo started; sleep 300"), client.Stream{Stdout: started})
	}()
	<-started
	gt.Must(t, b.Agent.DeleteSandbox(t.Context(), id))
	<-ended
	for _, g := range []*gt.Gateway{a, b} {
		gt.Must(t, g.Agent.DeleteSandbox(t.Context(), id))
		_, err = g.Agent.Exec(t.Context(), id, shell("true"))
		gt.Problem(t, err, 410, "sandbox_ended")
	}
	if here, there := auditMust(a.Agent.Sandbox(t.Context(), id)), auditMust(b.Agent.Sandbox(t.Context(), id)); toJSON(t, here) != toJSON(t, there) || there.EndReason != "deleted" {
		t.Errorf("the owner says %+v, and the other %+v", here, there)
	}
}

func TestReplicasShareOneQuota(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{Files: map[string]string{"policies/data.yaml": "defaults: {containers: 2}\n"}})
	var requests sync.WaitGroup
	var started atomic.Int64
	for _, g := range slices.Repeat([]*gt.Gateway{a, b}, 8) {
		requests.Go(func() {
			if _, err := g.Agent.CreateSandbox(t.Context(), client.Request{}); err == nil {
				started.Add(1)
			} else if !strings.Contains(err.Error(), "quota.containers") {
				t.Error(err)
			}
		})
	}
	requests.Wait()
	held := auditMust(b.Agent.Sandboxes(t.Context()))
	if len(held) != 2 || started.Load() != 2 {
		t.Fatalf("%d sandboxes started, and %d are listed", started.Load(), len(held))
	}
	for _, g := range []*gt.Gateway{a, b} {
		if decision := auditMust(g.Agent.Check(t.Context(), shell("true"))); !slices.Equal(gt.Rules(decision), []string{"quota.containers"}) {
			t.Errorf("a dry run got %+v", decision)
		}
	}
	gt.Must(t, a.Agent.DeleteSandbox(t.Context(), held[0].ID))
	for _, g := range []*gt.Gateway{a, b} {
		wantExit(t, mustRun(t, g.Agent, patient(shell("true"))), 0, "")
	}
	// A token that is revoked through one replica ends its sandbox on any.
	auditMust(b.Admin.RevokeToken(t.Context(), "agent"))
	if status := a.Outcome(held[1].ID); status != "revoked" {
		t.Errorf("the sandbox ended as %s", status)
	}
}

func TestReplicasRunARetryOnce(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{})
	key, request := client.WithIdempotencyKey("one"), patient(shell("cat /proc/sys/kernel/random/uuid"))
	outputs := make([]string, 8)
	var retries sync.WaitGroup
	for i, g := range slices.Repeat([]*gt.Gateway{a, b}, 4) {
		retries.Go(func() {
			var stdout bytes.Buffer
			if _, err := g.Agent.RunStream(t.Context(), request, client.Stream{Stdout: &stdout}, key); err != nil {
				t.Error(err)
			}
			outputs[i] = stdout.String()
		})
	}
	retries.Wait()
	if decisions := a.Records(audit.Filter{Kind: audit.KindDecision}); len(decisions) != 1 || outputs[0] == "" || len(slices.Compact(outputs)) != 1 {
		t.Errorf("%d decisions, with the outputs %q", len(decisions), outputs)
	}
	for _, g := range []*gt.Gateway{a, b} {
		_, err := g.Agent.Run(t.Context(), shell("true"), key)
		gt.Problem(t, err, 422, "idempotency_key_reused")
	}
	auditMust(a.Agent.Run(t.Context(), request, client.WithIdempotencyKey("two")))
	a.Stop()
	_, err := b.Agent.Run(t.Context(), request, client.WithIdempotencyKey("two"))
	gt.Problem(t, err, 409, "already_done")
}

func TestReplicasServeDockerAndTheConsoleFromOneOfThem(t *testing.T) {
	t.Parallel()
	one, other := replicaFolders(t, gt.Options{})
	dockerSign(t, one, dockerImage, dockerBusybox(t, v1.Config{Cmd: []string{"sh"}}, map[string]string{"app/data.txt": "from the image\n"}))
	a, b := serveCold(t, one), serveCold(t, other)

	auditor := a.Client("auditor", "auditor").Token
	v := signIn(t, a, auditor)
	v.g = b
	v.page("/console/records")
	// The cookie follows the browser's connection, and not the one between replicas.
	if cookie := v.submit("/console/sign-in", url.Values{"token": {auditor}}).Header.Get("Set-Cookie"); cookie == "" || strings.Contains(cookie, "Secure") {
		t.Errorf("got the cookie %q", cookie)
	}

	// Only the first replica has the image, and it is the first to be asked.
	dockerProxy(t, a, a.Agent).must(t, "ps")
	door := dockerProxy(t, a, b.Agent)
	dockerCLISuiteAt(t, door, "docker")
}

func TestReplicasTalkOnlyToHoldersOfTheLogsKey(t *testing.T) {
	t.Parallel()
	a, b := startReplicas(t, gt.Options{})
	id, db := createSandbox(t, a.Agent, client.Request{}), replicaDatabase(t, a)
	const owner = "(SELECT replica FROM unfinished WHERE id = $1)"
	var first, second string
	gt.Must(t, db.QueryRow("SELECT address FROM replicas WHERE id = "+owner, id).Scan(&first))
	gt.Must(t, db.QueryRow("SELECT address FROM replicas WHERE id <> "+owner, id).Scan(&second))

	var reached atomic.Int64
	count := http.HandlerFunc(func(http.ResponseWriter, *http.Request) { reached.Add(1) })
	plain, secure := httptest.NewServer(count), httptest.NewTLSServer(count)
	defer plain.Close()
	defer secure.Close()
	// The last address would be a loop.
	for _, address := range []string{plain.Listener.Addr().String(), secure.Listener.Addr().String(), second} {
		auditMust(db.Exec("UPDATE replicas SET address = $2 WHERE id = "+owner, id, address))
		_, err := b.Agent.Sandbox(t.Context(), id)
		if problem := gt.Problem(t, err, 503, "replica_unreachable"); reached.Load() != 0 || strings.Contains(problem.Detail, address) {
			t.Errorf("%d requests reached a stranger, and the caller was told %q", reached.Load(), problem.Detail)
		}
	}
	auditMust(db.Exec("UPDATE replicas SET address = $2 WHERE id = "+owner, id, first))
	auditMust(b.Agent.Sandbox(t.Context(), id))

	for _, certificates := range [][]tls.Certificate{nil, secure.TLS.Certificates} {
		transport := &http.Transport{TLSClientConfig: &tls.Config{InsecureSkipVerify: true, Certificates: certificates}}
		outsider := client.Client{URL: "https://" + first, Token: a.Agent.Token, HTTP: &http.Client{Transport: transport}}
		if _, err := outsider.Sandbox(t.Context(), id); err == nil {
			t.Error("the replicas' port answered a client that lacks the log's key")
		}
	}

	password, _ := auditMust(url.Parse(gt.DatabaseURL(a.Dir))).User.Password()
	if told := a.OperatorLog() + b.OperatorLog() + string(a.Records(audit.Filter{Kind: audit.KindConfig, Action: "start"})[0].Payloads[audit.PayloadDetail]); strings.Contains(told, password) {
		t.Error("the database's password was logged")
	}
}

func TestReplicasForwardTheLogOnceAndTakeOver(t *testing.T) {
	t.Parallel()
	var mu sync.Mutex
	received := map[string]int{}
	sink := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		var batch audit.Page
		_ = json.NewDecoder(r.Body).Decode(&batch)
		mu.Lock()
		defer mu.Unlock()
		for _, record := range batch.Records {
			received[record.Leaf.ID]++
		}
	}))
	t.Cleanup(sink.Close)
	a, b := startReplicas(t, gt.Options{Config: "audit: {forward: {url: " + sink.URL + "}}\n"})
	times := func(id string) int {
		mu.Lock()
		defer mu.Unlock()
		return received[id]
	}
	for _, then := range []func(){a.Stop, b.Stop} {
		first := auditDenial(t, b.Agent).ID
		gt.Eventually(t, "a record to be forwarded", func() bool { return times(first) > 0 })
		second := auditDenial(t, b.Agent).ID
		gt.Eventually(t, "the next to be forwarded", func() bool { return times(second) > 0 })
		if then(); times(first) != 1 {
			t.Errorf("a record came %d times", times(first))
		}
	}
}

func TestReplicasGoOnFromAMovedLog(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{SQLite: true})
	key, request := client.WithIdempotencyKey("one"), patient(shell("echo before"))
	before := auditMust(g.Agent.Run(t.Context(), request, key)).Decision
	database, restored := storetest.PostgresURL(t, t.TempDir()), storetest.PostgresURL(t, t.TempDir())
	sh := newAuditShell(t, g, "NEW="+database, "RESTORED="+restored, "RECEIPT="+before.Receipt)
	sh.want(`cp "$SALLYPORT_DIR/keys/log.pub" .; printf %s "$RECEIPT" > old.receipt; sallyport audit move`, 1, "name the database")
	sh.want(`sallyport principal suspend other --reason "before the move"`, 0)
	sh.want(`SALLYPORT_DATABASE_URL=$NEW sallyport audit move`, 1, "stop the gateway")
	g.Stop()
	gt.WriteFile(t, g.Dir+"/config.yaml", "database: {url: '"+database+"'}\n")
	sh.want(`sallyport serve`, 1, "sallyport audit move")
	sh.want(`sallyport audit move`, 0, "every receipt and token stays valid")
	sh.want(`sallyport principal list`, 0, "before the move")

	for _, dir := range []string{g.Dir, gt.NewState(t, gt.Options{ReplicaOf: g.Dir})} {
		replica := serveCold(t, dir)
		old := client.Client{URL: replica.URL, Token: g.Agent.Token}
		wantExit(t, mustRun(t, &old, request), 0, "before\n")
		_, err := old.Run(t.Context(), request, key)
		gt.Problem(t, err, 409, "already_done")
		sh.want(`sallyport audit rotate-key`, 1, "replicas that hold the old key are running (1)")
		replica.Stop()
	}
	const verify = `; sallyport audit verify --key log.pub --receipt old.receipt`
	sh.want(`sallyport audit rotate-key; sallyport audit backup copy`+verify, 0)
	sh.want(`export SALLYPORT_DATABASE_URL=$RESTORED; sallyport audit restore copy; sallyport audit move; sallyport principal list`+verify, 0, "restored", "moved", "before the move")
	// A database that PostgreSQL's own tools have put back gets a new origin in the same way.
	sh.want(`export SALLYPORT_DATABASE_URL=$RESTORED; sallyport audit restore "$SALLYPORT_DIR"; sallyport audit move`, 1, "restored", "holds a log already")
}
