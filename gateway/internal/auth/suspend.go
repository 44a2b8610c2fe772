package auth

import (
	"context"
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

const maxReasonBytes = 1024

// The errors about suspensions. The text of the last two says what to give instead.
var (
	ErrSuspended    = errors.New("the principal is suspended")
	ErrNotSuspended = errors.New("the principal is not suspended")
	ErrBadName      = errors.New(`want a principal as the log names it: a token's name, or oidc:ISSUER-NAME:SUBJECT`)
	ErrBadReason    = fmt.Errorf("say why, in one line of at most %d bytes", maxReasonBytes)
)

var (
	oidcNamePattern = regexp.MustCompile(`^` + oidcPrefix + `[a-z0-9-]{1,100}:[!-~]{1,400}$`)
	secretPattern   = regexp.MustCompile(`^` + secretPrefix + `[a-z2-7]{16}_[a-z2-7]{26}$`)
)

// Suspension describes a principal that is suspended.
type Suspension struct {
	Principal string    `json:"principal"`
	Reason    string    `json:"reason"`
	By        string    `json:"by"`
	Since     time.Time `json:"since"`
}

func suspensionFromRow(row store.Suspension) Suspension {
	return Suspension{Principal: row.Principal, Reason: row.Reason, By: row.By, Since: time.UnixMicro(row.Since).UTC()}
}

// Suspend stops a principal, which need not have been seen yet, and records that in the name of by.
// One that is suspended already gets the new reason, and keeps its time.
func (t *Tokens) Suspend(ctx context.Context, by, principal, reason string) (Suspension, error) {
	row := store.Suspension{Principal: principal, Reason: strings.TrimSpace(reason), By: by, Since: t.ledger.Now().UnixMicro()}
	if err := checkPrincipal(principal); err != nil {
		return Suspension{}, err
	}
	if row.Reason == "" || !validReason(row.Reason) {
		return Suspension{}, ErrBadReason
	}
	err := t.ledger.Transact(ctx, func(tx *store.Tx) ([]ledger.Entry, error) {
		if earlier, err := tx.Suspension(ctx, principal); err == nil {
			row.Since = earlier.Since
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		entry, err := suspensionRecord(by, audit.ActionSuspend, principal, row.Reason)
		return []ledger.Entry{entry}, errors.Join(err, tx.SetSuspension(row), tx.CancelApprovalsOf(principal))
	})
	if err != nil {
		return Suspension{}, err
	}
	return suspensionFromRow(row), nil
}

// Resume lifts a suspension, records that in the name of by, and returns what it lifted. The reason may be empty.
func (t *Tokens) Resume(ctx context.Context, by, principal, reason string) (Suspension, error) {
	if err := checkPrincipal(principal); err != nil {
		return Suspension{}, err
	}
	if reason = strings.TrimSpace(reason); !validReason(reason) {
		return Suspension{}, ErrBadReason
	}
	var row store.Suspension
	err := t.ledger.Transact(ctx, func(tx *store.Tx) (_ []ledger.Entry, err error) {
		if row, err = tx.Suspension(ctx, principal); errors.Is(err, store.ErrNotFound) {
			return nil, ErrNotSuspended
		} else if err != nil {
			return nil, err
		}
		entry, err := suspensionRecord(by, audit.ActionResume, principal, reason)
		return []ledger.Entry{entry}, errors.Join(err, tx.DeleteSuspension(principal))
	})
	if err != nil {
		return Suspension{}, err
	}
	return suspensionFromRow(row), nil
}

// Suspensions returns the principals that are suspended, oldest first.
func (t *Tokens) Suspensions(ctx context.Context) ([]Suspension, error) {
	rows, err := t.ledger.Store().Suspensions(ctx)
	list := make([]Suspension, len(rows))
	for i, row := range rows {
		list[i] = suspensionFromRow(row)
	}
	return list, err
}

// Seen reports whether a stored token or a record of the log has a principal's name.
func (t *Tokens) Seen(ctx context.Context, principal string) (bool, error) {
	rows, err := t.ledger.Store().Tokens(ctx)
	if err != nil || slices.ContainsFunc(rows, func(row store.Token) bool { return row.Name == principal }) {
		return err == nil, err
	}
	// A suspension is found under the name that it was given, which may be misspelt.
	all, _, err := t.ledger.Count(ctx, audit.Filter{Principal: principal}, nil)
	if err != nil {
		return false, err
	}
	suspensions, _, err := t.ledger.Count(ctx, audit.Filter{Principal: principal, Kind: audit.KindSuspension}, nil)
	return all > suspensions, err
}

// KeepSuspensions adds, in a transaction, those of rows that its log lacks, and returns the records to append.
// A restore needs it, because a backup knows of no later suspension.
func KeepSuspensions(ctx context.Context, tx *store.Tx, by string, rows []store.Suspension) (entries []ledger.Entry, err error) {
	for _, row := range rows {
		if _, err := tx.Suspension(ctx, row.Principal); err == nil {
			continue
		} else if !errors.Is(err, store.ErrNotFound) {
			return nil, err
		}
		entry, err := suspensionRecord(by, audit.ActionSuspend, row.Principal, row.Reason)
		if err := errors.Join(err, tx.SetSuspension(row)); err != nil {
			return nil, err
		}
		entries = append(entries, entry)
	}
	return entries, nil
}

func suspensionRecord(by, action, principal, reason string) (ledger.Entry, error) {
	payloads, err := ledger.Detail(map[string]string{"principal": principal, "reason": reason})
	return ledger.Entry{Leaf: audit.Leaf{Kind: audit.KindSuspension, Principal: by, Subject: principal, Action: action}, Payloads: payloads}, err
}

// checkPrincipal takes only names that a token can have, so the gateway's own principals and local commands are never locked out.
// It refuses a token's secret, which would stop nobody and stay in the log.
func checkPrincipal(name string) error {
	if secretPattern.MatchString(name) || !oidcNamePattern.MatchString(name) && (len(name) > maxNameBytes || !namePattern.MatchString(name)) {
		return ErrBadName
	}
	return nil
}

func validReason(reason string) bool {
	return len(reason) <= maxReasonBytes && utf8.ValidString(reason) && !strings.ContainsFunc(reason, unicode.IsControl)
}

func suspensionOf(row store.Token) error {
	if row.Suspended {
		return ErrSuspended
	}
	return nil
}

func (t *Tokens) checkSuspension(ctx context.Context, principal string) error {
	switch _, err := t.ledger.Store().Suspension(ctx, principal); {
	case err == nil:
		return ErrSuspended
	case errors.Is(err, store.ErrNotFound):
		return nil
	default:
		return fmt.Errorf("cannot read the suspensions: %w", err)
	}
}
