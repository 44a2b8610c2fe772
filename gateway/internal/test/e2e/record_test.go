package e2e

import (
	"archive/tar"
	"bytes"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// noise returns bytes that do not compress.
func noise(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data)
	return data
}

// recordedPayload reads a payload as an auditor does.
func recordedPayload(t *testing.T, g *gt.Gateway, id, name string) string {
	t.Helper()
	answer := g.Do(g.Client("auditor", "auditor").Token, http.MethodGet, "/v1/audit/records/"+id+"/payloads/"+name, "")
	if answer.Status != http.StatusOK {
		t.Fatalf("payload %s of %s: %d %.300s", name, id, answer.Status, answer.Body)
	}
	return answer.Body
}

func wantRecorded(t *testing.T, g *gt.Gateway, id, name, want string) {
	t.Helper()
	if got := recordedPayload(t, g, id, name); got != want {
		t.Errorf("the log's %s has %d bytes, %.80q; want %d, %.80q", name, len(got), got, len(want), want)
	}
}

// lastDecision returns the newest decision on an action.
func lastDecision(t *testing.T, g *gt.Gateway, action string) audit.Record {
	t.Helper()
	records := g.Records(audit.Filter{Kind: audit.KindDecision, Action: action})
	if len(records) == 0 {
		t.Fatalf("the log has no decision to %s", action)
	}
	return records[0]
}

func outcomeOf(t *testing.T, g *gt.Gateway, decision string) audit.Record {
	t.Helper()
	g.Outcome(decision)
	return g.Records(audit.Filter{Kind: audit.KindOutcome, Parent: decision})[0]
}

func wantPartial(t *testing.T, record audit.Record, want ...string) {
	t.Helper()
	if got := fromJSON[struct{ Partial []string }](t, string(record.Bytes)).Partial; !slices.Equal(got, want) {
		t.Errorf("the %s of %s leaves out %q, want %q", record.Leaf.Kind, record.Leaf.Action, got, want)
	}
}

// filesOf returns the content of an archive's regular files, by name.
func filesOf(t *testing.T, archive string) map[string]string {
	t.Helper()
	files := map[string]string{}
	for r := tar.NewReader(strings.NewReader(archive)); ; {
		header, err := r.Next()
		if errors.Is(err, io.EOF) {
			return files
		}
		gt.Must(t, err)
		content, err := io.ReadAll(r)
		gt.Must(t, err)
		if header.Typeflag == tar.TypeReg {
			files[header.Name] = string(content)
		}
	}
}

// wantNowhereInLog looks through every leaf and payload, as they are once decrypted.
func wantNowhereInLog(t *testing.T, g *gt.Gateway, text string) {
	t.Helper()
	for _, record := range g.Records(audit.Filter{}) {
		for name, payload := range record.Payloads {
			if bytes.Contains(payload, []byte(text)) || bytes.Contains(record.Bytes, []byte(text)) {
				t.Errorf("the %s of a %s record holds %.40q", name, record.Leaf.Kind, text)
			}
		}
	}
}

func TestRecordHoldsUploadsDownloadsAndAllOutput(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	id, content := createSandbox(t, g.Agent, client.Request{}), noise(1, 900<<10)
	gt.Must(t, g.Agent.PutFile(t.Context(), id, "up.bin", bytes.NewReader(content)))
	put := lastDecision(t, g, "put")
	wantRecorded(t, g, put.Leaf.ID, "upload", string(content))
	wantPartial(t, put)
	wantPartial(t, outcomeOf(t, g, put.Leaf.ID))

	request := shell("cat up.bin; head -c 200000 up.bin >&2")
	request.Collect = []string{"up.bin"}
	mustExec(t, g.Agent, id, request)
	exec := lastDecision(t, g, "exec").Leaf.ID
	wantRecorded(t, g, exec, "stdout", string(content))
	wantRecorded(t, g, exec, "stderr", string(content[:200000]))
	dockerWant(t, sallyport(t, g, "", "audit", "show", exec, "--payload", "stdout"), printed{stdout: string(content)})
	readFile(t, g.Agent, id, "up.bin")
	for _, decision := range []string{exec, lastDecision(t, g, "get").Leaf.ID} {
		if files := filesOf(t, recordedPayload(t, g, decision, "download")); len(files) != 1 || files["workspace/up.bin"] != string(content) {
			t.Errorf("the download of %s has %d files, and not the one that was returned", decision, len(files))
		}
	}

	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), id))
	admin := g.Client("admin", "admin")
	_, err := admin.AuditErase(t.Context(), id, "asked")
	gt.Must(t, err)
	wantNowhereInLog(t, g, string(content[500<<10:][:32]))
	if got := sallyport(t, g, "", "audit", "verify"); got.code != 0 {
		t.Errorf("after the erasure: %+v", got)
	}
}

func TestRecordHoldsStreamsAfterAKill(t *testing.T) {
	t.Parallel()
	dir := dockerState(t, "")
	g := gt.Spawn(t, dir, "--pool", "0")
	d := dockerProxy(t, g, g.Agent)
	id := d.create(t, "/containers/create", dockerBody(`"OpenStdin": true, "StdinOnce": true, `, "sh", "-c", "head -n 30000 >/dev/null; echo read it; cat"))
	conn := d.send(t, "/containers/"+id+"/attach?stream=1&stdin=1&stdout=1", true, "", "")
	conn.head(t)
	d.call(t, http.StatusNoContent, http.MethodPost, "/containers/"+id+"/start", "")
	var input strings.Builder
	for i := range 30000 {
		fmt.Fprintln(&input, "line", i)
	}
	_, err := io.WriteString(conn, input.String())
	gt.Must(t, err)
	conn.await(t, "read it")
	start := lastDecision(t, g, "start").Leaf.ID
	gt.Eventually(t, "the output of a running program to be recorded", func() bool {
		return slices.ContainsFunc(g.Records(audit.Filter{Parent: start}), func(r audit.Record) bool { return r.Payloads["stdout"] != nil })
	})
	_, err = io.WriteString(conn, "last words\n")
	gt.Must(t, err)
	conn.await(t, "last words")
	g.Kill()

	g = serveCold(t, dir)
	wantRecorded(t, g, start, "stdin", input.String()+"last words\n")
	if got := recordedPayload(t, g, start, "stdout"); !strings.HasPrefix(got, "read it\n") {
		t.Errorf("the log has the output %q", got)
	}
	wantPartial(t, outcomeOf(t, g, start), "output")
}

func TestRecordStopsAProgramWhoseInputIsPastItsLimit(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "base: {transfer: 100KiB}\n")
	got := d.try(t, strings.Repeat("x", 200<<10), "run", "-i", dockerImage, "sh", "-c", "cat >/dev/null; echo whole")
	if got.code == 0 || got.stdout != "" || !strings.Contains(got.stderr, "standard input is longer than the 102400 bytes") {
		t.Errorf("got %+v", got)
	}
}

func TestRecordLeavesOutTheValuesOfVariables(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	const key, sandboxKey, pem = "sk-0123456789abcdef", "sandbox-wide-secret", "-----BEGIN\nabcdefgh\n-----END"
	stars := func(value string) string { return strings.Repeat("*", len(value)) }

	request := client.Request{Command: []string{"env"}, Env: map[string]string{"API_KEY": key, "SHORT": "1234567"}}
	result, run := mustRun(t, g.Agent, patient(request)), lastDecision(t, g, "run")
	dockerWantText(t, result.Stdout, "API_KEY="+key)
	wantNowhereInLog(t, g, key)
	wantRecorded(t, g, run.Leaf.ID, "stdout", strings.ReplaceAll(result.Stdout, key, stars(key)))
	wantPartial(t, run, "env")
	wantPartial(t, outcomeOf(t, g, run.Leaf.ID), "masked")
	variables := fromJSON[[]struct {
		Name, Commitment string
		Size             int `json:"size_bytes"`
		Salt             []byte
	}](t, string(run.Payloads["env"]))
	for _, v := range variables {
		if value := request.Env[v.Name]; len(variables) != 2 || v.Size != len(value) || v.Commitment != audit.Commit(v.Salt, []byte(value)) || bytes.Equal(variables[0].Salt, variables[1].Salt) {
			t.Errorf("got the variables %+v", variables)
		}
	}

	// A value leaves a sandbox in pieces, in a later program, in a file and in a file's name.
	id := createSandbox(t, g.Agent, client.Request{Env: map[string]string{"WIDE": sandboxKey}})
	request = shell(`echo "$API_KEY $WIDE $PEM" >kept; touch "$API_KEY"; head -c 262140 /dev/zero; head -c 9 kept; sleep 0.4; tail -c +10 kept`)
	request.Env, request.Collect = map[string]string{"API_KEY": key, "PEM": pem}, []string{"*"}
	mustExec(t, g.Agent, id, request)
	masked := stars(key) + " " + stars(sandboxKey) + " " + stars(pem) + "\n"
	wantRecorded(t, g, lastDecision(t, g, "exec").Leaf.ID, "stdout", strings.Repeat("\x00", 262140)+masked)
	wantExit(t, mustExec(t, g.Agent, id, shell("cat kept >&2")), 0, "")
	wantRecorded(t, g, lastDecision(t, g, "exec").Leaf.ID, "stderr", masked)
	dockerWantText(t, string(readFile(t, g.Agent, id, "kept")), key)
	dockerEqual(t, filesOf(t, recordedPayload(t, g, lastDecision(t, g, "get").Leaf.ID, "download"))["workspace/kept"], masked)
	for _, value := range []string{key, sandboxKey, "abcdefgh"} {
		wantNowhereInLog(t, g, value)
	}
}

func TestRecordMasksValuesAtTheDockerDoor(t *testing.T) {
	t.Parallel()
	d := dockerStart(t, "")
	dockerWantText(t, d.must(t, "run", "-t", "-e", "PEM=first-line\nsecond-line", dockerImage, "env"), "first-line\r\nsecond-line")
	d.Outcome(lastDecision(t, d.Gateway, "start").Leaf.ID)
	wantNowhereInLog(t, d.Gateway, "second-line")
}

func TestRecordKeepsDigestsWhereTheOperatorChoseThem(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "principals: {agent: {uploads: digest}}\n"}})
	const content = "a customer's whole address book"
	id, digest := createSandbox(t, g.Agent, client.Request{}), fmt.Sprintf("%x", sha256.Sum256([]byte(content)))
	gt.Must(t, g.Agent.PutFile(t.Context(), id, "data", strings.NewReader(content)))
	put := lastDecision(t, g, "put")
	wantPartial(t, put, "upload")
	dockerWantText(t, string(put.Payloads["detail"]), digest)
	dockerEqual(t, string(readFile(t, g.Agent, id, "data")), content)
	get := outcomeOf(t, g, lastDecision(t, g, "get").Leaf.ID)
	wantPartial(t, get, "download")
	dockerWantText(t, recordedPayload(t, g, get.Leaf.ID, "download"), digest)
	wantNowhereInLog(t, g, content)
}

func TestRecordHasRoomForWhateverIsWithinTheLimits(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	// The client would spell "<" in six bytes.
	send := func(request client.Request) client.Response {
		body := strings.ReplaceAll(toJSON(t, patient(request)), `\u003c`, "<")
		answer := post(g, "/v1/runs", body)
		if answer.Status != http.StatusOK {
			t.Fatalf("got %d %.300s", answer.Status, answer.Body)
		}
		return fromJSON[client.Response](t, answer.Body)
	}
	for _, fill := range []string{"\x00", "<", "\x01"} {
		content := strings.Repeat(fill, 700_000)
		encoded := base64.StdEncoding.EncodeToString([]byte(content))
		response := send(client.Request{Command: []string{"wc", "-c"}, Stdin: encoded, StdinEncoding: "base64"})
		wantExit(t, *response.Result, 0, "700000\n")
		wantRecorded(t, g, response.Decision.ID, "stdin", content)
		response = send(client.Request{Command: []string{"wc", "-c", "f"}, Files: []client.File{{Path: "f", Content: encoded, Encoding: "base64"}}})
		wantExit(t, *response.Result, 0, "700000 f\n")
	}
	for _, arg := range []string{strings.Repeat("<", 120_000), strings.Repeat("\x01", 21_000)} {
		for _, count := range []int{3, 8} {
			wantExit(t, *send(client.Request{Command: append([]string{"true"}, slices.Repeat([]string{arg}, count)...)}).Result, 0, "")
		}
	}
	for _, letter := range []string{"<", `\x01`} {
		request := python(strings.ReplaceAll(`import os
folder = "/".join(["LETTER" * 255] * 12)
os.makedirs(folder)
for i in range(1000):
    open(f"{folder}/{i}", "w").close()`, "LETTER", letter))
		request.Collect, request.Profile = []string{"**"}, "standard"
		response := send(request)
		if status := g.Outcome(response.Decision.ID); status != "exited" || len(response.Result.Files) < 1000 {
			t.Errorf("the outcome is %s, with %d files", status, len(response.Result.Files))
		}
		if files := filesOf(t, recordedPayload(t, g, response.Decision.ID, "download")); len(files) != len(response.Result.Files) {
			t.Errorf("the log has %d of the files", len(files))
		}
	}
	if failures := g.Metric("sallyport_log_failures_total"); failures != 0 {
		t.Errorf("the log failed %g times", failures)
	}
}

func TestRecordOfAnErasedRunQuotesNothing(t *testing.T) {
	t.Parallel()
	site := egressServe(t, func(http.ResponseWriter, *http.Request) {})
	g := gt.Start(t, gt.Options{Config: egressConfig, Files: site.policy("127.0.0.1")})
	response, err := g.Agent.Run(t.Context(), site.program(`
proxy = socket.create_connection(("127.0.0.1", 3128))
proxy.sendall(b"CONNECT private-words:99999 HTTP/1.1\r\nHost: x\r\n\r\n")
proxy.recv(100)
fetch("http://PLAIN/")
`))
	gt.Must(t, err)
	refusals := g.Records(audit.Filter{Kind: audit.KindRefusal})
	if len(refusals) != 1 || len(refusals[0].Payloads) == 0 {
		t.Fatalf("got the refusals %s", toJSON(t, refusals))
	}
	connection := lastDecision(t, g, "connect")
	g.Outcome(connection.Leaf.ID)
	_, err = g.Client("admin", "admin").AuditErase(t.Context(), response.Decision.ID, "asked")
	gt.Must(t, err)
	if refusal := g.Records(audit.Filter{Kind: audit.KindRefusal})[0]; !refusal.Erased {
		t.Errorf("the refusal still holds %s", refusal.Payloads["detail"])
	}
	wantPartial(t, connection, "network")
}

const transferRules = `package sallyport.site.transfers

deny contains "too large" if input.transfer.size_bytes > 1000

deny contains "a key" if {
	some entry in object.get(input.transfer, "entries", [])
	endswith(entry.path, ".pem")
}
`

func TestPolicySeesTheTrueSizeAndEveryPathOfATransfer(t *testing.T) {
	t.Parallel()
	dir := dockerState(t, "")
	gt.WriteFile(t, dir+"/policies/transfers.rego", transferRules)
	g := serveCold(t, dir)
	id, large := createSandbox(t, g.Agent, client.Request{}), strings.Repeat("x", 1001)
	chunked := func(content string) io.Reader { return io.MultiReader(strings.NewReader(content)) }
	gt.Must(t, g.Agent.PutFile(t.Context(), id, "small", chunked(large[1:])))
	gt.Problem(t, g.Agent.PutFile(t.Context(), id, "large", chunked(large)), 403, "denied")
	wantPartial(t, lastDecision(t, g, "put"), "upload")
	wantExit(t, mustExec(t, g.Agent, id, shell("ls; cat small small >twice")), 0, "small\n")
	readFile(t, g.Agent, id, "small")
	wantProblem(t, g.Do(g.Agent.Token, http.MethodGet, "/v1/sandboxes/"+id+"/files/twice", ""), 403, "denied")

	d := dockerProxy(t, g, g.Agent)
	container := d.must(t, "run", "-d", dockerImage, "sleep", "300")
	archive := "/containers/" + container + "/archive?path=/workspace"
	for _, entries := range [][]dockerEntry{
		{{Name: "a", Content: large[:600]}, {Name: "b", Content: large[:600]}},
		{{Name: "a"}, {Name: "deep/key.pem"}},
	} {
		d.call(t, http.StatusForbidden, http.MethodPut, archive, dockerTar(t, entries...))
	}
	dockerEqual(t, d.must(t, "exec", container, "ls", "/workspace"), "")
	d.call(t, http.StatusOK, http.MethodPut, archive, dockerTar(t, dockerEntry{Name: "d/a", Content: large[:600]}, dockerEntry{Name: "l", Type: tar.TypeSymlink, Link: "d"}))
	got := fromJSON[struct{ Transfer json.RawMessage }](t, string(lastDecision(t, g, "put").Payloads["input"])).Transfer
	if diff := cmp.Diff(fromJSON[any](t, `{"path": "/workspace", "size_bytes": 600, "entries": [
		{"path": "/workspace/d/a", "type": "file", "size_bytes": 600, "mode": 493}, {"path": "/workspace/l", "type": "link", "size_bytes": 0, "link": "d"}]}`), fromJSON[any](t, string(got))); diff != "" {
		t.Errorf("input.transfer (-want +got):\n%s", diff)
	}
	d.call(t, http.StatusOK, http.MethodGet, archive, "")
	d.must(t, "exec", container, "sh", "-c", "cat /workspace/d/a >/workspace/d/b")
	d.call(t, http.StatusForbidden, http.MethodGet, archive, "")
}

func TestPuttingAFileBackKeepsItsMode(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	id := createSandbox(t, g.Agent, client.Request{})
	mustExec(t, g.Agent, id, shell("echo old >tool; chmod 755 tool"))
	content := readFile(t, g.Agent, id, "tool")
	gt.Must(t, errors.Join(g.Agent.PutFile(t.Context(), id, "tool", bytes.NewReader(content)), g.Agent.PutFile(t.Context(), id, "new", bytes.NewReader(content))))
	wantExit(t, mustExec(t, g.Agent, id, shell("stat -c %a tool new")), 0, "755\n644\n")
}

func TestAPrincipalPastItsLogBudgetIsRefusedAlone(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "defaults: {log_budget: 2MiB}\n"}})
	id := createSandbox(t, g.Agent, client.Request{})
	gt.Problem(t, g.Agent.PutFile(t.Context(), id, "big", bytes.NewReader(noise(1, 3<<20))), 429, "log_budget_spent")
	mustExec(t, g.Agent, id, shell("truncate -s 3M sparse"))
	wantProblem(t, g.Do(g.Agent.Token, http.MethodGet, "/v1/sandboxes/"+id+"/files/sparse", ""), 429, "log_budget_spent")

	allowed := 0
	var err error
	for ; err == nil && allowed < 20; allowed++ {
		stdin := base64.StdEncoding.EncodeToString(noise(byte(allowed), 512<<10))
		_, err = g.Agent.Check(t.Context(), client.Request{Command: []string{"true"}, Stdin: stdin, StdinEncoding: "base64"})
	}
	if refusal := gt.Problem(t, err, 429, "log_budget_spent"); allowed < 4 || allowed > 5 || refusal.RetryAfter < 22*3600 {
		t.Errorf("dry run %d was refused, for %d s", allowed, refusal.RetryAfter)
	}
	before := len(g.Records(audit.Filter{Principal: "agent"}))
	for range 100 {
		wantProblem(t, post(g, "/v1/decisions", `{"command": ["true"]}`), 429, "log_budget_spent")
		wantProblem(t, post(g, "/v1/decisions", `{"nonsense": 1}`), 400, "unknown_field")
		g.Do(g.Agent.Token, http.MethodGet, "/v1/audit/records/"+id, "")
	}
	if added := len(g.Records(audit.Filter{Principal: "agent"})) - before; added > 5 {
		t.Errorf("past its budget it added %d records", added)
	}
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), id))
	wantExit(t, mustRun(t, g.Client("other", "agent"), patient(python("print(1)"))), 0, "1\n")
}
