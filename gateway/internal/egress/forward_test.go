package egress

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

// mirror echoes the request.
func mirror(t *testing.T) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		r.Header.Del("Content-Length")
		_, _ = fmt.Fprint(w, r.Method, " ", r.Host, " ", r.RequestURI, " ", r.Header, string(body))
	}))
	t.Cleanup(server.Close)
	return server.Listener.Addr().String()
}

func TestPlainRequestsArePinnedToTheirHost(t *testing.T) {
	for name, c := range map[string]struct{ sent, want string }{
		"a plain one":  {get("http://pkg.example.org/a%2Fb?x=1;y"), "GET pkg.example.org /a%2Fb?x=1;y map[]"},
		"an odd path":  {get("http://pkg.example.org//a//%2F/../%E9%252F"), "GET pkg.example.org //a//%2F/../%E9%252F map[]"},
		"another Host": {"GET http://pkg.example.org/ HTTP/1.1\r\nHost: other.example\r\n\r\n", "GET pkg.example.org / map[]"},
		"a user":       {get("http://other.example@pkg.example.org:80/"), "GET pkg.example.org / map[]"},
		"a body":       {"POST http://pkg.example.org/ HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n", "POST pkg.example.org / map[]hi"},
		"headers that redirect or upgrade": {
			"GET http://pkg.example.org/ HTTP/1.1\r\nHost: x\r\nX-Forwarded-Host: other.example\r\nForwarded: host=other.example\r\n" +
				"Connection: Upgrade\r\nUpgrade: h2c\r\nProxy-Authorization: x\r\nAccept: a/b\r\n\r\n",
			"GET pkg.example.org / map[Accept:[a/b]]",
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mirror(t), nil)
			_, body := r.open().ask(c.sent)
			same(t, "request", c.want, strings.Replace(strings.Replace(body, " Connection:[close]", "", 1), "Connection:[close]", "", 1))
			r.expect([]string{"allow " + public, "done"}, public+":80")
			same(t, "requests that policy and the log saw", nil, r.requests)
		})
	}
}

func TestEachRequestOnAConnectionIsDecided(t *testing.T) {
	r := newRig(t, mirror(t), nil)
	p := r.open()
	first, _ := p.ask(get("http://pkg.example.org/"))
	second, _ := p.ask(get("http://other.example/"))
	same(t, "statuses", []string{"200 OK", "403 Forbidden (sallyport: egress.admitted_host)"}, []string{first, second})
	r.expect([]string{"allow " + public, "done", "deny egress.admitted_host"}, public+":80")
}

func TestRequestsInATunnelArePinnedToItsHost(t *testing.T) {
	r := newRig(t, mirror(t), nil)
	p := r.tunnel("pkg.example.org:80")
	for _, sent := range []string{"GET /a HTTP/1.1\r\nHost: other.example\r\n\r\n", get("http://other.example/a")} {
		if _, body := p.ask(sent); !strings.HasPrefix(body, "GET pkg.example.org /a ") {
			t.Errorf("the server was asked %q", body)
		}
	}
	r.expect([]string{"allow " + public, "done", "allow " + public, "done"}, public+":80", public+":80")
}

func TestABrokenResponseNeverLooksComplete(t *testing.T) {
	for name, answer := range map[string]string{
		"cut short":     "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n",
		"not HTTP":      "hello\r\n\r\n",
		"an upgrade":    "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
		"a huge header": "HTTP/1.1 200 OK\r\nX: " + strings.Repeat("x", 2*maxHeaderBytes) + "\r\n\r\n",
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, serveTCP(t, func(conn net.Conn) {
				_, _ = http.ReadRequest(bufio.NewReader(conn))
				_, _ = io.WriteString(conn, answer)
			}), nil)
			p := r.open()
			p.send(get("http://pkg.example.org/"))
			if response, err := http.ReadResponse(p.reader, nil); err == nil {
				defer response.Body.Close()
				if _, err := io.ReadAll(response.Body); err == nil && response.StatusCode != http.StatusBadGateway {
					t.Errorf("got a whole %s", response.Status)
				}
			}
			r.expect([]string{"allow " + public, "failed egress_broken"}, public+":80")
		})
	}
}

func TestMalformedRequestsAreNotForwarded(t *testing.T) {
	const malformed = "400 Bad Request (sallyport: egress_malformed)"
	for name, c := range map[string]struct{ sent, status string }{
		"no host":         {get("/"), malformed},
		"https":           {get("https://pkg.example.org/"), malformed},
		"no authority":    {get("http:pkg.example.org"), malformed},
		"no port":         {connect("pkg.example.org"), malformed},
		"port 0":          {connect("pkg.example.org:0"), malformed},
		"a bare number":   {connect("3405803783:443"), malformed},
		"a huge header":   {"GET http://pkg.example.org/ HTTP/1.1\r\nHost: x\r\nX: " + strings.Repeat("x", 2*maxHeaderBytes) + "\r\n\r\n", "431 Request Header Fields Too Large"},
		"two lengths":     {"POST http://pkg.example.org/ HTTP/1.1\r\nHost: x\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\nab", "400 Bad Request"},
		"not HTTP at all": {"\x05\x01\x00\r\n", "400 Bad Request"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, mirror(t), nil)
			p := r.open()
			status, _ := p.ask(c.sent)
			same(t, "status", c.status, status)
			_ = p.Close()
			var records []string
			if c.status == malformed {
				records = []string{"refuse egress_malformed"}
			}
			r.expect(records)
			same(t, "look-ups", nil, r.lookups)
		})
	}
}
