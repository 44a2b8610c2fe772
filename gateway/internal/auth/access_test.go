package auth

import (
	"errors"
	"log/slog"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/issuertest"
)

// access returns an access token for the sandbox "box", made by the holder of a secret.
func (r *relying) access(secret string) string {
	r.t.Helper()
	token, err := r.AccessToken(r.expect(secret, nil), "box")
	if err != nil {
		r.t.Fatal(err)
	}
	return token
}

func (r *relying) expectAccess(token string, want error) Principal {
	r.t.Helper()
	who, sandbox, err := r.AuthenticateAccess(r.t.Context(), token)
	if !errors.Is(err, want) || err == nil && sandbox != "box" {
		r.t.Errorf("got %q and %v, want %v", sandbox, err, want)
	}
	return who
}

func TestAccessTokenStandsForItsMakerAndEndsWithIt(t *testing.T) {
	issuer := issuertest.Start(t)
	r := rely(t, trusting(issuer))
	stored, _ := create(t, r.Tokens, CreateOptions{Name: "ci", Role: RoleAgent, Labels: texts{"team": "a"}, TTL: time.Minute})
	secrets := []string{stored, issuer.Token(object{"exp": r.ledger.Now().Unix() + 60})}
	var tokens []string
	for _, secret := range secrets {
		token, who := r.access(secret), r.expect(secret, nil)
		if diff := cmp.Diff(who, r.expectAccess(token, nil)); diff != "" {
			t.Errorf("the holder (-want +got):\n%s", diff)
		}
		r.expect(token, ErrUnknown)
		r.expectAccess(secret, ErrUnknown)
		rely(t, trusting(issuer)).expectAccess(token, ErrUnknown) // a gateway with another log

		_, suspendErr := r.Suspend(t.Context(), "root", who.Name, "a test")
		r.expectAccess(token, ErrSuspended)
		if _, err := r.Resume(t.Context(), "root", who.Name, "a test"); err != nil || suspendErr != nil {
			t.Fatal(suspendErr, err)
		}
		tokens = append(tokens, token)
	}
	r.pass(time.Minute)
	for _, token := range tokens {
		r.expectAccess(token, ErrExpired)
	}

	stored, _ = create(t, r.Tokens, CreateOptions{Name: "other", Role: RoleAgent})
	token := r.access(stored)
	if _, err := r.Revoke(t.Context(), "root", "other"); err != nil {
		t.Fatal(err)
	}
	r.expectAccess(token, ErrRevoked)
}

func TestAccessTokenEndsWhenItsIssuersRulesChange(t *testing.T) {
	issuer := issuertest.Start(t)
	r, changed := rely(t, trusting(issuer)), trusting(issuer)
	token := r.access(issuer.Token(nil))
	changed.Rules[0].Role = RoleAuditor
	for _, c := range []struct {
		issuers []config.Issuer
		want    error
	}{{[]config.Issuer{trusting(issuer)}, nil}, {[]config.Issuer{changed}, ErrRejected}, {nil, ErrRejected}} {
		if _, err := r.Trust(c.issuers, asGiven, slog.New(slog.DiscardHandler)); err != nil {
			t.Fatal(err)
		}
		r.expectAccess(token, c.want)
	}
}

func TestAccessTokenWithAnyByteChangedIsUnknown(t *testing.T) {
	r := rely(t)
	secret, _ := create(t, r.Tokens, CreateOptions{Name: "ci", Role: RoleAgent})
	token := r.access(secret)
	for i := range token {
		r.expectAccess(token[:i], ErrUnknown)
		r.expectAccess(token[:i]+string(token[i]^1)+token[i+1:], ErrUnknown)
	}
}

func FuzzAccessToken(f *testing.F) {
	r := rely(f)
	secret, _ := create(f, r.Tokens, CreateOptions{Name: "ci", Role: RoleAgent})
	token := r.access(secret)
	for _, seed := range []string{token, token + ".", secret, "spa_e30.", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, given string) {
		if _, _, err := r.AuthenticateAccess(t.Context(), given); (err == nil) != (given == token) {
			t.Errorf("%q gave %v", given, err)
		}
	})
}
