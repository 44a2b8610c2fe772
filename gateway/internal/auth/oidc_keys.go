package auth

import (
	"context"
	"crypto/rsa"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/textfile"
)

const (
	// KeyInterval is how often [Issuers.Refresh] is due.
	KeyInterval = 5 * time.Minute
	// minFetchInterval is the minimum time between two fetches, since anyone can cause one by naming an unknown key.
	minFetchInterval = 10 * time.Second
	fetchTimeout     = 5 * time.Second
	// keyLifetime is how long keys are trusted while their issuer cannot be reached.
	keyLifetime = time.Hour
	maxKeys     = 128
	minRSABits  = 2048
)

// keySource returns an issuer's current keys.
type keySource func(context.Context) ([]jose.JSONWebKey, error)

// keyCache caches an issuer's keys. go-oidc's RemoteKeySet fetches on every unknown key id and keeps a withdrawn key
// until then, and MicahParks/jwkset keeps the old keys for as long as the issuer is unreachable.
type keyCache struct {
	source keySource
	now    func() time.Time
	log    *slog.Logger

	mu                   sync.Mutex
	keys                 []jose.JSONWebKey
	fetched, lastAttempt time.Time
	failure              error
	// done is closed when the latest fetch has ended.
	done chan struct{}
}

// find returns the keys that a token with this key id may be signed by. It waits for the issuer only if none is cached.
func (s *keyCache) find(ctx context.Context, id string) ([]jose.JSONWebKey, error) {
	if keys, _ := s.cached(id); len(keys) > 0 {
		return keys, nil
	}
	if s.refresh(ctx); ctx.Err() != nil {
		return nil, ctx.Err()
	}
	keys, failure := s.cached(id)
	if len(keys) == 0 && failure != nil {
		return nil, ErrIssuer
	}
	return keys, nil
}

func (s *keyCache) cached(id string) (keys []jose.JSONWebKey, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.now().Sub(s.fetched) < keyLifetime {
		keys = slices.DeleteFunc(slices.Clone(s.keys), func(key jose.JSONWebKey) bool { return id != "" && key.KeyID != "" && key.KeyID != id })
	}
	return keys, s.failure
}

// refresh starts a fetch unless one began recently, and waits for the latest. Cancelling ctx does not cancel the fetch.
func (s *keyCache) refresh(ctx context.Context) {
	s.mu.Lock()
	if now := s.now(); now.Sub(s.lastAttempt).Abs() >= minFetchInterval {
		s.lastAttempt, s.done = now, make(chan struct{})
		go s.fetch(s.done)
	}
	done := s.done
	s.mu.Unlock()
	select {
	case <-done:
	case <-ctx.Done():
	}
}

func (s *keyCache) fetch(done chan<- struct{}) {
	defer close(done)
	ctx, cancel := context.WithTimeout(context.Background(), fetchTimeout)
	defer cancel()
	keys, err := s.source(ctx)
	if err != nil {
		s.log.Error("an issuer's keys could not be fetched", "error", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	// An issuer that answers with no keys has withdrawn them all.
	if s.failure = err; err == nil || errors.Is(err, errNoKeys) {
		s.keys, s.fetched = keys, s.now()
	}
}

var errNoKeys = fmt.Errorf("the key set has no public signing key of a known kind: RSA of %d bits or more, ECDSA or Ed25519", minRSABits)

// parseKeys skips keys that it cannot use, as RFC 7517 asks.
func parseKeys(document []byte) ([]jose.JSONWebKey, error) {
	var set struct{ Keys []json.RawMessage }
	if err := json.Unmarshal(document, &set); err != nil || set.Keys == nil {
		return nil, errors.New(`this is not a JSON Web Key Set, which looks like {"keys": [...]}`)
	}
	if len(set.Keys) > maxKeys {
		return nil, fmt.Errorf("the key set has more than %d keys", maxKeys)
	}
	var keys []jose.JSONWebKey
	for _, text := range set.Keys {
		var key jose.JSONWebKey
		if key.UnmarshalJSON(text) != nil || !key.IsPublic() || (key.Use != "" && key.Use != "sig") {
			continue
		}
		if public, ok := key.Key.(*rsa.PublicKey); !ok || public.N.BitLen() >= minRSABits {
			keys = append(keys, key)
		}
	}
	if len(keys) == 0 {
		return nil, errNoKeys
	}
	return keys, nil
}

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
