package e2e

import (
	"crypto/sha256"
	"fmt"
	"io"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

// workspaceUser returns a client whose token has the label that grants workspaces.
func workspaceUser(t *testing.T, g *gt.Gateway, name string) *client.Client {
	t.Helper()
	token, err := g.Admin.CreateToken(t.Context(), client.TokenRequest{Name: name, Role: "agent", Labels: map[string]string{"workspace": "true"}})
	gt.Must(t, err)
	return &client.Client{URL: g.URL, Token: token.Secret}
}

// box is a sandbox and its owner.
type box struct {
	*client.Client
	t  *testing.T
	id string
}

// smallWorkspace leaves room for many at once.
func smallWorkspace() client.Request {
	return client.Request{Limits: client.Limits{Memory: "256MiB", Disk: "128MiB"}}
}

func newBox(t *testing.T, c *client.Client, request client.Request) box {
	t.Helper()
	created, err := c.CreateSandbox(t.Context(), request)
	gt.Must(t, err)
	return box{c, t, created.Sandbox.ID}
}

func (b box) exec(request client.Request) client.Response {
	b.t.Helper()
	response, err := b.Exec(b.t.Context(), b.id, request)
	gt.Must(b.t, err)
	return response
}

// prints runs a script that must succeed.
func (b box) prints(script, stdout string) client.Response {
	b.t.Helper()
	response := b.exec(patient(shell(script)))
	wantExit(b.t, *response.Result, 0, stdout)
	return response
}

func (b box) describe() client.Sandbox {
	b.t.Helper()
	sandbox, err := b.Sandbox(b.t.Context(), b.id)
	gt.Must(b.t, err)
	return sandbox
}

// changes returns a line for each, with a file's digest.
func (b box) changes() (lines []string) {
	b.t.Helper()
	list, err := b.Changes(b.t.Context(), b.id)
	gt.Must(b.t, err)
	for _, change := range list.Changes {
		lines = append(lines, fmt.Sprintf("%s %s %.8s", change.Kind, change.Path, change.SHA256))
	}
	return lines
}

func sumOf(text string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(text))) }

func readAllAndClose(t *testing.T, content io.ReadCloser, err error) string {
	t.Helper()
	gt.Must(t, err)
	defer content.Close()
	text, err := io.ReadAll(content)
	gt.Must(t, err)
	return string(text)
}
