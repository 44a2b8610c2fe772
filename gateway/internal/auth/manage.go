package auth

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// Token describes a token, without its secret.
type Token struct {
	ID      string            `json:"id"`
	Name    string            `json:"name"`
	Role    string            `json:"role"`
	Labels  map[string]string `json:"labels"`
	Created time.Time         `json:"created"`
	Expires *time.Time        `json:"expires"`
	Revoked *time.Time        `json:"revoked"`
}

// CreateOptions describe a new token. With no TTL it does not expire.
type CreateOptions struct {
	Name, Role string
	Labels     map[string]string
	TTL        time.Duration
}

// Create makes a token and records it in the name of the principal by. Tokens may share a name, for
// rotation, and are then one principal with one role.
func (t *Tokens) Create(ctx context.Context, by string, o CreateOptions) (secret string, token Token, err error) {
	if err := o.validate(); err != nil {
		return "", Token{}, err
	}
	now := t.ledger.Now()
	row := store.Token{ID: strings.ToLower(rand.Text()[:16]), Name: o.Name, Role: o.Role, Labels: "{}", Created: now.UnixMicro()}
	secret = secretPrefix + row.ID + "_" + strings.ToLower(rand.Text())
	row.Hash = hash(secret)
	if o.TTL > 0 {
		row.Expires = now.Add(o.TTL).UnixMicro()
	}
	if len(o.Labels) > 0 {
		labels, _ := json.Marshal(o.Labels) // strings always encode
		row.Labels = string(labels)
	}
	token, entry, err := changeRecord(by, "create", row)
	if err != nil {
		return "", Token{}, err
	}
	err = t.ledger.Transact(ctx, func(tx *store.Tx) ([]ledger.Entry, error) {
		rows, err := tx.Tokens(ctx)
		if err != nil {
			return nil, err
		}
		for _, other := range rows {
			if other.Name == o.Name && other.Role != o.Role && t.live(other) == nil {
				return nil, invalid("%q has a token with the role %s; use that role, choose another name, or revoke it first", o.Name, other.Role)
			}
		}
		return []ledger.Entry{entry}, tx.InsertToken(row)
	})
	if err != nil {
		return "", Token{}, err
	}
	return secret, token, nil
}

// List returns every token, expired and revoked ones too, oldest first.
func (t *Tokens) List(ctx context.Context) ([]Token, error) {
	rows, err := t.ledger.Store().Tokens(ctx)
	if err != nil {
		return nil, err
	}
	tokens := make([]Token, len(rows))
	for i, row := range rows {
		if tokens[i], err = fromRow(row); err != nil {
			return nil, err
		}
	}
	return tokens, nil
}

// Revoke revokes the token with this id, or all that have this name, and returns
// those that were not revoked before. If none matches, the error is [ErrUnknown].
func (t *Tokens) Revoke(ctx context.Context, by, idOrName string) ([]Token, error) {
	var revoked []Token
	err := t.ledger.Transact(ctx, func(tx *store.Tx) (entries []ledger.Entry, err error) {
		rows, err := tx.Tokens(ctx)
		if err != nil {
			return nil, err
		}
		rows = slices.DeleteFunc(rows, func(row store.Token) bool { return row.ID != idOrName && row.Name != idOrName })
		if len(rows) == 0 {
			// What was given may be a secret, so it is not repeated.
			return nil, fmt.Errorf(`%w: none has that id or name; "sallyport token list" shows them`, ErrUnknown)
		}
		revoked, entries, err = revoke(tx, by, t.ledger.Now(), rows)
		return entries, err
	})
	if err != nil {
		return nil, err
	}
	return revoked, nil
}

// RevokeAll revokes every token in a transaction, and returns the log
// records to append. A restore needs it, because a backup knows of no later revocation.
func RevokeAll(ctx context.Context, tx *store.Tx, by string, now time.Time) ([]ledger.Entry, error) {
	rows, err := tx.Tokens(ctx)
	if err != nil {
		return nil, err
	}
	_, entries, err := revoke(tx, by, now, rows)
	return entries, err
}

func revoke(tx *store.Tx, by string, now time.Time, rows []store.Token) (revoked []Token, entries []ledger.Entry, err error) {
	revoked = []Token{}
	for _, row := range rows {
		if row.Revoked != 0 {
			continue
		}
		row.Revoked = now.UnixMicro()
		token, entry, err := changeRecord(by, "revoke", row)
		if err != nil {
			return nil, nil, err
		}
		if err := errors.Join(tx.RevokeToken(row.ID, row.Revoked), tx.CancelApprovalsOfToken(row.ID)); err != nil {
			return nil, nil, err
		}
		revoked, entries = append(revoked, token), append(entries, entry)
	}
	return revoked, entries, nil
}

// changeRecord returns a token and the record of a change to it.
func changeRecord(by, action string, row store.Token) (Token, ledger.Entry, error) {
	token, err := fromRow(row)
	if err != nil {
		return Token{}, ledger.Entry{}, err
	}
	payloads, err := ledger.Detail(token)
	return token, ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindToken, Principal: by, Subject: row.Name, Action: action}, Payloads: payloads}, err
}

func fromRow(row store.Token) (Token, error) {
	labels, err := parseLabels(row)
	return Token{
		ID: row.ID, Name: row.Name, Role: row.Role, Labels: labels,
		Created: time.UnixMicro(row.Created).UTC(), Expires: optionalTime(row.Expires), Revoked: optionalTime(row.Revoked),
	}, err
}

func optionalTime(micros int64) *time.Time {
	if micros == 0 {
		return nil
	}
	return new(time.UnixMicro(micros).UTC())
}

// The limits of a token.
const (
	maxNameBytes  = 64
	maxLabels     = 32
	maxLabelBytes = 256
	maxTTL        = 100 * 365 * 24 * time.Hour
)

// Names are ASCII only, so that no two look alike, and have no colon, which marks the gateway's own principals.
var (
	namePattern  = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._@-]*$`)
	labelPattern = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._/-]*$`)
)

// ErrInvalid means that a token cannot be made as asked.
var ErrInvalid = errors.New("invalid token")

func invalid(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrInvalid, fmt.Sprintf(format, args...))
}

func (o CreateOptions) validate() error {
	switch {
	case strings.HasPrefix(strings.ToLower(o.Name), "system:"):
		return invalid(`names that begin with "system:" belong to the gateway; choose another`)
	case len(o.Name) > maxNameBytes || !namePattern.MatchString(o.Name):
		return invalid("the name %.80q must be 1 to %d letters, digits or any of . _ @ -, and begin with a letter or digit", o.Name, maxNameBytes)
	case !slices.Contains([]string{RoleAgent, RoleAuthor, RoleAuditor, RoleApprover, RoleAdmin, RoleMonitor}, o.Role):
		return invalid("the role %.80q must be agent, author, auditor, approver, monitor or admin", o.Role)
	case o.TTL < 0 || o.TTL > maxTTL:
		return invalid("the lifetime must be positive and under 100 years; leave it out for a token that does not expire")
	case len(o.Labels) > maxLabels:
		return invalid("a token has at most %d labels", maxLabels)
	}
	for key, value := range o.Labels {
		if len(key) > maxNameBytes || !labelPattern.MatchString(key) {
			return invalid("the label %.80q must be 1 to %d letters, digits or any of . _ / -, and begin with a letter or digit", key, maxNameBytes)
		}
		if len(value) > maxLabelBytes || !utf8.ValidString(value) || strings.ContainsFunc(value, func(r rune) bool { return !unicode.IsPrint(r) }) {
			return invalid("the value of label %q must be printable text of at most %d bytes", key, maxLabelBytes)
		}
	}
	return nil
}
