package docker

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/docker/docker/pkg/stdcopy"
	"github.com/labstack/echo/v4"
)

// streamRig serves one planted container, "box", on a socket.
type streamRig struct {
	*container
	t       *testing.T
	address string
}

func newStreamRig(t *testing.T, o *order) streamRig {
	r := newRig(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { r.answer(echo.New().NewContext(req, w), agent) }))
	t.Cleanup(server.Close)
	return streamRig{r.plant(t, o), t, server.Listener.Addr().String()}
}

type openCall struct {
	*net.TCPConn
	status int
	body   io.Reader
}

func (r streamRig) open(call, input string) openCall {
	r.t.Helper()
	conn, err := net.Dial("tcp", r.address)
	must(r.t, err)
	r.t.Cleanup(func() { _ = conn.Close() })
	_, err = io.WriteString(conn, call+" HTTP/1.1\r\nHost: door\r\n\r\n"+input)
	must(r.t, err)
	response, err := http.ReadResponse(bufio.NewReader(conn), nil) //nolint:bodyclose // closing the connection does
	must(r.t, err)
	return openCall{conn.(*net.TCPConn), response.StatusCode, response.Body}
}

// admitted retries a 429, as its Retry-After asks.
func (r streamRig) admitted(call, input string) (c openCall) {
	r.t.Helper()
	eventually(r.t, "room for "+call, func() bool {
		c = r.open(call, input)
		return c.status == http.StatusOK
	})
	return c
}

const attachCall = "POST /docker/containers/box/attach?stream=1&stdin=1&stdout=1"

func TestClientsThatLeftMakeRoomAndHalfClosedOnesStay(t *testing.T) {
	t.Parallel()
	for name, test := range map[string]struct {
		order       order
		call, input string
	}{
		"attach":            {order{}, attachCall, ""},
		"terminal":          {order{tty: true}, attachCall, ""},
		"with unread input": {order{openStdin: true}, attachCall, strings.Repeat("x", 16<<10)},
		"wait":              {order{}, "POST /docker/containers/box/wait", ""},
		"logs":              {order{}, "GET /docker/containers/box/logs?follow=1&stdout=1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newStreamRig(t, &test.order)
			live := r.open(attachCall, "")
			must(t, live.CloseWrite())
			for range maxStreams + 3 {
				must(t, r.admitted(test.call, test.input).Close())
			}
			r.output.write(stdout, []byte("still here"))
			r.endRun(exit{}, time.Now())
			var got bytes.Buffer
			var err error
			if test.order.tty {
				_, err = got.ReadFrom(live.body)
			} else {
				_, err = stdcopy.StdCopy(&got, &got, live.body)
			}
			if got.String() != "still here" || err != nil {
				t.Errorf("the client that only half-closed got %q, %v", &got, err)
			}
			eventually(t, "every stream to end", func() bool { return len(r.space.listStreams()) == 0 && r.space.input.Load() == 0 })
		})
	}
}

func TestLiveClientsAreNeverEvicted(t *testing.T) {
	t.Parallel()
	r := newStreamRig(t, &order{})
	for range maxStreams {
		must(t, r.admitted(attachCall, "").CloseWrite())
	}
	if got := r.open(attachCall, "").status; got != http.StatusTooManyRequests || len(r.space.listStreams()) != maxStreams {
		t.Errorf("one more attach got %d, and %d are open", got, len(r.space.listStreams()))
	}
}

func TestAnEvictedTerminalIsTold(t *testing.T) {
	t.Parallel()
	r := newStreamRig(t, &order{tty: true})
	calls := make([]openCall, maxStreams)
	for i := range calls {
		calls[i] = r.admitted(attachCall, "")
	}
	for i, c := range calls[:2] {
		must(t, c.CloseWrite())
		eventually(t, "the end of its input", r.space.listStreams()[i].silent.Load)
	}
	r.admitted(attachCall, "")
	if got, err := io.ReadAll(calls[1].body); !strings.HasPrefix(string(got), "sallyport: this attach was closed") || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAClientThatLosesOutputFails(t *testing.T) {
	t.Parallel()
	r := newStreamRig(t, &order{})
	attach, logs := r.open(attachCall, ""), r.open("GET /docker/containers/box/logs?follow=1&stdout=1", "")
	for range 2 {
		fill(r.output, outputBytes)
	}
	r.endRun(exit{}, time.Now())
	if _, err := stdcopy.StdCopy(io.Discard, io.Discard, attach.body); err == nil || !strings.Contains(err.Error(), errFellBehind.Error()) {
		t.Errorf("attach ended with %v", err)
	}
	if _, err := io.Copy(io.Discard, logs.body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("logs ended with %v", err)
	}
}
