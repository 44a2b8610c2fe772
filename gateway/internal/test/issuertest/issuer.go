// Package issuertest runs an OpenID Connect issuer on loopback, over TLS, for tests.
package issuertest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"encoding/json"
	"encoding/pem"
	"io"
	"log"
	"maps"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"
)

// Audience is that of a token whose claims name no other.
const Audience = "sallyport"

// Issuer serves discovery, and its keys at /keys, until the test ends.
type Issuer struct {
	// URL is the issuer's name, and CA the PEM file of its certificate.
	URL, CA string

	t        testing.TB
	key      atomic.Pointer[jose.JSONWebKey]
	requests atomic.Int64
	before   atomic.Value // the function given to Intercept
}

// Start starts an issuer with one ECDSA key.
func Start(t testing.TB) *Issuer {
	t.Helper()
	i := &Issuer{t: t, CA: filepath.Join(t.TempDir(), "ca.pem")}
	i.Rotate()
	server := httptest.NewUnstartedServer(http.HandlerFunc(i.serve))
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	i.URL = server.URL
	i.must(os.WriteFile(i.CA, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw}), 0o600))
	return i
}

func (i *Issuer) must(err error) {
	i.t.Helper()
	if err != nil {
		i.t.Fatal(err)
	}
}

func (i *Issuer) serve(w http.ResponseWriter, r *http.Request) {
	i.requests.Add(1)
	before, _ := i.before.Load().(func(http.ResponseWriter, *http.Request) bool)
	switch {
	case before != nil && before(w, r):
	case r.URL.Path == "/.well-known/openid-configuration":
		_ = json.NewEncoder(w).Encode(map[string]string{"issuer": i.URL, "jwks_uri": i.URL + "/keys"})
	case r.URL.Path == "/keys":
		_, _ = w.Write(i.Keys())
	default:
		http.NotFound(w, r)
	}
}

// Intercept shows each request to handle first, which reports whether it has answered. Nil ends that.
func (i *Issuer) Intercept(handle func(http.ResponseWriter, *http.Request) bool) {
	i.before.Store(handle)
}

// Requests counts the requests so far.
func (i *Issuer) Requests() int { return int(i.requests.Load()) }

// Rotate replaces the key with a new one.
func (i *Issuer) Rotate() {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	i.must(err)
	i.Use(key, jose.ES256)
}

// Use replaces the key, under a new id.
func (i *Issuer) Use(key crypto.Signer, algorithm jose.SignatureAlgorithm) {
	i.key.Store(&jose.JSONWebKey{Key: key, KeyID: rand.Text(), Algorithm: string(algorithm), Use: "sig"})
}

// Key returns the private key.
func (i *Issuer) Key() jose.JSONWebKey { return *i.key.Load() }

// Keys returns the public key set.
func (i *Issuer) Keys() []byte {
	key := i.Key()
	document, err := json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{key.Public()}})
	i.must(err)
	return document
}

// Token signs claims, over those of a good token for "robot" that lasts three hours. A nil value removes a claim.
func (i *Issuer) Token(claims map[string]any) string { return i.TokenBy(i.Key(), claims) }

// TokenBy is [Issuer.Token] with any key.
func (i *Issuer) TokenBy(key jose.JSONWebKey, claims map[string]any) string {
	all := map[string]any{"iss": i.URL, "aud": Audience, "sub": "robot", "exp": time.Now().Add(3 * time.Hour).Unix()}
	maps.Copy(all, claims)
	maps.DeleteFunc(all, func(_ string, value any) bool { return value == nil })
	signer, err := jose.NewSigner(jose.SigningKey{Algorithm: jose.SignatureAlgorithm(key.Algorithm), Key: key}, nil)
	i.must(err)
	token, err := jwt.Signed(signer).Claims(all).Serialize()
	i.must(err)
	return token
}
