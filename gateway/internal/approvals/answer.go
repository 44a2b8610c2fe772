package approvals

import (
	"context"
	"errors"
	"net/http"
	"strings"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const maxReasonBytes = 1024

// Answer is what a person says to an approval.
type Answer struct {
	By      auth.Principal
	Door    string
	Approve bool
	Reason  string
}

// answerDetail is the payload of an approval record.
type answerDetail struct {
	Requester string `json:"requester"`
	Token     string `json:"token"`
	Reason    string `json:"reason,omitempty"`
}

// Answer approves or rejects a pending approval, and records that. A rejection also takes back an approval that has not been used.
func (s *Service) Answer(ctx context.Context, id string, a Answer) (client.Approval, error) {
	if err := requireApprover(a.By); err != nil {
		return client.Approval{}, err
	}
	if a.Reason = strings.TrimSpace(a.Reason); len(a.Reason) > maxReasonBytes || problem.Printable(a.Reason) != a.Reason {
		return client.Approval{}, problem.Invalid("/reason", "want printable text of at most %d bytes", maxReasonBytes)
	}
	state, action := client.ApprovalRejected, audit.ActionReject
	if a.Approve {
		state, action = client.ApprovalApproved, audit.ActionApprove
	}
	var row store.Approval
	err := s.ledger.Transact(ctx, func(tx *store.Tx) (_ []ledger.Entry, err error) {
		if row, err = load(ctx, tx.Queries, a.By, id); err != nil {
			return nil, err
		}
		if err := s.check(ctx, row, a); err != nil {
			return nil, err
		}
		row.State, row.Approver, row.ApproverToken, row.Reason = state, a.By.Name, a.By.Token, a.Reason
		payloads, err := ledger.Detail(answerDetail{Requester: row.Principal, Token: a.By.Token, Reason: a.Reason})
		leaf := audit.Leaf{Kind: audit.KindApproval, Action: action, Principal: a.By.Name, Door: a.Door, Parent: id, Approval: id}
		return []ledger.Entry{{Leaf: leaf, Payloads: payloads}}, errors.Join(err, unavailable(ctx, tx.UpdateApproval(row)))
	})
	if err != nil {
		return client.Approval{}, err
	}
	return s.describe(row), nil
}

// IsOwn reports whether a request is the principal's own. Names that differ only in letter case are taken for one person's.
func IsOwn(who auth.Principal, requester string) bool { return strings.EqualFold(who.Name, requester) }

// check is called under the log's lock, so no revocation can come between it and the commit.
func (s *Service) check(ctx context.Context, row store.Approval, a Answer) error {
	switch state := s.describe(row).State; {
	case state != client.ApprovalPending && (a.Approve || state != client.ApprovalApproved):
		return problem.New(http.StatusConflict, "approval_closed", "approval %s is %s, so it cannot be answered", row.ID, state)
	case !a.Approve:
		return nil
	case IsOwn(a.By, row.Principal):
		return problem.New(http.StatusForbidden, "own_request", "nobody may approve their own request; ask another approver")
	}
	// A short-lived token may well expire while a person decides, and its holder then gets another. So the requester is checked without it too.
	for _, party := range []auth.Principal{a.By, {Name: row.Principal, Token: row.Token}, {Name: row.Principal}} {
		switch err := s.tokens.Live(ctx, party); {
		case errors.Is(err, auth.ErrRevoked), errors.Is(err, auth.ErrSuspended):
			return problem.New(http.StatusConflict, "approval_closed", "approval %s cannot be given, because of %s: %v", row.ID, party.Name, err)
		case err != nil && !errors.Is(err, auth.ErrExpired):
			return unavailable(ctx, err)
		}
	}
	return nil
}
