//go:build postgres

package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestReplicasReachWorkspacesAndSnapshotsWhereTheyAreKept(t *testing.T) {
	t.Parallel()
	// No lease runs out here, so a restarted replica has to succeed one that still seems alive.
	one, other := replicaFolders(t, gt.Options{
		Config: "replica: {lease: 10m}\ncapacity: {disk: 64GiB}\n",
		Files:  map[string]string{"policies/data.yaml": "accept_unenforced: [disk, user_namespace]\n"},
	})
	dockerSign(t, one, dockerImage, dockerBusybox(t, v1.Config{Cmd: []string{"sh"}}, nil))
	ctx, a, b := t.Context(), gt.Spawn(t, one, "--pool", "0"), serveCold(t, other)
	token := auditMust(a.Admin.CreateToken(ctx, client.TokenRequest{Name: "coder", Role: "agent", Labels: map[string]string{"workspace": "true"}})).Secret
	keeper, far := &client.Client{URL: a.URL, Token: token}, &client.Client{URL: b.URL, Token: token}
	session := mcpOverHTTP(t, far)
	wantListed := func(c *client.Client, want ...string) {
		t.Helper()
		var got []string
		for _, sandbox := range auditMust(c.Sandboxes(ctx)) {
			got = append(got, strings.TrimSpace(sandbox.ID+" "+sandbox.State+" "+sandbox.EndReason))
		}
		for _, snapshot := range auditMust(c.Snapshots(ctx)) {
			got = append(got, snapshot.ID)
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s lists %q, want %q", c.URL, got, want)
		}
	}

	small := client.Limits{Memory: "128MiB"} // what a crashed replica held still counts in the quota
	id := createSandbox(t, keeper, patient(client.Request{Ports: []int{8000}, Limits: small}))
	wantWorkspaceStreams(t, far, id)
	snapshot := auditMust(far.CreateSnapshot(ctx, id, client.SnapshotRequest{})).Snapshot.ID
	wantListed(far, id+" running", snapshot)
	stranger := b.Client("other", "agent")
	wantListed(stranger)
	_, err := stranger.CreateSandbox(ctx, client.Request{Snapshot: snapshot})
	gt.Problem(t, err, 404, "snapshot_not_found")
	gt.Problem(t, stranger.DeleteSnapshot(ctx, snapshot), 404, "snapshot_not_found")
	gt.Problem(t, stranger.DeleteSandbox(ctx, id), 404, "sandbox_not_found")
	for _, odd := range []string{snapshot, "disk/" + id} {
		gt.Problem(t, far.DeleteSandbox(ctx, odd), 404, "sandbox_not_found")
	}
	dockerProxy(t, a, keeper).must(t, "create", "--memory", "128m", "--name", "kept", dockerImage)

	wantDown := func() {
		t.Helper()
		_, exec := far.Exec(ctx, id, shell("true"))
		_, create := far.CreateSandbox(ctx, client.Request{Snapshot: snapshot})
		for _, err := range []error{exec, create, far.DeleteSandbox(ctx, id), far.DeleteSnapshot(ctx, snapshot)} {
			dockerWantText(t, gt.Problem(t, err, 503, "replica_unreachable").Detail, "not lost")
		}
	}
	a.Kill()
	wantDown()
	a = gt.Spawn(t, one, "--pool", "0")
	wantListed(far, id+" suspended stopped", snapshot)
	dockerWantText(t, dockerProxy(t, b, far).must(t, "ps", "--all"), "kept")
	mcpCall(t, session, "exec_in_sandbox", `{"sandbox_id": "`+id+`", "command": ["cat", "in/note"]}`, false, "from afar")
	wantListed(far, id+" running", snapshot)
	copied := createSandbox(t, far, patient(client.Request{Snapshot: snapshot, Limits: small}))
	wantExit(t, mustExec(t, far, copied, shell("cat in/note")), 0, "from afar")
	brief := auditMust(far.CreateSnapshot(ctx, copied, client.SnapshotRequest{TTL: "1s"})).Snapshot.ID

	a.Stop()
	wantDown()
	mcpCall(t, session, "exec_in_sandbox", `{"sandbox_id": "`+id+`", "command": ["true"]}`, true, "not lost")
	gt.Eventually(t, "a snapshot to expire", func() bool { return len(auditMust(far.Snapshots(ctx))) == 1 })
	gt.Problem(t, far.DeleteSnapshot(ctx, brief), 404, "snapshot_not_found")
	wantListed(far, id+" suspended stopped", copied+" suspended stopped", snapshot)
	// The other replica takes the Docker calls meanwhile, and keeps them.
	door := dockerProxy(t, b, far)
	dockerEqual(t, door.must(t, "ps", "--all", "--quiet"), "")
	a = serveCold(t, one)
	keeper.URL = a.URL
	dockerWantText(t, a.OperatorLog(), "another replica serves this principal's Docker calls")
	wantListed(keeper, id+" suspended stopped", copied+" suspended stopped", snapshot)

	// One sandbox is deleted while it is suspended, one when it has been resumed, and one in its first container.
	mcpCall(t, session, "create_sandbox", `{"snapshot": "`+snapshot+`", "limits": {"memory": "128MiB"}}`, false, "sandbox_id")
	wantExit(t, mustExec(t, far, id, shell("cat in/note")), 0, "from afar")
	all := auditMust(far.Sandboxes(ctx))
	for _, sandbox := range all {
		gt.Must(t, far.DeleteSandbox(ctx, sandbox.ID))
	}
	mcpCall(t, session, "delete_snapshot", `{"snapshot": "`+snapshot+`"}`, false, "deleted")
	wantListed(keeper)
	a.Stop()
	wantListed(far)
	for _, sandbox := range all {
		_, err = far.Exec(ctx, sandbox.ID, shell("true"))
		dockerWantText(t, gt.Problem(t, err, 410, "sandbox_ended").Detail, "it was deleted")
	}
	gt.Problem(t, far.DeleteSnapshot(ctx, snapshot), 404, "snapshot_not_found")

	// This frees the last disk, and shows that the container was only out of reach.
	b.Stop()
	a = serveCold(t, one)
	keeper.URL = a.URL
	dockerProxy(t, a, keeper).must(t, "rm", "kept")
}

// wantWorkspaceStreams uses the calls that are more than one request and one response. It leaves the file in/note.
func wantWorkspaceStreams(t *testing.T, c *client.Client, id string) {
	t.Helper()
	ctx := t.Context()
	gt.Must(t, c.PutArchive(ctx, id, "/workspace", strings.NewReader(dockerTar(t, dockerEntry{Name: "in/note", Content: "from afar"}))))
	archive := auditMust(c.GetArchive(ctx, id, "in"))
	defer archive.Close()
	dockerWantText(t, string(auditMust(io.ReadAll(archive))), "from afar")
	dockerWantText(t, toJSON(t, auditMust(c.Changes(ctx, id))), "/workspace/in/note")

	server := client.Request{Language: "python", Code: `import os, signal, socket
listener = socket.create_server(("127.0.0.1", 8000))
os.write(1, os.read(0, 100))
with listener.accept()[0] as conn:
    conn.sendall(conn.makefile("rb").read().upper())
signal.pause()
`}
	server.Background, server.StreamStdin = true, new(true)
	process := auditMust(c.Exec(ctx, id, server)).Process.ID
	polled := make(chan client.ProcessOutput)
	go func() {
		output, _ := c.ProcessOutput(ctx, id, process, 0, 20*time.Second)
		polled <- output
	}()
	gt.Must(t, c.SendInput(ctx, id, process, []byte("awaited\n"), true))
	dockerEqual(t, (<-polled).Stdout, "awaited\n")

	// The first bytes come with the request, and the answer only after this side has ended.
	conn := auditMust(net.Dial("tcp", strings.TrimPrefix(c.URL, "http://"))).(*net.TCPConn)
	defer conn.Close()
	auditMust(fmt.Fprintf(conn, "POST /v1/sandboxes/%s/ports/8000 HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\nConnection: Upgrade\r\nUpgrade: %s\r\n\r\nearly",
		id, c.Token, client.PortProtocol))
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil)
	gt.Must(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusSwitchingProtocols {
		t.Fatalf("the upgrade got %s", response.Status)
	}
	auditMust(io.WriteString(conn, "late"))
	gt.Must(t, conn.CloseWrite())
	dockerEqual(t, string(auditMust(io.ReadAll(reader))), "EARLYLATE")
	gt.Must(t, c.SignalProcess(ctx, id, process, "SIGKILL"))
	dockerEqual(t, auditMust(c.WaitProcess(ctx, id, process)).State, "ended")
}
