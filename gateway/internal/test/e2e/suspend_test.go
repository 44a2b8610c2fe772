package e2e

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/issuertest"
)

const acceptWorkspaces = "accept_unenforced: [disk, user_namespace]\n"

func suspension(name string) client.SuspensionRequest {
	return client.SuspensionRequest{Principal: name, Reason: "INC-7"}
}

// openCall sends the start of a request, and leaves its connection open.
func openCall(t *testing.T, c *client.Client, line, headers, body string) *bufio.Reader {
	t.Helper()
	conn := auditMust(net.Dial("tcp", strings.TrimPrefix(c.URL, "http://")))
	t.Cleanup(func() { _ = conn.Close() })
	// This is shorter than the gateway's own limit on a stall, which would end the call too.
	gt.Must(t, conn.SetDeadline(time.Now().Add(25*time.Second)))
	auditMust(fmt.Fprintf(conn, "%s HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\n%s\r\n%s", line, c.Token, headers, body))
	return bufio.NewReader(conn)
}

func readUpTo(t *testing.T, from *bufio.Reader, text string) {
	t.Helper()
	dockerConn{reader: from}.await(t, text)
}

// holdingSite is a server whose one request lasts until its client is gone.
func holdingSite(t *testing.T) (site egressSite, reached, left chan struct{}) {
	reached, left = make(chan struct{}), make(chan struct{})
	return egressServe(t, func(_ http.ResponseWriter, r *http.Request) {
		close(reached)
		<-r.Context().Done()
		close(left)
	}), reached, left
}

// wantAllWorkCutOff starts a sandbox through owner, and every kind of call that lasts through c, which has the same principal. It then calls suspend.
func wantAllWorkCutOff(t *testing.T, g *gt.Gateway, owner, c *client.Client, site egressSite, reached, left chan struct{}, suspend func()) {
	t.Helper()
	ctx := t.Context()
	id := createSandbox(t, owner, patient(client.Request{Egress: []string{site.secure}, Profile: "standard", Ports: []int{8000}}))
	server := site.program(`import threading
listener = socket.create_server(("127.0.0.1", 8000))
threading.Thread(target=lambda: (peer := listener.accept()[0]).send(b"hello\n") and peer.recv(1)).start()
fetch("https://SECURE/")`)
	server.Egress, server.Profile, server.Background = nil, "", true
	process := auditMust(c.Exec(ctx, id, server)).Process.ID
	<-reached
	key := client.WithIdempotencyKey("once")
	auditMust(c.Exec(ctx, id, patient(shell("true")), key))
	run := startSleeper(ctx, t, c)
	container := fromJSON[struct{ ID string }](t, g.Do(c.Token, http.MethodPost, "/docker/containers/create", `{"Image": "`+dockerImage+`", "Cmd": ["sh", "-c", "echo up; sleep 300"]}`).Body).ID
	g.Do(c.Token, http.MethodPost, "/docker/containers/"+container+"/start", "")

	const last, upgrade = "Connection: close\r\n", "Connection: Upgrade\r\nUpgrade: "
	tool := `{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "exec_in_sandbox", "_meta": {"progressToken": 1},
		"arguments": {"sandbox_id": "` + id + `", "command": ["sh", "-c", "touch began; sleep 300"]}}}`
	calls := map[string]*bufio.Reader{
		"upload": openCall(t, c, "PUT /v1/sandboxes/"+id+"/files/stalled", "Content-Length: 9000000\r\n", "the start"),
		"body":   openCall(t, c, "POST /v1/runs", "Content-Length: 100\r\n", "{"),
		"wait":   openCall(t, c, "POST /v1/sandboxes/"+id+"/processes/"+process+"/wait", last, ""),
		"port":   openCall(t, c, "POST /v1/sandboxes/"+id+"/ports/8000", upgrade+client.PortProtocol+"\r\n", ""),
		"attach": openCall(t, c, "POST /docker/containers/"+container+"/attach?stream=1&stdout=1&logs=1", upgrade+"tcp\r\n", ""),
		"logs":   openCall(t, c, "GET /docker/containers/"+container+"/logs?follow=1&stdout=1", last, ""),
		"gone":   openCall(t, c, "POST /docker/containers/"+container+"/wait?condition=removed", last, ""),
		"mcp":    openCall(t, c, "POST /mcp", fmt.Sprintf("%sContent-Type: application/json\r\nAccept: application/json, text/event-stream\r\nContent-Length: %d\r\n", last, len(tool)), tool),
	}
	readUpTo(t, calls["port"], "hello")
	readUpTo(t, calls["attach"], "up\n")
	readUpTo(t, calls["logs"], "up\n")
	readUpTo(t, calls["gone"], "200 OK")
	gt.Eventually(t, "the tool's program", func() bool { _, err := c.StatFile(ctx, id, "began"); return err == nil })

	suspend()
	began := time.Now()
	var ending sync.WaitGroup
	for name, call := range calls {
		ending.Go(func() {
			_, err := io.ReadAll(call)
			if timeout, ok := errors.AsType[net.Error](err); ok && timeout.Timeout() {
				t.Errorf("%s did not end", name)
			}
			t.Logf("%s ended after %v", name, time.Since(began).Round(time.Millisecond))
		})
	}
	<-left
	t.Logf("the tunnel ended after %v", time.Since(began).Round(time.Millisecond))
	<-run.ended
	ending.Wait()

	_, err := c.Exec(ctx, id, patient(shell("true")), key)
	gt.Problem(t, err, http.StatusForbidden, client.CodeSuspended)
	if status := g.Outcome(id); status != "principal_suspended" {
		t.Errorf("the sandbox ended as %s", status)
	}
	actions := map[string]bool{}
	for _, record := range g.Records(audit.Filter{Kind: audit.KindDecision}) {
		leaf := record.Leaf
		if leaf.ID != run.decision && leaf.ID != process && !slices.Contains([]string{"connect", "forward", "start"}, leaf.Action) {
			continue
		}
		g.Outcome(leaf.ID)
		outcome := g.Records(audit.Filter{Kind: audit.KindOutcome, Parent: leaf.ID})[0]
		actions[leaf.Action] = strings.Contains(string(outcome.Payloads[audit.PayloadDetail]), client.CodeSuspended)
	}
	if diff := cmp.Diff(map[string]bool{"run": true, "exec": true, "connect": true, "forward": true, "start": true}, actions); diff != "" {
		t.Errorf("the outcomes that say why (-want +got):\n%s", diff)
	}
}

func suspendPolicy(site egressSite) string {
	return fmt.Sprintf("defaults: {egress: [%q], private_addresses: [127.0.0.1/32], ports: true}", site.secure)
}

func TestSuspendCutsOffAnIssuedPrincipalAtEveryDoor(t *testing.T) {
	t.Parallel()
	const name = "oidc:ci:repo:team/app:ref:main"
	issuer := issuertest.Start(t)
	site, reached, left := holdingSite(t)
	g := serveCold(t, dockerStateWith(t, egressConfig+"oidc: ["+issuerEntry("ci", issuer)+"]", suspendPolicy(site)))
	c := &client.Client{URL: g.URL, Token: issuer.Token(map[string]any{"sub": "repo:team/app:ref:main"})}
	bystander := createSandbox(t, g.Agent, client.Request{})
	wantAllWorkCutOff(t, g, c, c, site, reached, left, func() {
		if auditMust(g.Admin.SuspendPrincipal(t.Context(), suspension(name))).Unseen {
			t.Error("a principal that has records is said to be unseen")
		}
	})
	gt.Eventually(t, "its containers to be removed", func() bool { return len(g.Containers()) == 1 })
	wantExit(t, mustExec(t, g.Agent, bystander, patient(shell("true"))), 0, "")

	fill := strings.NewReplacer("{id}", bystander, "{path}", "_ping")
	for _, route := range documentedRoutes(t, g) {
		if route.public || strings.HasPrefix(route.path, "/console") {
			continue
		}
		answer := g.Do(c.Token, route.method, fill.Replace(route.path), "")
		if answer.Status != http.StatusForbidden || !strings.Contains(answer.Body, "is suspended") || strings.Contains(answer.Body, "INC-7") {
			t.Errorf("%s %s: %d %.200s", route.method, route.path, answer.Status, answer.Body)
		}
	}
	for _, door := range []string{"rest", "mcp", "docker"} {
		if len(g.Records(audit.Filter{Kind: audit.KindRefusal, Principal: name, Door: door, Status: client.CodeSuspended})) == 0 {
			t.Errorf("no refusal at the %s door was recorded", door)
		}
	}
	auditMust(g.Client("root", "admin").ResumePrincipal(t.Context(), suspension(name)))
	wantExit(t, mustRun(t, c, patient(shell("true"))), 0, "")
}

func listAll(t *testing.T, admin *client.Client, filter client.SandboxFilter) (lines []string) {
	t.Helper()
	for _, s := range auditMust(admin.AllSandboxes(t.Context(), filter)).Sandboxes {
		lines = append(lines, strings.TrimSpace(fmt.Sprint(s.Principal, " ", s.Kind, " ", s.State, " ", s.EndReason)))
	}
	return lines
}

// tinyWorkspace has an image whose disk is quick to compare and to copy.
func tinyWorkspace() client.Request {
	request := smallWorkspace()
	request.Image = dockerImage
	return request
}

// suspendOwner suspends the owner of a workspace and of its snapshot, and returns when their ttl has stopped.
func suspendOwner(t *testing.T, g *gt.Gateway, admin, coder *client.Client) (box, client.Snapshot) {
	t.Helper()
	ctx, b := t.Context(), newBox(t, coder, tinyWorkspace())
	b.prints("echo evidence > /note", "")
	snapshot := *auditMust(coder.CreateSnapshot(ctx, b.id, client.SnapshotRequest{})).Snapshot
	auditMust(admin.SuspendPrincipal(ctx, suspension("coder")))
	if status := g.Outcome(b.id); status != "principal_suspended" {
		t.Errorf("the workspace's container ended as %s", status)
	}
	gt.Eventually(t, "the snapshot's ttl to stop", func() bool {
		return auditMust(admin.AllSandboxes(ctx, client.SandboxFilter{ID: snapshot.ID})).Sandboxes[0].ExpiresAt.After(snapshot.ExpiresAt)
	})
	return b, snapshot
}

func TestSuspendKeepsDisksForInspection(t *testing.T) {
	t.Parallel()
	g, ctx := serveCold(t, dockerState(t, acceptWorkspaces)), t.Context()
	admin, coder := g.Client("root", "admin"), workspaceUser(t, g, "coder")
	door := dockerProxy(t, g, coder)
	door.must(t, "run", "--detach", "--rm", "--name", "job", "--memory", "128m", dockerImage, "sleep", "300")
	door.must(t, "exec", "job", "touch", "/left")
	b, snapshot := suspendOwner(t, g, admin, coder)
	g.Stop()

	g = serveCold(t, g.Dir)
	admin.URL, coder.URL = g.URL, g.URL
	_, err := coder.Exec(ctx, b.id, shell("true"))
	gt.Problem(t, err, http.StatusForbidden, client.CodeSuspended)
	want := []string{"coder docker suspended stopped", "coder sandbox suspended stopped", "coder snapshot kept"}
	if diff := cmp.Diff(want, listAll(t, admin, client.SandboxFilter{})); diff != "" {
		t.Fatal(diff)
	}
	for _, id := range []string{b.id, snapshot.ID} {
		dockerWantText(t, toJSON(t, auditMust(admin.AnyChanges(ctx, id))), "/note", sumOf("evidence\n"))
		record := g.Records(audit.Filter{Kind: audit.KindSandbox, Action: "changes", Principal: "root", Parent: id})[0]
		var recorded strings.Builder
		gt.Must(t, admin.AuditPayload(ctx, &recorded, record.Leaf.ID, audit.PayloadChanges))
		dockerWantText(t, recorded.String(), "/note")
	}

	auditMust(admin.ResumePrincipal(ctx, suspension("coder")))
	if kept := auditMust(coder.Snapshots(ctx)); len(kept) != 1 || !kept[0].ExpiresAt.After(snapshot.ExpiresAt) {
		t.Errorf("after the resume its snapshots are %+v", kept)
	}
	if b.prints("cat /note", "evidence\n").Resumed == nil {
		t.Error("the answer does not say that the sandbox was resumed")
	}
	dockerProxy(t, g, coder).must(t, "exec", "job", "ls", "/left")
	for _, id := range []string{b.id, snapshot.ID, auditMust(admin.AllSandboxes(ctx, client.SandboxFilter{})).Sandboxes[0].ID} {
		gt.Must(t, admin.DeleteAnySandbox(ctx, id))
	}
	waitForNoContainers(t, g)
}

// wantAdminEndsBothKinds has the agent make a sandbox of each kind on g, and an admin of any replica end them.
func wantAdminEndsBothKinds(t *testing.T, g *gt.Gateway, admin *client.Client) {
	t.Helper()
	ctx, door := t.Context(), dockerProxy(t, g, g.Agent)
	id := createSandbox(t, g.Agent, client.Request{})
	container := strings.TrimSpace(door.must(t, "run", "--detach", dockerImage, "sleep", "300"))
	if diff := cmp.Diff([]string{"agent sandbox running", "agent docker running"}, listAll(t, admin, client.SandboxFilter{Principal: "agent"})); diff != "" {
		t.Error(diff)
	}
	if others := listAll(t, admin, client.SandboxFilter{Principal: "nobody"}); len(others) > 0 {
		t.Errorf("the filter let %q through", others)
	}
	// An admin's ordinary calls reach only its own.
	_, err := admin.Exec(ctx, id, shell("true"))
	gt.Problem(t, err, http.StatusNotFound, "sandbox_not_found")
	gt.Problem(t, admin.DeleteSandbox(ctx, id), http.StatusNotFound, "sandbox_not_found")
	dockerProxy(t, g, admin).fails(t, []string{"exec", container, "true"}, "No such container")
	_, err = admin.AnyChanges(ctx, id)
	gt.Problem(t, err, http.StatusConflict, "no_disk")
	for _, c := range []*client.Client{g.Agent, g.Client("reader", "auditor")} {
		_, list := c.AllSandboxes(ctx, client.SandboxFilter{})
		_, changes := c.AnyChanges(ctx, id)
		_, suspend := c.SuspendPrincipal(ctx, suspension("root"))
		_, resume := c.ResumePrincipal(ctx, suspension("root"))
		for _, err := range []error{list, changes, suspend, resume, c.DeleteAnySandbox(ctx, id)} {
			gt.Problem(t, err, http.StatusForbidden, "role_forbidden")
		}
	}

	for _, s := range auditMust(admin.AllSandboxes(ctx, client.SandboxFilter{Principal: "agent"})).Sandboxes {
		gt.Must(t, admin.DeleteAnySandbox(ctx, s.ID))
		records := g.Records(audit.Filter{Kind: audit.KindSandbox, Action: "delete", Principal: "root", Parent: s.Decision})
		if status := g.Outcome(s.Decision); status != "deleted_by_admin" || len(records) != 1 {
			t.Errorf("the %s ended as %s, with %d records of who did it", s.Kind, status, len(records))
		}
		gt.Problem(t, admin.DeleteAnySandbox(ctx, s.ID), http.StatusNotFound, "sandbox_not_found")
	}
	_, err = g.Agent.Exec(ctx, id, shell("true"))
	dockerWantText(t, gt.Problem(t, err, http.StatusGone, "sandbox_ended").Detail, "an admin deleted it")
	dockerEqual(t, door.must(t, "ps", "--all", "--quiet"), "")
}

func TestAdminEndsAnyonesSandboxes(t *testing.T) {
	t.Parallel()
	g := serveCold(t, dockerState(t, ""))
	wantAdminEndsBothKinds(t, g, g.Client("root", "admin"))
	waitForNoContainers(t, g)
}

func TestSuspendFromTheCommandLine(t *testing.T) {
	t.Parallel()
	g := serveCold(t, dockerState(t, acceptWorkspaces))
	b := newBox(t, workspaceUser(t, g, "coder"), tinyWorkspace())
	b.prints("touch /note", "")
	sh := newAuditShell(t, g, "ID="+b.id)
	sh.want(`sallyport principal suspend coder --reason "sends source code"; sallyport principal list`, 0, "suspended coder in "+g.Dir, "sends source code")
	sh.want(`sallyport sandbox changes --admin "$ID"; sallyport principal resume coder`, 0, "/note", "resumed coder")
	sh.want(`sallyport sandbox list --admin; sallyport sandbox delete --admin "$ID"`, 0, b.id)
	sh.want(`sallyport principal suspend coder`, 1, "--reason")
	sh.want(`sallyport principal resume coder`, 1, "not suspended")
	sh.want(`sallyport principal suspend codre --reason typo`, 0, "check its spelling")

	// An admin who locks itself out loses its console session too, and is let in locally.
	session := signIn(t, g, g.Client("admin", "admin").Token)
	sh.want(`sallyport --url "$SALLYPORT_URL" principal suspend admin --reason slip`, 0, "suspended admin at "+g.URL)
	sh.want(`sallyport --url "$SALLYPORT_URL" principal resume admin`, 1, "is suspended")
	wantSignInFirst(t, session.get("/console"))
	if answer := session.submit("/console/sign-in", url.Values{"token": {g.Client("admin", "admin").Token}}); answer.Status != http.StatusForbidden || !strings.Contains(answer.Body, "is suspended") {
		t.Errorf("signing in: %d", answer.Status)
	}
	sh.want(`sallyport principal resume admin; sallyport --url "$SALLYPORT_URL" principal list`, 0, "codre")

	// One suspension is in the backup, and the other only in the log that it replaces.
	sh.want(`sallyport audit backup copy; sallyport principal suspend later --reason "after the backup"`, 0)
	g.Stop()
	sh.want(`sallyport audit restore copy; sallyport principal list; sallyport audit verify`, 0, "codre", "after the backup")
	sh.want(`sallyport --dir new audit restore copy; touch new/config.yaml; sallyport --dir new principal list`, 0, "repeat any made since", "was not read: "+ledger.ErrNoLog.Error()+")", "codre")
}
