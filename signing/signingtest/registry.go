// Package signingtest gives tests a registry on loopback, and signers whose proofs
// are put together here, apart from the code that verifies them.
package signingtest

import (
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Options choose the kind of registry.
type Options struct{ Referrers, TLS bool }

// Registry is an in-process registry. What its own methods send is neither listed nor intercepted.
type Registry struct {
	// Host is its address, and CA its certificate if it uses TLS.
	Host string
	CA   []byte

	server  *httptest.Server
	backend http.Handler

	mu        sync.Mutex
	requests  []string
	intercept func(http.ResponseWriter, *http.Request, http.Handler)
}

// NewRegistry starts a registry that stops with the test.
func NewRegistry(t testing.TB, o Options) *Registry {
	quiet := log.New(io.Discard, "", 0)
	r := &Registry{backend: registry.New(registry.Logger(quiet), registry.WithReferrersSupport(o.Referrers))}
	r.server = httptest.NewUnstartedServer(http.HandlerFunc(r.serve))
	r.server.Config.ErrorLog = quiet
	if o.TLS {
		r.server.StartTLS()
		r.CA = pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: r.server.Certificate().Raw})
	} else {
		r.server.Start()
	}
	t.Cleanup(r.Stop)
	r.Host = r.server.Listener.Addr().String()
	return r
}

// Stop makes the registry unreachable.
func (r *Registry) Stop() {
	r.server.CloseClientConnections()
	r.server.Close()
}

func (r *Registry) serve(w http.ResponseWriter, request *http.Request) {
	r.mu.Lock()
	r.requests = append(r.requests, request.Method+" "+request.URL.Path)
	intercept := r.intercept
	r.mu.Unlock()
	if intercept == nil {
		r.backend.ServeHTTP(w, request)
		return
	}
	intercept(w, request, r.backend)
}

// Requests lists what clients have asked, as "METHOD path".
func (r *Registry) Requests() []string {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Clone(r.requests)
}

// Intercept has f answer in place of the registry, which is next. Nil ends that.
func (r *Registry) Intercept(f func(w http.ResponseWriter, request *http.Request, next http.Handler)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.intercept = f
}

// direct reaches a handler with no connection.
type direct struct{ http.Handler }

func (d direct) RoundTrip(request *http.Request) (*http.Response, error) {
	sent := request.Clone(request.Context())
	if sent.Body == nil {
		sent.Body = http.NoBody
	}
	defer sent.Body.Close()
	recorder := httptest.NewRecorder()
	d.ServeHTTP(recorder, sent)
	response := recorder.Result()
	response.Request = request
	return response, nil
}

func (r *Registry) option() remote.Option { return remote.WithTransport(direct{r.backend}) }

func (r *Registry) reference(path string) name.Reference {
	return must(name.ParseReference(r.Host + "/" + path))
}

// Push uploads an image or index to a path such as "team/app:v1", and returns its digest.
func (r *Registry) Push(path string, content remote.Taggable) string {
	check(remote.Push(r.reference(path), content, r.option()))
	return must(partial.Digest(content)).String()
}

// Attach stores proofs under a digest, where cosign would, even if they are about another digest.
func (r *Registry) Attach(repository, digest string, proofs ...Proof) {
	subject := must(v1.NewHash(digest))
	for _, p := range proofs {
		manifest := v1.Manifest{
			SchemaVersion: 2, MediaType: types.OCIManifestSchema1,
			Config: r.blob(repository, "application/vnd.oci.empty.v1+json", []byte("{}")),
		}
		path := repository + ":sha256-" + subject.Hex + p.Suffix
		if p.Suffix == "" {
			manifest.ArtifactType = p.MediaType
			manifest.Subject = &v1.Descriptor{MediaType: types.OCIManifestSchema1, Digest: subject}
		} else if earlier, err := remote.Get(r.reference(path), r.option()); err == nil {
			check(json.Unmarshal(earlier.Manifest, &manifest))
		}
		layer := r.blob(repository, p.MediaType, p.Content)
		layer.Annotations = p.Annotations
		manifest.Layers = append(manifest.Layers, layer)
		raw := rawManifest(must(json.Marshal(manifest)))
		if p.Suffix == "" {
			path = repository + "@" + must(partial.Digest(raw)).String()
		}
		check(remote.Put(r.reference(path), raw, r.option()))
	}
}

func (r *Registry) blob(repository, mediaType string, content []byte) v1.Descriptor {
	layer := static.NewLayer(content, types.MediaType(mediaType))
	check(remote.WriteLayer(r.reference(repository).Context(), layer, r.option()))
	return *must(partial.Descriptor(layer))
}

type rawManifest []byte

func (m rawManifest) RawManifest() ([]byte, error)      { return m, nil }
func (rawManifest) MediaType() (types.MediaType, error) { return types.OCIManifestSchema1, nil }

// check and must are for steps that only a mistake in this package or in a test can fail.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}
