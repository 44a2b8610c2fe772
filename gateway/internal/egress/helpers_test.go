package egress

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/authority"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/policies/site"
	"github.com/sallyport-dev/sallyport/runner"
)

// public is from a range kept for documentation. Like every address here, it is never dialled.
const public = "203.0.113.7"

const siteData = `defaults: {egress: ["pkg.example.org:443", "pkg.example.org:80", "pkg.example.org:22", "203.0.113.7:443"]}`

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func loadPolicy(t testing.TB, data string) *policies.Revision {
	t.Helper()
	dir := t.TempDir()
	must(t, os.WriteFile(filepath.Join(dir, "data.yaml"), []byte(data), 0o600))
	revision, err := site.Load(dir)
	must(t, err)
	return revision
}

// The pack takes a while to compile, so the tests share one.
var shared struct {
	once   sync.Once
	policy *policies.Revision
}

// rig is one container's proxy, under the real Rego pack. Its resolver answers from
// a list, and its dialer reaches only the test's own server, whatever the address.
type rig struct {
	t         testing.TB
	proxy     *Proxy
	policy    *policies.Revision
	admitted  []string
	addresses []string
	// server is the address of the test's server, and dead those that do not answer.
	server   string
	dead     []string
	listener net.Listener
	stop     func()
	life     context.Context

	settings config.Egress
	secrets  map[string]config.Secret
	// opened has the pairs whose TLS is opened, and authority their certificates.
	opened       []string
	authority    *authority.Authority
	placeholders map[string]string
	// permissive stands for a policy whose rules only warn.
	permissive bool
	spend      func(n int) (int, error)

	mu                      sync.Mutex
	now                     time.Time
	lookups, dials, records []string
	traffic                 []admission.Traffic
	requests                []policies.HTTP
	// failures has the whole text of each error that the gate was given, with its causes.
	failures []string
}

// newRig starts a proxy, after calling change, which may be nil.
func newRig(t testing.TB, server string, change func(*rig)) *rig {
	t.Helper()
	shared.once.Do(func() { shared.policy = loadPolicy(t, siteData) })
	r := &rig{
		t: t, policy: shared.policy, server: server, addresses: []string{public}, now: time.Unix(1_800_000_000, 0),
		admitted: []string{"pkg.example.org:443", "pkg.example.org:80", "pkg.example.org:22", public + ":443"},
	}
	r.settings, r.spend = config.Default().Egress, func(n int) (int, error) { return n, nil }
	r.proxy = &Proxy{Resolve: r.resolve, Dial: r.dial, Now: r.clock}
	if change != nil {
		change(r)
	}
	live := (&config.Config{Egress: r.settings, Secrets: r.secrets}).Live("")
	r.proxy.Settings = func() *config.Live { return live }
	var err error
	r.listener, err = net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	life, end := context.WithCancel(context.Background())
	r.life = life
	var served sync.WaitGroup
	served.Go(func() { r.proxy.Serve(r, r.listener) })
	r.stop = func() { end(); _ = r.listener.Close(); served.Wait() }
	t.Cleanup(r.stop)
	return r
}

func (r *rig) note(list *[]string, format string, args ...any) {
	r.mu.Lock()
	defer r.mu.Unlock()
	*list = append(*list, strings.TrimSpace(fmt.Sprintf(format, args...)))
}

func (r *rig) clock() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.now
}

func (r *rig) resolve(_ context.Context, name string) ([]netip.Addr, error) {
	r.note(&r.lookups, "%s", name)
	var found []netip.Addr
	for _, address := range r.addresses {
		found = append(found, netip.MustParseAddr(address))
	}
	return found, nil
}

func (r *rig) dial(_ context.Context, address netip.AddrPort) (net.Conn, error) {
	r.note(&r.dials, "%s", address)
	if r.server == "" || slices.Contains(r.dead, address.Addr().String()) {
		return nil, errors.New("nothing answers")
	}
	return net.Dial("tcp", r.server)
}

func (r *rig) Container() Container {
	return Container{Egress: r.admitted, Opened: r.opened, Placeholders: r.placeholders}
}

func (r *rig) MustOpen(_ context.Context, destination string) (bool, error) {
	return slices.Contains(r.opened, destination), nil
}

func (r *rig) Leaf(host string) (*tls.Certificate, error) { return r.authority.Leaf(host) }

func (r *rig) Preview(ctx context.Context, connection policies.Connection) error {
	return r.decide(ctx, connection, nil)
}

func (r *rig) decide(ctx context.Context, connection policies.Connection, sent *policies.HTTP) error {
	if r.permissive {
		return nil
	}
	var named []policies.NamedSecret
	for name := range r.placeholders {
		named = append(named, policies.NamedSecret{Name: name, Declared: true})
	}
	var secrets []policies.HostSecret
	for _, name := range r.proxy.Settings().SecretsFor(destination{host: connection.Host, port: connection.Port}.String()) {
		secrets = append(secrets, policies.HostSecret{Name: name, OwnCredentials: r.secrets[name].OwnCredentials})
	}
	verdict, err := r.policy.Evaluate(context.WithoutCancel(ctx), &policies.Input{
		Version: policies.InputVersion, Action: policies.ActionConnect, Door: admission.DoorInternal, Time: "2027-01-15T12:00:00Z",
		Principal:  policies.Principal{Name: "coder", Role: "agent"},
		Request:    policies.Request{Program: runner.Program{Egress: r.admitted, Secrets: slices.Sorted(maps.Keys(r.placeholders))}, Secrets: named},
		Image:      policies.Image{Verified: true, Manifest: "sha256:9f", Config: "sha256:c0", Repository: "r", Signers: []policies.Signer{{Key: "k"}}},
		Host:       policies.Host{UserNamespace: runner.UserNamespaceHost, StateDir: "/state", Isolation: "container", Tiers: []string{"container"}},
		Connection: &connection, HTTP: sent, HostSecrets: secrets,
	})
	if err != nil || verdict.Allow {
		return err
	}
	r.note(&r.records, "deny %s", strings.Join(policies.RuleIDs(verdict.Violations), " "))
	return problem.Denied(decision.Decision{Verdict: verdict})
}

func (r *rig) Connect(ctx context.Context, connection policies.Connection, relay Relay) error {
	return r.connect(ctx, connection, nil, relay)
}

func (r *rig) Request(ctx context.Context, connection policies.Connection, sent policies.HTTP, relay Relay) error {
	r.mu.Lock()
	r.requests = append(r.requests, sent)
	r.mu.Unlock()
	return r.connect(ctx, connection, &sent, relay)
}

func (r *rig) connect(ctx context.Context, connection policies.Connection, sent *policies.HTTP, relay Relay) error {
	if err := r.decide(ctx, connection, sent); err != nil {
		return err
	}
	r.note(&r.records, "allow %s %s", connection.Address, connection.ServerName)
	traffic, err := relay(r.life, connection)
	r.mu.Lock()
	r.traffic = append(r.traffic, traffic)
	r.mu.Unlock()
	if err != nil {
		r.note(&r.failures, "%v: %v", err, errors.Unwrap(err))
		r.note(&r.records, "failed %s", problem.From(err).Code)
		return problem.From(err).Under(decision.Decision{Verdict: policies.Verdict{Allow: true}})
	}
	r.note(&r.records, "done")
	return nil
}

func (r *rig) Spend(n int) (int, error) { return r.spend(n) }

func (r *rig) Refuse(_ context.Context, refusal *problem.Error) {
	r.note(&r.records, "refuse %s", refusal.Code)
}

// await waits for that many records.
func (r *rig) await(records int) {
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		r.mu.Lock()
		enough := len(r.records) >= records
		r.mu.Unlock()
		if enough {
			break
		}
	}
}

// expect waits for that many records, ends the container, and compares the records and the dials.
func (r *rig) expect(records []string, dials ...string) {
	r.t.Helper()
	r.await(len(records))
	r.stop()
	same(r.t, "records", records, r.records)
	same(r.t, "dials", dials, r.dials)
}

func same[T any](t testing.TB, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

// program is a connection to the proxy.
type program struct {
	*net.TCPConn
	t      testing.TB
	reader *bufio.Reader
}

func (r *rig) open() *program {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.listener.Addr().String())
	must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	must(r.t, conn.SetDeadline(time.Now().Add(time.Minute)))
	return &program{TCPConn: conn.(*net.TCPConn), t: r.t, reader: bufio.NewReader(conn)}
}

func (p *program) Read(b []byte) (int, error) { return p.reader.Read(b) }

func (p *program) send(text string) {
	p.t.Helper()
	_, err := p.Write([]byte(text))
	must(p.t, err)
}

// ask sends a request, and returns the response's status line and body.
func (p *program) ask(request string) (status, body string) {
	p.t.Helper()
	p.send(request)
	response, err := http.ReadResponse(p.reader, nil)
	must(p.t, err)
	if strings.HasPrefix(request, "CONNECT") && response.StatusCode == http.StatusOK {
		return response.Status, ""
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(p.t, err)
	if response.Close {
		_ = p.Close()
	}
	return response.Status, string(text)
}

// rest returns all that the proxy still sends.
func (p *program) rest() string {
	text, _ := io.ReadAll(p.reader) // a reset ends it too
	return string(text)
}

func connect(target string) string {
	return "CONNECT " + target + " HTTP/1.1\r\nHost: " + target + "\r\n\r\n"
}

func get(url string) string { return "GET " + url + " HTTP/1.1\r\nHost: pkg.example.org\r\n\r\n" }

func (r *rig) tunnel(target string) *program {
	r.t.Helper()
	p := r.open()
	if status, body := p.ask(connect(target)); status != "200 Connection established" {
		r.t.Fatalf("CONNECT %s: %s: %s", target, status, body)
	}
	return p
}

// serveTCP starts a server of the test's own, and returns its address.
func serveTCP(t testing.TB, serve func(net.Conn)) string {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() { defer conn.Close(); serve(conn) }()
		}
	}()
	return listener.Addr().String()
}

func echo(conn net.Conn) { _, _ = io.Copy(conn, conn) }

// hello returns a real client's ClientHello, as one record.
func hello(t testing.TB, name string) string {
	t.Helper()
	ours, theirs := net.Pipe()
	defer ours.Close()
	go func() { _ = tls.Client(theirs, &tls.Config{ServerName: name, InsecureSkipVerify: true}).Handshake() }()
	record := make([]byte, 16<<10)
	n, err := ours.Read(record)
	must(t, err)
	return string(record[:n])
}

// inRecords spreads a ClientHello over records of a size.
func inRecords(clientHello string, size int) string {
	var records []byte
	for part := range slices.Chunk([]byte(clientHello[5:]), size) {
		records = append(append(records, recordHandshake, 3, 1, byte(len(part)>>8), byte(len(part))), part...)
	}
	return string(records)
}
