package store

import "context"

// Suspension is the row of a principal that is suspended. Since is in microseconds since 1970.
type Suspension struct {
	Principal, Reason, By string
	Since                 int64
}

func (s *Suspension) fields() []any { return []any{&s.Principal, &s.Reason, &s.By, &s.Since} }

const selectSuspensions = "SELECT principal, reason, suspended_by, since FROM suspensions "

// Suspension returns a principal's suspension, or [ErrNotFound].
func (q Queries) Suspension(ctx context.Context, principal string) (s Suspension, err error) {
	err = q.one(ctx, selectSuspensions+"WHERE principal = $1", []any{principal}, s.fields()...)
	return s, err
}

// Suspensions returns every suspension, oldest first.
func (q Queries) Suspensions(ctx context.Context) ([]Suspension, error) {
	return all(ctx, q, (*Suspension).fields, selectSuspensions+"ORDER BY since, principal")
}

// SetSuspension adds a suspension, or replaces the one that its principal has.
func (tx *Tx) SetSuspension(s Suspension) error {
	return tx.exec(`INSERT INTO suspensions (principal, reason, suspended_by, since) VALUES ($1, $2, $3, $4)
		ON CONFLICT (principal) DO UPDATE SET reason = excluded.reason, suspended_by = excluded.suspended_by, since = excluded.since`,
		s.Principal, s.Reason, s.By, s.Since)
}

// DeleteSuspension removes a principal's suspension.
func (tx *Tx) DeleteSuspension(principal string) error {
	return tx.exec("DELETE FROM suspensions WHERE principal = $1", principal)
}
