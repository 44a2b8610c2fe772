package docker_test

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/docker/docker/api/types/container"
	"github.com/docker/docker/api/types/filters"
	"github.com/docker/docker/api/types/volume"
	"github.com/docker/docker/client"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/docker"
	"github.com/sallyport-dev/sallyport/runner/internal/enginetest"
)

const plain = runner.IsolationContainer

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t *testing.T, err, kind error, text string) {
	t.Helper()
	if err == nil || (kind != nil && !errors.Is(err, kind)) || !strings.Contains(err.Error(), text) {
		t.Errorf("got the error %v, want %v with %q", err, kind, text)
	}
}

// rig is a gateway's Engine, with a view of the real engine that does not use it.
type rig struct {
	*docker.Engine
	t       *testing.T
	gateway string
	api     *client.Client
}

func newRig(t *testing.T, o docker.Options) *rig {
	if o.Gateway == "" {
		o.Gateway = "test-" + rand.Text()
	}
	api := must(client.NewClientWithOpts(client.FromEnv, client.WithAPIVersionNegotiation()))
	t.Cleanup(func() { api.Close() })
	return &rig{enginetest.Open(t, o), t, o.Gateway, api}
}

func (r *rig) owned() filters.Args {
	return filters.NewArgs(filters.Arg("label", "dev.sallyport.gateway="+r.gateway))
}

func (r *rig) containers() []container.Summary {
	return must(r.api.ContainerList(r.t.Context(), container.ListOptions{All: true, Filters: r.owned()}))
}

func (r *rig) volumes() []*volume.Volume {
	return must(r.api.VolumeList(r.t.Context(), volume.ListOptions{Filters: r.owned()})).Volumes
}

func (r *rig) has(image runner.Image) bool {
	_, _, byConfig := r.Lookup(r.t.Context(), image.Config)
	_, _, byManifest := r.Lookup(r.t.Context(), image.Manifest)
	return byConfig == nil || byManifest == nil
}

func (r *rig) wantNoContainers() {
	r.t.Helper()
	if left := r.containers(); len(left) > 0 {
		r.t.Errorf("containers are left: %+v", left)
	}
}

// relay stands between an Engine and the real engine, to count its calls and to
// add the faults that the real one cannot be made to have.
type relay struct {
	host  string
	mu    sync.Mutex
	calls []string
}

// newRelay passes each reply through edit, with the last part of the call's path.
func newRelay(t *testing.T, edit func(call string, reply *http.Response)) *relay {
	dial := must(client.NewClientWithOpts(client.FromEnv)).Dialer()
	r := &relay{}
	server := httptest.NewUnstartedServer(&httputil.ReverseProxy{
		Rewrite:       func(p *httputil.ProxyRequest) { p.Out.URL.Scheme, p.Out.URL.Host = "http", "engine" },
		Transport:     &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) { return dial(ctx) }},
		FlushInterval: -1,
		ModifyResponse: func(reply *http.Response) error {
			call := filepath.Base(reply.Request.URL.Path)
			if reply.Request.Method == http.MethodDelete {
				call = "remove"
			}
			r.mu.Lock()
			r.calls = append(r.calls, call)
			r.mu.Unlock()
			if edit != nil {
				edit(call, reply)
			}
			return nil
		},
	})
	// A socket in a private folder, because whoever reaches it reaches the engine.
	dir := must(os.MkdirTemp("", "relay"))
	server.Listener.Close()
	server.Listener = must(net.Listen("unix", filepath.Join(dir, "s")))
	server.Start()
	t.Cleanup(func() {
		server.Close()
		os.RemoveAll(dir)
	})
	r.host = "unix://" + filepath.Join(dir, "s")
	return r
}

func (r *relay) takeCalls() (calls []string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	calls, r.calls = r.calls, nil
	return calls
}

func replaceIn(reply *http.Response, from, to string) {
	body := bytes.ReplaceAll(must(io.ReadAll(reply.Body)), []byte(from), []byte(to))
	reply.Body.Close()
	reply.Body, reply.ContentLength = io.NopCloser(bytes.NewReader(body)), -1
	reply.Header.Del("Content-Length")
}

var lookBinary = sync.OnceValue(func() []byte {
	dir := must(os.MkdirTemp("", "look"))
	defer os.RemoveAll(dir)
	build := exec.Command("go", "build", "-buildvcs=false", "-ldflags=-s -w", "-o", dir, "./testdata/look")
	build.Env = append(os.Environ(), "CGO_ENABLED=0", "GOOS=linux")
	build.Stderr = os.Stderr
	if err := build.Run(); err != nil {
		panic(err)
	}
	return must(os.ReadFile(filepath.Join(dir, "look")))
})

// bareImage returns a new image with no Python, shell or C library: only the
// program /look, and a file where the guest belongs that is no guest.
func bareImage(t *testing.T, config v1.Config, names ...string) runner.Image {
	var layer bytes.Buffer
	files := tar.NewWriter(&layer)
	for name, content := range map[string][]byte{"look": lookBinary(), ".sallyport/guest": []byte(rand.Text())} {
		if err := files.WriteHeader(&tar.Header{Name: name, Mode: 0o755, Size: int64(len(content))}); err != nil {
			t.Fatal(err)
		}
		must(files.Write(content))
	}
	files.Close()
	arch := must(enginetest.Open(t, docker.Options{}).Facts(t.Context())).Arch
	img := must(mutate.ConfigFile(mutate.MediaType(empty.Image, types.OCIManifestSchema1),
		&v1.ConfigFile{OS: "linux", Architecture: arch, Config: config, RootFS: v1.RootFS{Type: "layers"}}))
	image := enginetest.Archived(t, must(mutate.AppendLayers(img, static.NewLayer(layer.Bytes(), types.OCIUncompressedLayer))), names...)
	image.GuestFrom = new(enginetest.Image(t))
	return image
}

func launchOf(t *testing.T, tier string, image runner.Image) runner.Launch {
	launch := enginetest.Launch(t, tier)
	launch.Image = image
	return launch
}

// wantLook runs a bare image's one program.
func wantLook(t *testing.T, sandbox runner.Sandbox) {
	t.Helper()
	const want = "uid 65534, localhost true, guest read-only true"
	if got := enginetest.Output(t, sandbox, enginetest.Command("/look")); got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
