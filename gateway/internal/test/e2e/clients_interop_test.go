//go:build interop

package e2e

import (
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/issuertest"
)

func TestInteropDocumentedSnippets(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Pool: 1})
	runExample(t, g, `"stdout":"42\n"`, "sh", "-ec", docExample(t, "clients.md", "sh", "curl"))
	runExample(t, g, "42\n", "python3", "-c", docExample(t, "clients.md", "python", "urllib"))

	root, err := filepath.Abs(repositoryRoot)
	gt.Must(t, err)
	source := filepath.Join(t.TempDir(), "main.go")
	gt.WriteFile(t, source, docExample(t, "clients.md", "go", "package main"))
	runExample(t, g, "42\n", "go", "-C", root, "run", source)
}

// npmInstall returns a copy of a folder of testdata, with its packages.
func npmInstall(t *testing.T, name string) string {
	t.Helper()
	dir := t.TempDir()
	gt.Must(t, os.CopyFS(dir, os.DirFS(filepath.Join("testdata", name))))
	install := exec.CommandContext(t.Context(), "npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline")
	install.Dir = dir
	if out := capture(t, install); out.code != 0 {
		t.Fatalf("%+v", out)
	}
	return dir
}

func TestInteropTypeScriptMCPClient(t *testing.T) {
	t.Parallel()
	dir, issuer := npmInstall(t, "mcp"), issuertest.Start(t)
	issuer.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
		w.Header().Set("Content-Type", "application/json")
		switch r.URL.Path {
		case "/.well-known/oauth-authorization-server":
			fmt.Fprintf(w, `{"issuer": "%[1]s", "authorization_endpoint": "%[1]s/authorize", "token_endpoint": "%[1]s/token", "response_types_supported": ["code"]}`, issuer.URL)
		case "/token":
			fmt.Fprintf(w, `{"token_type": "Bearer", "access_token": %q}`, issuer.Token(nil))
		default:
			return false
		}
		return true
	})
	g := gt.Start(t, gt.Options{Config: "oidc: [" + issuerEntry("corp", issuer) + "]"})
	runExample(t, g, "http: ok\nstdio: ok\noauth: ok\n", "env", "NODE_EXTRA_CA_CERTS="+issuer.CA, "ISSUER="+issuer.URL, "node", filepath.Join(dir, "client.mjs"))
}

func TestInteropOpenAPI(t *testing.T) {
	t.Parallel()
	dir := npmInstall(t, "openapi")
	// With an issuer, the document has every route.
	g := gt.Start(t, gt.Options{Config: "oidc: [" + issuerEntry("corp", issuertest.Start(t)) + "]"})
	gt.WriteFile(t, filepath.Join(dir, "openapi.json"), g.Do(g.Agent.Token, http.MethodGet, "/openapi.json", "").Body)
	runExample(t, g, "valid\n", "npm", "--prefix", dir, "run", "validate")
	runExample(t, g, "42\n", "npm", "--prefix", dir, "run", "client")
}

func TestInteropUrllibReadsARefusalOfItsUpload(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Files: map[string]string{"policies/data.yaml": "base: {transfer: 20MiB}\n"}})
	script, err := filepath.Abs("testdata/upload.py")
	gt.Must(t, err)
	runExample(t, g, "413 request_too_large\n413 transfer_too_large\n403 denied\n507 workspace_full\n", "python3", script, createSandbox(t, g.Agent, client.Request{}))
}
