package e2e

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func createSandbox(t *testing.T, c *client.Client, request client.Request) string {
	t.Helper()
	response, err := c.CreateSandbox(t.Context(), patient(request))
	gt.Must(t, err)
	return response.Sandbox.ID
}

func mustExec(t *testing.T, c *client.Client, id string, request client.Request) client.Result {
	t.Helper()
	response, err := c.Exec(t.Context(), id, request)
	gt.Must(t, err)
	return *response.Result
}

func readFile(t *testing.T, c *client.Client, id, path string) []byte {
	t.Helper()
	file, err := c.GetFile(t.Context(), id, path)
	gt.Must(t, err)
	defer file.Close()
	content, err := io.ReadAll(file)
	gt.Must(t, err)
	return content
}

func TestSandboxKeepsItsFilesAndRecordsEachCall(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	id := createSandbox(t, g.Agent, client.Request{Env: map[string]string{"A": "1", "B": "1"}, Files: []client.File{{Path: "main.py", Content: "value = 7"}}})
	request := python("import main, os; open('out', 'w').write(f\"{main.value} {os.environ['A']} {os.environ['B']}\")")
	request.Env = map[string]string{"B": "2"}
	wantExit(t, mustExec(t, g.Agent, id, request), 0, "")
	if got := string(readFile(t, g.Agent, id, "out")); got != "7 1 2" {
		t.Errorf("got %q", got)
	}
	gt.Must(t, g.Agent.PutFile(t.Context(), id, "in", strings.NewReader("")))
	wantExit(t, mustExec(t, g.Agent, id, client.Request{Command: []string{"ls", "-A"}}), 0, "in\nmain.py\nout\n")
	_, err := g.Agent.Exec(t.Context(), id, client.Request{Command: []string{"true"}, Limits: client.Limits{Timeout: "1h"}})
	gt.Problem(t, err, 403, "denied")
	wantProblem(t, post(g, "/v1/sandboxes/"+id+"/exec", `{"command": ["id"], "container": {"user": "0:0"}}`), 400, "invalid_field")

	var calls []string
	for _, record := range g.Records(audit.Filter{Kind: audit.KindDecision, Parent: id, Oldest: true}) {
		calls = append(calls, record.Leaf.Action+" "+record.Leaf.Verdict)
	}
	if diff := cmp.Diff([]string{"exec allow", "get allow", "put allow", "exec allow", "exec deny"}, calls); diff != "" {
		t.Error(diff)
	}
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), id))
	if containers, status := g.Containers(), g.Outcome(id); len(containers) > 0 || status != "deleted" {
		t.Errorf("containers %v, outcome %s", containers, status)
	}
}

func TestSandboxIsItsOwnersAlone(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	path := "/v1/sandboxes/" + createSandbox(t, g.Agent, client.Request{})
	for _, stranger := range []*client.Client{g.Client("other", "agent"), g.Client("root", "admin")} {
		for _, call := range [][2]string{{"GET", ""}, {"POST", "/exec"}, {"PUT", "/files/x"}, {"GET", "/files/x"}, {"DELETE", ""}} {
			wantProblem(t, g.Do(stranger.Token, call[0], path+call[1], `{"command": ["true"]}`), 404, "sandbox_not_found")
		}
		if list, err := stranger.Sandboxes(t.Context()); err != nil || len(list) > 0 {
			t.Errorf("a stranger sees %v, %v", list, err)
		}
	}
	if list, err := g.Agent.Sandboxes(t.Context()); err != nil || len(list) != 1 || list[0].State != "running" {
		t.Errorf("the owner sees %v, %v", list, err)
	}
}

func TestTimedOutExecTakesItsDescendants(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	id := createSandbox(t, g.Agent, client.Request{})
	request := shell("setsid sleep 301 & (sleep 302 &); echo started; sleep 303")
	request.Limits.Timeout = "3s"
	if result := mustExec(t, g.Agent, id, request); result.Status != "timeout" || result.Stdout != "started\n" {
		t.Errorf("got %+v", result)
	}
	wantExit(t, mustExec(t, g.Agent, id, shell("cat /proc/[0-9]*/comm | grep -c sleep")), 1, "0\n")
}

func TestSandboxSaysWhyItEnded(t *testing.T) {
	t.Parallel()
	for reason, test := range map[string]struct{ data, ttl string }{"expired": {"{}", "1s"}, "idle": {"base: {idle: 1s}\n", ""}, "died": {"{}", ""}} {
		t.Run(reason, func(t *testing.T) {
			t.Parallel()
			g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": test.data}})
			id := createSandbox(t, g.Agent, client.Request{TTL: test.ttl})
			if reason == "died" {
				g.KillContainer(g.Containers()[0])
			}
			outcome := g.Outcome(id)
			sandbox, err := g.Agent.Sandbox(t.Context(), id)
			if err != nil || sandbox.State != "ended" || sandbox.EndReason != reason || outcome != reason {
				t.Errorf("got %+v, %v and the outcome %s", sandbox, err, outcome)
			}
			_, err = g.Agent.Exec(t.Context(), id, shell("true"))
			gt.Problem(t, err, 410, "sandbox_ended")
			waitForNoContainers(t, g)
		})
	}
	t.Run("its ttl is bounded", func(t *testing.T) {
		wantProblem(t, post(gt.Start(t, gt.Options{}), "/v1/sandboxes", `{"ttl": "5h"}`), 403, "denied")
	})
}

func TestFilesStreamWithinTheirLimits(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "base: {transfer: 12MiB}\n"}})
	id, ctx := createSandbox(t, g.Agent, client.Request{}), t.Context()
	content := make([]byte, 10<<20)
	_, _ = rand.Read(content)
	unsized := func(parts ...[]byte) io.Reader { return io.MultiReader(bytes.NewReader(bytes.Join(parts, nil))) }
	gt.Must(t, g.Agent.PutFile(ctx, id, "big", unsized(content)))
	wantExit(t, mustExec(t, g.Agent, id, shell("sha256sum big")), 0, fmt.Sprintf("%x  big\n", sha256.Sum256(content)))
	if !bytes.Equal(readFile(t, g.Agent, id, "big"), content) {
		t.Error("the file came back changed")
	}
	gt.Problem(t, g.Agent.PutFile(ctx, id, "second", bytes.NewReader(content)), 507, "workspace_full")
	wantExit(t, mustExec(t, g.Agent, id, shell("rm big; truncate -s 13M sparse; mkdir folder; ls")), 0, "folder\nsparse\n")
	gt.Problem(t, g.Agent.PutFile(ctx, id, "over", bytes.NewReader(append(content, content...))), 403, "denied")
	gt.Problem(t, g.Agent.PutFile(ctx, id, "over", unsized(content, content)), 413, "transfer_too_large")

	for _, name := range []string{"a b/é?#.txt", "%41", "100%", "a%2Fb", "+;,"} {
		gt.Must(t, g.Agent.PutFile(ctx, id, name, strings.NewReader(name)))
		wantExit(t, mustExec(t, g.Agent, id, client.Request{Command: []string{"cat", name}}), 0, name)
	}
	for path, want := range map[string]client.Problem{
		"sparse":                {Status: 413, Code: "transfer_too_large"},
		"over":                  {Status: 404, Code: "file_not_found"},
		"folder":                {Status: 409, Code: "wrong_file_type"},
		"../etc/passwd":         {Status: 400, Code: "invalid_field"},
		"%2e%2e%2fetc/passwd":   {Status: 400, Code: "invalid_field"},
		"/dev/zero":             {Status: 409, Code: "wrong_file_type"},
		"folder/../../tmp/x%00": {Status: 400, Code: "invalid_field"},
	} {
		wantProblem(t, g.Do(g.Agent.Token, http.MethodGet, "/v1/sandboxes/"+id+"/files/"+path, ""), want.Status, want.Code)
	}
}
