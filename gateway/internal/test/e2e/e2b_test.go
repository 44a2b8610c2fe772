package e2e

import (
	"encoding/binary"
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/policies"
)

// e2bWorkspaces lets any back end have small workspaces, and gives the tests' cells time on a loaded machine.
const e2bWorkspaces = `accept_unenforced: [disk, user_namespace]
profiles: {workspace: {memory: 256MiB, disk: 128MiB}, standard: {timeout: 2m}}
`

func e2bOptions(config, data string) gt.Options {
	return gt.Options{Config: config, Files: map[string]string{"policies/data.yaml": e2bWorkspaces + data}}
}

// e2bBox is a sandbox as the E2B door describes it, and a way to call it without an SDK.
type e2bBox struct {
	ID       string `json:"sandboxID"`
	Access   string `json:"envdAccessToken"`
	Domain   string
	State    string
	EndAt    time.Time
	Metadata map[string]string

	t   *testing.T
	g   *gt.Gateway
	key string
}

func e2bCreate(t *testing.T, g *gt.Gateway, key, body string) e2bBox {
	t.Helper()
	return e2bBox{t: t, g: g, key: key}.describes(http.MethodPost, "/v2/sandboxes", body, http.StatusCreated)
}

// control takes a path in which ID stands for the sandbox's.
func (b e2bBox) control(method, path, body string) gt.Answer {
	return b.g.Do("", method, strings.Replace(path, "ID", b.ID, 1), body, "X-API-KEY", b.key)
}

func (b e2bBox) describes(method, path, body string, status int) e2bBox {
	b.t.Helper()
	described := fromJSON[e2bBox](b.t, wantAnswer(b.t, b.control(method, path, body), status, "").Body)
	described.t, described.g, described.key = b.t, b.g, b.key
	return described
}

func (b e2bBox) call(method, path, body string, headers ...string) gt.Answer {
	return b.g.Do("", method, path, body, append([]string{"X-Access-Token", b.Access, "Content-Type", "application/json"}, headers...)...)
}

func (b e2bBox) write(path, content string) {
	b.t.Helper()
	wantAnswer(b.t, b.call(http.MethodPost, "/files?path="+path, content, "Content-Type", "application/octet-stream"), http.StatusOK, path)
}

func e2bEnvelope(message string) string {
	return string(binary.BigEndian.AppendUint32([]byte{0}, uint32(len(message)))) + message
}

// run returns a command's output, and its stream's last two messages: its end, and any error.
func (b e2bBox) run(command string) (stdout, end string) {
	b.t.Helper()
	return b.start(fmt.Sprintf(`{"process": {"cmd": "/bin/bash", "args": ["-l", "-c", %q]}, "stdin": false}`, command))
}

func (b e2bBox) start(request string) (stdout, end string) {
	b.t.Helper()
	rest := wantAnswer(b.t, b.call(http.MethodPost, "/process.Process/Start", e2bEnvelope(request), "Content-Type", "application/connect+json"), http.StatusOK, "").Body
	for rest != "" {
		size := 5 + binary.BigEndian.Uint32([]byte(rest[1:5]))
		message := rest[5:size]
		event := fromJSON[struct {
			Event struct {
				Data  struct{ Stdout []byte }
				Start any
			}
		}](b.t, message).Event
		if stdout, rest = stdout+string(event.Data.Stdout), rest[size:]; event.Start == nil && event.Data.Stdout == nil {
			end += message
		}
	}
	return stdout, end
}

func (b e2bBox) prints(command, want string) {
	b.t.Helper()
	if stdout, end := b.run(command); stdout != want || !strings.Contains(end, `"exitCode":0`) {
		b.t.Errorf("%s: want %q, got %q and %s", command, want, stdout, end)
	}
}

func wantAnswer(t *testing.T, answer gt.Answer, status int, holding string) gt.Answer {
	t.Helper()
	if answer.Status != status || !strings.Contains(answer.Body, holding) {
		t.Fatalf("want %d with %q, got %d %.500s", status, holding, answer.Status, answer.Body)
	}
	return answer
}

func refusalCodes(g *gt.Gateway, principal string) (codes []string) {
	for _, record := range g.Records(audit.Filter{Kind: audit.KindRefusal, Principal: principal, Oldest: true}) {
		codes = append(codes, record.Leaf.Door+" "+record.Leaf.Status)
	}
	return codes
}

func TestE2BAccessTokenOpensOneSandbox(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, e2bOptions("", ""))
	mine, sibling := e2bCreate(t, g, g.Agent.Token, ""), e2bCreate(t, g, g.Agent.Token, "")
	theirs := e2bCreate(t, g, g.Client("other", "agent").Token, "")
	mine.write("note", "mine")
	if !strings.HasSuffix(mine.Domain, ".invalid") {
		t.Errorf("the SDKs would send what they address to a subdomain to %q", mine.Domain)
	}
	// Older SDKs name no sandbox in a call for a file.
	wantAnswer(t, mine.call(http.MethodGet, "/files?path=note", ""), http.StatusOK, "mine")
	for _, other := range []e2bBox{sibling, theirs} {
		wantAnswer(t, other.call(http.MethodGet, "/files?path=note", ""), http.StatusNotFound, "no such file")
		for _, route := range []string{"GET /files?path=note", "GET /health", "POST /process.Process/List", "POST /execute", "GET /contexts"} {
			method, path, _ := strings.Cut(route, " ")
			wantAnswer(t, other.call(method, path, "{}", "E2b-Sandbox-Id", mine.ID), http.StatusUnauthorized, "opens another sandbox")
		}
	}
	thief := theirs
	thief.ID = mine.ID
	for _, route := range []string{"GET ID", "DELETE ID", "POST ID/connect", "POST ID/pause", "POST ID/snapshots"} {
		method, path, _ := strings.Cut(route, " ")
		wantAnswer(t, thief.control(method, "/sandboxes/"+path, ""), http.StatusNotFound, "you have no sandbox")
	}
	want := slices.Concat(slices.Repeat([]string{"e2b token_for_another_sandbox"}, 5), slices.Repeat([]string{"e2b sandbox_not_found"}, 5))
	if diff := cmp.Diff(want, refusalCodes(g, "other")); diff != "" {
		t.Errorf("refusals (-want +got):\n%s", diff)
	}

	// Neither kind of token stands for the other.
	wantAnswer(t, g.Do("", http.MethodGet, "/files?path=note", "", "X-Api-Key", mine.key, "E2b-Sandbox-Id", mine.ID), http.StatusUnauthorized, "X-Access-Token")
	wantAnswer(t, g.Do("", http.MethodGet, "/health", "", "X-Access-Token", mine.key, "E2b-Sandbox-Id", mine.ID), http.StatusUnauthorized, "does not know")
	wantAnswer(t, g.Do("", http.MethodGet, "/v2/sandboxes", "", "X-Api-Key", mine.Access), http.StatusUnauthorized, "")
	wantAnswer(t, mine.call(http.MethodGet, "/v2/sandboxes", ""), http.StatusUnauthorized, "E2B_API_KEY")
	wantAnswer(t, g.Do(mine.Access, http.MethodGet, "/v1/sandboxes", ""), http.StatusUnauthorized, "")
	wantAnswer(t, g.Do("", http.MethodGet, "/v2/sandboxes", "", "X-Api-Key", g.Client("reader", "auditor").Token), http.StatusForbidden, "auditor role")

	// A second token of the same principal's makes an access token, which ends with it while the sandbox lives on.
	second, err := g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: "agent", Role: "agent"})
	gt.Must(t, err)
	connected := e2bBox{t: t, g: g, key: second.Secret, ID: mine.ID}.describes(http.MethodPost, "/sandboxes/ID/connect", "", http.StatusOK)
	streamed := make(chan string)
	go func() {
		defer close(streamed)
		_, end := connected.run("touch begun; sleep 600")
		streamed <- end
	}()
	gt.Eventually(t, "the command to begin", func() bool { return mine.call(http.MethodGet, "/files?path=begun", "").Status == http.StatusOK })
	wantAnswer(t, g.Do(g.Client("root", "admin").Token, http.MethodDelete, "/v1/tokens/"+second.ID, ""), http.StatusOK, "")
	wantAnswer(t, connected.call(http.MethodGet, "/files?path=note", ""), http.StatusUnauthorized, "revoked")
	if end := <-streamed; !strings.Contains(end, "its token has ended") {
		t.Errorf("the stream ended with %s", end)
	}
	mine.prints("cat note", "mine")
}

func TestE2BRecordsEachStep(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, e2bOptions("", ""))
	b := e2bCreate(t, g, g.Agent.Token, `{"timeout": 600, "metadata": {"task": "7"}, "envVars": {"KEY": "a-value-to-hide"}}`)
	const watcher = "/filesystem.Filesystem/"
	id := wantAnswer(t, b.call(http.MethodPost, watcher+"CreateWatcher", `{"path": "~", "recursive": true}`), http.StatusOK, "watcherId").Body
	wantAnswer(t, b.call(http.MethodPost, watcher+"GetWatcherEvents", id), http.StatusOK, `{"events":[]}`)
	b.write("a", "the upload")
	wantAnswer(t, b.call(http.MethodPost, watcher+"GetWatcherEvents", id), http.StatusOK, `[{"name":"a","type":"EVENT_TYPE_CREATE"},{"name":"a","type":"EVENT_TYPE_WRITE"}]`)
	b.prints("mv a b; echo $KEY", "a-value-to-hide\n")
	wantAnswer(t, b.call(http.MethodPost, watcher+"GetWatcherEvents", id), http.StatusOK, `[{"name":"a","type":"EVENT_TYPE_RENAME"},{"name":"b","type":"EVENT_TYPE_CREATE"}]`)
	wantAnswer(t, b.call(http.MethodPost, watcher+"RemoveWatcher", id), http.StatusOK, "{}")
	wantAnswer(t, b.call(http.MethodPost, watcher+"GetWatcherEvents", id), http.StatusNotFound, "no watch")
	wantAnswer(t, b.call(http.MethodPost, "/execute", `{"code": "import os; raise KeyError(os.environ['KEY'])"}`), http.StatusOK, `"value":"'a-value-to-hide'"`)
	read := make(chan string)
	go func() {
		defer close(read)
		stdout, _ := b.start(`{"process": {"cmd": "head", "args": ["-n1"]}}`)
		read <- stdout
	}()
	var listed struct{ Processes []struct{ PID int } }
	gt.Eventually(t, "the process", func() bool {
		return json.Unmarshal([]byte(b.call(http.MethodPost, "/process.Process/List", "{}").Body), &listed) == nil && len(listed.Processes) == 1
	})
	input := map[string]any{"process": map[string]int{"pid": listed.Processes[0].PID}, "input": map[string][]byte{"stdin": []byte("the input\n")}}
	wantAnswer(t, b.call(http.MethodPost, "/process.Process/SendInput", toJSON(t, input)), http.StatusOK, "{}")
	if stdout := <-read; stdout != "the input\n" {
		t.Errorf("the process read %q", stdout)
	}
	wantAnswer(t, b.call(http.MethodPost, "/contexts/default/restart", ""), http.StatusNoContent, "")
	wantAnswer(t, b.control(http.MethodPost, "/sandboxes/ID/timeout", `{"timeout": 60}`), http.StatusNoContent, "")
	wantAnswer(t, b.control(http.MethodDelete, "/sandboxes/ID", ""), http.StatusNoContent, "")

	var steps []string
	for _, record := range g.Records(audit.Filter{Kind: audit.KindDecision, Principal: "agent", Oldest: true}) {
		in := fromJSON[policies.Input](t, string(record.Payloads[audit.PayloadInput]))
		step := []string{in.Door, in.Tags["task"], in.Action, g.Outcome(record.Leaf.ID), in.Spec.Program.Context, string(record.Payloads[audit.PayloadCode])}
		if in.Transfer != nil {
			step = append(step, in.Transfer.Operation)
			for _, entry := range in.Transfer.Entries {
				step = append(step, entry.Path)
			}
		}
		steps = append(steps, strings.Join(strings.Fields(strings.Join(append(step, in.Command.Programs...), " ")), " "))
	}
	if diff := cmp.Diff([]string{
		"e2b 7 create deleted",
		"e2b 7 get done watch",
		"e2b 7 put done /home/user/a",
		"e2b 7 get done watch /home/user/a",
		"e2b 7 exec exited bash echo mv",
		"e2b 7 get done watch /home/user/a /home/user/b",
		"e2b 7 exec exited default import os; raise KeyError(os.environ['KEY']) python3",
		"e2b 7 exec exited head",
		"e2b 7 exec exited default python3",
		"e2b 7 renew done",
	}, steps); diff != "" {
		t.Errorf("decisions (-want +got):\n%s", diff)
	}
	var payloads strings.Builder
	for _, record := range g.Records(audit.Filter{}) {
		for _, payload := range record.Payloads {
			payloads.Write(payload)
		}
	}
	for text, want := range map[string]bool{"the upload": true, "the input": true, "Traceback": true, "a-value-to-hide": false, b.Access: false} {
		if strings.Contains(payloads.String(), text) != want {
			t.Errorf("is %q in the log? want %t", text, want)
		}
	}
}

func TestE2BRefusesWhatPassesItsBounds(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, e2bOptions("", "base: {transfer: 1MiB}\n"))
	b := e2bCreate(t, g, g.Agent.Token, "")
	large, stream := strings.Repeat("x", 1<<20+1), []string{"Content-Type", "application/connect+json"}
	wantAnswer(t, b.control(http.MethodPost, "/sandboxes", large), http.StatusRequestEntityTooLarge, "1 MiB")
	wantAnswer(t, b.call(http.MethodPost, "/process.Process/Start", e2bEnvelope(large), stream...), http.StatusOK, "invalid_argument")
	wantAnswer(t, b.call(http.MethodPost, "/process.Process/Start", "\x00\x7f\xff\xff\xff{}", stream...), http.StatusOK, "error")
	wantAnswer(t, b.call(http.MethodPost, "/process.Process/Start", e2bEnvelope(`{"process": {"cmd": "id", "CMD": "sh"}}`), stream...), http.StatusOK, "/process/CMD")
	wantAnswer(t, b.call(http.MethodPost, "/process.Process/List", "{}", "Content-Encoding", "gzip"), http.StatusNotImplemented, "gzip")
	wantAnswer(t, b.call(http.MethodPost, "/files?path=a", large, "Content-Type", "application/octet-stream"), http.StatusForbidden, "limits.transfer")
	form := "--b\r\nContent-Disposition: form-data; name=file; filename=a\r\n\r\n" + large + "\r\n--b--\r\n"
	wantAnswer(t, b.call(http.MethodPost, "/files", form, "Content-Type", "multipart/form-data; boundary=b"), http.StatusRequestEntityTooLarge, "1048576 bytes")
	wantAnswer(t, b.call(http.MethodGet, "/", "", "E2b-Sandbox-Port", "3000"), http.StatusNotImplemented, "sallyport forward")
	wantAnswer(t, b.control(http.MethodGet, "/teams", ""), http.StatusNotImplemented, "docs/e2b.md")
	wantAnswer(t, g.Do(b.key, http.MethodGet, "/v1/me", "", "X-Api-Key", b.key), http.StatusOK, "principal")
	for range 15 {
		wantAnswer(t, b.call(http.MethodPost, "/contexts", "{}"), http.StatusOK, "python")
	}
	wantAnswer(t, b.call(http.MethodPost, "/contexts", "{}"), http.StatusNotFound, "16 contexts")
	b.prints("mkdir many; cd many; seq -f %0200g 6000 | xargs touch", "")
	const watch = "/filesystem.Filesystem/CreateWatcher"
	wantAnswer(t, b.call(http.MethodPost, watch, `{"path": "many"}`), http.StatusBadRequest, "too much to watch")
	for range 64 {
		wantAnswer(t, b.call(http.MethodPost, watch, `{"path": "/tmp"}`), http.StatusOK, "watcherId")
	}
	wantAnswer(t, b.call(http.MethodPost, watch, `{"path": "/tmp"}`), http.StatusTooManyRequests, "watching 64 folders")
	want := []string{
		"request_too_large", "request_too_large", "invalid_rpc", "unknown_field", "invalid_rpc", "transfer_too_large", "not_served", "not_served", "too_many_contexts", "too_many_watches",
	}
	if got := strings.Join(refusalCodes(g, "agent"), " "); got != "e2b "+strings.Join(want, " e2b ") {
		t.Errorf("the log has the refusals %s", got)
	}
	// The watches end with their sandbox.
	wantAnswer(t, b.control(http.MethodDelete, "/sandboxes/ID", ""), http.StatusNoContent, "")
	wantAnswer(t, e2bCreate(t, g, g.Agent.Token, "").call(http.MethodPost, watch, `{"path": "/tmp"}`), http.StatusOK, "watcherId")
}

// A login shell runs a file that its caller can write, so policy must not be told that it has seen the whole command.
func TestE2BLoginShellIsOpaque(t *testing.T) {
	t.Parallel()
	const data = "modes: {command.opaque: enforce}\n"
	g := gt.Start(t, e2bOptions("", data))
	if _, end := e2bCreate(t, g, g.Agent.Token, "").run("echo hello"); !strings.Contains(end, "command.opaque") {
		t.Errorf("got %s", end)
	}
	g = gt.Start(t, e2bOptions("e2b: {login_shell: false}\n", data))
	b := e2bCreate(t, g, g.Agent.Token, "")
	b.write(".bash_profile", "echo unseen")
	b.prints("echo hello", "hello\n")
}

func TestE2BPauseOutlivesTheGateway(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, e2bOptions("", ""))
	b := e2bCreate(t, g, workspaceUser(t, g, "coder").Token, `{"timeout": 600, "metadata": {"task": "7"}}`)
	b.write("note", "kept")
	wantAnswer(t, b.control(http.MethodPost, "/sandboxes/ID/pause", ""), http.StatusNoContent, "")
	paused := b.describes(http.MethodGet, "/sandboxes/ID", "", http.StatusOK)
	if status := g.Outcome(b.ID); status != "paused" || paused.EndAt.Sub(b.EndAt) != 4*time.Hour-10*time.Minute {
		t.Errorf("the outcome is %s, and the expiry moved from %v to %v", status, b.EndAt, paused.EndAt)
	}
	g.Stop()

	b.g = serveCold(t, g.Dir)
	if again := b.describes(http.MethodGet, "/sandboxes/ID", "", http.StatusOK); again.State != "paused" || !again.EndAt.Equal(paused.EndAt) || again.Metadata["task"] != "7" {
		t.Errorf("after a restart: %+v", again)
	}
	wantAnswer(t, b.call(http.MethodGet, "/files?path=note", ""), http.StatusBadGateway, "Sandbox.connect")
	if left := time.Until(b.describes(http.MethodPost, "/sandboxes/ID/connect", "", http.StatusCreated).EndAt); left > 10*time.Minute || left < 5*time.Minute {
		t.Errorf("it was resumed for %v", left)
	}
	b.prints("cat note; pwd", "kept/home/user\n")
	wantAnswer(t, b.control(http.MethodPost, "/sandboxes/ID/timeout", `{"timeout": 7200}`), http.StatusNoContent, "")
	b.g.Stop()

	// A stop of the gateway is no pause, so the next call resumes it.
	b.g = serveCold(t, g.Dir)
	b.prints("cat note", "kept")
	wantAnswer(t, b.control(http.MethodDelete, "/sandboxes/ID", ""), http.StatusNoContent, "")
}

// This is how the SDKs get what their own create cannot ask for, such as ports and secrets.
func TestE2BConnectsToASandboxOfREST(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	id := createSandbox(t, g.Agent, client.Request{TTL: "10m"})
	b := e2bBox{t: t, g: g, key: g.Agent.Token, ID: id}.describes(http.MethodPost, "/sandboxes/ID/connect", `{"timeout": 3600}`, http.StatusOK)
	b.prints("pwd", "/workspace\n")
	wantAnswer(t, b.control(http.MethodPost, "/sandboxes/ID/timeout", `{"timeout": 3600}`), http.StatusBadRequest, "was started to last until")
}

func TestE2BCellPastTheProfilesTimeout(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "profiles: {standard: {timeout: 200ms}}\n"}})
	answer := e2bCreate(t, g, g.Agent.Token, "").call(http.MethodPost, "/execute", `{"code": "import time; time.sleep(600)"}`)
	wantAnswer(t, answer, http.StatusOK, `"name":"TimeoutError"`)
}

func TestE2BCommandRunsOnceItIsApproved(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, askOptions(""))
	b := e2bCreate(t, g, g.Agent.Token, `{"envVars": {"ASK": "1"}}`)
	_, end := b.run("echo approved")
	asked := g.Records(audit.Filter{Kind: audit.KindDecision, Action: policies.ActionExec})[0].Leaf
	if asked.Approval == "" || !strings.Contains(end, asked.Approval) || !strings.Contains(end, asked.ID) {
		t.Fatalf("the caller was told %s of %+v", end, asked)
	}
	_, err := g.Client("person", "approver").Approve(t.Context(), asked.Approval, "")
	gt.Must(t, err)
	b.prints("echo approved", "approved\n")
}
