package e2e

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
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

// egressConfig gives the tests' names an address, so that no test asks a resolver.
const egressConfig = "egress: {hosts: {pkg.example.org: 127.0.0.1}}\n"

// egressSite is a server on loopback that stands for pkg.example.org.
type egressSite struct {
	// secure and plain are its host:port pairs, and authority is its certificate as a file to send.
	secure, plain string
	authority     client.File
}

// serveTLS starts a server with a certificate of its own for a name, and returns that certificate in PEM.
func serveTLS(t *testing.T, server *httptest.Server, name string) string {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	gt.Must(t, err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "test"}, DNSNames: []string{name}, IsCA: true, BasicConstraintsValid: true,
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature, NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(time.Hour),
	}
	certificate, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	gt.Must(t, err)
	server.TLS = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: key}}}
	server.StartTLS()
	t.Cleanup(server.Close)
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificate}))
}

func egressServe(t *testing.T, handler http.HandlerFunc) egressSite {
	secure, plain := httptest.NewUnstartedServer(handler), httptest.NewServer(handler)
	certificate := serveTLS(t, secure, "pkg.example.org")
	t.Cleanup(plain.Close)
	name := func(server *httptest.Server) string {
		return fmt.Sprint("pkg.example.org:", server.Listener.Addr().(*net.TCPAddr).Port)
	}
	return egressSite{name(secure), name(plain), client.File{Path: "ca.pem", Content: certificate}}
}

func (s egressSite) policy(private string) map[string]string {
	return map[string]string{"policies/data.yaml": fmt.Sprintf("defaults: {egress: [%q, %q], private_addresses: [%s]}", s.secure, s.plain, private)}
}

// program returns code with fetch(url), which prints what came of it.
func (s egressSite) program(code string) client.Request {
	request := patient(python(`import socket, ssl, urllib.request
context = ssl.create_default_context(cafile="ca.pem")
def fetch(url, data=None):
    try:
        print(len(urllib.request.urlopen(url, data, context=context).read()))
    except OSError as error:
        print(getattr(error, "reason", error))
` + strings.NewReplacer("SECURE", s.secure, "PLAIN", s.plain).Replace(code)))
	request.Egress, request.Files, request.Profile = []string{s.secure, s.plain}, []client.File{s.authority}, "standard"
	return request
}

type egressRecord struct {
	// Line has the verdict, the host, the server name and any rules.
	Line     string `json:"-"`
	Sent     int64  `json:"sent_bytes"`
	Received int64  `json:"received_bytes"`
}

// egressLog returns the connections of a run or a sandbox, in their order, once each has ended well.
func egressLog(t *testing.T, g *gt.Gateway, parent string) (records []egressRecord, lines []string) {
	t.Helper()
	for _, decision := range g.Records(audit.Filter{Kind: audit.KindDecision, Action: policies.ActionConnect, Parent: parent, Oldest: true}) {
		var record egressRecord
		leaf := decision.Leaf
		if leaf.Verdict == audit.VerdictAllow {
			if status := g.Outcome(leaf.ID); status != "done" {
				t.Errorf("a connection ended as %s", status)
			}
			record = fromJSON[egressRecord](t, string(g.Records(audit.Filter{Parent: leaf.ID})[0].Payloads[audit.PayloadDetail]))
		}
		c := fromJSON[policies.Input](t, string(decision.Payloads[audit.PayloadInput])).Connection
		record.Line = strings.Join(slices.Concat([]string{leaf.Verdict, c.Host, "at=" + c.Address, "name=" + c.ServerName}, leaf.Rules), " ")
		records, lines = append(records, record), append(lines, record.Line)
	}
	return records, lines
}

const (
	egressSecure   = "allow pkg.example.org at=127.0.0.1 name=pkg.example.org"
	egressStranger = "deny other.example.org at= name= egress.admitted_host"
	egressLarge    = 3 << 20
)

func egressLargeAnswer(w http.ResponseWriter, r *http.Request) {
	_, _ = io.Copy(io.Discard, r.Body)
	_, _ = w.Write(make([]byte, egressLarge))
}

func egressThroughTheTunnel(t *testing.T, start func(testing.TB, gt.Options) *gt.Gateway, tier string) {
	site := egressServe(t, egressLargeAnswer)
	g := start(t, gt.Options{Config: egressConfig, Files: site.policy("127.0.0.0/8")})
	request := site.program(`
fetch("https://SECURE/", b"x" * 500000)
fetch("http://PLAIN/", b"x" * 500000)
fetch("https://other.example.org/")
def tunnel(name):
    proxy = socket.create_connection(urllib.request.getproxies()["https"].removeprefix("http://").split(":"))
    proxy.sendall(b"CONNECT SECURE HTTP/1.1\r\n\r\n")
    proxy.recv(100)
    context.check_hostname = False
    try:
        context.wrap_socket(proxy, server_hostname=name)
    except ssl.SSLError as error:
        print(error.reason)
tunnel("other.example.org")
tunnel(None)
print(socket.socket().connect_ex(("127.0.0.1", int("PLAIN".split(":")[1]))) != 0)
`)
	request.Container.Isolation = &tier
	response, err := g.Agent.Run(t.Context(), request)
	gt.Must(t, err)
	wantExit(t, *response.Result, 0, fmt.Sprintf("%d\n%[1]d\n", egressLarge)+
		"Tunnel connection failed: 403 Forbidden (sallyport: egress.admitted_host)\nTLSV1_ALERT_ACCESS_DENIED\nTLSV1_ALERT_ACCESS_DENIED\nTrue\n")
	records, lines := egressLog(t, g, response.Decision.ID)
	if diff := cmp.Diff([]string{
		egressSecure, "allow pkg.example.org at=127.0.0.1 name=", egressStranger, "deny pkg.example.org at=127.0.0.1 name=other.example.org egress.server_name",
	}, lines); diff != "" {
		t.Fatal(diff)
	}
	for _, record := range records[:2] {
		if record.Sent < 500_000 || record.Sent > 510_000 || record.Received < egressLarge || record.Received > egressLarge+100_000 {
			t.Errorf("the counts are off: %+v", record)
		}
	}
	refusals := g.Records(audit.Filter{Kind: audit.KindRefusal, Status: "egress_server_name_missing"})
	if len(refusals) != 1 || !strings.Contains(string(refusals[0].Payloads[audit.PayloadDetail]), response.Decision.ID) {
		t.Errorf("got the refusals %+v", refusals)
	}
}

func TestEgressThroughTheTunnel(t *testing.T) {
	t.Parallel()
	egressThroughTheTunnel(t, gt.Start, "container")
}

func TestEgressOfASandboxFollowsPolicyAndEndsWithIt(t *testing.T) {
	t.Parallel()
	held := make(chan struct{})
	site := egressServe(t, func(_ http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/hold" {
			close(held)
			<-r.Context().Done()
		}
	})
	g := gt.Start(t, gt.Options{Config: egressConfig, Files: site.policy("")})
	_, err := g.Agent.CreateSandbox(t.Context(), client.Request{Egress: []string{"other.example.org:443"}})
	if rules := gt.Rules(*gt.Problem(t, err, http.StatusForbidden, client.CodeDenied).Decision); !slices.Equal(rules, []string{"egress.allowed_host"}) {
		t.Errorf("got the rules %v", rules)
	}
	id := createSandbox(t, g.Agent, client.Request{Egress: []string{site.secure}, Profile: "standard"})
	fetch := func(path string) client.Request {
		request := site.program(`fetch("https://SECURE` + path + `")`)
		request.Egress, request.Profile = nil, ""
		return request
	}
	wantExit(t, mustExec(t, g.Agent, id, fetch("/")), 0, "Tunnel connection failed: 403 Forbidden (sallyport: egress.public_address)\n")

	gt.WriteFile(t, g.Dir+"/policies/data.yaml", site.policy("127.0.0.1/32")["policies/data.yaml"])
	gt.Eventually(t, "the new policy", func() bool { return strings.Count(g.OperatorLog(), "policy loaded") == 2 })
	go func() { _, _ = g.Agent.Exec(t.Context(), id, fetch("/hold")) }()
	select {
	case <-held:
	case <-time.After(2 * time.Minute):
		t.Fatal("the request never came")
	}
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), id))
	_, lines := egressLog(t, g, id)
	if diff := cmp.Diff([]string{"deny pkg.example.org at=127.0.0.1 name= egress.public_address", egressSecure}, lines); diff != "" {
		t.Error(diff)
	}
}

func TestEgressServesMoreClientsThanItHasRoomForAndBoundsTheLog(t *testing.T) {
	t.Parallel()
	site := egressServe(t, func(http.ResponseWriter, *http.Request) {})
	g := gt.Start(t, gt.Options{Config: egressConfig, Files: site.policy("127.0.0.0/8")})
	response, err := g.Agent.Run(t.Context(), site.program(`
def ask(url):
    proxy = socket.create_connection(urllib.request.getproxies()["http"].removeprefix("http://").split(":"))
    proxy.sendall(f"GET {url} HTTP/1.0\r\n\r\n".encode())
    return proxy
def status(proxy):
    with proxy:
        return proxy.recv(100).split()[1].decode()
print(*{status(proxy) for proxy in [ask("http://PLAIN/") for _ in range(100)]})
print(*{status(ask(f"http://h{n}.example.org/")) for n in range(300)})
`))
	gt.Must(t, err)
	wantExit(t, *response.Result, 0, "200\n403\n")
	gt.Eventually(t, "the count of unrecorded attempts", func() bool { return len(g.Records(audit.Filter{Status: "egress_unrecorded"})) == 1 })
	count := func(verdict string) int {
		return len(g.Records(audit.Filter{Kind: audit.KindDecision, Parent: response.Decision.ID, Verdict: verdict}))
	}
	// One more denial is recorded every 10 s, and the run has two minutes.
	if allowed, denied := count(audit.VerdictAllow), count(audit.VerdictDeny); allowed != 100 || denied < 32 || denied > 32+12 {
		t.Errorf("the log has %d allows and %d denials", allowed, denied)
	}
}
