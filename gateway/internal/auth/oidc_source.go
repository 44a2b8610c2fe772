package auth

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/go-jose/go-jose/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const maxDocumentBytes = 1 << 20

// newKeySource reads each file that an issuer names once, so that a mistake shows at start.
func newKeySource(o config.Issuer, path func(string) string) (keySource, error) {
	if o.JWKSFile != "" {
		source := fileKeys(path(o.JWKSFile))
		if _, err := source(context.Background()); err != nil {
			return nil, fmt.Errorf("jwks_file: %w", err)
		}
		return source, nil
	}
	r := remoteIssuer{issuer: o.Issuer, keysURL: o.JWKSURL}
	if o.CA != "" {
		r.caFile = path(o.CA)
	}
	if o.TokenFile != "" {
		r.tokenFile = path(o.TokenFile)
	}
	if _, err := r.newFetcher(); err != nil {
		return nil, err
	}
	return r.keys, nil
}

func fileKeys(path string) keySource {
	return func(context.Context) ([]jose.JSONWebKey, error) {
		document, err := textfile.Read(path)
		if err != nil {
			return nil, err
		}
		keys, err := parseKeys(document)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		return keys, nil
	}
}

// remoteIssuer is an issuer whose keys are fetched.
type remoteIssuer struct{ issuer, keysURL, caFile, tokenFile string }

// newFetcher reads the credentials. It is called for each fetch, because a cluster replaces both files.
func (r remoteIssuer) newFetcher() (f fetcher, err error) {
	settings := &tls.Config{MinVersion: tls.VersionTLS12}
	if r.caFile != "" {
		if settings.RootCAs, err = textfile.ReadCertPool(r.caFile); err != nil {
			return f, fmt.Errorf("ca: %w", err)
		}
	}
	if r.tokenFile != "" {
		if f.token, err = textfile.ReadToken(r.tokenFile); err != nil {
			return f, fmt.Errorf("token_file: %w", err)
		}
	}
	f.transport = &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true, MaxResponseHeaderBytes: 64 << 10, TLSClientConfig: settings}
	return f, nil
}

func (r remoteIssuer) keys(ctx context.Context) ([]jose.JSONWebKey, error) {
	f, err := r.newFetcher()
	if err != nil {
		return nil, err
	}
	address := r.keysURL
	if address == "" {
		if address, err = f.discover(ctx, r.issuer); err != nil {
			return nil, fmt.Errorf("discovery: %w", err)
		}
	}
	document, err := f.get(ctx, address)
	if err != nil {
		return nil, err
	}
	return parseKeys(document)
}

// fetcher follows no redirect, which could lead away from TLS.
type fetcher struct {
	transport *http.Transport
	token     string
}

func (f fetcher) discover(ctx context.Context, issuer string) (keysURL string, err error) {
	document, err := f.get(ctx, strings.TrimSuffix(issuer, "/")+"/.well-known/openid-configuration")
	if err != nil {
		return "", err
	}
	var found struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	switch err := json.Unmarshal(document, &found); {
	case err != nil:
		return "", err
	case found.Issuer != issuer:
		return "", fmt.Errorf("the issuer calls itself %.200q, not %q; the two must be equal", found.Issuer, issuer)
	case !config.IsKeyURL(found.Keys):
		return "", errors.New("jwks_uri is not an https URL")
	}
	return found.Keys, nil
}

func (f fetcher) get(ctx context.Context, address string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, address, nil)
	if err != nil {
		return nil, err
	}
	if f.token != "" {
		request.Header.Set("Authorization", "Bearer "+f.token)
	}
	response, err := f.transport.RoundTrip(request)
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", address, err)
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("GET %s: status %d", address, response.StatusCode)
	}
	document, err := io.ReadAll(io.LimitReader(response.Body, maxDocumentBytes+1))
	if err != nil {
		return nil, fmt.Errorf("GET %s: %w", address, err)
	}
	if len(document) > maxDocumentBytes {
		return nil, fmt.Errorf("GET %s: the answer is larger than %d MiB", address, maxDocumentBytes>>20)
	}
	return document, nil
}
