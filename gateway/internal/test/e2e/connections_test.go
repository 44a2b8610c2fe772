package e2e

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// moreThanAGatewayHolds is more connections than a gateway keeps open for all callers together.
const moreThanAGatewayHolds = 4100

// rawRequest opens a connection that stays until the test ends, and writes text to it.
func rawRequest(t *testing.T, g *gt.Gateway, text string) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
	gt.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	gt.Must(t, conn.SetDeadline(time.Now().Add(2*time.Minute)))
	_, err = io.WriteString(conn, text)
	gt.Must(t, err)
	return conn
}

// rawCall returns an answer whose body has not been read.
func rawCall(t *testing.T, g *gt.Gateway, token, method, path, body string, headers ...string) *http.Response {
	t.Helper()
	conn := rawRequest(t, g, fmt.Sprintf("%s %s HTTP/1.1\r\nHost: gateway\r\nAuthorization: Bearer %s\r\n%sContent-Length: %d\r\n\r\n%s",
		method, path, token, strings.Join(append(headers, ""), "\r\n"), len(body), body))
	response, err := http.ReadResponse(bufio.NewReader(conn), nil)
	gt.Must(t, err)
	return response
}

func wantServed(t *testing.T, g *gt.Gateway) {
	t.Helper()
	g.CloseIdleConnections()
	if answer := g.Do("", http.MethodGet, "/healthz", ""); answer.Status != http.StatusOK {
		t.Errorf("/healthz: %d %s", answer.Status, answer.Body)
	}
	g.CloseIdleConnections()
	wantExit(t, mustRun(t, g.Client("other", "agent"), patient(shell("echo 1"))), 0, "1\n")
}

func TestConnectionsWithNoTokenLockNobodyOut(t *testing.T) {
	t.Parallel()
	g := gt.Spawn(t, gt.NewState(t, gt.Options{}), "--pool", "0")
	kinds := []string{
		"",
		"GET /v1/me HTTP/1.1\r\nHost: gateway\r\n",
		"GET /v1/me HTTP/1.1\r\nHost: gateway\r\n\r\n",
		"GET /healthz HTTP/1.1\r\nHost: gateway\r\n\r\n",
		"POST /console/sign-in HTTP/1.1\r\nHost: gateway\r\nContent-Type: application/x-www-form-urlencoded\r\nContent-Length: 100\r\n\r\ntoken=",
	}
	for i := range moreThanAGatewayHolds {
		rawRequest(t, g, kinds[i%len(kinds)])
	}
	wantServed(t, g)
}

//nolint:bodyclose // closing the connections does
func TestOnePrincipalsConnectionsLockNobodyOut(t *testing.T) {
	t.Parallel()
	g := gt.Spawn(t, gt.NewState(t, gt.Options{}), "--pool", "0")
	for range moreThanAGatewayHolds {
		if response := rawCall(t, g, g.Agent.Token, http.MethodGet, "/docker/_ping", ""); response.StatusCode != http.StatusOK {
			t.Fatalf("with only idle connections open: %s", response.Status)
		}
	}
	wantServed(t, g)

	// Each of these is in progress until its body comes.
	const stalled = "POST /v1/decisions HTTP/1.1\r\nHost: gateway\r\nContent-Length: 2\r\nAuthorization: Bearer "
	var answer gt.Answer
	gt.Eventually(t, "a refusal", func() bool {
		for range 200 {
			rawRequest(t, g, stalled+g.Agent.Token+"\r\n\r\n")
		}
		answer = g.Do(g.Agent.Token, http.MethodGet, "/v1/me", "")
		return answer.Status != http.StatusOK
	})
	wantProblem(t, answer, http.StatusTooManyRequests, "too_many_connections")
	wantServed(t, g)
}
