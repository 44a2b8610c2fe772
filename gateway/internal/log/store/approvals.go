package store

import "context"

// Approval is a stored approval. Its times are microseconds since 1970.
type Approval struct {
	ID                       string
	Digest                   []byte
	Principal, Token, Action string
	// Rules is a JSON array.
	Rules            string
	Created, Expires int64
	// State is "pending", "approved", "rejected", "used" or "cancelled". It does not change when the approval expires.
	State                                   string
	Approver, ApproverToken, Reason, UsedBy string
}

func (a *Approval) fields() []any {
	return []any{&a.ID, &a.Digest, &a.Principal, &a.Token, &a.Action, &a.Rules, &a.Created, &a.Expires, &a.State, &a.Approver, &a.ApproverToken, &a.Reason, &a.UsedBy}
}

const (
	selectApprovals = "SELECT id, digest, principal, token, action, rules, created, expires, state, approver, approver_token, reason, used_by FROM approvals "
	cancelApprovals = "UPDATE approvals SET state = 'cancelled' WHERE state IN ('pending', 'approved') AND "
	unneededValues  = "length(variables) > 0 AND (state <> 'pending' OR expires <= $1)"
)

// Approval returns the approval with this id, or [ErrNotFound].
func (q Queries) Approval(ctx context.Context, id string) (a Approval, err error) {
	err = q.one(ctx, selectApprovals+"WHERE id = $1", []any{id}, a.fields()...)
	return a, err
}

// ApprovalVariables returns the encrypted variables of an approval, or [ErrNotFound].
func (q Queries) ApprovalVariables(ctx context.Context, id string) ([]byte, error) {
	return scalar[[]byte](ctx, q, "SELECT variables FROM approvals WHERE id = $1", id)
}

// ApprovalInForce returns the approval of a request that is pending, approved or rejected and has not expired, or [ErrNotFound].
func (q Queries) ApprovalInForce(ctx context.Context, digest []byte, now int64) (a Approval, err error) {
	err = q.one(ctx, selectApprovals+"WHERE digest = $1 AND expires > $2 AND state IN ('pending', 'approved', 'rejected') ORDER BY id DESC LIMIT 1", []any{digest, now}, a.fields()...)
	return a, err
}

// Approvals returns the newest approvals: a principal's, or with "" everyone's.
func (q Queries) Approvals(ctx context.Context, principal string, limit int64) ([]Approval, error) {
	return all(ctx, q, (*Approval).fields, selectApprovals+"WHERE $1 IN ('', principal) ORDER BY id DESC LIMIT $2", principal, limit)
}

// PendingApprovals is [Queries.Approvals] for those that wait for an answer, oldest first.
func (q Queries) PendingApprovals(ctx context.Context, principal string, now, limit int64) ([]Approval, error) {
	return all(ctx, q, (*Approval).fields, selectApprovals+"WHERE state = 'pending' AND $1 IN ('', principal) AND expires > $2 ORDER BY id LIMIT $3", principal, now, limit)
}

// UnannouncedApprovals returns the oldest pending approvals for which [Tx.SetAnnounced] was not called.
func (q Queries) UnannouncedApprovals(ctx context.Context, now, limit int64) ([]Approval, error) {
	return all(ctx, q, (*Approval).fields, selectApprovals+"WHERE state = 'pending' AND announced = 0 AND expires > $1 ORDER BY id LIMIT $2", now, limit)
}

// CountUnneededVariables counts the approvals whose variables [Tx.PruneApprovals] would remove.
func (q Queries) CountUnneededVariables(ctx context.Context, now int64) (int64, error) {
	return scalar[int64](ctx, q, "SELECT count(*) FROM approvals WHERE "+unneededValues, now)
}

// CountApprovalsExpiredBefore counts the approvals that [Tx.PruneApprovals] would remove.
func (q Queries) CountApprovalsExpiredBefore(ctx context.Context, before int64) (int64, error) {
	return scalar[int64](ctx, q, "SELECT count(*) FROM approvals WHERE expires < $1", before)
}

// InsertApproval adds an approval that has no answer yet.
func (tx *Tx) InsertApproval(a Approval, variables []byte) error {
	return tx.exec("INSERT INTO approvals (id, digest, principal, token, action, rules, created, expires, state, variables) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10)",
		a.ID, a.Digest, a.Principal, a.Token, a.Action, a.Rules, a.Created, a.Expires, a.State, append([]byte{}, variables...))
}

// UpdateApproval stores an approval's state, its answer and its use.
func (tx *Tx) UpdateApproval(a Approval) error {
	return tx.exec("UPDATE approvals SET state = $1, approver = $2, approver_token = $3, reason = $4, used_by = $5 WHERE id = $6",
		a.State, a.Approver, a.ApproverToken, a.Reason, a.UsedBy, a.ID)
}

// SetAnnounced notes that the webhook has accepted an approval.
func (tx *Tx) SetAnnounced(id string) error {
	return tx.exec("UPDATE approvals SET announced = 1 WHERE id = $1", id)
}

// CancelApprovalsOfToken cancels the unused approvals that were asked for, or given, with a token.
func (tx *Tx) CancelApprovalsOfToken(id string) error {
	return tx.exec(cancelApprovals+"$1 IN (token, approver_token)", id)
}

// CancelApprovalsOf cancels the unused approvals that a principal asked for or gave.
func (tx *Tx) CancelApprovalsOf(principal string) error {
	return tx.exec(cancelApprovals+"$1 IN (principal, approver)", principal)
}

// PruneApprovals removes the variables of approvals that are not pending, and the approvals that expired before a time.
func (tx *Tx) PruneApprovals(now, before int64) error {
	if err := tx.exec("UPDATE approvals SET variables = $2 WHERE "+unneededValues, now, []byte{}); err != nil {
		return err
	}
	return tx.exec("DELETE FROM approvals WHERE expires < $1", before)
}

// DeleteErasedApprovals removes the approvals whose decisions have no payloads any more.
func (tx *Tx) DeleteErasedApprovals() error {
	return tx.exec("DELETE FROM approvals WHERE NOT EXISTS (SELECT 1 FROM records JOIN payloads USING (seq) WHERE records.id = approvals.id)")
}

// DeleteApprovals removes all approvals.
func (tx *Tx) DeleteApprovals() error { return tx.exec("DELETE FROM approvals") }
