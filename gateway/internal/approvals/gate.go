package approvals

import (
	"context"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"hash"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
)

// NewDigest returns the hash for a request's digest. It is keyed, since a plain digest would let a short secret in a variable be guessed.
func (s *Service) NewDigest() (hash.Hash, error) {
	key, err := s.ledger.DeriveSecret("approval digests", sha256.Size)
	return hmac.New(sha256.New, key), err
}

// Find returns the approval of a request that is pending, approved or rejected, or nil.
func (s *Service) Find(ctx context.Context, digest []byte) (*client.Approval, error) {
	row, err := s.ledger.Store().ApprovalInForce(ctx, digest, s.now())
	if errors.Is(err, store.ErrNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, unavailable(ctx, err)
	}
	return new(s.describe(row)), nil
}

// Question is a request that policy asked about.
type Question struct {
	// Decision is the id of the decision that asks.
	Decision  string
	Digest    []byte
	Requester auth.Principal
	Action    string
	Rules     []string
	Variables map[string]string
}

// Open returns a new approval, and the change that stores it together with its decision.
func (s *Service) Open(ctx context.Context, q Question) (client.Approval, ledger.Change, error) {
	now, name := s.ledger.Now(), q.Requester.Name
	hasRoom := func(ctx context.Context, db store.Queries) (bool, error) {
		pending, err := db.PendingApprovals(ctx, name, s.now(), maxPending)
		return len(pending) < maxPending, err
	}
	if room, err := hasRoom(ctx, s.ledger.Store()); err != nil {
		return client.Approval{}, ledger.Change{}, unavailable(ctx, err)
	} else if !room {
		return client.Approval{}, ledger.Change{}, problem.New(http.StatusTooManyRequests, "too_many_approvals",
			"the request needs a person's approval, and %s has %d waiting already; wait until some are answered or expire", name, maxPending).Retry(60)
	}
	rules, _ := json.Marshal(q.Rules) // strings encode
	row := store.Approval{
		ID: q.Decision, Digest: q.Digest, Principal: name, Token: q.Requester.Token, Action: q.Action, Rules: string(rules),
		Created: now.UnixMicro(), Expires: now.Add(s.ttl).Truncate(time.Millisecond).UnixMicro(), State: client.ApprovalPending,
	}
	variables, err := s.encrypt(row.ID, q.Variables)
	return s.describe(row), ledger.Change{
		Holds: func(tx *store.Tx) (bool, error) {
			if _, err := tx.ApprovalInForce(context.Background(), q.Digest, s.now()); !errors.Is(err, store.ErrNotFound) {
				return false, err
			}
			return hasRoom(context.Background(), tx.Queries)
		},
		Apply: func(tx *store.Tx) error { return tx.InsertApproval(row, variables) },
	}, err
}

// Use returns the change that spends an approval on a decision. It holds for one decision only.
func (s *Service) Use(id, decision string) ledger.Change {
	var row store.Approval
	return ledger.Change{
		Holds: func(tx *store.Tx) (_ bool, err error) {
			if row, err = tx.Approval(context.Background(), id); errors.Is(err, store.ErrNotFound) {
				return false, nil
			}
			return s.describe(row).State == client.ApprovalApproved, err
		},
		Apply: func(tx *store.Tx) error {
			row.State, row.UsedBy = client.ApprovalUsed, decision
			return tx.UpdateApproval(row)
		},
	}
}
