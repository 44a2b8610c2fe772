package sandboxes_test

import (
	"context"
	"encoding/json"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/docker"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
	"github.com/sallyport-dev/sallyport/signing"
)

// rig is the real service, Docker door, gate and policy, on scripted containers.
type rig struct {
	*sandboxes.Service
	route rest.Route
	// next makes the next container.
	next func() runner.Sandbox
}

type principalKey struct{}

var (
	agent = auth.Principal{Name: "agent", Role: auth.RoleAgent}
	must  = sandboxes.Must
)

func newRig(t *testing.T, changes ...func(*admission.Options)) *rig {
	t.Helper()
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/data.yaml", []byte("defaults: {rate: 1000000, burst: 1000000}\nlabels: {quota=one: {containers: 1}}\n"), 0o600))
	revision, err := site.Load(dir)
	must(t, err)
	r, logger := &rig{next: func() runner.Sandbox { return newScriptedSandbox() }}, slog.New(slog.DiscardHandler)
	options := admission.Options{
		Policy: func() (_, _ *policies.Revision) { return revision, nil },
		Host: func() policies.Host {
			return policies.Host{UserNamespace: runner.UserNamespaceHost, StateDir: dir, Isolation: "container", Tiers: []string{"container"}}
		},
		Images: r, Log: r, Pool: r, Metrics: metrics.New(), Logger: logger, Now: time.Now,
		Capacity: admission.Capacity{Containers: 8, MemoryBytes: 8 << 30},
	}
	for _, change := range changes {
		change(&options)
	}
	gate := admission.New(options)
	t.Cleanup(gate.Close)
	r.Service = sandboxes.New(sandboxes.Options{Gate: gate, Running: t.Context(), Now: time.Now})
	r.route = docker.Route(docker.Options{
		Service: r.Service, Arch: func() string { return "amd64" }, Logger: logger,
		Authenticate: func(req *http.Request) (auth.Principal, error) {
			return req.Context().Value(principalKey{}).(auth.Principal), nil
		},
	})
	return r
}

func (*rig) Verify(context.Context, string) (*signing.Image, error) {
	return &signing.Image{
		Repository: signing.LocalRepository, Manifest: "sha256:" + strings.Repeat("a", 64), Config: "sha256:" + strings.Repeat("b", 64),
		Settings: signing.Settings{Cmd: []string{"sh"}},
	}, nil
}

func (*rig) GuestSource(context.Context, *signing.Image) (*signing.Image, error) { return nil, nil }
func (*rig) Append(context.Context, ledger.Entry) (audit.Receipt, error)         { return audit.Receipt{}, nil }
func (r *rig) Take(pool.Request) (runner.Sandbox, string, bool)                  { return r.next(), "", true }
func (*rig) Discard(runner.Sandbox)                                              {}

func (r *rig) serve(who auth.Principal, w http.ResponseWriter, req *http.Request) {
	req = req.WithContext(context.WithValue(req.Context(), principalKey{}, who))
	_ = r.route.Handle(echo.New().NewContext(req, w), who) // it writes its own errors
}

// callAs returns the status, and the response's Id or message.
func (r *rig) callAs(who auth.Principal, method, path, body string) (int, string) {
	recorder := httptest.NewRecorder()
	r.serve(who, recorder, httptest.NewRequest(method, "/docker"+path, strings.NewReader(body)))
	var response struct{ ID, Message string }
	_ = json.Unmarshal(recorder.Body.Bytes(), &response) // some responses have no body
	return recorder.Code, response.ID + response.Message
}

// scriptedSandbox dies, and is removed, at the moments that a test chooses. Its programs
// ignore signals, and run until they are killed or it is closed; "true" ends at once.
type scriptedSandbox struct {
	runner.Sandbox
	died, closing, signalled chan struct{}
	// mayClose, if not nil, holds Close back.
	mayClose chan struct{}
	once     sync.Once
}

func newScriptedSandbox() *scriptedSandbox {
	return &scriptedSandbox{died: make(chan struct{}), closing: make(chan struct{}), signalled: make(chan struct{}, 1)}
}

func (s *scriptedSandbox) Run(ctx context.Context, program runner.Program, streams runner.IO) (runner.Result, error) {
	streams.Started()
	for program.Args[0] != "true" {
		select {
		case <-streams.Controls:
			s.signalled <- struct{}{}
		case <-s.closing:
			return runner.Result{Status: runner.StatusFailed}, nil
		case <-ctx.Done():
			return runner.Result{Status: runner.StatusCancelled}, nil
		}
	}
	return runner.Result{Status: runner.StatusExited}, nil
}

func (s *scriptedSandbox) Done() <-chan struct{} { return s.died }

func (s *scriptedSandbox) EndCause() runner.EndCause { return runner.EndDied }

func (s *scriptedSandbox) Close() error {
	s.once.Do(func() { close(s.closing) })
	if s.mayClose != nil {
		<-s.mayClose
	}
	return nil
}

func (r *rig) mustCall(t *testing.T, method, path, body string) string {
	t.Helper()
	status, text := r.callAs(agent, method, path, body)
	if status >= http.StatusMultipleChoices {
		t.Fatalf("%s %s: %d %s", method, path, status, text)
	}
	return text
}

func (r *rig) run(t *testing.T, name, members string) {
	t.Helper()
	r.mustCall(t, http.MethodPost, "/containers/create?name="+name, `{`+members+`"Image": "any", "Cmd": ["sleep", "600"]}`)
	r.mustCall(t, http.MethodPost, "/containers/"+name+"/start", "")
}

func eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}
