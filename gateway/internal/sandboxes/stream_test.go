package sandboxes_test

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

	"github.com/docker/docker/pkg/stdcopy"

	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
)

// streamRig serves one running container, "box", on a socket.
type streamRig struct {
	*sandboxes.Sandbox
	tenant  *sandboxes.Tenant
	t       *testing.T
	address string
}

func newStreamRig(t *testing.T, members string) streamRig {
	r := newRig(t)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) { r.serve(agent, w, req) }))
	t.Cleanup(server.Close)
	r.run(t, "box", members)
	tenant := r.Tenant(agent.Name)
	return streamRig{tenant.Sandboxes()[0], tenant, t, server.Listener.Addr().String()}
}

// writeAndEnd gives the main program its last output.
func (r streamRig) writeAndEnd(output []byte) {
	_, err := r.Stdout().Write(output)
	must(r.t, errors.Join(err, r.Kill(r.t.Context(), sandboxes.SIGKILL)))
}

const withTerminal = `"Tty": true,`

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
		members, call, input string
	}{
		"attach":            {"", attachCall, ""},
		"terminal":          {withTerminal, attachCall, ""},
		"with unread input": {`"OpenStdin": true,`, attachCall, strings.Repeat("x", 16<<10)},
		"wait":              {"", "POST /docker/containers/box/wait", ""},
		"logs":              {"", "GET /docker/containers/box/logs?follow=1&stdout=1", ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newStreamRig(t, test.members)
			live := r.open(attachCall, "")
			must(t, live.CloseWrite())
			for range sandboxes.MaxStreams + 3 {
				must(t, r.admitted(test.call, test.input).Close())
			}
			r.writeAndEnd([]byte("still here"))
			var got bytes.Buffer
			var err error
			if test.members == withTerminal {
				_, err = got.ReadFrom(live.body)
			} else {
				_, err = stdcopy.StdCopy(&got, &got, live.body)
			}
			if got.String() != "still here" || err != nil {
				t.Errorf("the client that only half-closed got %q, %v", &got, err)
			}
			eventually(t, "every stream to end", func() bool { return len(r.tenant.Streams()) == 0 && r.tenant.InputBytes() == 0 })
		})
	}
}

func TestLiveClientsAreNeverEvicted(t *testing.T) {
	t.Parallel()
	r := newStreamRig(t, "")
	for range sandboxes.MaxStreams {
		must(t, r.admitted(attachCall, "").CloseWrite())
	}
	if got := r.open(attachCall, "").status; got != http.StatusTooManyRequests || len(r.tenant.Streams()) != sandboxes.MaxStreams {
		t.Errorf("one more attach got %d, and %d are open", got, len(r.tenant.Streams()))
	}
}

func TestAnEvictedTerminalGetsAMessage(t *testing.T) {
	t.Parallel()
	r := newStreamRig(t, withTerminal)
	calls := make([]openCall, sandboxes.MaxStreams)
	for i := range calls {
		calls[i] = r.admitted(attachCall, "")
	}
	for i, c := range calls[:2] {
		must(t, c.CloseWrite())
		eventually(t, "the end of its input", r.tenant.Streams()[i].Silent.Load)
	}
	r.admitted(attachCall, "")
	if got, err := io.ReadAll(calls[1].body); !strings.HasPrefix(string(got), "sallyport: this attach was closed") || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestAClientThatLosesOutputFails(t *testing.T) {
	t.Parallel()
	r := newStreamRig(t, "")
	attach, logs := r.open(attachCall, ""), r.open("GET /docker/containers/box/logs?follow=1&stdout=1", "")
	r.writeAndEnd(make([]byte, 2*sandboxes.OutputBytes))
	if _, err := stdcopy.StdCopy(io.Discard, io.Discard, attach.body); err == nil || !strings.Contains(err.Error(), sandboxes.ErrFellBehind.Error()) {
		t.Errorf("attach ended with %v", err)
	}
	if _, err := io.Copy(io.Discard, logs.body); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("logs ended with %v", err)
	}
}
