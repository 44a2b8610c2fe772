package docker

import (
	"context"
	"encoding/json"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/docker/docker/api/types/system"
	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/pool"
	"github.com/sallyport-dev/sallyport/signing"
)

// rig is the real door, gate, policy and Docker back end, in front of an engine that
// notes what it is sent and starts nothing. So a request that is wrongly allowed does no harm.
type rig struct {
	route rest.Route
	// root holds every host path that these tests name. Requests spell it ROOT.
	root string

	mu      sync.Mutex
	records []ledger.Entry
	created [][]byte
	// warning, if set, has the engine accept a create with it.
	warning string
	// warm, if set, gives every container its sandbox, so that the engine is not asked.
	warm func() runner.Sandbox
}

var (
	agent     = auth.Principal{Name: "agent", Role: auth.RoleAgent}
	testImage = &signing.Image{
		Repository: signing.LocalRepository, Manifest: "sha256:" + strings.Repeat("a", 64), Config: "sha256:" + strings.Repeat("b", 64),
		Settings: signing.Settings{Cmd: []string{"sh"}, User: "root"},
	}
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newRig(t testing.TB) *rig {
	t.Helper()
	r := &rig{root: makeHost(t)}
	socket := r.root + "/engine/run/e"
	listener, err := net.Listen("unix", socket)
	must(t, err)
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: http.HandlerFunc(r.serveEngine), ReadHeaderTimeout: time.Minute}}
	server.Start()
	t.Cleanup(server.Close)
	engine, err := docker.Open(docker.Options{Host: "unix://" + socket, Gateway: "rig", PlainNetworkNone: true})
	must(t, err)
	t.Cleanup(func() { _ = engine.Close() })
	revision, err := site.Load(r.root + "/state")
	must(t, err)
	logger := slog.New(slog.DiscardHandler)
	// The gate's clock races, so that it never has too many refusals to record each.
	var ticks atomic.Int64
	now := func() time.Time { return time.Now().Add(time.Duration(ticks.Add(1)) * time.Second) }
	gate := admission.New(admission.Options{
		Policy: func() (_, _ *policies.Revision) { return revision, nil },
		Host: func() policies.Host {
			return policies.Host{UserNamespace: runner.UserNamespaceHost, StateDir: r.root + "/state", Sockets: []string{socket}, Isolation: "container", Tiers: []string{"container", "gvisor"}}
		},
		Images: r, Log: r, Pool: r, Backend: engine, Metrics: metrics.New(), Logger: logger, Now: now,
		Capacity: admission.Capacity{Containers: 8, MemoryBytes: 8 << 30},
	})
	t.Cleanup(gate.Close)
	r.route = Route(Options{
		Service: sandboxes.New(sandboxes.Options{Gate: gate, Running: t.Context(), Now: time.Now}), Logger: logger,
		Arch: func() string { return "amd64" }, Authenticate: func(*http.Request) (auth.Principal, error) { return agent, nil },
	})
	return r
}

// makeHost lays out folders, links and stand-ins for sockets. Policy lists some that no listing can allow.
func makeHost(t testing.TB) string {
	root, err := os.MkdirTemp("", "rig") // short enough for a socket
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(root) })
	root, err = filepath.EvalSymlinks(root)
	must(t, err)
	for name := range strings.FieldsSeq("engine/run state srv/in/sub srv/input private other") {
		must(t, os.MkdirAll(filepath.Join(root, name), 0o700))
	}
	for link, target := range map[string]string{"srv/in/out": "../../private", "srv/alias": "in", "shortcut": "engine/run/e"} {
		must(t, os.Symlink(target, filepath.Join(root, link)))
	}
	listed := "ROOT/srv/in, ROOT/engine, ROOT/engine/run/e"
	for name := range strings.FieldsSeq("containerd.sock podman.sock docker.sock") {
		must(t, os.WriteFile(root+"/other/"+name, nil, 0o600))
		listed += ", ROOT/other/" + name
	}
	data := "defaults: {rate: 1000000, burst: 1000000, mounts: [" + strings.ReplaceAll(listed, "ROOT", root) + "]}\n" +
		"labels: {quota=one: {containers: 1}}\n"
	must(t, os.WriteFile(root+"/state/data.yaml", []byte(data), 0o600))
	return root
}

// systemVolume is where the engine says that it keeps the system files of the back end.
const systemVolume = "/system-volume"

func (r *rig) serveEngine(w http.ResponseWriter, req *http.Request) {
	r.mu.Lock()
	defer r.mu.Unlock()
	w.Header().Set("Api-Version", "1.47")
	status, answer := http.StatusOK, any(object{})
	switch call := path.Base(req.URL.Path); {
	case call == "_ping" || call == "version" || req.Method == http.MethodDelete:
	case call == "info":
		answer = system.Info{
			OSType: "linux", SecurityOptions: []string{"name=seccomp"}, Runtimes: map[string]system.RuntimeWithStatus{"runc": {}, "runsc": {}},
			MemoryLimit: true, SwapLimit: true, CPUCfsQuota: true, CPUCfsPeriod: true, PidsLimit: true,
		}
	case call == "json":
		answer = object{"Id": testImage.Config}
	case strings.HasSuffix(req.URL.Path, "/volumes/create"):
		status, answer = http.StatusCreated, object{"Name": "system", "Mountpoint": systemVolume}
	case call == "archive":
		if req.Method != http.MethodPut {
			status = http.StatusNotFound
		}
	case call == "create":
		body, _ := io.ReadAll(req.Body)
		if strings.Contains(string(body), `"Entrypoint":["/dev/null"]`) { // it only holds the system files, and never starts
			status, answer = http.StatusCreated, object{"Id": "helper"}
			break
		}
		r.created = append(r.created, body)
		if status = http.StatusInternalServerError; r.warning != "" {
			status, answer = http.StatusCreated, object{"Id": "c", "Warnings": []string{r.warning}}
		}
	default:
		status = http.StatusInternalServerError
	}
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(answer)
}

func (r *rig) Verify(context.Context, string) (*signing.Image, error) { return testImage, nil }

func (r *rig) GuestSource(context.Context, *signing.Image) (*signing.Image, error) { return nil, nil }

func (r *rig) Take(pool.Request) (runner.Sandbox, string, bool) {
	if r.warm == nil {
		return nil, "", false
	}
	return r.warm(), "", true
}

func (r *rig) Discard(runner.Sandbox) {}

func (r *rig) Append(_ context.Context, entry ledger.Entry) (audit.Receipt, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.records = append(r.records, entry)
	return audit.Receipt{}, nil
}

// exchange is all that one request led to.
type exchange struct {
	status  int
	message string
	// record is the first that was written: a decision or a refusal.
	record ledger.Entry
	// created holds the bodies of the create calls that the engine got.
	created [][]byte
}

func (e exchange) input(t testing.TB) (input policies.Input) {
	t.Helper()
	must(t, json.Unmarshal(e.record.Payloads[audit.PayloadInput], &input))
	return input
}

// verdict is "allow", the rules that denied, or the code of a refusal.
func (e exchange) verdict() string {
	switch leaf := e.record.Leaf; {
	case leaf.Kind == audit.KindRefusal:
		return leaf.Status
	case leaf.Verdict == audit.VerdictDeny:
		return strings.Join(leaf.Rules, " ")
	default:
		return leaf.Verdict
	}
}

func (r *rig) send(req *http.Request) exchange {
	recorder := httptest.NewRecorder()
	_ = r.route.Handle(echo.New().NewContext(req, recorder), auth.Principal{}) // it writes its own errors
	var answer struct{ Message string }
	_ = json.Unmarshal(recorder.Body.Bytes(), &answer) // only an error has a message
	r.mu.Lock()
	defer r.mu.Unlock()
	e := exchange{status: recorder.Code, message: answer.Message, created: r.created}
	if len(r.records) > 0 {
		e.record = r.records[0]
	}
	r.records, r.created = nil, nil
	return e
}

func (r *rig) post(path, body string, headers ...string) exchange {
	req := httptest.NewRequest(http.MethodPost, prefix+path, strings.NewReader(strings.ReplaceAll(body, "ROOT", r.root)))
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	return r.send(req)
}

// idleSandbox runs nothing, and lasts until it is closed.
type idleSandbox struct{ runner.Sandbox }

func (idleSandbox) Done() <-chan struct{} { return nil }
func (idleSandbox) Close() error          { return nil }

// createBox adds a container named "box", without asking the engine.
func (r *rig) createBox(t testing.TB) {
	t.Helper()
	r.warm = func() runner.Sandbox { return idleSandbox{} }
	defer func() { r.warm = nil }()
	if got := r.post(createPath+"?name=box", host("")); got.status != http.StatusCreated {
		t.Fatalf("creating a container: %d %s", got.status, got.message)
	}
}
