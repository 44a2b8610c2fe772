package e2e

import (
	"context"
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"strings"
	"testing"

	sdk "github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

type mcpBearer string

func (token mcpBearer) RoundTrip(r *http.Request) (*http.Response, error) {
	r = r.Clone(r.Context())
	r.Header.Set("Authorization", "Bearer "+string(token))
	return http.DefaultTransport.RoundTrip(r)
}

func mcpConnect(t *testing.T, transport sdk.Transport) *sdk.ClientSession {
	t.Helper()
	session, err := sdk.NewClient(&sdk.Implementation{Name: "test"}, nil).Connect(t.Context(), transport, nil)
	gt.Must(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

func mcpOverHTTP(t *testing.T, c *client.Client) *sdk.ClientSession {
	t.Helper()
	return mcpConnect(t, &sdk.StreamableClientTransport{Endpoint: c.URL + "/mcp", HTTPClient: &http.Client{Transport: mcpBearer(c.Token)}})
}

// mcpOverStdio starts the bridge as the documented client configuration does.
func mcpOverStdio(t *testing.T, c *client.Client) *sdk.ClientSession {
	t.Helper()
	server := fromJSON[struct {
		MCPServers map[string]struct {
			Command string
			Args    []string
			Env     map[string]string
		}
	}](t, docExample(t, "clients.md", "json", "mcpServers")).MCPServers["sallyport"]
	if server.Command != "sallyport" {
		t.Fatalf("the documented command is %q", server.Command)
	}
	cmd := exec.Command(gt.Binary(t), server.Args...)
	for name, value := range server.Env {
		cmd.Env = append(cmd.Env, name+"="+strings.NewReplacer(client.DefaultURL, c.URL, "TOKEN", c.Token).Replace(value))
	}
	cmd.Stderr = os.Stderr
	return mcpConnect(t, &sdk.CommandTransport{Command: cmd})
}

func mcpCall(t *testing.T, session *sdk.ClientSession, tool, arguments string, wantError bool, wantText ...string) *sdk.CallToolResult {
	t.Helper()
	result, err := session.CallTool(t.Context(), &sdk.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	gt.Must(t, err)
	text, _ := result.Content[0].(*sdk.TextContent)
	for _, want := range wantText {
		if result.IsError != wantError || text == nil || !strings.Contains(text.Text, want) {
			t.Errorf("%s %s: want error=%t and %q, got %s", tool, arguments, wantError, want, toJSON(t, result))
		}
	}
	return result
}

func TestMCPTools(t *testing.T) {
	t.Parallel()
	for name, connect := range map[string]func(*testing.T, *client.Client) *sdk.ClientSession{"http": mcpOverHTTP, "stdio": mcpOverStdio} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			g := gt.Start(t, gt.Options{})
			session := connect(t, g.Agent)
			mcpCall(t, session, "describe", `{}`, false, `"principal":"agent"`, `"python"`, `"standard"`)
			mcpCall(t, session, "check_request", `{"command": ["true"], "limits": {"memory": "9g"}}`, false, "Denied", "limits.memory")
			mcpCall(t, session, "run_code", `{"command": ["true"], "container": {"network": "bridge"}}`, true, "network.none", `"path":"/container/network"`)
			mcpCall(t, session, "run_code", `{"command": ["true"], "Image": "x"}`, true, "/Image is not a field")
			mcpCall(t, session, "run_code", `{"command": ["sleep", "60"], "limits": {"timeout": "100ms"}}`, true, "timeout")

			draw := patient(python(`print(6 * 7); open("plot.png", "wb").write(b"\x89PNG\r\n\x1a\n rest")`))
			draw.Collect = []string{"*.png"}
			content := mcpCall(t, session, "run_code", toJSON(t, draw), false, "exit code 0", "42\n").Content
			if image, ok := content[len(content)-1].(*sdk.ImageContent); !ok || image.MIMEType != "image/png" || string(image.Data) != "\x89PNG\r\n\x1a\n rest" {
				t.Errorf("got %s", toJSON(t, content))
			}

			created := mcpCall(t, session, "create_sandbox", `{"limits": {"timeout": "2m"}}`, false, "sandbox_id")
			id := fromJSON[client.Response](t, toJSON(t, created.StructuredContent)).Sandbox.ID
			in := func(members string) string { return `{"sandbox_id": "` + id + `"` + members + `}` }
			mcpCall(t, session, "write_file", in(`, "path": "in", "content": "abc"`), false, `"size_bytes":3`)
			mcpCall(t, session, "exec_in_sandbox", in(`, "language": "shell", "code": "tr a-z A-Z <in >out; exit 3"`), false, "exit code 3")
			mcpCall(t, session, "read_file", in(`, "path": "out"`), false, "ABC")
			mcpCall(t, connect(t, g.Client("other", "agent")), "read_file", in(`, "path": "out"`), true, "sandbox_not_found")
			mcpCall(t, session, "list_sandboxes", `{}`, false, id)
			mcpCall(t, session, "delete_sandbox", in(""), false, id)
			mcpCall(t, session, "exec_in_sandbox", in(`, "command": ["true"]`), true, "sandbox_ended")
			if decisions := g.Records(audit.Filter{Kind: audit.KindDecision, Door: "mcp"}); len(decisions) != 8 {
				t.Errorf("%d decisions through the MCP door", len(decisions))
			}
			mcpCall(t, session, "validate_code", `{"contract": "retry-policy", "code": "def should_retry(): pass"}`, false, `"pass":false`, "should_open_circuit")
		})
	}
}

func TestMCPClientThatLeavesEndsItsRun(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	for _, session := range []*sdk.ClientSession{mcpOverHTTP(t, g.Agent), mcpOverStdio(t, g.Agent)} {
		ctx, leave := context.WithCancel(t.Context())
		go func() { _, _ = session.CallTool(ctx, &sdk.CallToolParams{Name: "run_code", Arguments: sleeper()}) }()
		gt.Eventually(t, "the run to start", func() bool { return g.Metric("sallyport_containers") == 1 })
		leave()
		waitForNoContainers(t, g)
	}
}

func TestMalformedMCPIsRecorded(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{})
	headers := []string{"Content-Type", "application/json", "Accept", "application/json, text/event-stream"}
	wantProblem(t, post(g, "/mcp", `{"jsonrpc": `, headers...), 400, "invalid_mcp_request")
	wantProblem(t, post(g, "/mcp", strings.Repeat(" ", 1100<<10), headers...), 413, "request_too_large")
	if refusals := g.Records(audit.Filter{Kind: audit.KindRefusal, Door: "mcp"}); len(refusals) != 2 {
		t.Errorf("%d refusals are recorded", len(refusals))
	}
}
