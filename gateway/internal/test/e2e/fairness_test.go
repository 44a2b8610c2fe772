package e2e

import (
	"context"
	"encoding/base64"
	"fmt"
	"net"
	"net/http"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

const mcpAccept = "application/json, text/event-stream"

func mcpMessage(t *testing.T, tool string, arguments client.Request) string {
	return fmt.Sprintf(`{"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": %q, "arguments": %s}}`, tool, toJSON(t, arguments))
}

func peakResidentMiB(t *testing.T, pid int) int {
	t.Helper()
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	gt.Must(t, err)
	_, rest, _ := strings.Cut(string(status), "VmHWM:")
	var kib int
	_, err = fmt.Sscan(rest, &kib)
	gt.Must(t, err)
	return kib >> 10
}

func TestFloodsStayWithinMemory(t *testing.T) {
	t.Parallel()
	large := client.Request{Command: []string{"true"}, Stdin: strings.Repeat("large ", 170_000)}
	zeros := patient(client.Request{Command: []string{"truncate", "--size", "8M", "zeros"}, Collect: []string{"zeros"}})
	brackets := patient(python(`open("out", "w").write("<" * 8_000_000); print("<" * 1_000_000)`))
	brackets.Collect = []string{"out"}
	encoded := func(text string, size int) string {
		return base64.StdEncoding.EncodeToString([]byte(strings.Repeat(text, size)))
	}
	for name, c := range map[string]struct {
		clients          int
		path, body, want string
	}{
		"shell code":          {8, "/v1/decisions", toJSON(t, shell(strings.Repeat("a|", 130_000)+"a")), `"decision":`},
		"large requests":      {112, "/v1/decisions", toJSON(t, large), `"allow":true`},
		"collects of zeros":   {8, "/v1/runs", toJSON(t, zeros), `"content":"` + encoded("\x00", 8<<20) + `"`},
		"escapes through MCP": {4, "/mcp", mcpMessage(t, "run_code", brackets), `"blob":"` + encoded("<", 8_000_000) + `"`},
	} {
		t.Run(name, func(t *testing.T) {
			g := gt.Spawn(t, gt.NewState(t, gt.Options{}), "--pool", "0")
			victim := g.Client("victim", "agent")
			var flood sync.WaitGroup
			answers := make([]gt.Answer, c.clients)
			for i := range answers {
				flood.Go(func() {
					answers[i] = post(g, c.path, c.body, "Content-Type", "application/json", "Accept", accepted(c.path))
				})
			}
			wantExit(t, mustRun(t, victim, patient(python("print(1)"))), 0, "1\n")
			flood.Wait()
			whole := 0
			for _, answer := range answers {
				// On a very busy machine the last in line may run out of time.
				if answer.Status == http.StatusOK && strings.Contains(answer.Body, c.want) {
					whole++
				} else if !strings.Contains(answer.Body, "all of its share") {
					t.Errorf("got %d %.300s", answer.Status, answer.Body)
				}
			}
			if peak := peakResidentMiB(t, g.PID); peak >= 400 || whole == 0 {
				t.Errorf("the gateway took %d MiB, and gave %d whole answers", peak, whole)
			}
			gt.Eventually(t, "every share to be given back", func() bool {
				return g.Metric("sallyport_request_bytes")+g.Metric("sallyport_answer_bytes") == 0
			})
		})
	}
}

func accepted(path string) string {
	if path == "/mcp" {
		return mcpAccept
	}
	return "application/json"
}

// stall sends the start of a request as the agent, and neither sends more nor reads.
func stall(t *testing.T, g *gt.Gateway, path, body string, length int) net.Conn {
	t.Helper()
	conn, err := net.Dial("tcp", strings.TrimPrefix(g.URL, "http://"))
	gt.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s", path, g.Agent.Token, length, body)
	gt.Must(t, err)
	return conn
}

func TestSlowClientsHoldOnlyTheirOwnShare(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	zeros := patient(client.Request{Command: []string{"truncate", "--size", "7M", "zeros"}, Collect: []string{"zeros"}})
	for range 4 {
		stall(t, g, "/v1/runs", toJSON(t, zeros), len(toJSON(t, zeros)))
	}
	gt.Eventually(t, "unread answers to fill the share", func() bool { return g.Metric("sallyport_answer_bytes") >= 14<<20 })
	for n := range 48 {
		stall(t, g, []string{"/v1/runs", "/v1/validations", "/mcp"}[n%3], "{", 1<<20)
	}
	gt.Eventually(t, "unsent bodies to fill the share", func() bool { return g.Metric("sallyport_request_bytes") >= 15<<20 })

	zeros.Stdin = strings.Repeat("x", 1_000_000)
	result := mustRun(t, g.Client("victim", "agent"), zeros)
	if wantExit(t, result, 0, ""); len(result.Files) != 1 {
		t.Errorf("the victim got %d files", len(result.Files))
	}
	gt.Eventually(t, "no more than one share to be held", func() bool {
		return g.Metric("sallyport_request_bytes") <= 16<<20 && g.Metric("sallyport_answer_bytes") <= 16<<20
	})
}

func memoryQuota(t *testing.T, g *gt.Gateway, c *client.Client) int64 {
	t.Helper()
	return fromJSON[struct {
		Allowance struct {
			MemoryBytes int64 `json:"memory_bytes"`
		}
	}](t, g.Do(c.Token, http.MethodGet, "/v1/me", "").Body).Allowance.MemoryBytes
}

func TestIdleSandboxesStopAtTheMemoryQuota(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: "capacity: {memory: 9GiB, queue_wait: 1s}\n"})
	build := client.Request{Profile: "build"}
	first := createSandbox(t, g.Agent, build)
	createSandbox(t, g.Agent, build)
	_, err := g.Agent.CreateSandbox(t.Context(), build)
	refusal := gt.Problem(t, err, 429, "memory_quota")
	if quota := memoryQuota(t, g, g.Agent); quota != 4608<<20 || !strings.Contains(refusal.Detail, "4608 MiB") || refusal.RetryAfter == 0 {
		t.Errorf("the quota is %d, and the refusal %+v", quota, refusal)
	}
	createSandbox(t, g.Client("other", "agent"), build)
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), first))
	createSandbox(t, g.Agent, build)
}

func TestSmallRunsPassALargeWaiter(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Config: "capacity: {memory: 3GiB, queue_wait: 5m}\n"})
	build := client.Request{Profile: "build"}
	holder := createSandbox(t, g.Agent, build)
	waiter, waited := g.Client("waiter", "agent"), make(chan error, 1)
	go func() {
		_, err := waiter.CreateSandbox(t.Context(), build)
		waited <- err
	}()
	gt.Eventually(t, "a request in the queue", func() bool { return g.Metric("sallyport_queue_waiting") == 1 })

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	victim, ran := g.Client("victim", "agent"), make(chan error, 1)
	go func() {
		_, err := victim.Run(ctx, patient(python("print(1)")))
		ran <- err
	}()
	gt.Eventually(t, "the small run to end or to wait", func() bool { return len(ran) > 0 || g.Metric("sallyport_queue_waiting") > 1 })
	if len(ran) == 0 {
		t.Fatal("the small run waits behind the large one")
	}
	gt.Must(t, <-ran)
	gt.Must(t, g.Agent.DeleteSandbox(t.Context(), holder))
	gt.Must(t, <-waited)
}
