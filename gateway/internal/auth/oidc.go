package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-jose/go-jose/v4/jwt"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
)

const (
	// oidcPrefix begins the principal's name and the id of every token from an
	// issuer. Neither the name nor the id of a stored token can hold a colon.
	oidcPrefix = "oidc:"
	// maxOIDCTokenBytes fits in the console's sign-in form.
	maxOIDCTokenBytes  = 15 << 10
	defaultMaxLifetime = 24 * time.Hour
	// clockSkew is how far an issuer's clock may be ahead. Expiry gets no such grace.
	clockSkew = time.Minute
)

// The further reasons for which an issuer's token is not accepted. The text of the
// first two is for the caller, and holds nothing that is in the token.
var (
	ErrRejected = errors.New("the token is not accepted")
	ErrNoRole   = errors.New("the token is genuine, but no rule of this gateway gives its claims a role")
	ErrIssuer   = errors.New("the issuer's keys are not available")
)

func rejected(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrRejected, fmt.Sprintf(format, args...))
}

// signatureAlgorithms are all asymmetric, so that a public key can never serve as a secret.
var signatureAlgorithms = []jose.SignatureAlgorithm{
	jose.RS256, jose.RS384, jose.RS512, jose.PS256, jose.PS384, jose.PS512, jose.ES256, jose.ES384, jose.ES512, jose.EdDSA,
}

// Issuers are the OpenID Connect issuers whose tokens are accepted.
type Issuers struct {
	byClaim map[string]*issuer
	now     func() time.Time
	// digest covers the settings that say whose tokens are accepted, and as whom.
	digest string
}

type issuer struct {
	config.Issuer
	keys    *keyCache
	mapping mapping
}

// Trust makes t accept the tokens of issuers too, and must come before the first
// call of Authenticate. It reads the files that they name, through path, and
// contacts nobody: an issuer that is down must not keep the gateway from starting.
func (t *Tokens) Trust(issuers []config.Issuer, path func(string) string, log *slog.Logger) (*Issuers, error) {
	all := &Issuers{byClaim: map[string]*issuer{}, now: t.ledger.Now}
	digest := sha256.New()
	for i, o := range issuers {
		_, _ = fmt.Fprintf(digest, "%q", []any{o.Name, o.Issuer, o.Audience, o.SubjectClaim, o.LabelClaims, o.Rules}) // fmt sorts a map's keys
		mapping, err := newMapping(o)
		if err != nil {
			return nil, fmt.Errorf("oidc[%d].%w", i, err)
		}
		source, err := newKeySource(o, path)
		if err != nil {
			return nil, fmt.Errorf("oidc[%d].%w", i, err)
		}
		all.byClaim[o.Issuer] = &issuer{Issuer: o, mapping: mapping, keys: &keyCache{source: source, now: all.now, log: log.With("issuer", o.Name)}}
	}
	all.digest, t.issuers = fmt.Sprintf("%.16x", digest.Sum(nil)), all
	return all, nil
}

// Refresh fetches every issuer's keys. Call it at start and at each [KeyInterval], so that a withdrawn key stops working.
func (s *Issuers) Refresh(ctx context.Context) {
	var fetches sync.WaitGroup
	for _, issuer := range s.byClaim {
		fetches.Go(func() { issuer.keys.refresh(ctx) })
	}
	fetches.Wait()
}

func (s *Issuers) authenticate(ctx context.Context, raw string) (Principal, error) {
	if s == nil || len(s.byClaim) == 0 || strings.Count(raw, ".") != 2 {
		return Principal{}, ErrUnknown
	}
	if len(raw) > maxOIDCTokenBytes {
		return Principal{}, rejected("it is longer than %d KiB", maxOIDCTokenBytes>>10)
	}
	token, err := jwt.ParseSigned(raw, signatureAlgorithms)
	if err != nil {
		return Principal{}, rejected("it is not a JWT with an RSA, ECDSA or Ed25519 signature")
	}
	// Until the signature is checked, these only choose among the configured issuers.
	var registered jwt.Claims
	if err := token.UnsafeClaimsWithoutVerification(&registered); err != nil {
		return Principal{}, rejected("its claims are malformed")
	}
	issuer := s.byClaim[registered.Issuer]
	if issuer == nil {
		return Principal{}, rejected(`its "iss" is not an issuer that this gateway trusts`)
	}
	payload, err := issuer.verify(ctx, token)
	if err != nil {
		return Principal{}, err
	}
	if err := issuer.check(registered, s.now()); err != nil {
		return Principal{}, err
	}
	who, err := issuer.mapping.principal(payload)
	if err != nil {
		return Principal{}, err
	}
	who.Token = fmt.Sprintf("%s%.8x:%d", oidcPrefix, sha256.Sum256(payload), *registered.Expiry)
	return who, nil
}

// verify returns the claims of a token that one of the issuer's keys has signed.
func (i *issuer) verify(ctx context.Context, token *jwt.JSONWebToken) (json.RawMessage, error) {
	header := token.Headers[0]
	keys, err := i.keys.find(ctx, header.KeyID)
	if err != nil {
		return nil, err
	}
	for _, key := range keys {
		var payload json.RawMessage
		if (key.Algorithm == "" || key.Algorithm == header.Algorithm) && token.Claims(key.Key, &payload) == nil {
			return payload, nil
		}
	}
	return nil, rejected("none of its issuer's keys signed it")
}

func (i *issuer) check(claims jwt.Claims, now time.Time) error {
	longest := cmp.Or(time.Duration(i.MaxLifetime), defaultMaxLifetime)
	switch {
	case !claims.Audience.Contains(i.Audience):
		return rejected(`its "aud" does not hold %q; ask the issuer for a token with that audience`, i.Audience)
	case claims.Expiry == nil:
		return rejected(`it has no "exp", and a token that cannot be revoked must expire`)
	case int64(*claims.Expiry) <= now.Unix():
		return ErrExpired
	case int64(*claims.Expiry) > now.Add(longest).Add(clockSkew).Unix():
		return rejected("it is valid for more than %v; ask the issuer for a shorter one", longest)
	case claims.NotBefore != nil && int64(*claims.NotBefore) > now.Add(clockSkew).Unix():
		return rejected(`its "nbf" is in the future; compare the clocks of the issuer and the gateway`)
	}
	return nil
}

// checkOIDCExpiry reads the expiry from the end of the token's id, so that replicas need no shared state.
func checkOIDCExpiry(id string, now time.Time) error {
	expiry, err := strconv.ParseInt(id[strings.LastIndexByte(id, ':')+1:], 10, 64)
	switch {
	case err != nil:
		return ErrUnknown
	case expiry <= now.Unix():
		return ErrExpired
	}
	return nil
}
