// Package approvals keeps the requests that wait for a person, and that person's answers.
//
// An approval is bound to a keyed digest of one request. It is opened, answered and used under the
// log's lock, each time in the transaction of a record, so it works once however many replicas there are.
// Revoking or suspending its requester or its approver cancels it in the same way.
package approvals

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"regexp"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

const (
	// maxPending and maxWaiting limit one principal's pending approvals, and its calls that wait for an answer.
	maxPending = 32
	maxWaiting = 64
	maxListed  = 1000
	// pollInterval is how soon a waiting call learns of an answer, which any replica may have taken.
	pollInterval = 200 * time.Millisecond
)

// Service has the approvals of one log.
type Service struct {
	ledger *ledger.Ledger
	tokens *auth.Tokens
	ttl    time.Duration

	mu      sync.Mutex
	waiting map[string]int
}

// New returns a service whose approvals expire ttl after they are asked for.
func New(l *ledger.Ledger, tokens *auth.Tokens, ttl time.Duration) *Service {
	return &Service{ledger: l, tokens: tokens, ttl: ttl, waiting: map[string]int{}}
}

func (s *Service) now() int64 { return s.ledger.Now().UnixMicro() }

// MayAnswer reports whether a principal's role lets it see and answer the requests of others.
func MayAnswer(who auth.Principal) bool {
	return who.Role == auth.RoleApprover || who.Role == auth.RoleAdmin
}

func requireApprover(who auth.Principal) error {
	if !MayAnswer(who) {
		return problem.New(http.StatusForbidden, "role_forbidden", "approvals are for the approver role, and the token's is %s", who.Role)
	}
	return nil
}

func (s *Service) describe(row store.Approval) client.Approval {
	a := client.Approval{
		ID: row.ID, State: row.State, Principal: row.Principal, Action: row.Action, Approver: row.Approver, Reason: row.Reason, UsedBy: row.UsedBy,
		Created: time.UnixMicro(row.Created).UTC(), Expires: time.UnixMicro(row.Expires).UTC(),
	}
	_ = json.Unmarshal([]byte(row.Rules), &a.Rules) // with no rules it would answer none
	if (a.State == client.ApprovalPending || a.State == client.ApprovalApproved) && s.now() >= row.Expires {
		a.State = client.ApprovalExpired
	}
	return a
}

var idPattern = regexp.MustCompile(`^[0-9a-z]{1,64}$`)

// load treats an approval that the caller may not see like one that does not exist.
func load(ctx context.Context, q store.Queries, who auth.Principal, id string) (row store.Approval, err error) {
	if err = store.ErrNotFound; idPattern.MatchString(id) {
		row, err = q.Approval(ctx, id)
	}
	if errors.Is(err, store.ErrNotFound) || err == nil && !MayAnswer(who) && row.Principal != who.Name {
		return row, problem.New(http.StatusNotFound, "approval_not_found", "there is no approval %q; one is forgotten a day after it expires", problem.Shorten(id))
	}
	return row, unavailable(ctx, err)
}

func unavailable(ctx context.Context, err error) error {
	if err != nil && ctx.Err() == nil {
		return errors.Join(ledger.ErrUnavailable, err)
	}
	return err
}

// List returns the pending approvals, oldest first; or with all the recent ones, newest first. An agent gets only its own.
func (s *Service) List(ctx context.Context, who auth.Principal, all bool) (list client.ApprovalList, err error) {
	principal := who.Name
	if MayAnswer(who) {
		principal = ""
	}
	var rows []store.Approval
	if all {
		rows, err = s.ledger.Store().Approvals(ctx, principal, maxListed+1)
	} else {
		rows, err = s.ledger.Store().PendingApprovals(ctx, principal, s.now(), maxListed+1)
	}
	list = client.ApprovalList{Approvals: []client.Approval{}, Truncated: len(rows) > maxListed}
	for _, row := range rows[:min(len(rows), maxListed)] {
		list.Approvals = append(list.Approvals, s.describe(row))
	}
	return list, unavailable(ctx, err)
}

// Wait describes an approval once it is not pending, or after wait.
func (s *Service) Wait(ctx context.Context, who auth.Principal, id string, wait time.Duration) (client.Approval, error) {
	defer s.countWaiting(who.Name, -1)
	if s.countWaiting(who.Name, 1) > maxWaiting {
		return client.Approval{}, problem.New(http.StatusTooManyRequests, "too_many_waits", "you have %d calls that wait for approvals; let some end", maxWaiting).Retry(1)
	}
	for deadline := time.Now().Add(wait); ; {
		row, err := load(ctx, s.ledger.Store(), who, id)
		approval, left := s.describe(row), time.Until(deadline)
		if err != nil || approval.State != client.ApprovalPending || left <= 0 {
			return approval, err
		}
		select {
		case <-ctx.Done():
			return approval, ctx.Err()
		case <-time.After(min(left, pollInterval)):
		}
	}
}

func (s *Service) countWaiting(principal string, n int) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.waiting[principal] += n; s.waiting[principal] == 0 {
		delete(s.waiting, principal)
	}
	return s.waiting[principal]
}
