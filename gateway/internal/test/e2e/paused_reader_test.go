package e2e

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// In these tests the client reads nothing until the program's outcome is in the log, and the output is more than sockets hold.

// awaitOutcome returns the status of the latest program with that action.
func awaitOutcome(g *gt.Gateway, action string) string {
	return g.Outcome(g.Records(audit.Filter{Kind: audit.KindDecision, Action: action})[0].Leaf.ID)
}

func TestAPausedEventStreamIsWholeAndRight(t *testing.T) {
	t.Parallel()
	const size = 1_000_000
	g := gt.Start(t, gt.Options{})
	request := shell(fmt.Sprintf("head -c %d /dev/zero | tr '\\0' '\\1' >/tmp/out; cat /tmp/out; cat /tmp/out >&2; exit 3", size))
	request.Limits.Timeout = "20s"
	response := rawCall(t, g, g.Agent.Token, http.MethodPost, "/v1/runs", toJSON(t, request), "Accept: text/event-stream")
	defer response.Body.Close()
	if status := awaitOutcome(g, "run"); status != "exited" {
		t.Errorf("the outcome is %s", status)
	}
	body, err := io.ReadAll(response.Body)
	gt.Must(t, err)
	output, result := map[string][]byte{}, client.Result{}
	for event := range strings.SplitSeq(string(body), "\n\n") {
		switch name, data, _ := strings.Cut(strings.TrimPrefix(event, "event: "), "\ndata: "); name {
		case client.EventStdout, client.EventStderr:
			chunk := fromJSON[client.Chunk](t, data)
			piece, err := client.Decode(chunk.Data, chunk.Encoding)
			gt.Must(t, err)
			output[name] = append(output[name], piece...)
		case client.EventResult:
			result = fromJSON[client.Result](t, data)
		}
	}
	wantExit(t, result, 3, "")
	if want := strings.Repeat("\x01", size); string(output[client.EventStdout]) != want || string(output[client.EventStderr]) != want {
		t.Errorf("got %d bytes of stdout and %d of stderr", len(output[client.EventStdout]), len(output[client.EventStderr]))
	}
}

//nolint:bodyclose // closing the connections does
func TestAPausedDockerClientGetsAllOutputAndTheTrueExitCode(t *testing.T) {
	t.Parallel()
	const size, program = 16 << 20, "head -c 16777216 /dev/zero; exit 3"
	d := dockerStart(t, "profiles: {standard: {output: 32MiB, timeout: 1m}}\n")
	open := func(method, path, body string) io.Reader {
		return rawCall(t, d.Gateway, d.token, method, "/docker"+path, body).Body
	}
	wantWhole := func(what string, frames io.Reader) {
		var stdout, stderr strings.Builder
		if _, err := stdcopy.StdCopy(&stdout, &stderr, frames); err != nil || stdout.Len() != size || stderr.Len() > 0 {
			t.Errorf("%s: got %d bytes, %q and %v", what, stdout.Len(), &stderr, err)
		}
	}
	box := "/containers/" + d.create(t, "/containers/create", dockerBody("", "sh", "-c", "while [ ! -e /tmp/go ]; do sleep 0.05; done; "+program))
	d.call(t, http.StatusNoContent, http.MethodPost, box+"/start", "")

	exec := "/exec/" + d.create(t, box+"/exec", `{"AttachStdout": true, "AttachStderr": true, "Cmd": ["sh", "-c", "`+program+`"]}`)
	started := open(http.MethodPost, exec+"/start", "{}")
	if status := awaitOutcome(d.Gateway, "exec"); status != "exited" {
		t.Fatalf("the exec's outcome is %s", status)
	}
	wantWhole("exec", started)
	dockerWantText(t, d.call(t, http.StatusOK, http.MethodGet, exec+"/json", "").Body, `"ExitCode":3`)

	attached, logs := open(http.MethodPost, box+"/attach?stream=1&stdout=1&stderr=1", ""), open(http.MethodGet, box+"/logs?follow=1&stdout=1&stderr=1", "")
	d.must(t, "exec", "--detach", strings.TrimPrefix(box, "/containers/"), "touch", "/tmp/go")
	dockerEqual(t, d.call(t, http.StatusOK, http.MethodPost, box+"/wait", "").Body, `{"StatusCode":3}`+"\n")
	wantWhole("logs", logs)
	wantWhole("attach", attached)
}
