package connlimit

import (
	"bufio"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a server that believes the header "Who", and keeps a request for /hold open.
type rig struct {
	*Listener
	t      testing.TB
	secure *tls.Config
}

func newRig(t testing.TB, limits Limits, secure bool) rig {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if who := r.Header.Get("Who"); who != "" {
			if err := Identify(r.Context(), who); err != nil {
				w.WriteHeader(problem.From(err).Status)
				return
			}
		}
		_, _ = io.Copy(io.Discard, r.Body)
		if r.URL.Path == "/hold" {
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		}
	}))
	r := rig{Listener: NewListener(server.Listener.(*net.TCPListener), limits), t: t}
	server.Listener, server.Config.MaxHeaderBytes, server.Config.ErrorLog = r.Listener, 64<<10, log.New(io.Discard, "", 0)
	Configure(server.Config)
	if secure {
		server.StartTLS()
		r.secure = server.Client().Transport.(*http.Transport).TLSClientConfig.Clone()
		r.secure.ServerName = "127.0.0.1"
	} else {
		server.Start()
	}
	t.Cleanup(server.Close)
	return r
}

type caller struct {
	net.Conn
	t      testing.TB
	reader *bufio.Reader
}

func (r rig) dialTCP() caller {
	c, err := net.Dial("tcp", r.Addr().String())
	must(r.t, err)
	r.t.Cleanup(func() { _ = c.Close() })
	must(r.t, c.SetDeadline(time.Now().Add(time.Minute)))
	return caller{c, r.t, bufio.NewReader(c)}
}

func (r rig) dial() caller {
	c := r.dialTCP()
	if r.secure != nil {
		c.Conn = tls.Client(c.Conn, r.secure)
		c.reader = bufio.NewReader(c.Conn)
	}
	return c
}

// send ignores an error: the server may have closed the connection, which the tests check by reading.
func (c caller) send(text string) caller {
	_, _ = io.WriteString(c, text)
	return c
}

func (c caller) get(want int, path, who string, headers ...string) caller {
	c.t.Helper()
	c.send("GET " + path + " HTTP/1.1\r\nHost: h\r\nWho: " + who + "\r\n" + strings.Join(headers, "") + "\r\n")
	response, err := http.ReadResponse(c.reader, nil) //nolint:bodyclose // closing the connection does
	must(c.t, err)
	if response.StatusCode != want {
		c.t.Fatalf("%s as %q: got %d, want %d", path, who, response.StatusCode, want)
	}
	return c
}

func (c caller) wantClosed() {
	c.t.Helper()
	if _, err := io.Copy(io.Discard, c.reader); errors.Is(err, os.ErrDeadlineExceeded) {
		c.t.Fatal("the connection is still open")
	}
}

func (r rig) await(what string, holds func() bool) {
	r.t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			r.t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func (r rig) awaitCounts(busy, idle int) {
	r.t.Helper()
	r.await(fmt.Sprintf("%d busy and %d idle connections", busy, idle), func() bool {
		r.principals.mu.Lock()
		defer r.principals.mu.Unlock()
		return r.principals.busy == busy && r.principals.idle.Len() == idle && (len(r.principals.byName) == 0) == (busy+idle == 0)
	})
}

func small() Limits {
	return Limits{Anonymous: 4, LargeRequests: 2, Grace: 20 * time.Millisecond, Identified: 8, PerPrincipal: 3}
}

func TestTheOldestAnonymousConnectionIsEvicted(t *testing.T) {
	t.Parallel()
	for name, open := range map[string]func(rig) caller{
		"silent":             func(r rig) caller { return r.dialTCP() },
		"in the handshake":   func(r rig) caller { return r.dialTCP().send("\x16\x03\x01\x02\x00\x01") },
		"in the headers":     func(r rig) caller { return r.dial().send("GET / HTTP/1.1\r\nWho: agent\r\n") },
		"in the body":        func(r rig) caller { return r.dial().send("POST / HTTP/1.1\r\nHost: h\r\nContent-Length: 9\r\n\r\n1") },
		"after a request":    func(r rig) caller { return r.dial().get(http.StatusOK, "/", "") },
		"in a long response": func(r rig) caller { return r.dial().get(http.StatusOK, "/hold", "") },
	} {
		for _, secure := range []bool{false, true} {
			t.Run(fmt.Sprintf("%s, TLS %t", name, secure), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, small(), secure)
				known := r.dial().get(http.StatusOK, "/", "agent")
				strangers := make([]caller, 3*small().Anonymous)
				for i := range strangers {
					strangers[i] = open(r)
				}
				r.dial().get(http.StatusOK, "/", "")
				r.dial().get(http.StatusOK, "/", "other")
				known.get(http.StatusOK, "/", "agent")
				for _, c := range strangers[:len(strangers)-small().Anonymous+1] {
					c.wantClosed()
				}
			})
		}
	}
}

func TestANewConnectionIsKeptForTheGracePeriod(t *testing.T) {
	t.Parallel()
	limits := small()
	limits.Grace = time.Hour
	r := newRig(t, limits, false)
	burst := make([]caller, 3*limits.Anonymous)
	for i := range burst {
		burst[i] = r.dial()
	}
	for i, c := range burst {
		c.get(http.StatusOK, "/", fmt.Sprint("agent-", i))
	}
}

func TestFewConnectionsMayHoldLargeHeaders(t *testing.T) {
	t.Parallel()
	large := "Filler: " + strings.Repeat("x", 60<<10) + "\r\n"
	for _, who := range []string{"", "agent"} {
		limits := small()
		limits.Anonymous, limits.Identified, limits.PerPrincipal = 100, 100, 100
		r := newRig(t, limits, false)
		modest := r.dial().send("GET / HTTP/1.1\r\n")
		holders := make([]caller, 8)
		for i := range holders {
			// A token that was shown earlier does not cover the next request.
			holders[i] = r.dial().get(http.StatusOK, "/", who)
		}
		closed := make(chan struct{}, len(holders))
		for _, c := range holders {
			c.send("GET / HTTP/1.1\r\n" + large)
			go func() {
				_, _ = c.reader.ReadByte()
				closed <- struct{}{}
			}()
		}
		r.await("all but a few to be closed", func() bool { return len(closed) == len(holders)-limits.LargeRequests })
		r.dial().get(http.StatusOK, "/", "other", large)
		if line, err := modest.send("Host: h\r\n\r\n").reader.ReadString('\n'); line != "HTTP/1.1 200 OK\r\n" {
			t.Errorf("a connection that had sent little got %q, %v", line, err)
		}
	}
}

func TestManyHeadersOrParametersAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, small(), false)
	r.dial().get(http.StatusOK, "/?a"+strings.Repeat("&a", maxQueryParams-1), "agent", strings.Repeat("A: b\r\n", maxHeaderLines-1))
	r.dial().get(http.StatusRequestHeaderFieldsTooLarge, "/", "agent", strings.Repeat("A: b\r\n", maxHeaderLines)).wantClosed()
	r.dial().get(http.StatusRequestHeaderFieldsTooLarge, "/?a"+strings.Repeat("&a", maxQueryParams), "agent").wantClosed()
}

func TestEachPrincipalHasAShare(t *testing.T) {
	t.Parallel()
	r := newRig(t, small(), true)
	var held []caller
	// Of 8 places none takes more than 3, nor more than it leaves free.
	for _, share := range []struct {
		who  string
		gets int
	}{{"a", 3}, {"b", 3}, {"c", 1}, {"d", 1}} {
		for range share.gets {
			held = append(held, r.dial().get(http.StatusOK, "/hold", share.who))
		}
		r.dial().get(http.StatusTooManyRequests, "/", share.who)
	}
	r.dial().get(http.StatusServiceUnavailable, "/", "e")
	r.dial().get(http.StatusOK, "/", "")
	for _, c := range held {
		must(t, c.Close())
	}
	r.awaitCounts(0, 0)
	r.dial().get(http.StatusOK, "/", "a")
}

func TestAPrincipalsOwnIdleConnectionsAreEvictedFirst(t *testing.T) {
	t.Parallel()
	r := newRig(t, small(), false)
	quiet := r.dial().get(http.StatusOK, "/", "quiet")
	hoard := make([]caller, 20)
	for i := range hoard {
		hoard[i] = r.dial().get(http.StatusOK, "/", "hoarder")
		r.awaitCounts(0, 1+min(i+1, small().PerPrincipal))
	}
	for _, c := range hoard[:len(hoard)-small().PerPrincipal] {
		c.wantClosed()
	}
	quiet.get(http.StatusOK, "/", "quiet")
	// A connection becomes idle only after its response is sent, so the next one could overtake it.
	r.awaitCounts(0, 1+small().PerPrincipal)
	for i := range small().Identified {
		r.dial().get(http.StatusOK, "/", fmt.Sprint("agent-", i))
		r.awaitCounts(0, min(5+i, small().Identified))
	}
	quiet.wantClosed()
}

// A proxy, or another replica, sends many principals' requests on one connection.
func TestAConnectionCountsForItsLatestPrincipal(t *testing.T) {
	t.Parallel()
	r := newRig(t, small(), false)
	shared := r.dial().get(http.StatusOK, "/", "greedy")
	shared.get(http.StatusOK, "/", "other")
	for range small().PerPrincipal {
		r.dial().get(http.StatusOK, "/hold", "greedy")
	}
	shared.get(http.StatusTooManyRequests, "/", "greedy").get(http.StatusOK, "/hold", "other")
	r.awaitCounts(small().PerPrincipal+1, 0)
}

func TestLimitsLeaveDescriptorsForOtherWork(t *testing.T) {
	t.Parallel()
	for _, descriptors := range []int{64, 256, 1024, 4096, 20_000, 1 << 20} {
		if l := limitsFor(descriptors); l.Anonymous < 1 || l.Identified < 2 || l.Anonymous+l.Identified > descriptors/4 {
			t.Errorf("%d descriptors: %+v", descriptors, l)
		}
	}
}

// BenchmarkAnonymousMemory reports the most that anonymous clients can make a listener hold: every place is
// taken by a connection that is in the middle of as many short headers as it may send.
func BenchmarkAnonymousMemory(b *testing.B) {
	limits := limitsFor(1 << 20)
	var headers strings.Builder
	for i := range int64(14_000) {
		headers.WriteString(strconv.FormatInt(i, 36) + ":\n")
	}
	inUse := func() float64 {
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return float64(stats.HeapInuse+stats.StackInuse) / (1 << 20)
	}
	for b.Loop() {
		r, before := newRig(b, limits, false), inUse()
		for i := range limits.Anonymous {
			size := smallRequestBytes
			if i < limits.LargeRequests {
				size = 64 << 10
			}
			r.dial().send(("GET / HTTP/1.1\r\n" + headers.String())[:size])
		}
		time.Sleep(time.Second)
		b.ReportMetric(inUse()-before, "MiB")
	}
}
