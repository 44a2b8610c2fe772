package egress

import (
	"bufio"
	"context"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/authority"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/policies"
)

// The secret "forge" is for forgeHost. Both hosts are opened, and mirrorHost is read-only.
const (
	forgeHost, mirrorHost = "git.example.org", "mirror.example.org"
	forgeURL              = "https://" + forgeHost
	openedData            = `defaults: {secrets: [forge], egress: ["git.example.org:443", "git.example.org:80", "pkg.example.org:443",
  {host: "mirror.example.org:443", methods: [GET, HEAD], paths: ["/simple/**"]}]}`
	allowed = "allow " + public + " " + forgeHost
)

var sharedOpened struct {
	once   sync.Once
	policy *policies.Revision
}

// openedRig is a container with a secret, and a TLS server that stands for every host.
type openedRig struct {
	*rig
	file, value, placeholder string
	server                   *httptest.Server
	client                   *http.Client
	// seen has the head of each request that reached the server.
	seen []string
}

func newAuthority(t testing.TB, hosts ...string) *authority.Authority {
	a, err := authority.New(hosts, time.Now().Add(time.Hour))
	must(t, err)
	return a
}

// onBothProtocols runs a test against a host that has HTTP/2, and one that has not.
func onBothProtocols(t *testing.T, test func(t *testing.T, change func(*openedRig))) {
	t.Run("HTTP/2", func(t *testing.T) { test(t, nil) })
	t.Run("HTTP/1", func(t *testing.T) { test(t, func(r *openedRig) { r.server.EnableHTTP2 = false }) })
}

func newOpenedRig(t *testing.T, handle func(*openedRig, http.ResponseWriter, *http.Request), changes ...func(*openedRig)) *openedRig {
	t.Helper()
	sharedOpened.once.Do(func() { sharedOpened.policy = loadPolicy(t, openedData) })
	dir, hosts := t.TempDir(), newAuthority(t, forgeHost, mirrorHost, "pkg.example.org")
	r := &openedRig{
		file: filepath.Join(dir, "token"), value: "Key/" + rand.Text() + "+z",
		placeholder: admission.PlaceholderMark + strings.ToLower(rand.Text()),
	}
	must(t, os.WriteFile(r.file, []byte(r.value+"\n"), 0o600))
	must(t, os.WriteFile(filepath.Join(dir, "ca.pem"), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: hosts.Certificate().Raw}), 0o600))
	r.server = httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		r.note(&r.seen, "%s %s%s %v", req.Method, req.Host, req.RequestURI, req.Header)
		if handle != nil {
			handle(r, w, req)
		}
	}))
	r.server.EnableHTTP2, r.server.Config.ErrorLog = true, slog.NewLogLogger(slog.DiscardHandler, slog.LevelDebug)
	r.server.TLS = &tls.Config{GetCertificate: func(hello *tls.ClientHelloInfo) (*tls.Certificate, error) { return hosts.Leaf(hello.ServerName) }}
	t.Cleanup(r.server.Close)
	newRig(t, r.server.Listener.Addr().String(), func(base *rig) {
		r.rig, base.policy, base.settings.CA = base, sharedOpened.policy, filepath.Join(dir, "ca.pem")
		r.opened = []string{forgeHost + ":443", mirrorHost + ":443"}
		r.admitted = append([]string{forgeHost + ":80", "pkg.example.org:443"}, r.opened...)
		r.authority, r.placeholders = newAuthority(t, forgeHost, mirrorHost), map[string]string{"forge": r.placeholder}
		r.secrets = map[string]config.Secret{"forge": {File: r.file, Hosts: []string{forgeHost + ":443"}, Headers: []string{"Authorization", "X-Forge"}}}
		for _, change := range changes {
			if change != nil {
				change(r)
			}
		}
	})
	r.server.StartTLS()
	r.client = &http.Client{
		Transport: &http.Transport{
			Proxy:           http.ProxyURL(&url.URL{Scheme: "http", Host: r.listener.Addr().String()}),
			TLSClientConfig: r.trust(""), DisableCompression: true, ExpectContinueTimeout: time.Minute,
		},
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
		Timeout:       time.Minute,
	}
	t.Cleanup(func() {
		r.stop()
		if all := fmt.Sprint(r.records, r.failures, r.requests); strings.Contains(all, r.value) {
			t.Errorf("the value reached the gate: %s", all)
		}
	})
	return r
}

func permissive(r *openedRig) { r.permissive = true }

// trust is how a program in the container sets up TLS.
func (r *openedRig) trust(name string, protocols ...string) *tls.Config {
	roots := x509.NewCertPool()
	roots.AddCert(r.authority.Certificate())
	return &tls.Config{RootCAs: roots, ServerName: name, NextProtos: protocols}
}

// speakHTTP2 makes the client offer nothing else, as one for gRPC does.
func (r *openedRig) speakHTTP2() {
	r.client.Transport = &http.Transport{
		ForceAttemptHTTP2: true,
		DialTLSContext: func(_ context.Context, _, address string) (net.Conn, error) {
			return tls.Client(r.tunnel(address), r.trust(forgeHost, "h2")), nil
		},
	}
}

// fill writes the placeholder for PH, and base64 for what is in braces.
func (r *openedRig) fill(text, secret string) string {
	text = strings.ReplaceAll(text, "PH", secret)
	if before, rest, found := strings.Cut(text, "{"); found {
		inner, after, _ := strings.Cut(rest, "}")
		return before + base64.StdEncoding.EncodeToString([]byte(inner)) + after
	}
	return text
}

func (r *openedRig) request(method, target string, body io.Reader, headers ...string) *http.Request {
	request, err := http.NewRequest(method, r.fill(target, r.placeholder), body)
	must(r.t, err)
	for _, header := range headers {
		name, value, _ := strings.Cut(r.fill(header, r.placeholder), ": ")
		request.Header.Add(name, value)
	}
	return request
}

// answer is a response that has been read.
type answer struct {
	*http.Response
	body string
	err  error
}

func (r *openedRig) do(request *http.Request) answer {
	response, err := r.client.Do(request)
	if err != nil {
		return answer{Response: &http.Response{}, err: err}
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	return answer{response, string(body), err}
}

const bearer = "Authorization: Bearer PH"

// get uses the secret.
func (r *openedRig) get(path string, headers ...string) answer {
	return r.do(r.request(http.MethodGet, forgeURL+path, nil, append(headers, bearer)...))
}

// raw sends bytes as they are, inside TLS, and returns the connection after the response's head.
func (r *openedRig) raw(host, text string) (*http.Response, *bufio.Reader, net.Conn) {
	r.t.Helper()
	conn := tls.Client(r.tunnel(host+":443"), r.trust(host))
	_, err := io.WriteString(conn, r.fill(text, r.placeholder))
	must(r.t, err)
	reader := bufio.NewReader(conn)
	response, err := http.ReadResponse(reader, nil)
	must(r.t, err)
	return response, reader, conn
}

func (r *openedRig) rawStatus(host, text string) string {
	r.t.Helper()
	response, _, conn := r.raw(host, text)
	_, _ = conn.Close(), response.Body.Close()
	return response.Status
}

func (r *openedRig) reached() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.seen)
}

func (r *openedRig) lastRequest() policies.HTTP {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.requests[len(r.requests)-1]
}

// expectInAnyOrder is for several connections, which the proxy serves side by side.
func (r *openedRig) expectInAnyOrder(records ...string) {
	r.t.Helper()
	r.await(len(records))
	r.stop()
	same(r.t, "records", slices.Sorted(slices.Values(records)), slices.Sorted(slices.Values(r.records)))
}

func flush(w http.ResponseWriter, text string) {
	_, _ = io.WriteString(w, text)
	_ = http.NewResponseController(w).Flush()
}
