package auth

import (
	"cmp"
	"context"
	"crypto"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/rsa"
	"encoding/base64"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-jose/go-jose/v4"
	gocmp "github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/issuertest"
)

type (
	object = map[string]any
	texts  = map[string]string
)

// relying is a gateway's tokens, with a clock that the test moves.
type relying struct {
	*Tokens
	t        testing.TB
	ahead    atomic.Int64
	operator strings.Builder
}

func trusting(issuer *issuertest.Issuer) config.Issuer {
	return config.Issuer{
		Name: "corp", Issuer: issuer.URL, Audience: issuertest.Audience, CA: issuer.CA,
		Rules: []config.ClaimRule{{Claims: texts{"sub": "*"}, Role: RoleAgent}},
	}
}

func asGiven(path string) string { return path }

func rely(t testing.TB, issuers ...config.Issuer) *relying {
	t.Helper()
	r, start := &relying{t: t}, time.Now()
	r.Tokens = open(t, ledger.Options{StateDir: t.TempDir(), Now: func() time.Time { return start.Add(time.Duration(r.ahead.Load())) }})
	if _, err := r.Trust(issuers, asGiven, slog.New(slog.NewTextHandler(&r.operator, nil))); err != nil {
		t.Fatal(err)
	}
	return r
}

func (r *relying) pass(d time.Duration) { r.ahead.Add(int64(d)) }

func (r *relying) expect(token string, want error) Principal {
	r.t.Helper()
	who, err := r.Authenticate(r.t.Context(), token)
	if !errors.Is(err, want) {
		r.t.Errorf("got %v, want %v", err, want)
	}
	return who
}

func saved(t testing.TB, path, content string) string {
	t.Helper()
	path = cmp.Or(path, filepath.Join(t.TempDir(), "file"))
	if err := os.WriteFile(path, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestIssuedClaimsGiveRolesAndLabels(t *testing.T) {
	issuer := issuertest.Start(t)
	o := trusting(issuer)
	o.Rules = []config.ClaimRule{
		{Claims: texts{"groups": "security", "mfa": "true"}, Role: RoleAdmin},
		{Claims: texts{"email": "*@example.com"}, Role: RoleAuditor},
		{Claims: texts{"/https:~1~1example.com~1org/id": "9007199254740993"}, Role: RoleAuthor},
		{Claims: texts{"sub": "system:serviceaccount:agents:*"}, Role: RoleAgent},
		{Claims: texts{"sub": "system:serviceaccount:monitoring:*"}, Role: RoleMonitor},
	}
	r := rely(t, o)
	for _, c := range []struct {
		claims object
		role   string
	}{
		{object{"groups": []string{"staff", "security"}, "mfa": true, "sub": "system:serviceaccount:agents:a"}, RoleAdmin},
		{object{"groups": "security", "mfa": "true"}, RoleAdmin},
		{object{"groups": []string{"security"}}, ""},
		{object{"groups": []string{"security-interns", "not-security", "Security", "security\n"}, "mfa": true}, ""},
		{object{"Groups": "security", "mfa": true}, ""},
		{object{"email": "a@example.com", "email_verified": true}, RoleAuditor},
		{object{"email": "a@example.com", "email_verified": false}, ""},
		{object{"email": "a@example.com"}, ""},
		{object{"email": "a@exampleXcom", "email_verified": true}, ""},
		{object{"email": "a@example.com.example.org", "email_verified": true}, ""},
		{object{"https://example.com/org": object{"id": 9007199254740993}}, RoleAuthor},
		{object{"https://example.com/org": object{"id": 9007199254740992}}, ""},
		{object{"sub": "system:serviceaccount:agents:a"}, RoleAgent},
		{object{"sub": "system:serviceaccount:agents-2:a"}, ""},
		{object{"sub": "system:serviceaccount:monitoring:a"}, RoleMonitor},
	} {
		who, err := r.Authenticate(t.Context(), issuer.Token(c.claims))
		if who.Role != c.role || errors.Is(err, ErrNoRole) != (c.role == "") {
			t.Errorf("%v: got the role %q and %v, want %q", c.claims, who.Role, err, c.role)
		}
	}

	o = trusting(issuer)
	o.SubjectClaim, o.LabelClaims, o.Rules[0].Labels = "/kubernetes.io/serviceaccount/name", texts{"namespace": "/kubernetes.io/namespace"}, texts{"team": "a"}
	r = rely(t, o)
	account := func(namespace any) string {
		return issuer.Token(object{"kubernetes.io": object{"namespace": namespace, "serviceaccount": object{"name": "ci"}}})
	}
	who := r.expect(account("agents"), nil)
	if diff := gocmp.Diff(Principal{Name: "oidc:corp:ci", Role: RoleAgent, Labels: texts{"team": "a", "namespace": "agents"}, Token: who.Token}, who); diff != "" {
		t.Error(diff)
	}
	for _, unfit := range []any{nil, []string{"a"}, "a\x1b[2J", strings.Repeat("a", 257)} {
		r.expect(account(unfit), ErrRejected)
	}
}

func TestIssuedTokensAreRefusedWithTheCause(t *testing.T) {
	issuer, other := issuertest.Start(t), issuertest.Start(t)
	second := trusting(other)
	second.Name = "other"
	r, now := rely(t, trusting(issuer), second), time.Now()
	parts := strings.Split(issuer.Token(nil), ".")
	underItsID := other.Key()
	underItsID.KeyID = issuer.Key().KeyID
	for name, c := range map[string]struct{ token, want string }{
		"another audience":     {issuer.Token(object{"aud": []string{"elsewhere"}}), `"aud" does not hold "sallyport"`},
		"no audience":          {issuer.Token(object{"aud": nil, "AUD": "sallyport"}), `"aud" does not hold`},
		"unknown issuer":       {issuer.Token(object{"iss": issuer.URL + "/"}), `"iss" is not`},
		"no expiry":            {issuer.Token(object{"exp": nil}), `no "exp"`},
		"expired":              {issuer.Token(object{"exp": now.Unix() - 1}), "has expired"},
		"long-lived":           {issuer.Token(object{"exp": now.Add(25 * time.Hour).Unix()}), "more than 24h"},
		"expiry as text":       {issuer.Token(object{"exp": "never"}), "malformed"},
		"early":                {issuer.Token(object{"nbf": now.Unix() + 120}), `"nbf"`},
		"no subject":           {issuer.Token(object{"sub": nil}), `claim "sub"`},
		"look-alike subject":   {issuer.Token(object{"sub": "r\u043ebot"}), `claim "sub"`},
		"two-line subject":     {issuer.Token(object{"sub": "robot\n"}), `claim "sub"`},
		"huge":                 {issuer.Token(object{"pad": strings.Repeat("a", maxOIDCTokenBytes)}), "longer than 15 KiB"},
		"another issuer's key": {issuer.TokenBy(other.Key(), nil), "none of its issuer's keys"},
		"a borrowed key id":    {issuer.TokenBy(underItsID, nil), "none of its issuer's keys"},
		"changed claims":       {parts[0] + "." + strings.Split(issuer.Token(object{"sub": "root"}), ".")[1] + "." + parts[2], "none of its issuer's keys"},
		"unsigned":             {base64.RawURLEncoding.EncodeToString([]byte(`{"alg":"none"}`)) + "." + parts[1] + ".", "not a JWT"},
		"symmetric":            {issuer.TokenBy(jose.JSONWebKey{Key: issuer.Keys(), Algorithm: "HS256"}, nil), "not a JWT"},
		"not a token":          {"hello", "not known"},
	} {
		if who, err := r.Authenticate(t.Context(), c.token); err == nil || !strings.Contains(err.Error(), c.want) || who.Name != "" {
			t.Errorf("%s: got %q and %v, want %q", name, who.Name, err, c.want)
		}
	}
	r.expect(issuer.Token(object{"aud": []string{"elsewhere", "sallyport"}, "nbf": now.Unix() + 30}), nil)
	rely(t).expect(issuer.Token(nil), ErrUnknown)
}

func TestIssuedPrincipalsNeverCollide(t *testing.T) {
	first, second := issuertest.Start(t), issuertest.Start(t)
	o := trusting(second)
	o.Name = "corp-2"
	r := rely(t, trusting(first), o)
	owners := texts{}
	rapid.Check(t, func(t *rapid.T) {
		issuer := rapid.SampledFrom([]*issuertest.Issuer{first, second}).Draw(t, "issuer")
		subject := rapid.StringMatching(`(oidc:|corp:|corp-2:|-2:|system:|local:|:|a){1,3}`).Draw(t, "subject")
		who, err := r.Authenticate(context.Background(), issuer.Token(object{"sub": subject}))
		owner := issuer.URL + " " + subject
		if err != nil || cmp.Or(owners[who.Name], owner) != owner || !strings.HasPrefix(who.Name, "oidc:") {
			t.Fatalf("%s is %q, as is %q: %v", owner, who.Name, owners[who.Name], err)
		}
		owners[who.Name] = owner
		if _, _, err := r.Create(context.Background(), "root", CreateOptions{Name: who.Name, Role: RoleAgent}); !errors.Is(err, ErrInvalid) {
			t.Fatalf("a stored token named %q: %v", who.Name, err)
		}
	})
}

func TestIssuedTokenEndsAtItsExpiry(t *testing.T) {
	issuer := issuertest.Start(t)
	r := rely(t, trusting(issuer))
	token := issuer.Token(object{"exp": r.ledger.Now().Unix() + 60})
	id := r.expect(token, nil).Token
	r.pass(59 * time.Second)
	if err := r.Live(t.Context(), Principal{Token: id}); err != nil {
		t.Error(err)
	}
	r.pass(time.Second)
	if err := r.Live(t.Context(), Principal{Token: id}); !errors.Is(err, ErrExpired) {
		t.Error(err)
	}
	r.expect(token, ErrExpired)
}

func TestIssuerKeyKinds(t *testing.T) {
	strong, err1 := rsa.GenerateKey(rand.Reader, 2048)
	weak, err2 := rsa.GenerateKey(rand.Reader, 1024)
	_, edwards, err3 := ed25519.GenerateKey(rand.Reader)
	if err := errors.Join(err1, err2, err3); err != nil {
		t.Fatal(err)
	}
	issuer := issuertest.Start(t)
	r := rely(t, trusting(issuer))
	for _, c := range []struct {
		key       crypto.Signer
		algorithm jose.SignatureAlgorithm
		want      error
	}{{strong, jose.RS256, nil}, {strong, jose.PS384, nil}, {edwards, jose.EdDSA, nil}, {weak, jose.RS256, ErrIssuer}} {
		issuer.Use(c.key, c.algorithm)
		r.pass(minFetchInterval)
		r.expect(issuer.Token(nil), c.want)
	}
}

func TestIssuerFetchesAreFewAndFollowRotation(t *testing.T) {
	issuer := issuertest.Start(t)
	r := rely(t, trusting(issuer))
	old := issuer.Token(nil)
	var callers sync.WaitGroup
	for range 20 {
		callers.Go(func() { r.expect(old, nil) })
	}
	callers.Wait()
	issuer.Rotate()
	for range 20 {
		r.expect(issuer.Token(nil), ErrRejected)
	}
	if n := issuer.Requests(); n != 2 {
		t.Errorf("%d requests, want one for discovery and one for the keys", n)
	}
	r.pass(minFetchInterval)
	current := issuer.Token(nil)
	r.expect(current, nil)
	r.expect(old, ErrRejected)

	// A withdrawn key goes at the next refresh, though no token names another.
	issuer.Rotate()
	r.pass(KeyInterval)
	r.issuers.Refresh(t.Context())
	r.expect(current, ErrRejected)
}

func answering(path string, status int, body string) func(http.ResponseWriter, *http.Request) bool {
	return func(w http.ResponseWriter, r *http.Request) bool {
		if !strings.HasSuffix(r.URL.Path, path) {
			return false
		}
		w.Header().Set("Location", "/moved")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
		return true
	}
}

func TestIssuerOutage(t *testing.T) {
	issuer := issuertest.Start(t)
	r, token := rely(t, trusting(issuer)), issuer.Token(nil)
	r.expect(token, nil)
	issuer.Intercept(answering("", http.StatusBadGateway, ""))
	r.pass(keyLifetime - time.Minute)
	r.issuers.Refresh(t.Context())
	r.expect(token, nil)
	r.pass(time.Minute)
	r.expect(token, ErrIssuer)
	issuer.Intercept(nil)
	r.pass(minFetchInterval)
	r.expect(token, nil)

	issuer.Intercept(answering("/keys", http.StatusOK, `{"keys": []}`))
	r.pass(KeyInterval)
	r.issuers.Refresh(t.Context())
	r.expect(token, ErrIssuer)
}

func TestIssuerFaultsAreNamedToTheOperator(t *testing.T) {
	t.Parallel()
	issuer := issuertest.Start(t)
	const discovery = "/openid-configuration"
	for want, fault := range map[string]func(http.ResponseWriter, *http.Request) bool{
		"calls itself":           answering(discovery, http.StatusOK, `{"issuer": "other"}`),
		"not an https URL":       answering(discovery, http.StatusOK, fmt.Sprintf(`{"issuer": %q, "jwks_uri": %q}`, issuer.URL, strings.Replace(issuer.URL, "https", "http", 1))),
		"status 302":             answering("/keys", http.StatusFound, ""),
		"larger than 1 MiB":      answering("/keys", http.StatusOK, strings.Repeat(" ", 2<<20)),
		"not a JSON Web Key Set": answering("/keys", http.StatusOK, "<html>"),
		"more than 128 keys":     answering("/keys", http.StatusOK, `{"keys": [{}`+strings.Repeat(",{}", maxKeys)+`]}`),
		"no public signing key":  answering("/keys", http.StatusOK, `{"keys": [{"kty": "oct", "k": "c2VjcmV0"}]}`),
		"deadline exceeded":      func(_ http.ResponseWriter, r *http.Request) bool { <-r.Context().Done(); return true },
		"certificate":            nil,
	} {
		o := trusting(issuer)
		if issuer.Intercept(fault); fault == nil {
			o.CA = ""
		}
		r := rely(t, o)
		if r.expect(issuer.Token(nil), ErrIssuer); !strings.Contains(r.operator.String(), want) {
			t.Errorf("the operator's log lacks %q: %s", want, &r.operator)
		}
	}
}

func TestIssuerThatWantsAToken(t *testing.T) {
	issuer := issuertest.Start(t)
	o := trusting(issuer)
	o.Issuer, o.JWKSURL, o.TokenFile = "cluster", issuer.URL+"/keys", saved(t, "", "unused")
	r := rely(t, o)
	for _, secret := range []string{"first", "second"} {
		saved(t, o.TokenFile, "\ufeff"+secret+"\r\n")
		issuer.Rotate()
		issuer.Intercept(func(w http.ResponseWriter, r *http.Request) bool {
			return r.Header.Get("Authorization") != "Bearer "+secret && answering("", http.StatusForbidden, "")(w, r)
		})
		r.pass(minFetchInterval)
		r.expect(issuer.Token(object{"iss": "cluster"}), nil)
	}
}

func TestIssuerKeysFromAFile(t *testing.T) {
	issuer := issuertest.Start(t)
	o := trusting(issuer)
	o.CA, o.JWKSFile = "", saved(t, "", "\ufeff"+strings.Replace(string(issuer.Keys()), "[", `[{"kty": "future"},`+"\r\n", 1))
	r, old := rely(t, o), issuer.Token(nil)
	r.expect(old, nil)
	issuer.Rotate()
	saved(t, o.JWKSFile, string(issuer.Keys()))
	r.pass(minFetchInterval)
	r.expect(issuer.Token(nil), nil)
	r.expect(old, ErrRejected)
	if n := issuer.Requests(); n != 0 {
		t.Errorf("%d requests to the issuer", n)
	}
}

func TestIssuerSettingsAreCheckedAtStart(t *testing.T) {
	issuer, r := issuertest.Start(t), rely(t)
	for want, change := range map[string]func(*config.Issuer){
		`the role "root"`:       func(o *config.Issuer) { o.Rules[0].Role = "root" },
		`the label "a b"`:       func(o *config.Issuer) { o.LabelClaims = texts{"a b": "sub"} },
		"in label_claims too":   func(o *config.Issuer) { o.LabelClaims, o.Rules[0].Labels = texts{"a": "sub"}, texts{"a": "b"} },
		"no PEM certificate":    func(o *config.Issuer) { o.CA = saved(t, "", "text") },
		"must hold one token":   func(o *config.Issuer) { o.TokenFile = saved(t, "", "\n") },
		"oidc[0].jwks_file: op": func(o *config.Issuer) { o.JWKSFile = filepath.Join(t.TempDir(), "absent") },
	} {
		o := trusting(issuer)
		change(&o)
		if _, err := r.Trust([]config.Issuer{o}, asGiven, slog.Default()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

// Whatever an issuer signs, a principal is one that could be shown and stored safely.
func FuzzIssuedClaims(f *testing.F) {
	m, err := newMapping(config.Issuer{Name: "corp", LabelClaims: texts{"team": "/org/team"}, Rules: []config.ClaimRule{{Claims: texts{"groups": "a*"}, Role: RoleAgent}}})
	if err != nil {
		f.Fatal(err)
	}
	for _, seed := range []string{`{"sub":"a","groups":["ab"],"org":{"team":1}}`, `{"sub":"a","groups":[["a"]],"org":[]}`, `null`, `[]`} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, payload []byte) {
		who, err := m.principal(payload)
		if err == nil && (!strings.HasPrefix(who.Name, "oidc:corp:") || !subjectPattern.MatchString(who.Name[10:]) || len(who.Labels) != 1 || checkRoleAndLabels(who.Role, who.Labels) != nil) {
			t.Errorf("%q gave %+v", payload, who)
		}
	})
}
