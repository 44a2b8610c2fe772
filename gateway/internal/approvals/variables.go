package approvals

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"encoding/json"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
)

const (
	// PruneInterval bounds how long the values of variables outlive an approval's answer or expiry.
	PruneInterval = 5 * time.Second
	// keptAfterExpiry is how long an approval can still be looked up. Its records stay in the log.
	keptAfterExpiry = 24 * time.Hour
)

// The log never has the values of variables, but an approver must see them, on any replica.
// So a pending approval holds them, under a key that is not in the database.
func (s *Service) cipher() (cipher.AEAD, error) {
	key, err := s.ledger.DeriveSecret("approval variables", 32)
	if err != nil {
		return nil, err
	}
	block, _ := aes.NewCipher(key) // the size is right
	return cipher.NewGCMWithRandomNonce(block)
}

func (s *Service) encrypt(id string, variables map[string]string) ([]byte, error) {
	aead, err := s.cipher()
	if err != nil || len(variables) == 0 {
		return nil, err
	}
	plain, err := wire.Marshal(variables)
	return aead.Seal(nil, nil, plain, []byte(id)), err
}

func (s *Service) decrypt(id string, encrypted []byte) (variables map[string]string, err error) {
	aead, err := s.cipher()
	if err != nil || len(encrypted) == 0 {
		return nil, err
	}
	plain, err := aead.Open(nil, nil, encrypted, []byte(id))
	if err != nil {
		return nil, err
	}
	return variables, json.Unmarshal(plain, &variables)
}

// Prune removes the values that no approver needs any more, and old approvals. Call it every [PruneInterval].
func (s *Service) Prune(ctx context.Context) error {
	db, now := s.ledger.Store(), s.now()
	before := now - keptAfterExpiry.Microseconds()
	values, err := db.CountUnneededVariables(ctx, now)
	if err != nil {
		return err
	}
	old, err := db.CountApprovalsExpiredBefore(ctx, before)
	if err == nil && old+values > 0 {
		err = s.ledger.Transact(ctx, func(tx *store.Tx) ([]ledger.Entry, error) { return nil, tx.PruneApprovals(now, before) })
	}
	if err != nil {
		return err
	}
	if values == 0 {
		return s.ledger.RetryScrub(ctx)
	}
	return s.ledger.Scrub(ctx)
}
