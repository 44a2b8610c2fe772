package portforward

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"pgregory.net/rapid"

	"github.com/sallyport-dev/sallyport/gateway/client"
)

func (m Mapping) text() string { return fmt.Sprintf("%s:%d", m.Local, m.Remote) }

func TestParse(t *testing.T) {
	for text, want := range map[string]string{
		"3000": "127.0.0.1:3000:3000", "8080:3000": "127.0.0.1:8080:3000", "0:80": "127.0.0.1:0:80",
		"127.0.0.1:1:65535": "127.0.0.1:1:65535", "[::1]:0:80": "[::1]:0:80",
	} {
		if got, err := Parse(text); err != nil || got.text() != want {
			t.Errorf("%q: got %s, %v", text, got.text(), err)
		}
	}
	for want, texts := range map[string][]string{
		"from 1 to 65535":        {"", "0", "80:0", "80:", "80:65536", "http", "80:+80", "80:80/udp", "[::1]"},
		"0 for a free one":       {":80", "65536:80", "-1:80", "127.0.0.1:80", "[::1]:80"},
		"only from 127.0.0.1 or": {"0.0.0.0:80:80", "[::]:80:80", "localhost:80:80", "192.0.2.1:80:80", "1:2:3:4"},
		"or leave it out":        {":80:80", "::1:80:80"},
	} {
		for _, text := range texts {
			if _, err := Parse(text); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: want %q, got %v", text, want, err)
			}
		}
	}
}

// checkParse holds for any text: what is accepted is on loopback, and reads back the same.
func checkParse(t rapid.TB, text string) {
	got, err := Parse(text)
	if err != nil {
		return
	}
	if again, err := Parse(got.text()); err != nil || again != got || !got.Local.Addr().IsLoopback() || got.Remote < 1 || got.Remote > 65535 {
		t.Fatalf("%q gave %s, and then %s, %v", text, got.text(), again.text(), err)
	}
}

func TestParseYieldsOnlyLoopback(t *testing.T) {
	texts := rapid.StringMatching(`((127\.0\.0\.1|0\.0\.0\.0|\[?::1?\]?|):)?([0-9]{0,5}:)?[0-9]{0,5}`)
	for seed := range 2000 {
		checkParse(t, texts.Example(seed))
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"80", "0:80", "[::1]:1:2", "0.0.0.0:1:2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) { checkParse(t, text) })
}

func TestListenRefusesOtherAddresses(t *testing.T) {
	if _, err := Listen(netip.AddrPortFrom(netip.Addr{}, 0)); err == nil || !strings.Contains(err.Error(), "only from 127.0.0.1") {
		t.Errorf("got %v", err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// rig forwards to a server whose connections the test accepts.
type rig struct {
	t        *testing.T
	listener *Listener
	server   *net.TCPListener
	refuse   atomic.Bool
	refusals chan error
	stop     func()
}

func start(t *testing.T) *rig {
	local := netip.MustParseAddrPort("127.0.0.1:0")
	r := &rig{t: t, listener: must(Listen(local)), server: must(net.ListenTCP("tcp", net.TCPAddrFromAddrPort(local))), refusals: make(chan error, 1)}
	ctx, cancel := context.WithCancel(t.Context())
	done := make(chan struct{})
	go func() {
		defer close(done)
		r.listener.Serve(ctx, func(context.Context) (client.PortConn, error) {
			if r.refuse.Load() {
				return nil, syscall.EACCES
			}
			return net.DialTCP("tcp", nil, r.server.Addr().(*net.TCPAddr))
		}, func(err error) { r.refusals <- err })
	}()
	r.stop = func() { cancel(); <-done }
	t.Cleanup(func() { r.stop(); r.server.Close() })
	return r
}

func (r *rig) dial() (*net.TCPConn, error) {
	return net.DialTCP("tcp", nil, net.TCPAddrFromAddrPort(r.listener.Addr()))
}

func (r *rig) connect() (near, far *net.TCPConn) {
	near, far = must(r.dial()), must(r.server.AcceptTCP())
	r.t.Cleanup(func() { near.Close(); far.Close() })
	return near, far
}

func TestEitherSideMayEndFirst(t *testing.T) {
	r := start(t)
	data := bytes.Repeat([]byte("\x00\xffdata"), 1<<19)
	for _, farFirst := range []bool{false, true} {
		from, to := r.connect()
		if farFirst {
			from, to = to, from
		}
		for _, pair := range [][2]*net.TCPConn{{from, to}, {to, from}} {
			go func() { _, _ = pair[0].Write(data); _ = pair[0].CloseWrite() }()
			if got, err := io.ReadAll(pair[1]); err != nil || !bytes.Equal(got, data) {
				t.Fatalf("got %d bytes, %v", len(got), err)
			}
		}
	}
}

func wantReset(t *testing.T, conn net.Conn) {
	t.Helper()
	if _, err := io.ReadAll(conn); !errors.Is(err, syscall.ECONNRESET) {
		t.Errorf("want a reset, got %v", err)
	}
}

func TestARefusalIsReportedAndServingGoesOn(t *testing.T) {
	r := start(t)
	r.refuse.Store(true)
	if conn, err := r.dial(); err == nil { // the reset may overtake the end of the dial
		defer conn.Close()
		wantReset(t, conn)
	}
	if err := <-r.refusals; !errors.Is(err, syscall.EACCES) {
		t.Errorf("got %v", err)
	}
	r.refuse.Store(false)
	near, far := r.connect()
	must(far.Write([]byte("a")))
	must(near.Read(make([]byte, 1)))
	reset(far)
	wantReset(t, near)
}

func TestStoppingClosesConnections(t *testing.T) {
	r := start(t)
	near, far := r.connect()
	must(far.Write([]byte("a")))
	must(near.Read(make([]byte, 1)))
	r.stop()
	wantReset(t, near)
	if _, err := far.Read(make([]byte, 1)); !errors.Is(err, io.EOF) {
		t.Errorf("the far end got %v", err)
	}
	if err := r.listener.Close(); !errors.Is(err, net.ErrClosed) {
		t.Errorf("the port was still open: %v", err)
	}
}
