package auth

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger/ledgertest"
)

func open(t testing.TB, o ledger.Options) *Tokens {
	t.Helper()
	return New(ledgertest.Open(t, o))
}

func create(t testing.TB, tokens *Tokens, o CreateOptions) (string, Token) {
	t.Helper()
	secret, token, err := tokens.Create(t.Context(), "root", o)
	if err != nil {
		t.Fatal(err)
	}
	return secret, token
}

func recorded(t *testing.T, tokens *Tokens) (actions []string) {
	t.Helper()
	page, err := tokens.ledger.List(t.Context(), audit.Filter{Kind: audit.KindToken, Oldest: true})
	if err != nil {
		t.Fatal(err)
	}
	for _, r := range page.Records {
		actions = append(actions, r.Leaf.Action)
	}
	return actions
}

func TestRevocationByAnotherWriterAppliesAtOnce(t *testing.T) {
	dir := t.TempDir()
	gateway, command := open(t, ledger.Options{StateDir: dir}), open(t, ledger.Options{StateDir: dir})
	first, token := create(t, command, CreateOptions{Name: "ci", Role: RoleAgent, Labels: map[string]string{"team": "a"}})
	second, _ := create(t, gateway, CreateOptions{Name: "ci", Role: RoleAgent})
	got, err := gateway.Authenticate(t.Context(), first)
	if diff := cmp.Diff(Principal{Name: "ci", Role: RoleAgent, Labels: map[string]string{"team": "a"}, Token: token.ID}, got); err != nil || diff != "" {
		t.Fatal(err, diff)
	}
	for _, step := range []struct {
		revoke        string
		count         int
		first, second error
	}{{token.ID, 1, ErrRevoked, nil}, {"ci", 1, ErrRevoked, ErrRevoked}, {"ci", 0, ErrRevoked, ErrRevoked}} {
		if revoked, err := command.Revoke(t.Context(), "root", step.revoke); err != nil || len(revoked) != step.count {
			t.Fatalf("Revoke(%s) = %v, %v", step.revoke, revoked, err)
		}
		for secret, want := range map[string]error{first: step.first, second: step.second} {
			if _, err := gateway.Authenticate(t.Context(), secret); !errors.Is(err, want) {
				t.Errorf("after revoking %s: got %v, want %v", step.revoke, err, want)
			}
		}
	}
	if _, err := command.Revoke(t.Context(), "root", first); !errors.Is(err, ErrUnknown) || strings.Contains(err.Error(), first) {
		t.Errorf("revoking by secret: %v", err)
	}
	if diff := cmp.Diff([]string{"create", "create", "revoke", "revoke"}, recorded(t, gateway)); diff != "" {
		t.Error(diff)
	}
}

func TestExpiry(t *testing.T) {
	now := time.Unix(1e9, 0)
	tokens := open(t, ledger.Options{StateDir: t.TempDir(), Now: func() time.Time { return now }})
	secret, token := create(t, tokens, CreateOptions{Name: "ci", Role: RoleAgent, TTL: time.Hour})
	for after, want := range map[time.Duration]error{time.Hour - time.Microsecond: nil, time.Hour: ErrExpired} {
		now = token.Created.Add(after)
		if _, err := tokens.Authenticate(t.Context(), secret); !errors.Is(err, want) || !errors.Is(tokens.Live(t.Context(), Principal{Name: token.Name, Token: token.ID}), want) {
			t.Errorf("after %v: got %v, want %v", after, err, want)
		}
	}
}

func TestWrongSecretsAreUnknownAndWriteNothing(t *testing.T) {
	tokens := open(t, ledger.Options{StateDir: t.TempDir()})
	secret, token := create(t, tokens, CreateOptions{Name: "ci", Role: RoleAgent})
	for _, wrong := range []string{"", "sp_", token.ID, "sp_" + token.ID, "sp_" + token.ID + "_", secret + "a", secret[:len(secret)-1], strings.ToUpper(secret), "sp_' OR 1=1 --_x", "sp_\xff_x", "sp_\x00_x", secret + strings.Repeat("a", 1<<20)} {
		if _, err := tokens.Authenticate(t.Context(), wrong); !errors.Is(err, ErrUnknown) {
			t.Errorf("%.60q: %v", wrong, err)
		}
	}
	if c, err := tokens.ledger.Checkpoint(t.Context()); err != nil || c.Size != 2 {
		t.Errorf("the log has %d records, %v", c.Size, err)
	}
}

func TestSecretIsNeverStored(t *testing.T) {
	dir := t.TempDir()
	if err := ledger.Create(t.Context(), dir); err != nil {
		t.Fatal(err)
	}
	tokens := open(t, ledger.Options{StateDir: dir})
	secret, token := create(t, tokens, CreateOptions{Name: "ci", Role: RoleAgent})
	record, _, err := tokens.ledger.Last(t.Context(), audit.KindToken)
	if err != nil {
		t.Fatal(err)
	}
	tokens.ledger.Close()
	file, err := os.ReadFile(filepath.Join(dir, ledger.DatabaseFile))
	if err != nil {
		t.Fatal(err)
	}
	for _, data := range [][]byte{file, record.Payloads[audit.PayloadDetail]} {
		if !bytes.Contains(data, []byte(token.ID)) || bytes.Contains(data, []byte(secret[len(secret)-26:])) {
			t.Error("want the id stored and the secret not")
		}
	}
}

func TestInvalidTokens(t *testing.T) {
	tokens := open(t, ledger.Options{StateDir: t.TempDir()})
	create(t, tokens, CreateOptions{Name: "ci", Role: RoleAgent})
	for _, test := range []struct {
		o    CreateOptions
		want string
	}{
		{CreateOptions{Name: "system:pool", Role: RoleAgent}, "belong to the gateway"},
		{CreateOptions{Name: "System:pool", Role: RoleAgent}, "belong to the gateway"},
		{CreateOptions{Name: "", Role: RoleAgent}, "the name"},
		{CreateOptions{Name: "local:root", Role: RoleAgent}, "the name"},
		{CreateOptions{Name: "a\nb", Role: RoleAgent}, "the name"},
		{CreateOptions{Name: "-a", Role: RoleAgent}, "the name"},
		{CreateOptions{Name: "\u0441i", Role: RoleAgent}, "the name"},
		{CreateOptions{Name: strings.Repeat("a", 65), Role: RoleAgent}, "the name"},
		{CreateOptions{Name: "a", Role: "root"}, "the role"},
		{CreateOptions{Name: "a", Role: RoleAgent, TTL: -1}, "the lifetime"},
		{CreateOptions{Name: "a", Role: RoleAgent, Labels: map[string]string{"a b": ""}}, "the label"},
		{CreateOptions{Name: "a", Role: RoleAgent, Labels: map[string]string{"a": "\x1b[2J"}}, "the value"},
		{CreateOptions{Name: "ci", Role: RoleAdmin}, "has a token with the role agent"},
	} {
		if _, _, err := tokens.Create(t.Context(), "root", test.o); !errors.Is(err, ErrInvalid) || !strings.Contains(err.Error(), test.want) {
			t.Errorf("%+v: got %v, want %q", test.o, err, test.want)
		}
	}
	if got := recorded(t, tokens); len(got) != 1 {
		t.Errorf("recorded %v", got)
	}
}

func TestTokenAndRecordCommitTogether(t *testing.T) {
	fault, failing := errors.New("injected"), ""
	tokens := open(t, ledger.Options{StateDir: t.TempDir(), Intercept: func(query string, do func() error) error {
		if failing != "" && strings.HasPrefix(query, failing) {
			return fault
		}
		return do()
	}})
	secret, _ := create(t, tokens, CreateOptions{Name: "ci", Role: RoleAgent})
	for _, failing = range []string{"INSERT INTO records", "UPDATE head", "COMMIT"} {
		_, _, createErr := tokens.Create(t.Context(), "root", CreateOptions{Name: "other", Role: RoleAgent})
		_, revokeErr := tokens.Revoke(t.Context(), "root", "ci")
		if !errors.Is(createErr, fault) || !errors.Is(revokeErr, fault) {
			t.Fatalf("%s: %v, %v", failing, createErr, revokeErr)
		}
		list, _ := tokens.List(t.Context())
		if _, err := tokens.Authenticate(t.Context(), secret); err != nil || len(list) != 1 || len(recorded(t, tokens)) != 1 {
			t.Errorf("%s: a change outlived its record: %v, %v", failing, list, err)
		}
	}
}

func BenchmarkAuthenticate(b *testing.B) {
	tokens := open(b, ledger.Options{StateDir: b.TempDir()})
	secret, _ := create(b, tokens, CreateOptions{Name: "ci", Role: RoleAgent})
	for b.Loop() {
		if _, err := tokens.Authenticate(b.Context(), secret); err != nil {
			b.Fatal(err)
		}
	}
}
