package egress

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"compress/zlib"
	"crypto/rand"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/iofunc"
)

func (r *openedRig) stars() string { return strings.Repeat("*", len(r.value)) }

func TestAnEchoedValueIsTakenOut(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, protocol func(*openedRig)) {
		r := newOpenedRig(t, func(r *openedRig, w http.ResponseWriter, req *http.Request) {
			echo := req.Header.Get("Authorization")
			w.Header().Set("Link", echo)
			w.WriteHeader(http.StatusEarlyHints)
			w.Header().Set("X-"+r.value[4:30], "only a part")
			if req.URL.Path == "/trailers" {
				w.Header().Set("Trailer", "Announced")
				flush(w, "")
				w.Header().Set("Announced", echo)
				w.Header().Set(http.TrailerPrefix+"Unannounced", echo)
			}
			_, _ = io.WriteString(w, echo)
		}, protocol)
		want, early := "Bearer "+r.stars(), ""
		request := r.request(http.MethodGet, forgeURL+"/trailers", nil, bearer)
		got := r.do(request.WithContext(httptrace.WithClientTrace(t.Context(), &httptrace.ClientTrace{
			Got1xxResponse: func(_ int, header textproto.MIMEHeader) error { early = header.Get("Link"); return nil },
		})))
		same(t, "echoes", []string{want, want, want, want, want}, []string{early, got.Header.Get("Link"), got.body, got.Trailer.Get("Announced"), got.Trailer.Get("Unannounced")})

		got = r.do(r.request(http.MethodGet, forgeURL, nil, "Authorization: Basic {me:PH}"))
		same(t, "length", int64(len(r.fill("Basic {me:PH}", r.value))), got.ContentLength)
		same(t, "Basic", "Basic bWU6"+strings.Repeat("*", len(r.value)*8/6), got.body[:10+len(r.value)*8/6])
	})
}

func TestAValueInAHeadersNameIsDropped(t *testing.T) {
	header := http.Header{"X-Seen-Abcdefgh": {"1"}, "Trailer": {"Abcdefgh"}, "Other": {"1"}}
	matchers{newMatcher("aBcDeFgH")}.scrubHeader(header)
	same(t, "header", http.Header{"Other": {"1"}}, header)
}

func TestEventsAreScrubbedAcrossChunksAndNotHeldBack(t *testing.T) {
	for _, coding := range []string{"identity", "gzip"} {
		t.Run(coding, func(t *testing.T) {
			next := make(chan struct{})
			r := newOpenedRig(t, func(r *openedRig, w http.ResponseWriter, req *http.Request) {
				send := func(text string) { flush(w, text) }
				if req.Header.Get("Accept-Encoding") == "gzip" {
					w.Header().Set("Content-Encoding", "gzip")
					packer := gzip.NewWriter(w)
					send = func(text string) { _, _ = packer.Write([]byte(text)); _ = packer.Flush(); flush(w, "") }
				}
				w.Header().Set("Content-Type", "text/event-stream")
				// Each part is sent only once the program has the one before it.
				for _, part := range []string{"data: one\n\n", "id: 2\ndata: " + r.value[:20], r.value[20:] + "\n\n"} {
					send(part)
					select {
					case <-next:
					case <-req.Context().Done():
					}
				}
			})
			response, err := r.client.Do(r.request(http.MethodGet, forgeURL, nil, bearer, "Accept-Encoding: br, "+coding))
			must(t, err)
			defer response.Body.Close()
			for _, want := range []string{"data: one\n\n", "id: 2\n", "data: " + r.stars() + "\n\n"} {
				got := make([]byte, len(want))
				_, err := io.ReadFull(response.Body, got)
				must(t, err)
				same(t, "event", want, string(got))
				next <- struct{}{}
			}
		})
	}
}

func compress(coding, text string) string {
	var packed bytes.Buffer
	packer := io.WriteCloser(gzip.NewWriter(&packed))
	if coding == "deflate" {
		packer = zlib.NewWriter(&packed)
	}
	_, _ = io.WriteString(packer, text)
	_ = packer.Close()
	return packed.String()
}

func TestCompressedAnswers(t *testing.T) {
	noise := make([]byte, 1<<20)
	_, _ = rand.Read(noise)
	answers := make(chan [2]string, 1)
	r := newOpenedRig(t, func(_ *openedRig, w http.ResponseWriter, _ *http.Request) {
		answer := <-answers
		w.Header().Set("Content-Encoding", answer[0])
		w.Header().Set("Content-Length", strconv.Itoa(len(answer[1])))
		_, _ = io.WriteString(w, answer[1])
	})
	ask := func(accept, coding, body string) answer {
		answers <- [2]string{coding, body}
		return r.get("/", "Accept-Encoding: "+accept)
	}
	padding := strings.Repeat("a", 1000)
	for _, c := range [][2]string{{"gzip", "gzip"}, {"identity", "gzip"}, {"gzip;q=0", "X-Gzip"}, {"deflate", "deflate"}} {
		got := ask(c[0], c[1], compress(c[1], padding+r.value))
		same(t, fmt.Sprint("an echo for ", c), []string{padding + r.stars(), ""}, []string{got.body, got.Header.Get("Content-Encoding")})
	}
	// Some hosts call a .tar.gz file an encoding, and pip checks the bytes as they were sent.
	for _, archive := range []string{compress("gzip", padding), compress("gzip", string(noise)) + compress("gzip", padding)} {
		if got := ask("identity", "gzip", archive); got.body != archive || got.ContentLength != int64(len(archive)) || got.err != nil {
			t.Errorf("an archive of %d bytes was changed: %v", len(archive), got.err)
		}
	}
	got := ask("identity", "gzip", compress("gzip", strings.Repeat(fmt.Sprintf("%x", noise[:200_000])+r.value, 2)))
	unpacker, err := gzip.NewReader(strings.NewReader(got.body))
	must(t, err)
	if text, _ := io.ReadAll(unpacker); got.err == nil || bytes.Contains(text, []byte(r.value[:8])) {
		t.Errorf("a large archive with the value in it was not cut off before it: %v", got.err)
	}
	for _, coding := range []string{"br", "zstd", "gzip, gzip"} {
		same(t, coding, "502 Bad Gateway (sallyport: egress_unscrubbable)", ask(coding, coding, "anything").Status)
	}
}

func TestDecompressionCountsAgainstTheLimit(t *testing.T) {
	r := newOpenedRig(t, func(_ *openedRig, w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Encoding", "gzip")
		_, _ = io.WriteString(w, compress("gzip", strings.Repeat("\x00", 4<<20)))
	}, func(r *openedRig) { r.settings.Received = 1 << 20 })
	if got := r.get("/", "Accept-Encoding: gzip"); got.err == nil || len(got.body) > 1<<20 {
		t.Errorf("got %d bytes: %v", len(got.body), got.err)
	}
	r.expect([]string{allowed, "failed egress_byte_limit"}, public+":443")
}

func TestRangesWorkAndCannotSliceAValue(t *testing.T) {
	before, after := strings.Repeat("0123456789", 30), strings.Repeat("abcdefghij", 30)
	r := newOpenedRig(t, func(r *openedRig, w http.ResponseWriter, req *http.Request) {
		if other := req.Header.Get("X-Range"); other != "" {
			req.Header.Set("Range", other)
		}
		http.ServeContent(w, req, "", time.Time{}, strings.NewReader(before+r.value+after))
	}, permissive)
	whole := before + r.stars() + after
	size := len(whole)
	check := func(asked string, first, last int) {
		t.Helper()
		got := r.get("/", "Range: bytes="+asked)
		same(t, asked, []string{"206 Partial Content", fmt.Sprintf("bytes %d-%d/%d", first, last, size), whole[first : last+1]},
			[]string{got.Status, got.Header.Get("Content-Range"), got.body})
	}
	for first := 0; first < size-5; first += 5 {
		check(fmt.Sprintf("%d-%d", first, first+4), first, first+4)
	}
	check("310-", 310, size-1)
	check("310-9999", 310, size-1)
	check("-310", size-310, size-1)
	check("-9999", 0, size-1)
	same(t, "past the end", http.StatusRequestedRangeNotSatisfiable, r.get("/", fmt.Sprintf("Range: bytes=%d-", size)).StatusCode)
	same(t, "several", whole, r.get("/", "Range: bytes=300-309,310-319").body)
	for _, headers := range [][]string{{"X-Range: bytes=300-309"}, {"X-Range: bytes=300-304,310-319"}, {"X-Range: bytes=305-600", "Range: bytes=305-310"}, {"X-Range: bytes=0-310", "Range: bytes=305-310"}} {
		same(t, fmt.Sprint(headers), "502 Bad Gateway (sallyport: egress_unscrubbable)", r.get("/", headers...).Status)
	}
}

func TestAStoredValueIsTakenOutAfterARotationAndForAnyRequest(t *testing.T) {
	r := newOpenedRig(t, func(r *openedRig, w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, r.value) })
	same(t, "without the placeholder", r.stars(), r.do(r.request(http.MethodGet, forgeURL, nil)).body)
	for range keptValues - 1 {
		must(t, os.WriteFile(r.file, []byte(rand.Text()), 0o600))
		same(t, "after a rotation", r.stars(), r.get("/").body)
	}
	must(t, os.Remove(r.file))
	same(t, "without the file", r.stars(), r.do(r.request(http.MethodGet, forgeURL, nil)).body)
}

func hijack(w http.ResponseWriter, serve func(*bufio.ReadWriter)) {
	if conn, buffered, err := http.NewResponseController(w).Hijack(); err == nil {
		defer conn.Close()
		serve(buffered)
		_ = buffered.Flush()
	}
}

func withoutHTTP2(r *openedRig) { r.server.EnableHTTP2 = false }

func TestAMalformedEchoIsInNoErrorOrLog(t *testing.T) {
	r := newOpenedRig(t, func(r *openedRig, w http.ResponseWriter, req *http.Request) {
		hijack(w, func(conn *bufio.ReadWriter) {
			_, _ = conn.WriteString(strings.ReplaceAll(req.URL.Query().Get("answer"), "|", "\r\n") + r.value + "\r\n\r\n")
		})
	}, withoutHTTP2)
	// logged gets what is left of each line that quotes the value.
	logged := make(chan string, 10)
	defer log.SetOutput(log.Writer())
	log.SetOutput(iofunc.Writer(func(line []byte) (int, error) {
		var left strings.Builder
		n, err := FilterLog(&left).Write(line)
		if bytes.Contains(line, []byte(r.value)) {
			logged <- left.String()
		}
		return n, err
	}))
	for _, start := range []string{"", "HTTP/1.1+200+OK|", "HTTP/1.1+200+OK|Content-Length:+", "HTTP/1.1+200+OK|Transfer-Encoding:+chunked||0|", "HTTP/1.1+200+", "HTTP/1.1+200+OK|Content-Length:+0||"} {
		if got := r.get("/?answer=" + start); strings.Contains(fmt.Sprint(got.Response, got.body), r.value) {
			t.Errorf("after %q the program got %v %s", start, got.Response, got.body)
		}
	}
	same(t, "the log", "", <-logged)
}
