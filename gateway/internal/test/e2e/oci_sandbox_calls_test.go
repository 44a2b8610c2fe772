//go:build oci

package e2e

import (
	"archive/tar"
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// awaitOutput reads on from an offset until it has seen want, and returns the next offset.
func (b box) awaitOutput(process string, offset int64, want string) int64 {
	b.t.Helper()
	for seen := ""; !strings.Contains(seen, want); {
		part, err := b.ProcessOutput(b.t.Context(), b.id, process, offset, time.Minute)
		gt.Must(b.t, err)
		if seen += part.Stdout + part.Stderr; part.Offset != offset || (part.Complete || part.NextOffset == offset) && !strings.Contains(seen, want) {
			b.t.Fatalf("want %q from offset %d, got %q and then %s", want, offset, seen, toJSON(b.t, part))
		}
		offset = part.NextOffset
	}
	return offset
}

func (b box) awaitEnd(process string) client.Result {
	b.t.Helper()
	ended, err := b.WaitProcess(b.t.Context(), b.id, process)
	gt.Must(b.t, err)
	return *ended.Result
}

func TestOCIProcesses(t *testing.T) {
	t.Parallel()
	g := ociGateway(t, "profiles: {standard: {idle: 2s, timeout: 1s}}")
	ctx, b := t.Context(), newBox(t, g.Agent, client.Request{Profile: "standard"})
	answer := post(g, "/v1/sandboxes/"+b.id+"/exec", `{"command": ["sh", "-c", "trap 'echo got it >&2; exit 7' USR1; while :; do read line && echo \"<$line>\" || sleep 0.1; done"], "background": true}`)
	echo := fromJSON[client.Response](t, answer.Body).Process
	if answer.Status != 202 || echo.State != "running" {
		t.Fatalf("got %+v", answer)
	}
	gt.Must(t, b.SendInput(ctx, b.id, echo.ID, []byte("é1\n"), false))
	offset := b.awaitOutput(echo.ID, 0, "<é1>\n")
	// It outlives the profile's time-out, and keeps its sandbox from being idle.
	if waited := post(g, "/v1/sandboxes/"+b.id+"/processes/"+echo.ID+"/wait?timeout=2500ms", ""); fromJSON[client.ProcessReply](t, waited.Body).Process.State != "running" {
		t.Fatalf("got %+v", waited)
	}
	gt.Must(t, b.SendInput(ctx, b.id, echo.ID, []byte("two\n"), true))
	offset = b.awaitOutput(echo.ID, offset, "<two>\n")
	gt.Problem(t, b.SendInput(ctx, b.id, echo.ID, []byte("late"), false), 409, "stdin_closed")
	other := g.Client("other", "agent")
	gt.Problem(t, other.SignalProcess(ctx, b.id, echo.ID, "KILL"), 404, "sandbox_not_found")

	terminal := b.exec(client.Request{Command: []string{"sh", "-c", "read _; stty size; sleep 600"}, Background: true, TTY: true}).Process
	sized := patient(client.Request{Command: []string{"stty", "size"}, TTY: true, TTYSize: client.TerminalSize{Rows: 7, Cols: 9}})
	wantExit(t, *b.exec(sized).Result, 0, "7 9\r\n")
	gt.Must(t, b.SignalProcess(ctx, b.id, echo.ID, "SIGUSR1"))
	wantExit(t, b.awaitEnd(echo.ID), 7, "")
	if rest, err := b.ProcessOutput(ctx, b.id, echo.ID, offset, 0); err != nil || rest.Stderr != "got it\n" || rest.Stdout != "" || !rest.Complete {
		t.Errorf("got %+v, %v", rest, err)
	}
	_, err := b.ProcessOutput(ctx, b.id, echo.ID, 1000, 0)
	gt.Problem(t, err, 400, "invalid_field")
	if got := recordedPayload(t, g, echo.ID, "stdin"); got != "é1\ntwo\n" {
		t.Errorf("the log has the input %q", got)
	}

	gt.Must(t, b.ResizeProcess(ctx, b.id, terminal.ID, client.TerminalSize{Rows: 31, Cols: 97}))
	gt.Must(t, b.SendInput(ctx, b.id, terminal.ID, []byte("\n"), false))
	b.awaitOutput(terminal.ID, 0, "31 97")
	limited := b.exec(client.Request{Command: []string{"sleep", "600"}, Background: true, Limits: client.Limits{Timeout: "100ms"}}).Process
	if got := b.awaitEnd(limited.ID); got.Status != "timeout" {
		t.Errorf("got %+v", got)
	}
	var upper bytes.Buffer
	fed, err := b.ExecStream(ctx, b.id, patient(client.Request{Command: []string{"tr", "a-z", "A-Z"}, Stdin: "first ", StreamStdin: new(true)}), client.Stream{
		Stdout: &upper, Decided: func(d client.Decision) { gt.Must(t, b.SendInput(ctx, b.id, d.ID, []byte("second"), true)) },
	})
	if gt.Must(t, err); upper.String() != "FIRST SECOND" {
		t.Errorf("got %q, %+v", upper.String(), fed.Result)
	}
	gt.Must(t, b.SignalProcess(ctx, b.id, terminal.ID, "9"))
	all, err := b.Processes(ctx, b.id)
	if gt.Must(t, err); len(all) != 5 || all[1].ID != terminal.ID || all[1].Result.Status != "signaled" {
		t.Errorf("got %s", toJSON(t, all))
	}
	gt.Eventually(t, "the sandbox to be idle", func() bool { return b.describe().EndReason == "idle" })
}

func TestOCIFileCalls(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: gt.OCI("crun"), Files: map[string]string{"policies/kept.rego": `package sallyport.site.kept

deny contains "that file must not change" if {
	input.action == "put"
	some entry in input.transfer.entries
	endswith(entry.path, "/kept/file")
}
`}})
	ctx, b := t.Context(), newBox(t, g.Agent, client.Request{Files: []client.File{{Path: "/tmp/tool.sh", Content: "echo hi", Mode: "0750"}}})
	if hosts, err := b.GetFile(ctx, b.id, "/etc/hosts"); !strings.Contains(readAllAndClose(t, hosts, err), "localhost") {
		t.Error("/etc/hosts was not read")
	}
	gt.Must(t, b.PutFileMode(ctx, b.id, "a/b/run", 0o700, strings.NewReader("12345")))
	gt.Problem(t, b.PutFile(ctx, b.id, "/etc/new", strings.NewReader("x")), 403, "file_forbidden")
	wantProblem(t, g.Do(b.Token, "PUT", "/v1/sandboxes/"+b.id+"/files/x?mode=4755", "x"), 400, "invalid_field")
	b.prints(`stat -c %a /tmp/tool.sh; mkfifo a/pipe; ln -s b a/link; touch "$(printf 'a/\377')"; mkdir -p d/kept e; touch d/kept/file e/file`, "750\n")
	for _, request := range []client.Request{shell("/tmp/tool.sh"), {Command: []string{"/tmp/tool.sh"}}, python("import subprocess; subprocess.run('/tmp/tool.sh')")} {
		if got := b.exec(patient(request)).Result; !strings.Contains(got.Detail, "noexec") || !strings.Contains(got.Detail, "the profile build allows") {
			t.Errorf("got %s", toJSON(t, got))
		}
	}

	entries, err := b.ListFiles(ctx, b.id, "a")
	gt.Must(t, err)
	var listed []string
	for _, e := range entries {
		listed = append(listed, strings.TrimSpace(fmt.Sprint(e.Path, " ", e.Type, " ", e.Link, e.Encoding)))
	}
	if diff := cmp.Diff([]string{"/workspace/a/b folder", "/workspace/a/link link b", "/workspace/a/pipe other", "L3dvcmtzcGFjZS9hL/8= file base64"}, listed); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
	gt.Must(t, b.MoveFile(ctx, b.id, "a/b", "/tmp/moved/b"))
	if got, err := b.StatFile(ctx, b.id, "/tmp/moved/b/run"); err != nil || got.SizeBytes != 5 || got.Mode != "0700" || got.Type != "file" {
		t.Errorf("got %+v, %v", got, err)
	}
	gt.Problem(t, b.DeleteFile(ctx, b.id, "a", false), 409, "folder_not_empty")
	gt.Must(t, b.DeleteFile(ctx, b.id, "a", true))
	gt.Problem(t, b.DeleteFile(ctx, b.id, "a", true), 404, "file_not_found")
	gt.Problem(t, b.DeleteFile(ctx, b.id, ".", true), 400, "invalid_field")
	// A rule about puts also sees every path that a move or a delete would change.
	for _, err := range []error{b.DeleteFile(ctx, b.id, "d", true), b.MoveFile(ctx, b.id, "d", "f"), b.MoveFile(ctx, b.id, "e", "f/kept")} {
		gt.Problem(t, err, 403, "denied")
	}

	archive, err := b.GetArchive(ctx, b.id, "/tmp/moved")
	packed := readAllAndClose(t, archive, err)
	gt.Must(t, b.PutArchive(ctx, b.id, "new/folder", strings.NewReader(packed)))
	b.prints("find . /tmp/moved -type f ! -name '.*' | sort", "./d/kept/file\n./e/file\n./new/folder/b/run\n/tmp/moved/b/run\n")
	if first, err := tar.NewReader(strings.NewReader(packed)).Next(); err != nil || first.Name != "./" {
		t.Errorf("the archive begins with %+v, %v", first, err)
	}
}

func TestOCICells(t *testing.T) {
	t.Parallel()
	const secret = "naïve \"quoted\" value"
	g := ociGateway(t, "{}")
	b := newBox(t, g.Agent, client.Request{Env: map[string]string{"KEY": secret}, Limits: client.Limits{Timeout: "2m"}})
	cell := func(code, timeout string) client.Response {
		t.Helper()
		response, err := b.Cell(t.Context(), b.id, client.Request{Code: code, Limits: client.Limits{Timeout: timeout}})
		gt.Must(t, err)
		return response
	}
	for _, step := range []struct{ code, timeout, want string }{
		{"x = 20; print('set')", "", `exited started "set\n" []`},
		{"x += 1\nx * 2", "", `exited kept "" [map[text/plain:42]]`},
		{"class T:\n def _repr_html_(self): return '<b>'\n def __repr__(self): return 't'\nT()", "", `exited kept "" [map[text/html:<b> text/plain:t]]`},
		{"x += 1\nimport time; time.sleep(600)", "1s", `timeout kept "" []`},
		{"x", "", `exited kept "" [map[text/plain:22]]`},
		{"import os; os.kill(os.getpid(), 9)", "", `signaled ended "" []`},
	} {
		response := cell(step.code, step.timeout)
		got := response.Result
		if summary := fmt.Sprintf("%s %s %q %v", got.Status, got.Interpreter, got.Stdout, got.Results); summary != step.want {
			t.Errorf("%q: got %s", step.code, toJSON(t, got))
		}
		if in := inputOf(t, g, response.Decision.ID); in.Action != "exec" || !in.Spec.Program.Cell || recordedPayload(t, g, response.Decision.ID, "code") != step.code {
			t.Errorf("%q: policy saw %+v", step.code, in.Spec.Program)
		}
	}
	if got := cell("x", "").Result; *got.ExitCode != 1 || !strings.Contains(got.Stderr, "NameError") {
		t.Errorf("got %s", toJSON(t, got))
	}
	shown := cell("import os\nclass K:\n def __repr__(self): return os.environ['KEY']\nK()", "")
	if logged := recordedPayload(t, g, shown.Decision.ID, "results"); shown.Result.Results[0]["text/plain"] != secret || logged != `{"text/plain":"`+strings.Repeat("*", len(secret))+"\"}\n" {
		t.Errorf("got %v, and the log has %s", shown.Result.Results, logged)
	}
	_, err := b.Cell(t.Context(), b.id, client.Request{Code: "1", Cwd: "/tmp"})
	gt.Problem(t, err, 400, "invalid_field")
}

func TestOCIPorts(t *testing.T) {
	t.Parallel()
	g := ociGateway(t, "principals: {agent: {ports: true}}")
	ctx, b := t.Context(), newBox(t, g.Agent, client.Request{Ports: []int{7000}})
	_, err := b.DialPort(ctx, b.id, 7000)
	gt.Problem(t, err, 502, "port_closed")
	server := python(`import socket
server = socket.create_server(("127.0.0.1", 7000))
print("listening")
while True:
    with server.accept()[0] as conn:
        conn.sendall(conn.makefile("rb").read().upper() * 2)
`)
	server.Background = true
	b.awaitOutput(b.exec(server).Process.ID, 0, "listening")
	conn, err := b.DialPort(ctx, b.id, 7000)
	gt.Must(t, err)
	_, err = io.WriteString(conn, "not in the log")
	if got := readAllAndClose(t, conn, errors.Join(err, conn.CloseWrite())); got != "NOT IN THE LOGNOT IN THE LOG" {
		t.Errorf("got %q", got)
	}
	decision := g.Records(audit.Filter{Kind: audit.KindDecision, Action: "forward", Oldest: true})[1].Leaf
	if g.Outcome(decision.ID) != "done" || decision.Parent != b.id || !slices.Equal(decision.Partial, []string{audit.PartialNetwork}) {
		t.Errorf("got %+v", decision)
	}
	if got := recordedPayload(t, g, decision.ID, "detail"); got != `{"received_bytes":14,"sent_bytes":28}` {
		t.Errorf("the outcome has %s", got)
	}

	_, err = b.DialPort(ctx, b.id, 7001)
	if rules := gt.Rules(*gt.Problem(t, err, 403, "denied").Decision); !slices.Equal(rules, []string{"ports.admitted"}) {
		t.Errorf("denied by %v", rules)
	}
	_, err = g.Client("other", "agent").DialPort(ctx, b.id, 7000)
	gt.Problem(t, err, 404, "sandbox_not_found")
	wantProblem(t, post(g, "/v1/sandboxes/"+b.id+"/ports/7000", "", "Connection", "Upgrade", "Upgrade", "websocket"), 426, "upgrade_required")
	open, err := b.DialPort(ctx, b.id, 7000)
	gt.Must(t, errors.Join(err, b.DeleteSandbox(ctx, b.id)))
	if got := readAllAndClose(t, open, nil); got != "" {
		t.Errorf("after the sandbox's end: got %q", got)
	}
}

func TestOCIWorkspaceOverMCP(t *testing.T) {
	t.Parallel()
	g := ociGateway(t, "{}")
	session := mcpOverHTTP(t, workspaceUser(t, g, "coder"))
	mcpCall(t, session, "describe", `{}`, false, `"sandbox_profile":"workspace"`, `"images":[{"reference":"sallyport.local/sandbox@sha256:`, `"default":true`)
	id := fromJSON[client.Response](t, toJSON(t, mcpCall(t, session, "create_sandbox", toJSON(t, smallWorkspace()), false, "sandbox_id").StructuredContent)).Sandbox.ID
	call := func(tool, arguments string, want ...string) string {
		t.Helper()
		return toJSON(t, mcpCall(t, session, tool, `{"sandbox_id": "`+id+`"`+arguments+`}`, false, want...))
	}
	call("write_file", `, "path": "/opt/a/tool", "content": "#!/bin/sh\nseq 100000", "mode": "755"`, "size_bytes")
	call("move_file", `, "from": "/opt/a", "to": "/opt/b"`, "/opt/b")
	call("list_files", `, "path": "/opt/b"`, `"path":"/opt/b/tool"`, `"total":1`)
	call("stat_file", `, "path": "/opt/b/tool"`, `"mode":"0755"`)
	if short := call("exec_in_sandbox", `, "command": ["/opt/b/tool"]`, "1\n2\n", "of 588895 bytes left out", "99999\n100000\n"); len(short) > 64<<10 {
		t.Errorf("the result has %d bytes", len(short))
	}
	call("exec_in_sandbox", `, "command": ["/opt/b/tool"], "full_output": true`, "\n50000\n")
	call("list_changes", `, "under": "/opt/b/tool"`, `{"changes":[{"path":"/opt/b/tool","kind":"added"`)
	call("delete_file", `, "path": "/opt/b", "recursive": true`, "deleted")
	call("run_cell", `, "code": "n = 6"`, "exit code 0")
	call("run_cell", `, "code": "n * 7"`, "--- result ---\n42\n")
	started := mcpCall(t, session, "exec_in_sandbox", `{"sandbox_id": "`+id+`", "command": ["cat"], "background": true}`, false, "process_id")
	process := `, "process_id": "` + fromJSON[client.Response](t, toJSON(t, started.StructuredContent)).Process.ID + `"`
	call("send_process_input", process+`, "data": "hello"`, "running")
	call("read_process_output", process+`, "wait": "1m"`, "still running", "from offset 5", "hello")
	call("signal_process", process, "process")
	call("wait_process", process+`, "offset": 5`, "signaled")
	call("list_processes", "", `"state":"ended"`)
	g.KillContainer(g.Containers()[0])
	gt.Eventually(t, "the sandbox to be suspended", func() bool {
		return strings.Contains(toJSON(t, mcpCall(t, session, "list_sandboxes", `{}`, false)), "suspended")
	})
	if got := call("list_files", `, "path": "."`, `"total":0`); !strings.Contains(got, "its processes have ended") {
		t.Errorf("got %s", got)
	}
	taken := mcpCall(t, session, "create_snapshot", `{"sandbox_id": "`+id+`"}`, false, "snapshot: ")
	mcpCall(t, session, "delete_snapshot", `{"snapshot": "`+fromJSON[client.Response](t, toJSON(t, taken.StructuredContent)).Snapshot.ID+`"}`, false, "deleted")
	call("delete_sandbox", "", "deleted")
	wantNoDisks(t, g)
}
