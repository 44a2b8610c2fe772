package egress

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
)

// The key and its proof are the example in RFC 6455.
const (
	handshake = "GET http://pkg.example.org/chat HTTP/1.1\r\nHost: other.example\r\nConnection: keep-alive, Upgrade\r\nUpgrade: WebSocket\r\n" +
		"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
	acceptance = "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: s3pPLMBiTxaQ9kYGzzhZRbK+xOo=\r\n\r\n"
)

// upgrading answers any request as told, adds the host and the protocol that it was asked for, and goes on with then.
func upgrading(t *testing.T, answer string, then func(net.Conn)) string {
	return serveTCP(t, func(conn net.Conn) {
		if request, err := http.ReadRequest(bufio.NewReader(conn)); err == nil {
			_, _ = io.WriteString(conn, answer+request.Host+" "+request.Header.Get("Upgrade")+"\n")
			then(conn)
		}
	})
}

// upgrade sends a handshake, and expects it to be accepted.
func (p *program) upgrade(request string) {
	p.t.Helper()
	status, _ := p.ask(request)
	first, err := p.reader.ReadString('\n')
	must(p.t, err)
	same(p.t, "status and first frame", []string{"101 Switching Protocols", "pkg.example.org WebSocket\n"}, []string{status, first})
}

func inEachForm(t *testing.T, test func(t *testing.T, open func(*rig) *program, request string)) {
	t.Run("as a whole URL", func(t *testing.T) { test(t, (*rig).open, handshake) })
	t.Run("as a ws URL", func(t *testing.T) { test(t, (*rig).open, strings.Replace(handshake, "http:", "ws:", 1)) })
	t.Run("by its Host alone", func(t *testing.T) {
		test(t, (*rig).open, strings.NewReplacer("http://pkg.example.org", "", "other.example", "pkg.example.org").Replace(handshake))
	})
	t.Run("in a tunnel", func(t *testing.T) {
		test(t, func(r *rig) *program { return r.tunnel("pkg.example.org:80") }, strings.Replace(handshake, "http://pkg.example.org", "", 1))
	})
}

func TestAWebSocketIsCarriedAndCounted(t *testing.T) {
	inEachForm(t, func(t *testing.T, open func(*rig) *program, request string) {
		r, frames := newRig(t, upgrading(t, acceptance, echo), nil), strings.Repeat("x", 20_000)
		p := open(r)
		p.upgrade(request + "early")
		p.send(frames)
		must(t, p.CloseWrite())
		same(t, "echo", "early"+frames, p.rest())
		r.expect([]string{"allow " + public, "done"}, public+":80")
		received := len(acceptance + "pkg.example.org WebSocket\nearly" + frames)
		if got := r.traffic[0]; got.Received != int64(received) || got.Sent < 20_100 || got.Sent > 20_300 {
			t.Errorf("got %+v, want %+v and a handshake", got, admission.Traffic{Sent: 20_005, Received: int64(received)})
		}
	})
}

func TestAWebSocketToAnUnnamedHostIsDenied(t *testing.T) {
	for _, host := range []string{"http://other.example", ""} {
		r := newRig(t, upgrading(t, acceptance, echo), nil)
		status, _ := r.open().ask(strings.Replace(handshake, "http://pkg.example.org", host, 1))
		same(t, "status", "403 Forbidden (sallyport: egress.admitted_host)", status)
		r.expect([]string{"deny egress.admitted_host"})
	}
}

func TestAWebSocketEndsWithItsContainer(t *testing.T) {
	inEachForm(t, func(t *testing.T, open func(*rig) *program, request string) {
		r := newRig(t, upgrading(t, acceptance, echo), nil)
		p := open(r)
		p.upgrade(request)
		r.stop()
		same(t, "records when Serve returns", []string{"allow " + public, "done"}, r.records)
		same(t, "the rest", "", p.rest())
	})
}

func TestAWebSocketIsHeldToTheContainersLimits(t *testing.T) {
	for code, c := range map[string]struct {
		serve  func(net.Conn)
		change func(*rig)
	}{
		"egress_byte_limit": {endless, func(r *rig) { r.settings.Received = 100_000 }},
		"egress_idle":       {echo, func(r *rig) { r.settings.Idle = config.Duration(time.Second) }},
	} {
		t.Run(code, func(t *testing.T) {
			r := newRig(t, upgrading(t, acceptance, c.serve), c.change)
			p := r.open()
			p.upgrade(handshake + "go")
			if got := len(p.rest()); got > 100_000 {
				t.Errorf("%d bytes came", got)
			}
			r.expect([]string{"allow " + public, "failed " + code}, public+":80")
		})
	}
}

func TestAnIncompleteHandshakeIsAnOrdinaryRequest(t *testing.T) {
	for name, change := range map[string][2]string{
		"another method":      {"GET", "POST"},
		"HTTP/1.0":            {"HTTP/1.1", "HTTP/1.0"},
		"another protocol":    {"Upgrade: WebSocket", "Upgrade: h2c"},
		"two protocols":       {"Upgrade: WebSocket", "Upgrade: websocket, h2c"},
		"another version":     {"Version: 13", "Version: 8"},
		"a short key":         {"dGhl", ""},
		"a key for this hop":  {"keep-alive", "Sec-WebSocket-Key"},
		"no Connection token": {", Upgrade", ""},
		"a body":              {"\r\n\r\n", "\r\nContent-Length: 1\r\n\r\nx"},
	} {
		t.Run(name, func(t *testing.T) {
			request := strings.Replace(handshake, change[0], change[1], 1)
			if status, body := newRig(t, mirror(t), nil).open().ask(request); status != "200 OK" || strings.Contains(body, "Upgrade") {
				t.Errorf("got %s, and the server was asked %q", status, body)
			}
			status, _ := newRig(t, upgrading(t, acceptance, echo), nil).open().ask(request)
			same(t, "status if the server switches anyway", "502 Bad Gateway (sallyport: egress_broken)", status)
		})
	}
}

func TestAWebSocketNeedsTheServersAcceptance(t *testing.T) {
	for name, change := range map[string][2]string{
		"a wrong proof":    {"s3pP", "AAAA"},
		"another protocol": {"websocket", "h2c"},
		"no Connection":    {"Connection: Upgrade\r\n", ""},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, upgrading(t, strings.Replace(acceptance, change[0], change[1], 1), echo), nil)
			status, _ := r.open().ask(handshake)
			same(t, "status", "502 Bad Gateway (sallyport: egress_broken)", status)
			r.expect([]string{"allow " + public, "failed egress_broken"}, public+":80")
		})
	}
}

func TestAfterADeclinedHandshakeEachRequestIsStillDecided(t *testing.T) {
	r := newRig(t, mirror(t), nil)
	p := r.open()
	first, _ := p.ask(handshake)
	second, _ := p.ask(get("http://other.example/"))
	same(t, "statuses", []string{"200 OK", "403 Forbidden (sallyport: egress.admitted_host)"}, []string{first, second})
	r.expect([]string{"allow " + public, "done", "deny egress.admitted_host"}, public+":80")
}
