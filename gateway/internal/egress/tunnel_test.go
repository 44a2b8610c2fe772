package egress

import (
	"bytes"
	"crypto/tls"
	"io"
	"math/rand/v2"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
)

func TestTLSIsCarried(t *testing.T) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.TLS.ServerName) }))
	defer server.Close()
	r := newRig(t, server.Listener.Addr().String(), nil)
	conn := tls.Client(r.tunnel("PKG.example.org.:443"), &tls.Config{ServerName: "pkg.example.org", InsecureSkipVerify: true})
	_, err := io.WriteString(conn, "GET / HTTP/1.0\r\n\r\n")
	must(t, err)
	answer, err := io.ReadAll(conn)
	must(t, err)
	if !strings.HasSuffix(string(answer), "\r\n\r\npkg.example.org") {
		t.Errorf("got %q", answer)
	}
	_ = conn.Close()
	r.expect([]string{"allow " + public + " pkg.example.org", "done"}, public+":443")
	same(t, "look-ups", []string{"pkg.example.org."}, r.lookups)
}

func TestClientHelloArrivesUnchangedAndIsCounted(t *testing.T) {
	clientHello := hello(t, "pkg.example.org")
	for name, sent := range map[string]string{
		"one record": clientHello, "tiny records": inRecords(clientHello, 1), "with more behind it": clientHello + strings.Repeat("x", 100_000),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, serveTCP(t, echo), nil)
			p := r.open()
			// A client need not wait for the tunnel to open.
			go func() { _, _ = p.Write([]byte(connect("pkg.example.org:443") + sent)); _ = p.CloseWrite() }()
			if got := p.rest(); got != established+sent {
				t.Errorf("%d bytes came back, want %d", len(got), len(established+sent))
			}
			r.expect([]string{"allow " + public + " pkg.example.org", "done"}, public+":443")
			same(t, "traffic", []admission.Traffic{{Sent: int64(len(sent)), Received: int64(len(sent))}}, r.traffic)
		})
	}
}

func TestNothingIsDialledForABadClientHello(t *testing.T) {
	other := hello(t, "other.example")
	for name, c := range map[string]struct{ target, sent, record string }{
		"another name":           {"pkg.example.org:443", other, "deny egress.server_name"},
		"split over records":     {"pkg.example.org:443", inRecords(other, 7), "deny egress.server_name"},
		"a longer name":          {"pkg.example.org:443", hello(t, "pkg.example.org.other.example"), "deny egress.server_name"},
		"a look-alike letter":    {"pkg.example.org:443", hello(t, "p\u212ag.example.org"), "deny egress.server_name"},
		"a name for an address":  {public + ":443", other, "deny egress.server_name"},
		"no name":                {"pkg.example.org:443", hello(t, ""), "refuse egress_server_name_missing"},
		"cut short":              {"pkg.example.org:443", other[:40], "refuse egress_unreadable"},
		"not a ClientHello":      {"pkg.example.org:443", "\x16\x03\x01\x00\x04\x02\x00\x00\x00", "refuse egress_unreadable"},
		"longer than any can be": {"pkg.example.org:443", inRecords("head.\x01\x00\xff\xff"+strings.Repeat("\x00", 1<<16), 1000), "refuse egress_unreadable"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, serveTCP(t, echo), nil)
			p := r.tunnel(c.target)
			p.send(c.sent)
			must(t, p.CloseWrite())
			same(t, "answer", string(alert(true)), p.rest())
			r.expect([]string{c.record})
		})
	}
}

func TestAnAddressNeedsNoServerName(t *testing.T) {
	r := newRig(t, serveTCP(t, echo), nil)
	p := r.tunnel(public + ":443")
	p.send(hello(t, ""))
	must(t, p.CloseWrite())
	p.rest()
	r.expect([]string{"allow " + public, "done"}, public+":443")
	same(t, "look-ups", nil, r.lookups)
}

func TestOtherProtocolsAreRefused(t *testing.T) {
	for name, sent := range map[string]string{
		"ssh":                       "SSH-2.0-client\r\n",
		"HTTP/2 in the clear":       "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n",
		"a tunnel in the tunnel":    connect("other.example:443"),
		"an alert before the hello": "\x15\x03\x01\x00\x02\x01\x5a" + hello(t, "other.example"),
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, serveTCP(t, echo), nil)
			p := r.tunnel("pkg.example.org:22")
			p.send(sent)
			must(t, p.CloseWrite())
			p.rest()
			r.expect([]string{"refuse egress_unreadable"})
		})
	}
}

func TestASilentTunnelIsClosed(t *testing.T) {
	t.Parallel()
	r := newRig(t, serveTCP(t, echo), nil)
	same(t, "answer", "", r.tunnel("pkg.example.org:22").rest())
	r.expect([]string{"refuse egress_unreadable"})
}

func TestAnOpaqueServerMaySendFirst(t *testing.T) {
	server := serveTCP(t, func(conn net.Conn) { _, _ = io.WriteString(conn, "banner\n"); echo(conn) })
	r := newRig(t, server, func(r *rig) { r.settings.Opaque = []string{"PKG.example.org:22"} })
	p := r.tunnel("pkg.example.org:22")
	banner, err := p.reader.ReadString('\n')
	must(t, err)
	p.send("anything")
	must(t, p.CloseWrite())
	same(t, "bytes", "banner\nanything", banner+p.rest())
	r.expect([]string{"allow " + public, "done"}, public+":22")
}

func TestAClientHelloParsesTheSameHoweverItIsSplit(t *testing.T) {
	random, clientHello := rand.New(rand.NewPCG(1, 2)), hello(t, "pkg.example.org")
	for range 200 {
		sent := inRecords(clientHello, 1+random.IntN(len(clientHello)))
		read, name, err := readClientHello(iotest.OneByteReader(strings.NewReader(sent)))
		if err != nil || name != "pkg.example.org" || string(read) != sent {
			t.Fatalf("got the name %q, %d of %d bytes, and %v", name, len(read), len(sent), err)
		}
	}
}

func FuzzClientHello(f *testing.F) {
	f.Add([]byte(hello(f, "pkg.example.org")))
	f.Add([]byte(inRecords(hello(f, "p\u212ag.example.org"), 100)))
	f.Fuzz(func(t *testing.T, sent []byte) {
		read, name, _ := readClientHello(bytes.NewReader(sent))
		if !bytes.HasPrefix(sent, read) || strings.ContainsFunc(name, func(r rune) bool { return r < ' ' || r > '~' }) {
			t.Errorf("got the name %q, and %d bytes", name, len(read))
		}
	})
}
