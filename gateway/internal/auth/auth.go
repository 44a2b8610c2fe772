// Package auth authenticates callers.
//
// A token's secret is shown once and stored only as a hash. A token is made or
// revoked in the same transaction as its log record. Nothing is cached, so a
// revocation by any process applies to the very next request. An OpenID Connect
// issuer's token is stored nowhere and cannot be revoked; it is valid until it expires.
// A suspension is stored and read in the same way, and stops a principal whatever token it holds.
package auth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"crypto/subtle"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// The roles.
const (
	RoleAgent    = "agent"
	RoleAuthor   = "author"
	RoleAuditor  = "auditor"
	RoleApprover = "approver" // answers approvals, and nothing else
	RoleAdmin    = "admin"
	RoleMonitor  = "monitor" // reads /metrics, and nothing else
)

// A secret is "sp_", the token's id, "_" and 130 random bits.
const (
	secretPrefix   = "sp_"
	maxSecretBytes = 128
)

// The reasons for which a token is not accepted.
var (
	ErrUnknown = errors.New("the token is not known")
	ErrExpired = errors.New("the token has expired")
	ErrRevoked = errors.New("the token was revoked")
)

// Principal is an authenticated caller.
type Principal struct {
	Name   string
	Role   string
	Labels map[string]string
	// Token is the id of the token that the caller presented.
	Token string
}

// Tokens are the tokens of one log, and those of the issuers that it trusts.
type Tokens struct {
	ledger  *ledger.Ledger
	issuers *Issuers
}

// New returns the tokens that are kept with l.
func New(l *ledger.Ledger) *Tokens { return &Tokens{ledger: l} }

// Authenticate returns the holder of a secret. An error that is not one of this
// package's means that the store could not be read. With [ErrSuspended] it still
// returns the holder, so that the refusal can be recorded in its name.
func (t *Tokens) Authenticate(ctx context.Context, secret string) (Principal, error) {
	rest, ok := strings.CutPrefix(secret, secretPrefix)
	if !ok {
		who, err := t.issuers.authenticate(ctx, secret)
		if err != nil {
			return Principal{}, err
		}
		return who, t.checkSuspension(ctx, who.Name)
	}
	if len(secret) > maxSecretBytes {
		return Principal{}, ErrUnknown
	}
	id, _, _ := strings.Cut(rest, "_")
	row, err := t.find(ctx, id)
	if err != nil {
		return Principal{}, err
	}
	if subtle.ConstantTimeCompare(hash(secret), row.Hash) != 1 {
		return Principal{}, ErrUnknown
	}
	return t.holder(row)
}

// holder returns the principal of a stored token that is still valid.
func (t *Tokens) holder(row store.Token) (Principal, error) {
	if err := t.live(row); err != nil {
		return Principal{}, err
	}
	labels, err := parseLabels(row)
	if err != nil {
		return Principal{}, err
	}
	return Principal{Name: row.Name, Role: row.Role, Labels: labels, Token: row.ID}, suspensionOf(row)
}

// Live returns nil if a principal may still act with the token that it presented: the token has not expired or
// been revoked, and the principal is not suspended. It reads who.Name and who.Token, and makes one query.
// A principal with no token, such as a local command's, can only be suspended.
func (t *Tokens) Live(ctx context.Context, who Principal) error {
	if who.Token == "" {
		return t.checkSuspension(ctx, who.Name)
	}
	if strings.HasPrefix(who.Token, oidcPrefix) {
		if err := checkOIDCExpiry(who.Token, t.ledger.Now()); err != nil {
			return err
		}
		return t.checkSuspension(ctx, who.Name)
	}
	row, err := t.find(ctx, who.Token)
	if err != nil {
		return err
	}
	return cmp.Or(t.live(row), suspensionOf(row))
}

// Ended reports whether an error of [Tokens.Live] is its answer, and not a failure to read the store.
func Ended(err error) bool {
	return errors.Is(err, ErrRevoked) || errors.Is(err, ErrExpired) || errors.Is(err, ErrUnknown) || errors.Is(err, ErrSuspended)
}

func (t *Tokens) find(ctx context.Context, id string) (store.Token, error) {
	row, err := t.ledger.Store().Token(ctx, id)
	if errors.Is(err, store.ErrNotFound) {
		return row, ErrUnknown
	} else if err != nil {
		return row, fmt.Errorf("cannot read the tokens: %w", err)
	}
	return row, nil
}

func (t *Tokens) live(row store.Token) error {
	switch {
	case row.Revoked != 0:
		return ErrRevoked
	case row.Expires != 0 && t.ledger.Now().UnixMicro() >= row.Expires:
		return ErrExpired
	}
	return nil
}

// hash needs no salt and no stretching, because a secret is random.
func hash(secret string) []byte {
	sum := sha256.Sum256([]byte(secret))
	return sum[:]
}

func parseLabels(row store.Token) (map[string]string, error) {
	labels := map[string]string{}
	if row.Labels == "{}" {
		return labels, nil
	}
	if err := json.Unmarshal([]byte(row.Labels), &labels); err != nil {
		return nil, fmt.Errorf("the labels of token %s are damaged: %w", row.ID, err)
	}
	return labels, nil
}
