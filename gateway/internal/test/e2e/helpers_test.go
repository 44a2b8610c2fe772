package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func python(code string) client.Request { return client.Request{Language: "python", Code: code} }

func shell(code string) client.Request { return client.Request{Language: "shell", Code: code} }

// sleeper runs until it is stopped, and says when it has started.
func sleeper() client.Request {
	request := shell("echo started; sleep 300")
	request.Limits.Timeout = "5m"
	return request
}

// patient gives a request the time that it may need on a loaded machine.
func patient(request client.Request) client.Request {
	request.Limits.Timeout = "2m"
	return request
}

func mustRun(t *testing.T, c *client.Client, request client.Request) client.Result {
	t.Helper()
	response, err := c.Run(t.Context(), request)
	gt.Must(t, err)
	return *response.Result
}

func wantExit(t *testing.T, result client.Result, code int, stdout string) {
	t.Helper()
	if result.ExitCode == nil || *result.ExitCode != code || result.Stdout != stdout {
		t.Errorf("want exit %d and stdout %.200q, got %.1000s", code, stdout, toJSON(t, result))
	}
}

func toJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	gt.Must(t, err)
	return string(text)
}

func fromJSON[T any](t *testing.T, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.500q", err, text)
	}
	return value
}

// wantProblem checks that an answer is an RFC 9457 problem with the given status and code.
func wantProblem(t *testing.T, answer gt.Answer, status int, code string) client.Problem {
	t.Helper()
	problem := fromJSON[client.Problem](t, answer.Body)
	if answer.Status != status || problem.Status != status || problem.Code != code || answer.Header.Get("Content-Type") != "application/problem+json" {
		t.Fatalf("want a %d problem %s, got %d %.500s", status, code, answer.Status, answer.Body)
	}
	return problem
}

func post(g *gt.Gateway, path, body string, headers ...string) gt.Answer {
	return g.Do(g.Agent.Token, http.MethodPost, path, body, headers...)
}

// signalWriter closes its channel at the first write.
type signalWriter chan struct{}

func (w signalWriter) Write(p []byte) (int, error) {
	select {
	case <-w:
	default:
		close(w)
	}
	return len(p), nil
}

// running is a program that has started and not ended.
type running struct {
	decision string
	// ended yields what the caller is told in the end.
	ended chan client.Response
}

type printed struct {
	stdout, stderr string
	code           int
}

// sallyport runs the command line against a gateway, as its agent.
func sallyport(t *testing.T, g *gt.Gateway, stdin string, args ...string) printed {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), gt.Binary(t), args...)
	cmd.Env = append(os.Environ(), "SALLYPORT_DIR="+g.Dir, "SALLYPORT_URL="+g.URL, "SALLYPORT_TOKEN="+g.Agent.Token)
	cmd.Stdin = strings.NewReader(stdin)
	return capture(t, cmd)
}

func capture(t *testing.T, cmd *exec.Cmd) printed {
	t.Helper()
	var stdout, stderr strings.Builder
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); err != nil {
		if _, exited := errors.AsType[*exec.ExitError](err); !exited {
			t.Fatal(err)
		}
	}
	return printed{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

func startSleeper(ctx context.Context, t *testing.T, c *client.Client) running {
	t.Helper()
	started, run := make(signalWriter), running{ended: make(chan client.Response, 1)}
	var err error
	go func() {
		var response client.Response
		response, err = c.RunStream(ctx, sleeper(), client.Stream{Stdout: started, Decided: func(d client.Decision) { run.decision = d.ID }})
		run.ended <- response
	}()
	select {
	case <-started:
	case response := <-run.ended:
		t.Fatalf("the program did not start: %v, %s", err, toJSON(t, response.Result))
	}
	return run
}

func waitForNoContainers(t *testing.T, g *gt.Gateway) {
	t.Helper()
	gt.Eventually(t, "the containers to be removed", func() bool { return len(g.Containers()) == 0 })
}

func waitForPool(t *testing.T, g *gt.Gateway, size int) {
	t.Helper()
	gt.Eventually(t, "a full pool", func() bool { return g.Metric("sallyport_pool_ready") == float64(size) })
}

// foundInState returns the files of the state folder, images aside, that hold text.
func foundInState(t *testing.T, g *gt.Gateway, text string) (files []string) {
	t.Helper()
	gt.Must(t, filepath.WalkDir(g.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() || strings.Contains(path, "/images/") {
			return err
		}
		content, err := os.ReadFile(path)
		if strings.Contains(string(content), text) {
			files = append(files, path)
		}
		return err
	}))
	return files
}

// serveCold serves an existing state folder with no pool.
func serveCold(t *testing.T, dir string) *gt.Gateway {
	t.Helper()
	return gt.Serve(t, dir, gateway.ServeOptions{Pool: new(0)})
}
