package egress

import (
	"crypto/rand"
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
)

func endless(conn net.Conn) {
	_, _ = conn.Read(make([]byte, 4096))
	_, _ = io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	_, _ = io.Copy(conn, rand.Reader)
}

func TestAProgramCannotFloodTheLog(t *testing.T) {
	for name, c := range map[string]struct {
		sent   func(i int) string
		record string
	}{
		"with strangers":       {func(i int) string { return connect(fmt.Sprintf("h%d.example:443", i)) }, "deny egress.admitted_host"},
		"with nonsense":        {func(int) string { return get("/") }, "refuse egress_malformed"},
		"with one denied host": {func(int) string { return connect("pkg.example.org:443") }, "deny egress.public_address"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, "", func(r *rig) { r.addresses = []string{"10.0.0.5"} })
			for i := range 300 {
				if i == 200 {
					r.mu.Lock()
					r.now = r.now.Add(failureInterval)
					r.mu.Unlock()
				}
				p := r.open()
				if status, _ := p.ask(c.sent(i)); status[0] != '4' {
					t.Fatalf("attempt %d got %s", i, status)
				}
				_ = p.Close()
			}
			r.stop()
			r.expect(append(slices.Repeat([]string{c.record}, failureBurst+1), "refuse egress_unrecorded"))
		})
	}
}

func TestUnnamedHostsDoNotUseUpAnAdmittedHostsLimit(t *testing.T) {
	r := newRig(t, mirror(t), nil)
	for range 2 * failureBurst {
		p := r.open()
		p.ask(connect("other.example:443"))
		_ = p.Close()
	}
	status, _ := r.open().ask(get("http://pkg.example.org/"))
	same(t, "status", "200 OK", status)
}

func TestConnectionsAreCounted(t *testing.T) {
	r := newRig(t, mirror(t), func(r *rig) { r.settings.Connections = 2 })
	// Requests in one tunnel count one each.
	p := r.tunnel("pkg.example.org:80")
	var statuses []string
	for range 3 {
		status, _ := p.ask(get("/"))
		statuses = append(statuses, status)
	}
	same(t, "statuses", []string{"200 OK", "200 OK", "429 Too Many Requests (sallyport: egress_connection_limit)"}, statuses)
	r.expect([]string{"allow " + public, "done", "allow " + public, "done", "refuse egress_connection_limit"}, public+":80", public+":80")
}

func TestConnectionsPastTheBoundWait(t *testing.T) {
	var accepted atomic.Int64
	inner, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer inner.Close()
	for range 2 {
		conn, err := net.Dial("tcp", inner.Addr().String())
		must(t, err)
		defer conn.Close()
	}
	listener := limit(inner, 1)
	first, err := listener.Accept()
	must(t, err)
	go func() { time.Sleep(50 * time.Millisecond); accepted.Store(1); _ = first.Close() }()
	second, err := listener.Accept()
	must(t, err)
	defer second.Close()
	same(t, "connections closed before the second was served", 1, accepted.Load())
}

func TestBytesAreBoundedAcrossConnections(t *testing.T) {
	const most = 100_000
	clientHello := hello(t, "pkg.example.org")
	for name, c := range map[string]struct {
		server func(net.Conn)
		sent   string
		moved  func(admission.Traffic) int64
	}{
		"down a tunnel": {endless, connect("pkg.example.org:443") + clientHello, func(t admission.Traffic) int64 { return t.Received }},
		"in an answer":  {endless, get("http://pkg.example.org/"), func(t admission.Traffic) int64 { return t.Received }},
		"up a tunnel": {
			func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }, connect("pkg.example.org:443") + clientHello + strings.Repeat("x", 2*most),
			func(t admission.Traffic) int64 { return t.Sent },
		},
		"in a request": {
			func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) },
			"PUT http://pkg.example.org/ HTTP/1.1\r\nHost: x\r\nContent-Length: 900000\r\n\r\n" + strings.Repeat("x", 2*most),
			func(t admission.Traffic) int64 { return t.Sent },
		},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, serveTCP(t, c.server), func(r *rig) { r.settings.Sent, r.settings.Received = most, most })
			p := r.open()
			go func() { _, _ = p.Write([]byte(c.sent)) }()
			p.rest()
			status, _ := r.open().ask(get("http://pkg.example.org/"))
			same(t, "status", "429 Too Many Requests (sallyport: egress_byte_limit)", status)
			r.stop()
			if len(r.traffic) != 1 || c.moved(r.traffic[0]) != most || !slices.Contains(r.records, "failed egress_byte_limit") {
				t.Errorf("got %v and %q", r.traffic, r.records)
			}
		})
	}
}

func TestAStalledConnectionEnds(t *testing.T) {
	silent := func(conn net.Conn) { _, _ = io.Copy(io.Discard, conn) }
	tunnel, plain := connect("pkg.example.org:443")+hello(t, "pkg.example.org"), get("http://pkg.example.org/")
	for name, c := range map[string]struct {
		server           func(net.Conn)
		sent, name, port string
	}{
		"a silent server, in a tunnel":     {silent, tunnel, " pkg.example.org", ":443"},
		"a silent server":                  {silent, plain, "", ":80"},
		"a program that never reads":       {endless, plain, "", ":80"},
		"one that never reads its tunnel":  {endless, tunnel, " pkg.example.org", ":443"},
		"one that never finishes its body": {silent, "PUT http://pkg.example.org/ HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\nx", "", ":80"},
	} {
		t.Run(name+" lies idle", func(t *testing.T) {
			r := newRig(t, serveTCP(t, c.server), func(r *rig) { r.settings.Idle = config.Duration(200 * time.Millisecond) })
			r.open().send(c.sent)
			r.expect([]string{"allow " + public + c.name, "failed egress_idle"}, public+c.port)
		})
		t.Run(name+" loses its container", func(t *testing.T) {
			reached := make(chan struct{})
			r := newRig(t, serveTCP(t, func(conn net.Conn) { close(reached); c.server(conn) }), nil)
			r.open().send(c.sent)
			<-reached
			r.stop()
			r.expect([]string{"allow " + public + c.name, "done"}, public+c.port)
		})
	}
}
