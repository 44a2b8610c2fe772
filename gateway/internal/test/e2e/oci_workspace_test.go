//go:build oci

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

func ociGateway(t *testing.T, data string) *gt.Gateway {
	t.Helper()
	return gt.Start(t, gt.Options{Config: gt.OCI("crun"), Files: map[string]string{"policies/data.yaml": data}})
}

func inputOf(t *testing.T, g *gt.Gateway, decision string) policies.Input {
	t.Helper()
	return fromJSON[policies.Input](t, recordedPayload(t, g, decision, audit.PayloadInput))
}

func wantNoDisks(t *testing.T, g *gt.Gateway) {
	t.Helper()
	gt.Eventually(t, "the disks to be removed", func() bool {
		records, _ := os.ReadDir(filepath.Join(g.Dir, "disks"))
		return len(records) == 0 && g.Metric("sallyport_disk_reserved_bytes") == 0
	})
}

func TestOCIWorkspaceIsOnlyForThoseWithTheLabel(t *testing.T) {
	t.Parallel()
	g := ociGateway(t, "{}")
	for rule, request := range map[string]client.Request{
		"limits.profile":       {Profile: "workspace"},
		"limits.disk":          {Limits: client.Limits{Disk: "1GiB"}},
		"ports.granted":        {Ports: []int{8000}},
		"user.non_root":        {Container: client.Container{User: new("root")}},
		"filesystem.read_only": {Container: client.Container{ReadOnly: new(false)}},
	} {
		_, err := g.Agent.CreateSandbox(t.Context(), request)
		if got := gt.Rules(*gt.Problem(t, err, 403, "denied").Decision); !slices.Equal(got, []string{rule}) {
			t.Errorf("denied by %v, want %s", got, rule)
		}
	}
	coder := workspaceUser(t, g, "coder")
	wantExit(t, mustRun(t, coder, patient(shell("id -u"))), 0, "65534\n")
	b := newBox(t, coder, client.Request{})
	if got := b.describe(); got.Profile != "workspace" || got.DiskBytes != 4<<30 || !got.DiskKept {
		t.Errorf("got %+v", got)
	}
	b.prints("set -e; echo $HOME; grep CapEff /proc/self/status; echo dev:x:1000:1000::/home/dev:/bin/sh >> /etc/passwd; touch /usr/new", "/root\nCapEff:\t00000000000000fb\n")
	asDev := patient(shell("id -un; echo $HOME; pwd; echo more >> /tmp/given; touch /usr/other 2>/dev/null || echo refused"))
	asDev.User, asDev.Cwd, asDev.Files = "dev", "/etc", []client.File{{Path: "/tmp/given", Content: "x"}}
	wantExit(t, *b.exec(asDev).Result, 0, "dev\n/home/dev\n/etc\nrefused\n")
	asDev.User = "nobody-here"
	_, err := coder.Exec(t.Context(), b.id, asDev)
	gt.Problem(t, err, 400, "unknown_user")
	run := patient(shell("touch /etc/new && id -u"))
	run.Profile = "workspace"
	wantExit(t, mustRun(t, coder, run), 0, "0\n")
	gt.Must(t, coder.DeleteSandbox(t.Context(), b.id))
	wantNoDisks(t, g)
}

func TestOCIWorkspaceOutlivesTheGateway(t *testing.T) {
	t.Parallel()
	const token, later = "first-secret-value", "later-secret-value"
	g := gt.Spawn(t, gt.NewState(t, gt.Options{Config: gt.OCI("crun")}), "--pool", "0")
	coder, request := workspaceUser(t, g, "coder"), smallWorkspace()
	request.Env, request.Files = map[string]string{"TOKEN": token}, []client.File{{Path: "given", Content: "old"}}
	b := newBox(t, coder, request)
	leave := patient(shell("printf new > given; echo $LATER > /etc/left; chown 1000:1000 /etc/left"))
	leave.Env = map[string]string{"LATER": later}
	wantExit(t, *b.exec(leave).Result, 0, "")
	for _, end := range []func(){func() { g.Kill() }, func() { g.Stop() }} {
		server := b.exec(client.Request{Command: []string{"sleep", "600"}, Background: true}).Process
		end()
		g = gt.Spawn(t, g.Dir, "--pool", "0")
		coder.URL = g.URL
		if got := b.describe(); got.State != "suspended" {
			t.Fatalf("got %+v", got)
		}
		_, err := workspaceUser(t, g, "other").Exec(t.Context(), b.id, shell("true"))
		gt.Problem(t, err, 404, "sandbox_not_found")
		response := b.prints("cat given /etc/left; stat -c %u /etc/left; echo $TOKEN; cat /proc/*/comm | grep -c sleep; true", "new"+later+"\n1000\n"+token+"\n0\n")
		if response.Resumed == nil || !strings.Contains(response.Resumed.Detail, "processes have ended") || b.prints("true", "").Resumed != nil {
			t.Fatalf("want one notice, got %+v", response.Resumed)
		}
		if in := inputOf(t, g, response.Resumed.Decision); in.Action != "create" || in.Resume == nil || in.Resume.ID != b.id {
			t.Errorf("policy saw %s, with %+v", in.Action, in.Resume)
		}
		if logged := recordedPayload(t, g, response.Decision.ID, "stdout"); strings.Contains(logged, "secret-value") {
			t.Errorf("the log has %q", logged)
		}
		_, err = coder.Process(t.Context(), b.id, server.ID)
		gt.Problem(t, err, 404, "process_not_found")
	}
	if found := append(foundInState(t, g, token), foundInState(t, g, later)...); len(found) > 0 {
		t.Errorf("a variable's value is readable in %v", found)
	}

	// A resume is a decision like any other, and a denied one loses nothing.
	g.Kill()
	gt.WriteFile(t, filepath.Join(g.Dir, "policies/data.yaml"), "principals: {coder: {workspace: false}}\n")
	g = serveCold(t, g.Dir)
	coder.URL = g.URL
	_, err := coder.GetFile(t.Context(), b.id, "given")
	if gt.Problem(t, err, 403, "denied"); b.describe().State != "suspended" {
		t.Errorf("got %+v", b.describe())
	}
	gt.Must(t, coder.DeleteSandbox(t.Context(), b.id))
	removal := g.Records(audit.Filter{Kind: audit.KindDisk, Parent: b.id})
	if len(removal) != 1 || removal[0].Leaf.Status != "deleted" || !strings.Contains(recordedPayload(t, g, removal[0].Leaf.ID, "changes"), sumOf("new")) {
		t.Errorf("got %+v", removal)
	}
	wantNoDisks(t, g)
	if got := sallyport(t, g, "", "audit", "verify"); got.code != 0 {
		t.Errorf("the log does not verify: %+v", got)
	}
}

func TestOCIWorkspaceKeepsItsFilesUntilItsTTL(t *testing.T) {
	t.Parallel()
	g := ociGateway(t, "profiles: {workspace: {idle: 500ms}}")
	coder := workspaceUser(t, g, "coder")
	b := newBox(t, coder, smallWorkspace())
	b.prints("echo kept > /opt/file", "")
	gt.Eventually(t, "the idle sandbox to be suspended", func() bool { return b.describe().State == "suspended" })
	b.exec(client.Request{Command: []string{"sleep", "600"}, Background: true})
	g.KillContainer(g.Containers()[0])
	gt.Eventually(t, "the dead container to be noticed", func() bool { return b.describe().EndReason == "died" })
	if answer := g.Do(coder.Token, "GET", "/v1/sandboxes/"+b.id+"/files//opt/file", ""); answer.Body != "kept\n" || answer.Header.Get(client.ResumedHeader) == "" {
		t.Errorf("got %+v", answer)
	}
	gt.Must(t, coder.DeleteSandbox(t.Context(), b.id))

	request := smallWorkspace()
	request.TTL = "3s"
	b = newBox(t, coder, request)
	wantNoDisks(t, g)
	gt.Eventually(t, "the sandbox to expire", func() bool { return b.describe().EndReason == "expired" })
	_, err := coder.Exec(t.Context(), b.id, shell("true"))
	gt.Problem(t, err, 410, "sandbox_ended")
}

func TestOCIWorkspaceChangesAndSnapshots(t *testing.T) {
	t.Parallel()
	g := ociGateway(t, "principals: {coder: {disk: 400MiB}}")
	coder := workspaceUser(t, g, "coder")
	b := newBox(t, coder, smallWorkspace())
	b.prints("printf a > new; printf b > /etc/issue; rm /etc/debian_version; ln -s /etc/shadow link", "")
	want := []string{"added /workspace/link ", "added /workspace/new " + sumOf("a")[:8], "changed /etc/issue " + sumOf("b")[:8], "deleted /etc/debian_version "}
	if diff := cmp.Diff(want, slices.Sorted(slices.Values(b.changes()))); diff != "" {
		t.Errorf("changes (-want +got):\n%s", diff)
	}
	taken, err := coder.CreateSnapshot(t.Context(), b.id, client.SnapshotRequest{})
	gt.Must(t, err)
	snapshot := client.Request{Snapshot: taken.Snapshot.ID, Limits: client.Limits{Memory: "256MiB"}}
	b.prints("printf later > new", "")
	copied := newBox(t, coder, snapshot)
	read := copied.prints("cat new /etc/issue", "ab")
	if in := inputOf(t, g, read.Decision.ID); in.Snapshot == nil || in.Snapshot.ID != taken.Snapshot.ID || in.Snapshot.Signed || !in.Image.Verified {
		t.Errorf("policy saw %+v", in.Snapshot)
	}

	// Two disks of 128 MiB and the snapshot leave too little of the quota for a third.
	_, err = coder.CreateSandbox(t.Context(), client.Request{Limits: client.Limits{Memory: "256MiB", Disk: "100MiB"}})
	gt.Problem(t, err, 429, "disk_quota")
	_, err = coder.CreateSandbox(t.Context(), client.Request{})
	gt.Problem(t, err, 403, "disk_quota")
	other := workspaceUser(t, g, "other")
	_, err = other.CreateSandbox(t.Context(), snapshot)
	gt.Problem(t, err, 404, "snapshot_not_found")
	gt.Problem(t, other.DeleteSnapshot(t.Context(), taken.Snapshot.ID), 404, "snapshot_not_found")
	_, err = coder.CreateSnapshot(t.Context(), b.id, client.SnapshotRequest{TTL: "30d"})
	gt.Problem(t, err, 403, "denied")

	gt.Must(t, coder.DeleteSandbox(t.Context(), b.id))
	outcome := g.Records(audit.Filter{Kind: audit.KindOutcome, Parent: b.id})[0]
	if list := string(outcome.Payloads[audit.PayloadChanges]); strings.Count(list, "\n") != len(want) || !strings.Contains(list, sumOf("later")) {
		t.Errorf("the outcome lists %q", list)
	}
	_, err = coder.CreateSnapshot(t.Context(), copied.id, client.SnapshotRequest{TTL: "1s"})
	gt.Must(t, err)
	gt.Must(t, coder.DeleteSandbox(t.Context(), copied.id))
	g.Stop()

	g = serveCold(t, g.Dir)
	coder.URL = g.URL
	gt.Eventually(t, "the second snapshot to expire", func() bool {
		left, err := coder.Snapshots(t.Context())
		return err == nil && len(left) == 1 && left[0].ID == taken.Snapshot.ID
	})
	copied = newBox(t, coder, snapshot)
	gt.Must(t, coder.DeleteSnapshot(t.Context(), taken.Snapshot.ID))
	copied.prints("cat new", "a")
	gt.Must(t, coder.DeleteSandbox(t.Context(), copied.id))
	wantNoDisks(t, g)
}

func TestOCIWorkspaceOutputIsCutAndTheProgramGoesOn(t *testing.T) {
	t.Parallel()
	const secret = "a-value-that-is-masked"
	g := ociGateway(t, "{}")
	b := newBox(t, workspaceUser(t, g, "coder"), smallWorkspace())
	defer func() { gt.Must(t, b.DeleteSandbox(t.Context(), b.id)) }()
	var whole strings.Builder
	for i := range 500_000 {
		fmt.Fprintln(&whole, i+1)
	}
	response := b.exec(patient(shell("seq 500000; echo done >&2; exit 3")))
	got := response.Result
	if got.ExitCode == nil || *got.ExitCode != 3 || got.Stderr != "done\n" || got.StderrCut != nil || got.StdoutCut == nil {
		t.Fatalf("got %.300s", toJSON(t, got))
	}
	start, end, _ := strings.Cut(got.Stdout, "\n[sallyport: output cut")
	mark, end, _ := strings.Cut(end, "]\n")
	want := client.Cut{SizeBytes: int64(whole.Len()), OmittedBytes: int64(whole.Len() - len(start) - len(end)), SHA256: sumOf(whole.String())}
	if *got.StdoutCut != want || !strings.HasPrefix(whole.String(), start) || !strings.HasSuffix(whole.String(), end) || end == "" || len(got.Stdout) > 1<<20 || !strings.Contains(mark, want.SHA256) {
		t.Errorf("got %+v and the mark %q, want %+v", got.StdoutCut, mark, want)
	}
	outcome := g.Records(audit.Filter{Kind: audit.KindOutcome, Parent: response.Decision.ID})[0]
	if recordedPayload(t, g, response.Decision.ID, "stdout") != got.Stdout || !slices.Contains(outcome.Leaf.Partial, audit.PartialCut) {
		t.Errorf("the log differs from the answer, or is not marked: %v", outcome.Leaf.Partial)
	}

	// Wherever the gap begins and ends, it is inside a copy of the value.
	leak := patient(python("import os; print(os.environ['KEY'] * 100_000, end='')"))
	leak.Env = map[string]string{"KEY": secret}
	response = b.exec(leak)
	start, end, _ = strings.Cut(recordedPayload(t, g, response.Decision.ID, "stdout"), "\n[")
	mark, end, _ = strings.Cut(end, "]\n")
	if strings.Trim(start+end, "*") != "" || strings.Contains(mark+recordedPayload(t, g, response.Decision.ID, "output"), response.Result.StdoutCut.SHA256) {
		t.Errorf("the log has a part of the value, or its digest: %q", mark)
	}
}

func TestOCIDocumentedWorkspace(t *testing.T) {
	t.Parallel()
	g := ociGateway(t, "{}")
	g.Agent = workspaceUser(t, g, "coder")
	runExample(t, g, "42\n", "sh", "-ec", docExample(t, "workspaces.md", "sh", "sandbox create"))
	wantNoDisks(t, g)
}
