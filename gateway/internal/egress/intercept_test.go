package egress

import (
	"bufio"
	"crypto/sha1"
	"crypto/tls"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

const (
	ruleMisplaced      = "secrets.placeholder"
	ruleOwnCredentials = "secrets.own_credential"
	ruleRequest        = "egress.allowed_request"
)

func head(line, host string, headers ...string) string {
	return strings.Join(append([]string{line + " HTTP/1.1", "Host: " + host}, headers...), "\r\n") + "\r\n\r\n"
}

func TestPolicySeesWhatIsSent(t *testing.T) {
	r := newOpenedRig(t, func(_ *openedRig, w http.ResponseWriter, req *http.Request) {
		body, _ := io.ReadAll(req.Body)
		w.WriteHeader(http.StatusCreated)
		_, _ = fmt.Fprint(w, req.Proto, " ", string(body))
	})
	sent := head("PUT /a/./%62/../@x%2fy?b=1&%61=2;c", "GIT.example.org:443", bearer, "X-Forwarded-Prefix: /x", "Content-Length: 2") + "hi"
	response, _, _ := r.raw(forgeHost, sent)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(t, err)
	same(t, "answer", "HTTP/2.0 hi", string(body))
	r.expect([]string{allowed, "done"}, public+":443")
	same(t, "facts", []policies.HTTP{{
		Scheme: "https", Method: "PUT", Path: "/a/@x%2Fy", Query: []string{"a", "b", "c"}, SizeBytes: 2,
		Headers: []string{"authorization", "content-length", "x-forwarded-prefix"}, Secrets: []string{"forge"},
	}}, r.requests)
	same(t, "request", []string{"PUT git.example.org/a/@x%2Fy?b=1&%61=2;c map[Accept-Encoding:[identity] Authorization:[Bearer " + r.value + "] Content-Length:[2]]"}, r.seen)
	if got := r.traffic[0]; got.Status != http.StatusCreated || got.Sent < 100 || got.Sent > 250 || got.Received < 100 || got.Received > 250 {
		t.Errorf("the outcome is %+v", got)
	}
}

func TestARequestRuleCannotBePassed(t *testing.T) {
	r := newOpenedRig(t, nil)
	const denied, badPath = "403 Forbidden (sallyport: " + ruleRequest + ")", "400 Bad Request (sallyport: egress_path)"
	for sent, want := range map[string]string{
		head("POST /simple/a", mirrorHost):               denied,
		head("GET /admin", mirrorHost):                   denied,
		head("GET /simple/../admin", mirrorHost):         denied,
		head("GET /simple//../admin", mirrorHost):        denied,
		head("GET /simple%2Fa", mirrorHost):              denied,
		head("GET /simple/%2e%2e/admin", mirrorHost):     badPath,
		head("GET /simple/..%2fadmin", mirrorHost):       badPath,
		head("GET /simple/..;/admin", mirrorHost):        badPath,
		head(`GET /simple/..\admin`, mirrorHost):         badPath,
		head("GET /simple/%252e%252e/admin", mirrorHost): badPath,
		head("OPTIONS *", mirrorHost):                    badPath,
	} {
		same(t, sent, want, r.rawStatus(mirrorHost, sent))
	}
	status, _ := r.open().ask(head("POST http://"+mirrorHost+":443/simple/a", mirrorHost))
	same(t, "over plain HTTP", denied, status)
	same(t, "requests", nil, r.reached())
	same(t, "a scoped name", "200 OK", r.rawStatus(mirrorHost, head("GET /simple/@scope%2fname", mirrorHost)))
}

func TestNoPolicyLetsARequestBeDisguisedOrTraced(t *testing.T) {
	r := newOpenedRig(t, nil, permissive)
	for sent, code := range map[string]string{
		head("POST /", forgeHost, "X-HTTP-Method-Override: DELETE"): "egress_override",
		head("GET /", forgeHost, "X_Rewrite_URL: /admin"):           "egress_override",
		head("POST /?.method=DELETE", forgeHost):                    "egress_override",
		head("GET /?%5Fmethod=DELETE", forgeHost):                   "egress_override",
		head("POST /?+_method=DELETE", forgeHost):                   "egress_override",
		head("POST /?_method%00x=DELETE", forgeHost):                "egress_override",
		head("trace /", forgeHost, bearer):                          "egress_method",
		head("CONNECT "+forgeHost+":443", forgeHost):                "egress_method",
	} {
		same(t, sent, "403 Forbidden (sallyport: "+code+")", r.rawStatus(forgeHost, sent))
	}
	same(t, "dials", nil, r.dials)
}

func TestDeniedRequestsDoNotPauseTheirHost(t *testing.T) {
	r := newOpenedRig(t, nil)
	for range failureBurst + 1 {
		same(t, "status", http.StatusForbidden, r.get("/", "Cookie: a=b").StatusCode)
	}
	same(t, "status", "200 OK", r.get("/").Status)
}

func TestAllNamesMustAgree(t *testing.T) {
	r := newOpenedRig(t, nil, permissive)
	for _, sent := range []string{head("GET /", mirrorHost, bearer), head("GET /", forgeHost+":8443", bearer), head("GET https://"+mirrorHost+"/", forgeHost, bearer)} {
		same(t, sent, "421 Misdirected Request (sallyport: egress_host_mismatch)", r.rawStatus(forgeHost, sent))
	}
	if err := tls.Client(r.tunnel(forgeHost+":443"), r.trust(mirrorHost)).Handshake(); err == nil || !strings.Contains(err.Error(), "access denied") {
		t.Errorf("with another TLS name: %v", err)
	}
	r.expect(append(slices.Repeat([]string{"refuse egress_host_mismatch"}, 3), "refuse egress_server_name"))
}

func TestARedirectIsLeftToTheProgram(t *testing.T) {
	r := newOpenedRig(t, func(_ *openedRig, w http.ResponseWriter, req *http.Request) {
		http.Redirect(w, req, "https://"+mirrorHost+"/simple/a", http.StatusTemporaryRedirect)
	})
	location := r.get("/").Header.Get("Location")
	same(t, "following it with the header", http.StatusForbidden, r.do(r.request(http.MethodGet, location, nil, bearer)).StatusCode)
	same(t, "requests", 1, len(r.reached()))
}

func TestAnUnverifiedHostIsSentNothing(t *testing.T) {
	for cause, change := range map[string]func(*openedRig){
		"is from an unknown authority": func(r *openedRig) { r.settings.CA = "" },
		"is for another name": func(r *openedRig) {
			leaf := r.server.TLS.GetCertificate
			r.server.TLS.GetCertificate = func(*tls.ClientHelloInfo) (*tls.Certificate, error) {
				return leaf(&tls.ClientHelloInfo{ServerName: mirrorHost})
			}
		},
	} {
		r := newOpenedRig(t, nil, change)
		if got := r.get("/"); got.Status != "502 Bad Gateway (sallyport: egress_certificate)" || !strings.Contains(got.body, cause) {
			t.Errorf("got %s: %s", got.Status, got.body)
		}
		r.expect([]string{allowed, "failed egress_certificate"}, public+":443")
		same(t, "requests and bytes", []int{0, 0}, []int{len(r.seen), int(r.traffic[0].Sent)})
	}
}

func TestNothingFallsBackToABlindTunnel(t *testing.T) {
	for record, change := range map[string]func(*openedRig){
		"refuse egress_handshake":  func(r *openedRig) { r.settings.Opaque = []string{forgeHost + ":443"} },
		"refuse egress_not_opened": func(r *openedRig) { r.authority = newAuthority(t, mirrorHost) },
	} {
		r := newOpenedRig(t, nil, permissive, change)
		pinned := r.trust(forgeHost)
		pinned.VerifyConnection = func(tls.ConnectionState) error { return io.ErrNoProgress }
		if err := tls.Client(r.tunnel(forgeHost+":443"), pinned).Handshake(); err == nil {
			t.Error("the handshake succeeded")
		}
		r.expect([]string{record})
	}
}

func TestOtherHostsKeepTheirOwnCertificates(t *testing.T) {
	const host = "pkg.example.org"
	r := newOpenedRig(t, nil)
	conn := tls.Client(r.tunnel(host+":443"), &tls.Config{ServerName: host, InsecureSkipVerify: true})
	must(t, conn.Handshake())
	own, err := r.server.TLS.GetCertificate(&tls.ClientHelloInfo{ServerName: host})
	must(t, err)
	same(t, "certificate", own.Certificate[0], conn.ConnectionState().PeerCertificates[0].Raw)
}

func TestConnectionsAreKeptForOneContainerHostAndAddress(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, protocol func(*openedRig)) {
		const dead = "203.0.113.1"
		r := newOpenedRig(t, nil, protocol, permissive, func(r *openedRig) { r.addresses, r.dead = []string{dead, public}, []string{dead} })
		for range 3 {
			same(t, "status", "200 OK", r.do(r.request(http.MethodPost, forgeURL, strings.NewReader("hi"), bearer)).Status)
			r.client.CloseIdleConnections()
		}
		r.addresses = []string{"203.0.113.9"}
		r.get("/")
		r.do(r.request(http.MethodGet, "https://"+mirrorHost, nil))
		same(t, "dials", []string{dead + ":443", public + ":443", "203.0.113.9:443", "203.0.113.9:443"}, r.dials)

		// Another container of the same gateway.
		other := newOpenedRig(t, nil, permissive, func(other *openedRig) { other.proxy, other.settings = r.proxy, r.settings })
		other.get("/")
		same(t, "dials", 5, len(r.dials))
	})
}

func TestAnInstallOfThousandsOfRequestsIsServed(t *testing.T) {
	r := newOpenedRig(t, nil, permissive, func(r *openedRig) { r.settings.Connections, r.settings.Concurrent = 100, 4 })
	r.speakHTTP2()
	r.get("/")
	var all sync.WaitGroup
	for range 3 {
		all.Go(func() {
			for range (100*requestsPerConnection - 2) / 3 {
				if got := r.get("/"); got.StatusCode != http.StatusOK {
					t.Errorf("got %s %s: %v", got.Status, got.body, got.err)
					return
				}
			}
		})
	}
	all.Wait()
	same(t, "the last", http.StatusOK, r.get("/").StatusCode)
	if r.get("/").err == nil {
		t.Error("over HTTP/2, one more was not reset")
	}
	same(t, "one more over HTTP/1", "429 Too Many Requests (sallyport: egress_request_limit)", r.rawStatus(forgeHost, head("GET /", forgeHost)))
}

func TestWideWindowsAreBoundedAndGivenBack(t *testing.T) {
	proxy := new(Proxy)
	wide := func(containers int) (count int, releases []func()) {
		for range containers {
			s := &session{Proxy: proxy, pool: pool{wide: new(http.Transport)}}
			for range 2 * maxWideEach {
				transport, release := s.transport()
				if releases = append(releases, release, release); transport == s.pool.wide {
					count++
				}
			}
		}
		return count, releases
	}
	for _, c := range [][2]int{{1, maxWideEach}, {10, maxWide}, {10, maxWide}} {
		count, releases := wide(c[0])
		same(t, "wide windows", c[1], count)
		for _, release := range releases {
			release()
		}
	}
}

func TestConnectionsToAnOpenedHostAreCounted(t *testing.T) {
	r := newOpenedRig(t, func(_ *openedRig, w http.ResponseWriter, _ *http.Request) { w.Header().Set("Connection", "close") },
		withoutHTTP2, func(r *openedRig) { r.settings.Connections = 2 })
	same(t, "statuses", []string{"200 OK", "200 OK", "429 Too Many Requests (sallyport: egress_connection_limit)"}, []string{r.get("/").Status, r.get("/").Status, r.get("/").Status})
}

func echoBody(_ *openedRig, w http.ResponseWriter, req *http.Request) {
	_ = http.NewResponseController(w).EnableFullDuplex()
	flush(w, "")
	_, _ = io.Copy(iofunc.Writer(func(p []byte) (int, error) { flush(w, string(p)); return len(p), nil }), req.Body)
	w.Header().Set(http.TrailerPrefix+"Grpc-Status", "0")
}

func TestBodiesStreamBothWaysAtOnce(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, protocol func(*openedRig)) {
		for _, major := range []int{1, 2} {
			r := newOpenedRig(t, echoBody, protocol)
			if major == 2 {
				r.speakHTTP2()
			}
			source, sink := io.Pipe()
			go func() { _, _ = io.WriteString(sink, "first\n") }()
			response, err := r.client.Do(r.request(http.MethodPost, forgeURL, source, bearer, "Te: trailers"))
			must(t, err)
			for _, want := range []string{"first\n", "yes\n", "yes\n"} {
				got := make([]byte, len(want))
				_, err := io.ReadFull(response.Body, got)
				must(t, err)
				same(t, "message", want, string(got))
				_, _ = io.WriteString(sink, "yes\n")
			}
			must(t, sink.Close())
			rest, err := io.ReadAll(response.Body)
			must(t, err)
			must(t, response.Body.Close())
			same(t, "the end", []any{major, "yes\n", "0", true}, []any{response.ProtoMajor, string(rest), response.Trailer.Get("Grpc-Status"), r.lastRequest().Streamed})
			r.expect([]string{allowed, "done"}, public+":443")
		}
	})
}

func TestADenialOverHTTP2NamesTheRule(t *testing.T) {
	r := newOpenedRig(t, nil)
	r.speakHTTP2()
	if got := r.get("/PH"); got.StatusCode != http.StatusForbidden || !strings.Contains(got.body, ruleMisplaced) {
		t.Errorf("got %s: %s", got.Status, got.body)
	}
}

func TestHTTP2CannotPutASecondTargetInARequestLine(t *testing.T) {
	r := newOpenedRig(t, nil, withoutHTTP2)
	r.speakHTTP2()
	same(t, "status", http.StatusBadRequest, r.get("/allowed?a /admin").StatusCode)
	r.expect([]string{"refuse egress_malformed"})
}

func TestTheHostAnswersExpectContinue(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, protocol func(*openedRig)) {
		r := newOpenedRig(t, func(_ *openedRig, w http.ResponseWriter, req *http.Request) {
			if req.URL.Path == "/full" {
				w.WriteHeader(http.StatusInsufficientStorage)
				return
			}
			body, _ := io.ReadAll(req.Body)
			_, _ = w.Write(body)
		}, protocol)
		same(t, "an answer", "hi", r.do(r.request(http.MethodPut, forgeURL, strings.NewReader("hi"), bearer, "Expect: 100-continue")).body)
		// This program never sends its body.
		response, reader, _ := r.raw(forgeHost, head("PUT /full", forgeHost, bearer, "Expect: 100-continue", "Content-Length: 2"))
		if must(t, response.Body.Close()); response.StatusCode == http.StatusContinue {
			// The host took over a second to answer.
			var err error
			response, err = http.ReadResponse(reader, nil)
			must(t, err)
			defer response.Body.Close()
		}
		same(t, "a refusal", http.StatusInsufficientStorage, response.StatusCode)
		r.expectInAnyOrder(allowed, "done", allowed, "done")
	})
}

func TestAWebSocketCarriesASecretAndFramesRightBehindIts101(t *testing.T) {
	r := newOpenedRig(t, func(r *openedRig, w http.ResponseWriter, req *http.Request) {
		proof := sha1.Sum([]byte(req.Header.Get("Sec-WebSocket-Key") + webSocketGUID))
		hijack(w, func(conn *bufio.ReadWriter) {
			_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 OK\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Accept: %s\r\nEcho: %s\r\n\r\n\x81%c%[2]s",
				base64.StdEncoding.EncodeToString(proof[:]), req.Header.Get("X-Forge")+req.Header.Get("Sec-WebSocket-Extensions"), len(r.value))
			_ = conn.Flush()
			line, _ := conn.ReadString('\n')
			_, _ = conn.WriteString(line)
		})
	}, func(r *openedRig) { r.server.TLS.NextProtos = []string{"h2", "http/1.1"} })
	r.get("/an/HTTP/2/connection/is/in/the/pool")
	response, reader, conn := r.raw(forgeHost, head("GET /", forgeHost, "X-Forge: PH", "Connection: Upgrade", "Upgrade: websocket", "Sec-WebSocket-Version: 13",
		"Sec-WebSocket-Key: {sixteen bytes ok}", "Sec-WebSocket-Extensions: permessage-deflate")+"early ")
	defer response.Body.Close()
	_, err := io.WriteString(conn, "late\n")
	must(t, err)
	frames, err := io.ReadAll(reader)
	must(t, err)
	same(t, "header and frames", []string{r.stars(), "\x81" + string(rune(len(r.value))) + r.stars() + "early late\n"}, []string{response.Header.Get("Echo"), string(frames)})
	must(t, conn.Close())
	r.expectInAnyOrder(allowed, "done", allowed, "done")
}

func TestAnOpenedConnectionIsHeldToTheContainersBounds(t *testing.T) {
	endlessAnswer := func(_ *openedRig, w http.ResponseWriter, req *http.Request) {
		_, _ = io.Copy(io.Discard, req.Body)
		for err := error(nil); err == nil; {
			_, err = w.Write(make([]byte, 32<<10))
		}
	}
	silent := func(_ *openedRig, _ http.ResponseWriter, req *http.Request) { <-req.Context().Done() }
	idle := func(r *openedRig) { r.settings.Idle = config.Duration(500 * time.Millisecond) }
	for name, c := range map[string]struct {
		handle         func(*openedRig, http.ResponseWriter, *http.Request)
		change         func(*openedRig)
		upload, unread bool
		record         string
	}{
		"bytes received": {handle: endlessAnswer, change: func(r *openedRig) { r.settings.Received = 100_000 }, record: "failed egress_byte_limit"},
		"bytes sent":     {handle: endlessAnswer, change: func(r *openedRig) { r.settings.Sent = 100_000 }, upload: true, record: "failed egress_byte_limit"},
		"a budget": {handle: endlessAnswer, record: "failed budget_spent", change: func(r *openedRig) {
			r.spend = func(n int) (int, error) {
				if n > 1000 {
					return 0, problem.New(http.StatusTooManyRequests, "budget_spent", "none is left")
				}
				return n, nil
			}
		}},
		"a silent host":              {handle: silent, change: idle, record: "failed egress_idle"},
		"a program that never reads": {handle: endlessAnswer, change: idle, unread: true, record: "failed egress_idle"},
		"the container's end":        {handle: endlessAnswer, unread: true, record: "done"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newOpenedRig(t, c.handle, c.change)
			request := r.request(http.MethodPost, forgeURL, nil, bearer)
			if c.upload {
				request = r.request(http.MethodPost, forgeURL, strings.NewReader(strings.Repeat("x", 200_000)), bearer)
			}
			if c.unread {
				response, err := r.client.Do(request)
				must(t, err)
				defer response.Body.Close()
			} else if got := r.do(request); got.err == nil && got.StatusCode == http.StatusOK {
				t.Errorf("got a whole answer of %d bytes", len(got.body))
			}
			if c.record == "done" {
				r.stop()
			}
			r.expect([]string{allowed, c.record}, public+":443")
		})
	}
}
