// Package auth authenticates callers.
//
// A token's secret is shown once and stored only as a hash. A token is made or
// revoked in the same transaction as its log record. Nothing is cached, so a
// revocation by any process applies to the very next request. An OpenID Connect
// issuer's token is stored nowhere and cannot be revoked; it is valid until it expires.
package auth

import (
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
	RoleAgent   = "agent"
	RoleAuthor  = "author"
	RoleAuditor = "auditor"
	RoleAdmin   = "admin"
	RoleMonitor = "monitor" // reads /metrics, and nothing else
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
// package's means that the store could not be read.
func (t *Tokens) Authenticate(ctx context.Context, secret string) (Principal, error) {
	rest, ok := strings.CutPrefix(secret, secretPrefix)
	if !ok {
		return t.issuers.authenticate(ctx, secret)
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
	if err := t.live(row); err != nil {
		return Principal{}, err
	}
	labels, err := parseLabels(row)
	if err != nil {
		return Principal{}, err
	}
	return Principal{Name: row.Name, Role: row.Role, Labels: labels, Token: row.ID}, nil
}

// Live returns nil if the token with this id has not expired or been revoked.
func (t *Tokens) Live(ctx context.Context, tokenID string) error {
	if strings.HasPrefix(tokenID, oidcPrefix) {
		return checkOIDCExpiry(tokenID, t.ledger.Now())
	}
	row, err := t.find(ctx, tokenID)
	if err != nil {
		return err
	}
	return t.live(row)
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
