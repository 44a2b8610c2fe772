package auth

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/test/issuertest"
)

func TestSuspensionStopsEveryTokenOfAPrincipal(t *testing.T) {
	issuer, ctx := issuertest.Start(t), t.Context()
	r := rely(t, trusting(issuer))
	stored, _ := create(t, r.Tokens, CreateOptions{Name: "robot", Role: RoleAgent})
	other, _ := create(t, r.Tokens, CreateOptions{Name: "Robot", Role: RoleAgent})
	for _, secret := range []string{stored, issuer.Token(nil)} {
		who := r.expect(secret, nil)
		first, err := r.Suspend(ctx, "root", who.Name, "first")
		if err != nil {
			t.Fatal(err)
		}
		second, err := r.Suspend(ctx, "other", who.Name, " second ")
		list, listErr := r.Suspensions(ctx)
		want := Suspension{Principal: who.Name, Reason: "second", By: "other", Since: first.Since}
		if err != nil || listErr != nil || second != want || !cmp.Equal(list, []Suspension{want}) {
			t.Errorf("got %+v and %+v: %v, %v", second, list, err, listErr)
		}
		if refused, err := r.Authenticate(ctx, secret); !errors.Is(err, ErrSuspended) || refused.Name != who.Name {
			t.Errorf("%s was authenticated as %+v: %v", who.Name, refused, err)
		}
		for _, asked := range []Principal{who, {Name: who.Name}} {
			if err := r.Live(ctx, asked); !errors.Is(err, ErrSuspended) || !Ended(err) {
				t.Errorf("%+v: %v", asked, err)
			}
		}
		r.expect(other, nil)
		if _, err := r.Resume(ctx, "root", who.Name, ""); err != nil || r.Live(ctx, r.expect(secret, nil)) != nil {
			t.Errorf("%s was not resumed: %v", who.Name, err)
		}
		if _, err := r.Resume(ctx, "root", who.Name, ""); !errors.Is(err, ErrNotSuspended) {
			t.Errorf("resuming again: %v", err)
		}
	}
	page, err := r.ledger.List(ctx, audit.Filter{Kind: audit.KindSuspension, Oldest: true})
	var got []string
	for _, record := range page.Records {
		got = append(got, record.Leaf.Principal+" "+record.Leaf.Action)
	}
	if want := "root suspend,other suspend,root resume"; err != nil || strings.Join(got, ",") != want+","+want {
		t.Errorf("the log has %q: %v", got, err)
	}
}

func TestSuspensionHoldsForATokenMadeLater(t *testing.T) {
	tokens := open(t, ledger.Options{})
	_, err := tokens.Suspend(t.Context(), "root", "later", "ahead of time")
	if seen, seenErr := tokens.Seen(t.Context(), "later"); err != nil || seenErr != nil || seen {
		t.Fatalf("seen is %t: %v, %v", seen, err, seenErr)
	}
	secret, token := create(t, tokens, CreateOptions{Name: "later", Role: RoleAdmin})
	if _, err := tokens.Authenticate(t.Context(), secret); !errors.Is(err, ErrSuspended) {
		t.Errorf("got %v", err)
	}
	// Whoever has only a wrong or a revoked secret learns nothing of the suspension.
	if who, err := tokens.Authenticate(t.Context(), secret+"a"); !errors.Is(err, ErrUnknown) || who.Name != "" {
		t.Errorf("a wrong secret: %+v, %v", who, err)
	}
	if _, err := tokens.Revoke(t.Context(), "root", token.ID); err != nil {
		t.Fatal(err)
	}
	if who, err := tokens.Authenticate(t.Context(), secret); !errors.Is(err, ErrRevoked) || who.Name != "" {
		t.Errorf("a revoked secret: %+v, %v", who, err)
	}
}

func TestSuspensionNeedsAPrincipalAndAReason(t *testing.T) {
	tokens := open(t, ledger.Options{})
	secret, _ := create(t, tokens, CreateOptions{Name: "robot", Role: RoleAgent})
	for _, c := range []struct {
		name, reason string
		want         error
	}{
		{"oidc:ci:repo:team/app:ref:refs/heads/main", "élan", nil},
		{"", "why", ErrBadName}, {"system:pool", "why", ErrBadName}, {"local:root", "why", ErrBadName}, {"oidc:corp", "why", ErrBadName},
		{"robot\n", "why", ErrBadName}, {"a\x00", "why", ErrBadName}, {strings.Repeat("a", 65), "why", ErrBadName}, {secret, "why", ErrBadName},
		{"robot", " ", ErrBadReason}, {"robot", "a\x1b[2J", ErrBadReason}, {"robot", "\xff", ErrBadReason}, {"robot", strings.Repeat("a", 1025), ErrBadReason},
	} {
		if _, err := tokens.Suspend(t.Context(), "root", c.name, c.reason); !errors.Is(err, c.want) {
			t.Errorf("%.70q for %.20q: got %v, want %v", c.name, c.reason, err, c.want)
		}
	}
	if list, err := tokens.Suspensions(t.Context()); err != nil || len(list) != 1 {
		t.Errorf("got %+v, %v", list, err)
	}
}
