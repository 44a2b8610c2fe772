package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestRunAnswersInTheDocumentedShape(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	answer := post(g, "/v1/runs", `{"language": "python", "code": "print(6 * 7)"}`, "Content-Type", "application/json; charset=utf-16")
	got := fromJSON[map[string]map[string]any](t, answer.Body)
	for part, want := range map[string]map[string]any{
		"decision": {"allow": true, "profile": "default", "violations": []any{}, "warnings": []any{}, "fix": []any{}},
		"result": {"status": "exited", "exit_code": 0.0, "signal": nil, "files": []any{},
			"stdout": "42\n", "stdout_encoding": "utf-8", "stderr": "", "stderr_encoding": "utf-8"},
	} {
		for name, value := range want {
			if actual, present := got[part][name]; !present || !cmp.Equal(actual, value) {
				t.Errorf("%s.%s is %#v, want %#v", part, name, actual, value)
			}
		}
	}
	response := fromJSON[client.Response](t, answer.Body)
	if use := response.Result.Usage; use.PeakMemoryBytes <= 0 || use.PeakMemoryBytes > use.MemoryLimitBytes || use.CPUTimeLimitMS != 2000 {
		t.Errorf("usage is %+v", use)
	}
	record := g.Records(audit.Filter{Kind: audit.KindDecision})[0]
	if leaf := record.Leaf; leaf.ID != response.Decision.ID || leaf.Policy != response.Decision.Policy || leaf.Image != response.Decision.Image.Manifest ||
		string(record.Payloads[audit.PayloadCode]) != "print(6 * 7)" {
		t.Errorf("the log has %+v for %+v", leaf, response.Decision)
	}
	if status := g.Outcome(response.Decision.ID); status != "exited" {
		t.Errorf("the outcome is %s", status)
	}
	waitForNoContainers(t, g)
}

func TestEveryStatusIsToldApart(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Pool: 2})
	for _, test := range []struct{ status, code, timeout, signal string }{
		{"exited", "raise SystemExit(137)", "2m", ""},
		{"signaled", "import os; os.kill(os.getpid(), 9)", "2m", "SIGKILL"},
		{"timeout", "import time; time.sleep(60)", "5s", ""},
		{"cpu_limit", "while True: pass", "2m", ""},
		{"out_of_memory", "x = b'x' * (512 << 20)", "2m", ""},
		{"output_limit", "while True: print('x' * 9999)", "2m", ""},
	} {
		t.Run(test.status, func(t *testing.T) {
			t.Parallel()
			request := python("print('before', end='')\n" + test.code)
			request.Limits.Timeout = test.timeout
			response, err := g.Agent.Run(t.Context(), request)
			gt.Must(t, err)
			result := response.Result
			if result.Status != test.status || (result.ExitCode != nil) != (test.status == "exited") || !strings.HasPrefix(result.Stdout, "before") || len(result.Stdout) > 1<<20 {
				t.Errorf("got %.600s", toJSON(t, result))
			}
			if test.signal != "" && (result.Signal == nil || *result.Signal != test.signal) {
				t.Errorf("the signal is %v", result.Signal)
			}
			if recorded := g.Outcome(response.Decision.ID); recorded != test.status {
				t.Errorf("the log says %s", recorded)
			}
		})
	}
}

func TestBytesGoInAndOutUnchanged(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Pool: 2})
	binary := bytes.Repeat([]byte{0xff, 0, '\r', '\n', 0xc3}, 40_000)
	encoded := base64.StdEncoding.EncodeToString(binary)
	for name, test := range map[string]struct {
		request client.Request
		stdout  string
	}{
		"large binary stdin":             {client.Request{Command: []string{"cat"}, Stdin: encoded, StdinEncoding: "base64"}, encoded},
		"stdin that is never read":       {client.Request{Command: []string{"true"}, Stdin: strings.Repeat("x", 900_000)}, ""},
		"blank lines and no last break":  {python(`print("\n\né", end="")`), "\n\né"},
		"Python with a BOM and CRLF":     {python("\uFEFFif True:\r\n    print(1)\r\n"), "1\n"},
		"shell with a BOM and CRLF":      {shell("\uFEFFif true; then\r\n echo one\r\nfi\r\n"), "one\n"},
		"a language in another case":     {client.Request{Language: "Python", Code: "print(1)"}, "1\n"},
		"-c with several lines":          {client.Request{Command: []string{"python3", "-c", "a = 1\nif a:\n  print(a)"}}, "1\n"},
		"arguments that a shell expands": {client.Request{Command: []string{"printf", "%s|", "$HOME", "a b", "", "`id`"}}, "$HOME|a b||`id`|"},
		"variables":                      {client.Request{Language: "shell", Code: `printf %s "$A"`, Env: map[string]string{"A": "x=y\n'é"}}, "x=y\n'é"},
		"localhost":                      {python("import socket; print(socket.gethostbyname('localhost'))"), "127.0.0.1\n"},
		"a file named like the script":   {client.Request{Language: "python", Code: "import main", Files: []client.File{{Path: "main.py", Content: "print('mine')"}}}, "mine\n"},
	} {
		t.Run(name, func(t *testing.T) { wantExit(t, mustRun(t, g.Agent, patient(test.request)), 0, test.stdout) })
	}
	t.Run("files with odd names", func(t *testing.T) {
		files := []client.File{
			{Path: "out/-rf \"é\"\n%41*.txt", Content: "text\r\n", Encoding: "utf-8"},
			{Path: "out/binary", Content: encoded, Encoding: "base64"},
			{Path: "out/empty", Encoding: "utf-8"},
		}
		result := mustRun(t, g.Agent, patient(client.Request{Command: []string{"true"}, Files: files, Collect: []string{"out/*"}}))
		if diff := cmp.Diff(files, result.Files); diff != "" {
			t.Errorf("%.2000s", diff)
		}
	})
}

func TestOutputStreamsAsItIsMade(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	// startSleeper returns only once output has come from a program that is still running.
	startSleeper(t.Context(), t, g.Agent)

	code := "import os, time\nfor b in 'é€😀'.encode(): os.write(1, bytes([b])); time.sleep(0.02)\nos.write(2, b'\\xff\\xe2')"
	answer := post(g, "/v1/runs", toJSON(t, patient(python(code))), "Accept", "text/event-stream")
	streams, names := map[string]string{}, []string{}
	for event := range strings.SplitSeq(strings.TrimSpace(answer.Body), "\n\n") {
		name, data, _ := strings.Cut(strings.TrimPrefix(event, "event: "), "\ndata: ")
		names = append(names, name)
		if name == client.EventStdout || name == client.EventStderr {
			chunk := fromJSON[client.Chunk](t, data)
			if name == client.EventStdout && chunk.Encoding != "utf-8" {
				t.Errorf("a character was cut: %s", data)
			}
			piece, err := client.Decode(chunk.Data, chunk.Encoding)
			gt.Must(t, err)
			streams[name] += string(piece)
		}
	}
	if names[0] != client.EventDecision || names[len(names)-1] != client.EventResult || streams["stdout"] != "é€😀" || streams["stderr"] != "\xff\xe2" {
		t.Errorf("got %s", answer.Body)
	}
	wantProblem(t, post(g, "/v1/runs", `{"command": ["true"], "container": {"network": "bridge"}}`, "Accept", "text/event-stream"), http.StatusForbidden, "denied")
}

func TestSecretsAreNeverStored(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	const secret = "value-that-must-not-be-kept"
	wantExit(t, mustRun(t, g.Agent, patient(client.Request{Language: "shell", Code: `echo ${#KEY}`, Env: map[string]string{"KEY": secret}})), 0, "27\n")
	for _, body := range []string{
		`{"command": ["true"], "env": {"KEY": "%s"}, "container": {"privileged": true}}`,
		`{"command": ["true"], "env": {"KEY": "%s\u0000"}}`,
		`{"command": ["true"], "env": {"KEY=%s": ""}}`,
		`{"command": ["true"], "env": ["KEY=%s"]}`,
		`{"command": ["true"], "env": {"KEY": %s}}`,
	} {
		if answer := post(g, "/v1/runs?token="+secret, fmt.Sprintf(body, secret)); answer.Status/100 != 4 {
			t.Errorf("%s: got %d", body, answer.Status)
		}
	}
	var log strings.Builder
	for _, record := range g.Records(audit.Filter{}) {
		for _, payload := range record.Payloads {
			log.Write(payload)
		}
	}
	if !strings.Contains(log.String(), `"KEY"`) {
		t.Error("the variable's name is not in the policy input")
	}
	for _, text := range []string{secret, g.Agent.Token} {
		if files := foundInState(t, g, text); len(files) > 0 || strings.Contains(log.String()+g.OperatorLog(), text) {
			t.Errorf("%q was kept; files: %v", text, files)
		}
	}
}
