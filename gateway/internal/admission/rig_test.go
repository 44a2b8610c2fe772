package admission_test

import (
	"bytes"
	"context"
	"io"
	"io/fs"
	"log/slog"
	"os"
	"path"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

// rig is a real gate and policy on a fake clock, with containers and a log in memory.
type rig struct {
	recorder
	t        *testing.T
	revision atomic.Pointer[policies.Revision]
	revoked  atomic.Bool
	// suspended names the one principal that is, if any.
	suspended atomic.Pointer[string]
	// recorded is what the log says that every principal has added to it.
	recorded atomic.Int64
	spool    string
	shadow   atomic.Pointer[policies.Revision]
	spending memorySpending
	// entries are the log's records, and last is the newest container. The recorder's lock guards both.
	entries []ledger.Entry
	last    *memorySandbox
}

func caller(name string) admission.Caller {
	return admission.Caller{Principal: auth.Principal{Name: name, Role: auth.RoleAgent, Token: name}, Door: admission.DoorREST}
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loadPolicy(t *testing.T, data string) *policies.Revision {
	t.Helper()
	dir := t.TempDir()
	must(t, os.WriteFile(dir+"/data.yaml", []byte(data), 0o600))
	revision, err := site.Load(dir)
	must(t, err)
	return revision
}

const queueWait = 30 * time.Second

// withRig runs a test in a bubble, against a gateway with room for that many containers.
func withRig(t *testing.T, data string, containers int, test func(*testing.T, *rig)) {
	revision, spool := loadPolicy(t, data), t.TempDir()
	synctest.Test(t, func(t *testing.T) {
		r, tier := &rig{t: t, spool: spool}, runner.IsolationContainer
		r.revision.Store(revision)
		r.gate = admission.New(admission.Options{
			Policy: func() (_, _ *policies.Revision) { return r.revision.Load(), r.shadow.Load() },
			Host: func() policies.Host {
				return policies.Host{UserNamespace: runner.UserNamespaceHost, StateDir: "/state", Isolation: tier, Tiers: []string{tier}}
			},
			Images: r, Log: r, Storage: r, Spending: &r.spending, Pool: r, Tokens: r, Metrics: metrics.New(), Logger: slog.New(slog.DiscardHandler), Now: time.Now,
			Capacity: admission.Capacity{Containers: containers, MemoryBytes: 64 << 30, Queue: 4, QueueWait: queueWait},
		})
		defer func() {
			r.gate.Close()
			if load := r.gate.Load(); load.Containers != 0 || load.Waiting != 0 || load.ReservedBytes != 0 {
				t.Errorf("the closed gate still holds %+v", load)
			}
		}()
		test(t, r)
	})
}

func (r *rig) Append(_ context.Context, entry ledger.Entry) (audit.Receipt, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.logDown {
		return audit.Receipt{}, ledger.ErrUnavailable
	}
	if err := r.spending.Charge(context.Background(), entry.Charges); err != nil {
		return audit.Receipt{}, err
	}
	for name, payload := range entry.Payloads {
		entry.Payloads[name] = bytes.Clone(payload)
	}
	leaf := entry.Leaf
	r.entries, r.events = append(r.entries, entry), append(r.events, strings.TrimSpace(leaf.Kind+" "+leaf.Verdict+leaf.Status))
	return audit.Receipt{}, nil
}

func (r *rig) Suspensions(context.Context) ([]auth.Suspension, error) {
	if name := r.suspended.Load(); name != nil {
		return []auth.Suspension{{Principal: *name}}, nil
	}
	return nil, nil
}

func (r *rig) Live(_ context.Context, who auth.Principal) error {
	if name := r.suspended.Load(); name != nil && *name == who.Name {
		return auth.ErrSuspended
	}
	if r.revoked.Load() {
		return auth.ErrRevoked
	}
	return nil
}

func (*rig) StorePredicate(context.Context, string, func() ([]byte, error)) error { return nil }
func (r *rig) RecordedBytes(string, int64) (int64, time.Duration) {
	return r.recorded.Load(), time.Hour
}
func (*rig) AvailableBytes(most int64) (int64, error) { return most, nil }
func (r *rig) SpoolDir() string                       { return r.spool }

func (r *rig) Take(pool.Request) (runner.Sandbox, string, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last = &memorySandbox{rig: r, files: map[string]string{}}
	return r.last, "", true
}

func (r *rig) create(who string, body client.Request) (*admission.Container, error) {
	parsed, err := request.Parser{}.Parse(policies.ActionCreate, body)
	if err != nil {
		return nil, err
	}
	grant, err := r.gate.Require(r.t.Context(), caller(who), admission.NewCreate(parsed, nil))
	if err != nil {
		return nil, err
	}
	return grant.Create(r.t.Context())
}

// mustCreate also clears the events.
func (r *rig) mustCreate(who string, body client.Request) *admission.Container {
	r.t.Helper()
	c, err := r.create(who, body)
	must(r.t, err)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.events, r.entries = nil, nil
	return c
}

// wantProblem takes the code of a refusal, or the rules of a denial.
func wantProblem(t *testing.T, err error, status int, want ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("got no error, want %d %s", status, want)
	}
	p := problem.From(err)
	got := []string{p.Code}
	if p.Code == client.CodeDenied {
		got = policies.RuleIDs(p.Decision.Violations)
	}
	if p.Status != status || !cmp.Equal(got, want) {
		t.Fatalf("got %d %s (%v), want %d %s", p.Status, got, err, status, want)
	}
}

// memorySandbox has one folder of files, and runs nothing.
type memorySandbox struct {
	runner.Sandbox
	rig   *rig
	files map[string]string
	cpu   fakeCPU
}

func (*memorySandbox) Done() <-chan struct{} { return nil }
func (*memorySandbox) Close() error          { return nil }

func (s *memorySandbox) Put(_ context.Context, entry runner.Entry, content io.Reader) error {
	s.rig.note("write")
	data, err := io.ReadAll(content)
	s.files[entry.Path] = string(data)
	return err
}

func (s *memorySandbox) Get(_ context.Context, name string) (runner.Entry, io.ReadCloser, error) {
	content, found := s.files[name]
	if !found {
		return runner.Entry{}, nil, fs.ErrNotExist
	}
	return runner.Entry{Size: int64(len(content))}, io.NopCloser(strings.NewReader(content)), nil
}

func (*memorySandbox) Stat(context.Context, string) (runner.Entry, error) {
	return runner.Entry{Mode: fs.ModeDir}, nil
}

func (s *memorySandbox) List(context.Context, string) (entries []runner.Entry, err error) {
	for name, content := range s.files {
		entries = append(entries, runner.Entry{Path: path.Base(name), Size: int64(len(content))})
	}
	return entries, nil
}

func (r *rig) setLogDown(down bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.logDown = down
}
