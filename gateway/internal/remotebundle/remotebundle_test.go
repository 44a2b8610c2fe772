package remotebundle

import (
	"bytes"
	"context"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/v1/empty"

	"github.com/sallyport-dev/sallyport/signing/signingtest"
)

var secret = "not" + "-for-" + "strangers"

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func saved(t *testing.T, content string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

// serve returns a source with a secret in its token and in its query. All test servers have the same certificate.
func serve(t *testing.T, handle http.HandlerFunc) (Source, *httptest.Server) {
	server := httptest.NewUnstartedServer(handle)
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	ca := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	return Source{
		Location: must(Parse(server.URL + "/bundle.tar.gz?sig=" + secret)),
		CAFile:   saved(t, "\ufeff"+strings.ReplaceAll(string(ca), "\n", "\r\n")), TokenFile: saved(t, "\ufeff"+secret+"\r\n"),
	}, server
}

// wantFailure also checks that the text is the same each time, and holds no secret.
func wantFailure(t *testing.T, source Source, want string) {
	t.Helper()
	_, err := source.Fetch(t.Context(), Bundle{})
	_, again := source.Fetch(t.Context(), Bundle{})
	if err == nil || again == nil || err.Error() != again.Error() || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), secret) {
		t.Errorf("want %q, got %v, and then %v", want, err, again)
	}
}

func TestAServersBundleIsDownloadedOnlyWhenItChanges(t *testing.T) {
	var content atomic.Value
	var downloads atomic.Int64
	source, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		text := content.Load().(string)
		w.Header().Set("ETag", `"`+text+`"`)
		w.Header().Set("Content-Encoding", "gzip") // as some servers label any .gz file
		switch {
		case r.Header.Get("Authorization") != "Bearer "+secret || r.URL.Query().Get("sig") != secret:
			w.WriteHeader(http.StatusUnauthorized)
		case r.Header.Get("If-None-Match") == `"`+text+`"`:
			w.WriteHeader(http.StatusNotModified)
		default:
			downloads.Add(1)
			_, _ = io.WriteString(w, text)
		}
	})
	var last Bundle
	for _, text := range []string{"one", "one", "two", "two"} {
		content.Store(text)
		if last = must(source.Fetch(t.Context(), last)); string(last.Archive) != text {
			t.Errorf("got %q, want %q", last.Archive, text)
		}
	}
	if downloads.Load() != 2 {
		t.Errorf("it was downloaded %d times", downloads.Load())
	}
}

// elsewhere is a server on another port, which must be sent no secret.
func elsewhere(t *testing.T, content string) string {
	_, server := serve(t, func(w http.ResponseWriter, r *http.Request) {
		var sent bytes.Buffer
		if _ = r.Write(&sent); strings.Contains(sent.String(), secret) {
			t.Errorf("another server was sent %s", &sent)
		}
		_, _ = io.WriteString(w, content)
	})
	return server.URL
}

func TestARedirectCarriesTheTokenOnlyToItsOwnHost(t *testing.T) {
	other := elsewhere(t, "moved")
	source, _ := serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "Bearer "+secret:
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.Path == "/here":
			http.Redirect(w, r, other, http.StatusFound)
		default:
			http.Redirect(w, r, "/here?sig="+secret, http.StatusFound)
		}
	})
	if got := must(source.Fetch(t.Context(), Bundle{})); string(got.Archive) != "moved" {
		t.Errorf("got %q", got.Archive)
	}
}

func TestFailuresAreNamedAlikeForServersAndRegistries(t *testing.T) {
	plain := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { t.Errorf("%s was asked for over plain HTTP", r.URL) }))
	defer plain.Close()
	status := func(code int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) { http.Error(w, r.Header.Get("Authorization"), code) }
	}
	both := func(t *testing.T, source Source, host, want string) {
		t.Helper()
		for _, location := range []string{"https://" + host + "/bundle?sig=" + secret, "oci://" + host + "/policy:live"} {
			source.Location = must(Parse(location))
			wantFailure(t, source, want)
		}
	}
	for want, handle := range map[string]http.HandlerFunc{
		"answered 401; check the token": status(401), "answered 404": status(404), "answered 500": status(500), "answered 304": status(304),
		"leads to plain HTTP": func(w http.ResponseWriter, r *http.Request) {
			http.Redirect(w, r, plain.URL+"?"+secret, http.StatusFound)
		},
		"larger than 8 MiB": func(w http.ResponseWriter, _ *http.Request) { _, _ = w.Write(make([]byte, MaxBytes+1)) },
		"is larger than":    func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "1099511627776") },
		"cut short":         func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "100") },
	} {
		t.Run(want, func(t *testing.T) {
			source, server := serve(t, handle)
			both(t, source, server.Listener.Addr().String(), want)
		})
	}
	source, server := serve(t, func(w http.ResponseWriter, r *http.Request) { http.Redirect(w, r, r.URL.String(), http.StatusFound) })
	host := server.Listener.Addr().String()
	wantFailure(t, source, "too many redirects")
	both(t, Source{}, host, "certificate is not trusted")
	both(t, Source{CAFile: source.TokenFile}, host, "holds no PEM certificate")
	both(t, Source{TokenFile: source.CAFile}, host, "one token alone")
	both(t, source, plain.Listener.Addr().String(), "does not use TLS")
	server.Close()
	both(t, source, host, "connection refused")
}

func TestASilentServerIsGivenUpOn(t *testing.T) {
	source, _ := serve(t, func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if _, err := source.Fetch(ctx, Bundle{}); err == nil || !strings.Contains(err.Error(), "did not answer in time") {
		t.Errorf("got %v", err)
	}
}

func TestARegistryGivesBackWhatWasPushed(t *testing.T) {
	registry, ctx := signingtest.NewRegistry(t, signingtest.Options{TLS: true}), t.Context()
	source := Source{Location: must(Parse("oci://" + registry.Host + "/team/policy:live")), CAFile: saved(t, string(registry.CA)), TokenFile: saved(t, secret)}
	pinned := source
	pinned.Location = must(Parse(must(source.Push(ctx, []byte("one"))).String()))
	first := must(source.Fetch(ctx, Bundle{}))
	before := len(registry.Requests())
	same := must(source.Fetch(ctx, first))
	if asked := registry.Requests()[before:]; !slices.Equal(asked, []string{"GET /v2/", "HEAD /v2/team/policy/manifests/live"}) {
		t.Errorf("a poll asked for %q", asked)
	}
	must(source.Push(ctx, []byte("two")))
	got := bytes.Join([][]byte{first.Archive, same.Archive, must(source.Fetch(ctx, first)).Archive, must(pinned.Fetch(ctx, Bundle{})).Archive}, []byte(" "))
	if string(got) != "one one two one" {
		t.Errorf("got %s", got)
	}

	// The registry wants the token, and keeps its blobs on another server.
	blobsAt := func(url string) {
		registry.Intercept(func(w http.ResponseWriter, r *http.Request, next http.Handler) {
			switch {
			case r.Header.Get("Authorization") != "Bearer "+secret:
				w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
				w.WriteHeader(http.StatusUnauthorized)
			case strings.Contains(r.URL.Path, "/blobs/"):
				http.Redirect(w, r, url, http.StatusTemporaryRedirect)
			default:
				next.ServeHTTP(w, r)
			}
		})
	}
	blobsAt(elsewhere(t, "two"))
	if got := must(source.Fetch(ctx, Bundle{})); string(got.Archive) != "two" {
		t.Errorf("got %q", got.Archive)
	}
	blobsAt(elsewhere(t, "not"))
	wantFailure(t, source, "damaged")
	registry.Push("team/policy:live", empty.Image)
	wantFailure(t, source, "must have one layer")
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{
		"https://a.example/b.tar.gz?sig=1#x", " HTTPS://a.example:8443/b c\n", "oci://a.example:5000/b/c:d", "oci://a.example/bc@sha256:" + strings.Repeat("0", 64),
		"oci://team/policy:live", "oci://a.example/policy", "http://a.example", "https://u:p@a.example", "https://", "s3://a/b", "policy.tar.gz",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		location, err := Parse(text)
		if err != nil {
			return
		}
		shown := location.String()
		if !IsRemote(text) || strings.Contains(shown, "?") || !strings.HasPrefix(shown, "https://") && !strings.HasPrefix(shown, "oci://") {
			t.Errorf("%q is shown as %q", text, shown)
		}
		if again, err := Parse(shown); err != nil || again.String() != shown {
			t.Errorf("%q does not read back: %v", shown, err)
		}
	})
}
