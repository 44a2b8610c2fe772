package ledger

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"

	"github.com/sallyport-dev/sallyport/gateway/audit"
)

// predicateID is derived from the digest, so the log refuses a second copy, whichever process writes it.
func predicateID(digest string) string { return "predicate-" + digest }

// StorePredicate makes sure that the log holds the predicate with this SHA-256 digest, in hex.
// It calls encode only if the log lacks it.
func (l *Ledger) StorePredicate(ctx context.Context, digest string, encode func() ([]byte, error)) error {
	if _, stored := l.predicates.Get(digest); stored {
		return nil
	}
	_, err, _ := l.storingPredicate.Do(digest, func() (any, error) {
		if _, err := l.Lookup(context.WithoutCancel(ctx), predicateID(digest)); !errors.Is(err, ErrNotFound) {
			return nil, unavailable(err)
		}
		predicate, err := encode()
		if err != nil {
			return nil, err
		}
		if fmt.Sprintf("%x", sha256.Sum256(predicate)) != digest {
			return nil, fmt.Errorf("the predicate does not have the digest %s", digest)
		}
		_, err = l.Append(ctx, Entry{
			Leaf:     audit.Leaf{Kind: audit.KindPredicate, ID: predicateID(digest)},
			Payloads: map[string][]byte{audit.PayloadPredicate: predicate},
		})
		return nil, err
	})
	if err != nil && !errors.Is(err, errDuplicate) {
		return err
	}
	l.predicates.Add(digest, struct{}{})
	return nil
}

// Predicate returns the JSON that a stored policy input names by "predicate_sha256", or [ErrNotFound].
func (r *Reader) Predicate(ctx context.Context, digest string) ([]byte, error) {
	record, err := r.Get(ctx, predicateID(digest))
	return record.Payloads[audit.PayloadPredicate], err
}
