//go:build interop

package e2e

import (
	"archive/zip"
	"bytes"
	"fmt"
	"io"
	"maps"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sallyport-dev/sallyport/gateway/client"
	gt "github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

const buildWheelName = "greeting-1.0-py3-none-any.whl"

func buildWheel(t *testing.T) []byte {
	var wheel bytes.Buffer
	archive := zip.NewWriter(&wheel)
	for name, content := range map[string]string{
		"greeting.py":                     "TEXT = 'hello'\n",
		"greeting-1.0.dist-info/METADATA": "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n",
		"greeting-1.0.dist-info/WHEEL":    "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
		"greeting-1.0.dist-info/RECORD":   "",
	} {
		file, err := archive.Create(name)
		gt.Must(t, err)
		_, err = io.WriteString(file, content)
		gt.Must(t, err)
	}
	gt.Must(t, archive.Close())
	return wheel.Bytes()
}

// buildPipCache declares a cache that lends the sandbox a real pip: Debian's wheel, or that of the Python on PATH.
func buildPipCache(t *testing.T) string {
	wheels, _ := filepath.Glob("/usr/share/python-wheels/pip-*.whl")
	if len(wheels) == 0 {
		dir, _ := exec.Command("python3", "-c", "import ensurepip; print(ensurepip.__path__[0], end='')").Output()
		wheels, _ = filepath.Glob(filepath.Join(string(dir), "_bundled", "pip-*.whl"))
	}
	if len(wheels) == 0 {
		t.Fatal("there is no pip wheel; install python3-pip-whl")
	}
	return fmt.Sprintf("  pip: {source: %q, target: /cache/pip.whl, env: {PYTHONPATH: /cache/pip.whl, PIP_DISABLE_PIP_VERSION_CHECK: \"1\"}}\n", wheels[0])
}

// buildInstall runs a request of the manual's with that pip, and checks that it installed the package.
func buildInstall(t *testing.T, g *gt.Gateway, request client.Request) client.Decision {
	t.Helper()
	request.Caches, request.Collect = append(request.Caches, "pip"), []string{"lib/*.py"}
	response, err := g.Agent.Run(t.Context(), request)
	gt.Must(t, err)
	result := response.Result
	if response.Decision.Profile != "build" || !strings.Contains(result.Stdout, "Successfully installed greeting-1.0") ||
		len(result.Files) != 1 || result.Files[0].Content != "TEXT = 'hello'\n" {
		t.Fatalf("under %s: %s", response.Decision.Profile, toJSON(t, result))
	}
	return response.Decision
}

func TestInteropPipInstallsThroughTheTunnel(t *testing.T) {
	t.Parallel()
	wheel := buildWheel(t)
	site := egressServe(t, func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, ".whl") {
			_, _ = w.Write(wheel)
			return
		}
		w.Header().Set("Content-Type", "text/html")
		_, _ = fmt.Fprintf(w, `<!DOCTYPE html><a href="/files/%s">%[1]s</a>`, buildWheelName)
	})
	here := strings.NewReplacer("pkg.example.org:443", site.secure, "pkg.example.org/", site.secure+"/").Replace
	g := gt.Start(t, gt.Options{
		Config: egressConfig + "caches:\n" + buildPipCache(t),
		Files:  map[string]string{"policies/data.yaml": here(contractExamples(t, "egress.md", "yaml")[0]) + "  private_addresses: [127.0.0.1/32]\n"},
	})
	request := fromJSON[client.Request](t, here(contractExamples(t, "egress.md", "json")[0]))
	request.Files = []client.File{site.authority}
	request.Env = map[string]string{"PIP_CERT": "/workspace/ca.pem", "PIP_EXTRA_INDEX_URL": "https://other.example.org/simple", "PIP_RETRIES": "0"}
	records, _ := egressLog(t, g, buildInstall(t, g, request).ID)
	received := map[string]int64{}
	for _, record := range records {
		received[record.Line] += record.Received
	}
	if !slices.Equal(slices.Sorted(maps.Keys(received)), []string{egressSecure, egressStranger}) || received[egressSecure] < int64(len(wheel)) {
		t.Errorf("the log has %+v", records)
	}
}

func TestInteropPipInstallsOfflineFromACache(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	gt.Must(t, os.Chmod(dir, 0o755))
	gt.Must(t, os.WriteFile(filepath.Join(dir, buildWheelName), buildWheel(t), 0o644))
	g := gt.Start(t, gt.Options{Config: strings.Replace(docExample(t, "egress.md", "yaml", "caches:"), "/srv/caches/wheels", dir, 1) + buildPipCache(t)})
	decision := buildInstall(t, g, fromJSON[client.Request](t, contractExamples(t, "egress.md", "json")[1]))
	if records, _ := egressLog(t, g, decision.ID); len(records) != 0 {
		t.Errorf("the log has %+v", records)
	}
}
