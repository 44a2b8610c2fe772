package egress

import (
	"bufio"
	"context"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const proxyPair = "gateway:" + "open sesame"

// behindProxy dials through a company proxy of the test's own, which connects to nothing.
type behindProxy struct {
	t        *testing.T
	proxy    *Proxy
	settings config.Egress
}

func newBehindProxy(t *testing.T, url string) *behindProxy {
	dir := t.TempDir()
	return &behindProxy{t: t, settings: config.Egress{Proxy: url}, proxy: &Proxy{
		Settings: func() *config.Live { return &config.Live{Dir: dir} },
		Dial:     func(context.Context, netip.AddrPort) (net.Conn, error) { return nil, errDirect },
	}}
}

var errDirect = errors.New("it went directly")

func (b *behindProxy) file(name, content string) string {
	must(b.t, os.WriteFile(b.proxy.Settings().Path(name), []byte(content), 0o600))
	return name
}

// read returns all that the host sends.
func (b *behindProxy) read(address string) (string, error) {
	conn, err := b.proxy.dialHost(b.t.Context(), b.settings, "pkg.example.org", netip.MustParseAddrPort(address))
	if err != nil {
		return "", err
	}
	defer conn.Close()
	text, err := io.ReadAll(conn)
	return string(text), err
}

func (b *behindProxy) wantRefusal(code, detail string) {
	b.t.Helper()
	_, err := b.read(public + ":443")
	p, ok := errors.AsType[*problem.Error](err)
	if !ok || p.Code != code || !strings.Contains(p.Detail, detail) {
		b.t.Fatalf("got %v, want %s with %q", err, code, detail)
	}
	if said := fmt.Sprint(p.Detail, p.Cause); strings.Contains(said, "sesame") || strings.Contains(said, base64.StdEncoding.EncodeToString([]byte(proxyPair))) {
		b.t.Errorf("the error has the credentials: %s", said)
	}
}

// repeatConnect opens a tunnel whose host speaks first, and says what the proxy was asked.
func repeatConnect(w http.ResponseWriter, r *http.Request) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	pair, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(r.Header.Get("Proxy-Authorization"), "Basic "))
	fmt.Fprintf(conn, "HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n%s %s %s %s%s", r.Method, r.RequestURI, r.Host, pair, strings.Repeat("\n", 2*maxHeaderBytes))
}

func TestCompanyProxyIsToldTheAddressAndNotTheName(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(repeatConnect))
	defer server.Close()
	b := newBehindProxy(t, server.URL)
	want := func(address, pair string) {
		t.Helper()
		got, err := b.read(address)
		must(t, err)
		same(t, "the request", fmt.Sprintf("CONNECT %[1]s %[1]s %[2]s", address, pair), strings.TrimRight(got, "\n"))
		same(t, "the bytes after it", 2*maxHeaderBytes, strings.Count(got, "\n"))
	}
	want(public+":443", "")
	want("[2001:db8::7]:22", "")
	for _, saved := range []string{proxyPair, proxyPair + "\n", "\ufeff" + proxyPair + "\r\n\r\n"} {
		b.settings.ProxyCredentials = b.file("credentials", saved)
		want(public+":80", proxyPair)
	}
	b.file("credentials", "rotated:a:b")
	want(public+":80", "rotated:a:b")

	b.settings.NoProxy = []string{"example.org"}
	if _, err := b.read(public + ":443"); !errors.Is(err, errDirect) {
		t.Errorf("with no_proxy: got %v", err)
	}
}

func TestCompanyProxyOverTLSIsVerifiedAgainstTheCurrentCA(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(repeatConnect))
	defer server.Close()
	b := newBehindProxy(t, server.URL)
	b.wantRefusal("egress_proxy_unverified", "egress.ca")
	b.settings.CA = "ca.pem"
	b.wantRefusal("egress_ca_unreadable", "egress.ca")
	b.file("ca.pem", "\ufeff"+strings.ReplaceAll(string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})), "\n", "\r\n"))
	if got, err := b.read(public + ":443"); err != nil || !strings.HasPrefix(got, "CONNECT "+public) {
		t.Errorf("got %.100q, %v", got, err)
	}
	b.file("ca.pem", "no certificate")
	b.wantRefusal("egress_ca_unreadable", "egress.ca")
}

func TestCompanyProxyRefusalsNameTheCauseAndNoCredentials(t *testing.T) {
	// Each answer repeats the credentials at %s.
	for answer, want := range map[string][2]string{
		"HTTP/1.1 407 %s\r\n\r\n":                                {"egress_proxy_credentials", "did not accept the gateway's credentials (407)"},
		"HTTP/1.1 403 Forbidden\r\nContent-Length: 99\r\n\r\n%s": {"egress_proxy_refused", "refused a tunnel to " + public + ":443 (403)"},
		"HTTP/1.1 302 Found\r\nLocation: /%s\r\n\r\n":            {"egress_proxy_refused", "(302)"},
		"HTTP/1.1 503 %s\r\n\r\n":                                {codeUnreachable, "could not connect to " + public + ":443 (503)"},
		"%s\r\n\r\n":                                             {"egress_proxy_unreachable", "no HTTP answer"},
		"HTTP/1.1 200 OK\r\nA: %s" + strings.Repeat("a", maxHeaderBytes) + "\r\n\r\n": {"egress_proxy_unreachable", "no HTTP answer"},
	} {
		b := newBehindProxy(t, "http://"+serveTCP(t, func(conn net.Conn) {
			if r, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
				fmt.Fprintf(conn, answer, strings.TrimPrefix(r.Header.Get("Proxy-Authorization"), "Basic "))
			}
		}))
		if strings.Contains(answer, "407") {
			b.wantRefusal("egress_proxy_credentials", "asks for credentials (407)")
		}
		b.settings.ProxyCredentials = b.file("credentials", proxyPair)
		b.wantRefusal(want[0], want[1])
	}
}

func TestCompanyProxyGetsNothingWithoutUsableCredentials(t *testing.T) {
	b := newBehindProxy(t, "http://"+serveTCP(t, func(net.Conn) { t.Error("the proxy was dialled") }))
	b.settings.ProxyCredentials = "credentials"
	b.wantRefusal("egress_proxy_credentials", "is missing or does not hold user:password")
	for _, content := range []string{"", "sesame", proxyPair + "\nsecond:line"} {
		b.file("credentials", content)
		b.wantRefusal("egress_proxy_credentials", "is missing or does not hold user:password")
	}
}

func TestCompanyProxyThatIsSilentIsLeftWhenTheDialEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	b := newBehindProxy(t, "http://"+serveTCP(t, func(conn net.Conn) {
		_, _ = conn.Read(make([]byte, 1))
		cancel()
		_, _ = io.Copy(io.Discard, conn)
	}))
	if _, err := b.proxy.dialHost(ctx, b.settings, "pkg.example.org", netip.MustParseAddrPort(public+":443")); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}
