package e2e

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/gatewaytest"
)

var imageProgram = sync.OnceValues(func() ([]byte, error) {
	dir, err := os.MkdirTemp("", "motto")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-ldflags=-s -w", "-o", dir, "./testdata/motto")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
	if output, err := build.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w\n%s", err, output)
	}
	return os.ReadFile(filepath.Join(dir, "motto"))
})

// mottoImage has no shell, libc or Python: only a static program, which prints a motto that no other image has.
type mottoImage struct {
	v1.Image
	motto, manifest, config, layer string
}

func newMottoImage(t *testing.T, settings v1.Config) mottoImage {
	t.Helper()
	program, err := imageProgram()
	gatewaytest.Must(t, err)
	m := mottoImage{motto: rand.Text()}
	var content bytes.Buffer
	files := tar.NewWriter(&content)
	for path, data := range map[string][]byte{"say": program, "motto": []byte(m.motto)} {
		gatewaytest.Must(t, files.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(data))}))
		_, err := files.Write(data)
		gatewaytest.Must(t, err)
	}
	gatewaytest.Must(t, files.Close())
	layer, err := tarball.LayerFromOpener(func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(content.Bytes())), nil }, tarball.WithCompressedCaching)
	gatewaytest.Must(t, err)
	base, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{OS: "linux", Architecture: runtime.GOARCH, Config: settings, RootFS: v1.RootFS{Type: "layers"}})
	gatewaytest.Must(t, err)
	m.Image, err = mutate.AppendLayers(base, layer)
	gatewaytest.Must(t, err)
	for into, digest := range map[*string]func() (v1.Hash, error){&m.manifest: m.Digest, &m.config: m.ConfigName, &m.layer: layer.Digest} {
		hash, err := digest()
		gatewaytest.Must(t, err)
		*into = hash.String()
	}
	t.Cleanup(func() { _ = exec.Command("docker", "image", "rm", "--force", m.config, m.manifest).Run() }) // the engine may never have had it
	return m
}

// load gives the image to the engine under a tag, as "docker build" would.
func (m mottoImage) load(t *testing.T, tag string) {
	t.Helper()
	parsed, err := name.NewTag(tag)
	gatewaytest.Must(t, err)
	path := filepath.Join(t.TempDir(), "image.tar")
	gatewaytest.Must(t, tarball.WriteToFile(path, parsed, m))
	gatewaytest.Docker(t, "load", "--input", path)
}

func (m mottoImage) inEngine(t *testing.T) bool {
	ids := gatewaytest.Docker(t, "images", "--all", "--quiet", "--no-trunc")
	return strings.Contains(ids, m.config) || strings.Contains(ids, m.manifest)
}

// imageRig is a gateway in a process of its own, whose proxy notes each host
// that it asks for and forwards nothing.
type imageRig struct {
	*gatewaytest.Gateway
	t *testing.T
	// env sends the gateway and each command to the proxy.
	env map[string]string

	mu      sync.Mutex
	outside []string
}

func newImageRig(t *testing.T, o gatewaytest.Options) *imageRig {
	t.Helper()
	r := &imageRig{t: t}
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.outside = append(r.outside, request.Host)
		w.WriteHeader(http.StatusForbidden)
	}))
	t.Cleanup(func() {
		proxy.Close()
		if hosts := r.takeOutside(); len(hosts) > 0 {
			t.Errorf("connections were attempted to %v", hosts)
		}
	})
	dir := gatewaytest.NewState(t, o)
	gatewaytest.Binary(t)
	r.env = map[string]string{"HTTP_PROXY": proxy.URL, "HTTPS_PROXY": proxy.URL, "NO_PROXY": "", "no_proxy": "", "DOCKER_CONFIG": dir}
	t.Run("start", func(starting *testing.T) {
		for key, value := range r.env {
			starting.Setenv(key, value)
		}
		r.Gateway = gatewaytest.Spawn(t, dir, "--pool", fmt.Sprint(o.Pool))
	})
	return r
}

func (r *imageRig) takeOutside() (hosts []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	hosts, r.outside = r.outside, nil
	return hosts
}

func (r *imageRig) write(path, content string) {
	gatewaytest.WriteFile(r.t, filepath.Join(r.Dir, path), content)
}

// trust says who may sign team/* in a registry.
func (r *imageRig) trust(host string, lines ...string) {
	r.write("trust/team.yaml", fmt.Sprintf("repositories: [%q]\n%s\n", host+"/team/*", strings.Join(lines, "\n")))
}

func imageSay(ref string) client.Request {
	return client.Request{Image: ref, Command: []string{"/say"}}
}

// runs checks that a reference runs the bytes of image.
func (r *imageRig) runs(ref string, image mottoImage) client.Decision {
	r.t.Helper()
	response, err := r.Agent.Run(context.Background(), imageSay(ref))
	imageSaid(r.t, response, err, image)
	return response.Decision
}

func imageSaid(t *testing.T, response client.Response, err error, image mottoImage) {
	t.Helper()
	gatewaytest.Must(t, err)
	if response.Result.Stdout != image.motto || response.Decision.Image.Config != image.config {
		t.Fatalf("ran %+v with the result %+v, want %s from %s", response.Decision.Image, response.Result, image.motto, image.config)
	}
}

// denies checks that a run is denied for its image alone, with these words.
func (r *imageRig) denies(ref, words string) {
	r.t.Helper()
	_, err := r.Agent.Run(context.Background(), imageSay(ref))
	imageDenial(r.t, err, "image.verified", words)
}

func imageDenial(t *testing.T, err error, rule, words string) {
	t.Helper()
	problem, ok := errors.AsType[*client.Problem](err)
	if !ok || problem.Status != http.StatusForbidden || !slices.Equal(gatewaytest.Rules(*problem.Decision), []string{rule}) ||
		!strings.Contains(problem.Decision.Violations[0].Message, words) {
		t.Fatalf("got %v, want a denial by %s alone with %q", err, rule, words)
	}
}

// cli runs a command, and checks its exit code and that its output has the words.
func (r *imageRig) cli(code int, line string, words ...string) string {
	r.t.Helper()
	command := exec.Command(gatewaytest.Binary(r.t), strings.Fields(line)...)
	command.Env = append(os.Environ(), "SALLYPORT_DIR="+r.Dir, "SALLYPORT_URL="+r.URL, "SALLYPORT_TOKEN="+r.Agent.Token)
	for key, value := range r.env {
		command.Env = append(command.Env, key+"="+value)
	}
	output, err := command.CombinedOutput()
	missing := slices.DeleteFunc(words, func(w string) bool { return bytes.Contains(output, []byte(w)) })
	if command.ProcessState.ExitCode() != code || len(missing) > 0 {
		r.t.Fatalf("sallyport %s: %v, want exit code %d and %q in:\n%s", line, err, code, missing, output)
	}
	return string(output)
}
