// Package remotebundle fetches a policy bundle from an HTTPS server or an OCI registry, and publishes one to a registry.
//
// It moves bytes, and trusts none of them: the caller checks the signature. It speaks only TLS, sends a credential only to the
// host that it is for, and bounds every response. An error holds no credential and nothing that a server wrote, and
// has the same text each time for the same fault.
package remotebundle

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/google/go-containerregistry/pkg/name"

	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const (
	// MaxBytes bounds a bundle, as it does one in a file.
	MaxBytes = 8 << 20
	// Timeout bounds one fetch or push, with all of its requests.
	Timeout      = 30 * time.Second
	maxRedirects = 5
)

// Location is where a bundle is: a URL, or a tag or digest in a registry.
type Location struct {
	url       *url.URL
	reference name.Reference
}

// IsRemote reports whether a setting is meant as a [Location], and not as a path.
func IsRemote(setting string) bool { return strings.Contains(setting, "://") }

// Parse reads https://HOST/PATH or oci://HOST/REPOSITORY:TAG. Its errors do not repeat the text, which may hold a password.
func Parse(text string) (Location, error) {
	u, err := url.Parse(strings.TrimSpace(text))
	switch {
	case err == nil && u.Scheme == "http":
		return Location{}, errors.New("plain HTTP is refused; use https://")
	case err != nil || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "oci":
		return Location{}, errors.New("write https://HOST/PATH or oci://HOST/REPOSITORY:TAG")
	case u.User != nil:
		return Location{}, errors.New(`it must not hold a user or password; put a bearer token in a file, or run "docker login" for a registry`)
	case u.Scheme == "https":
		return Location{url: u}, nil
	}
	// Strictly, so that neither a default registry nor a default tag is filled in.
	reference, err := name.ParseReference(u.Host+u.Path, name.StrictValidation)
	if err != nil || u.RawQuery != "" || u.Fragment != "" {
		return Location{}, errors.New("write oci://HOST/REPOSITORY:TAG or oci://HOST/REPOSITORY@sha256:DIGEST, with the repository in lower case")
	}
	return Location{reference: reference}, nil
}

// String leaves out a URL's query, which may be a signature that grants access.
func (l Location) String() string {
	if l.reference != nil {
		return "oci://" + l.reference.String()
	}
	return (&url.URL{Scheme: l.url.Scheme, Host: l.url.Host, Path: l.url.Path}).String()
}

// Source is a location, with the means to reach it. Its files are read for each call, so they can be replaced.
type Source struct {
	Location
	// CAFile, if set, holds certificates that are trusted besides the system's.
	CAFile string
	// TokenFile, if set, holds a bearer token. Without it a registry gets the credentials in Docker's configuration.
	TokenFile string
}

// Bundle is an archive that has not been verified.
type Bundle struct {
	Archive []byte
	// Version is the server's ETag, or the digest of the registry's manifest. It may be empty.
	Version string
}

// Fetch returns the bundle. It returns last, and downloads nothing, if the server says that it is unchanged.
func (s Source) Fetch(ctx context.Context, last Bundle) (Bundle, error) {
	fetch := s.get
	if s.reference != nil {
		fetch = s.pull
	}
	var bundle Bundle
	err := s.connect(ctx, func(ctx context.Context, transport http.RoundTripper, token string) (err error) {
		bundle, err = fetch(ctx, transport, token, last)
		return err
	})
	if err != nil {
		return Bundle{}, fmt.Errorf("cannot fetch the policy bundle %s: %w", s.Location, err)
	}
	return bundle, nil
}

func (s Source) connect(ctx context.Context, use func(ctx context.Context, transport http.RoundTripper, token string) error) (err error) {
	var token string
	if s.TokenFile != "" {
		if token, err = textfile.ReadToken(s.TokenFile); err != nil {
			return fmt.Errorf("reading the token: %w", err)
		}
	}
	transport, err := newTransport(s.CAFile)
	if err != nil {
		return fmt.Errorf("reading the CA certificates: %w", err)
	}
	defer transport.next.CloseIdleConnections()
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	if err := use(ctx, transport, token); err != nil {
		return explain(cmp.Or(ctx.Err(), err))
	}
	return nil
}

// get speaks OPA's bundle protocol, which is a conditional GET.
func (s Source) get(ctx context.Context, transport http.RoundTripper, token string, last Bundle) (Bundle, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, s.url.String(), nil)
	if err != nil {
		return Bundle{}, err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	if last.Version != "" {
		request.Header.Set("If-None-Match", last.Version)
	}
	client := http.Client{Transport: transport, CheckRedirect: func(next *http.Request, via []*http.Request) error {
		// net/http would pass the token to another port or a subdomain, and the query in Referer.
		if next.Header.Del("Referer"); !strings.EqualFold(next.URL.Host, s.url.Host) {
			next.Header.Del("Authorization")
		}
		if len(via) > maxRedirects {
			return failure("there are too many redirects")
		}
		return nil
	}}
	response, err := client.Do(request)
	if err != nil {
		return Bundle{}, err
	}
	defer response.Body.Close()
	switch {
	case response.StatusCode == http.StatusNotModified && last.Version != "":
		return last, nil
	case response.StatusCode != http.StatusOK:
		return Bundle{}, statusFailure(response.StatusCode)
	}
	archive, err := io.ReadAll(response.Body)
	return Bundle{Archive: archive, Version: response.Header.Get("ETag")}, err
}
