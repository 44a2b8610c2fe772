//go:build interop

package e2e

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

func TestInteropDocumentedSnippets(t *testing.T) {
	t.Parallel()
	g := gt.Start(t, gt.Options{Pool: 1})
	runExample(t, g, `"stdout":"42\n"`, "sh", "-ec", docExample(t, "agents.md", "sh", "curl"))
	runExample(t, g, "42\n", "python3", "-c", docExample(t, "agents.md", "python", "urllib"))

	root, err := filepath.Abs(repositoryRoot)
	gt.Must(t, err)
	source := filepath.Join(t.TempDir(), "main.go")
	gt.WriteFile(t, source, docExample(t, "agents.md", "go", "package main"))
	runExample(t, g, "42\n", "go", "-C", root, "run", source)
}

func TestInteropTypeScriptMCPClient(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	gt.Must(t, os.CopyFS(dir, os.DirFS("testdata/mcp")))
	install := exec.CommandContext(t.Context(), "npm", "install", "--no-audit", "--no-fund", "--ignore-scripts", "--prefer-offline")
	install.Dir = dir
	if out := capture(t, install); out.code != 0 {
		t.Fatalf("%+v", out)
	}
	runExample(t, gt.Start(t, gt.Options{}), "http: ok\nstdio: ok\n", "node", filepath.Join(dir, "client.mjs"))
}
