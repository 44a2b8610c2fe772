// Package idempotency makes a request with an idempotency key happen at most once. The log
// records that it happened, across restarts; only memory keeps the response.
package idempotency

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	// Header carries the key.
	Header      = "Idempotency-Key"
	maxKeyBytes = 255
)

type digest = [sha256.Size]byte

// Store has the responses to requests with a key. Call [Store.Sweep] while it is in use.
type Store struct {
	ledger *ledger.Ledger

	kept *replyCache
	// lastErasure is the id of the newest erasure that has been applied to kept.
	lastErasure string

	mu      sync.Mutex
	pending map[digest]chan struct{}
}

// New returns an empty store.
func New(log *ledger.Ledger) *Store {
	return &Store{ledger: log, kept: &replyCache{byPrincipal: map[string]*replyShare{}}, pending: map[digest]chan struct{}{}}
}

// Work is what a request does. It must pass its caller on to the gate.
type Work func(context.Context, admission.Caller) (client.Response, error)

// Do does the work, unless the key that the caller gave shows that it was done. Then it returns the earlier
// response, if it is still kept and the request is the same. With no key it always does the work.
func (r *Store) Do(ctx context.Context, caller admission.Caller, given, path string, body []byte, work Work) (response client.Response, replayed bool, err error) {
	if given == "" {
		response, err = work(ctx, caller)
		return response, false, err
	}
	if len(given) > maxKeyBytes {
		return response, false, problem.New(http.StatusBadRequest, "invalid_idempotency_key", "%s is longer than %d bytes", Header, maxKeyBytes)
	}
	key := sha256.Sum256([]byte(caller.Name + "\x00" + given))
	request := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s", path, body))
	unlock, err := r.lockKey(ctx, key)
	if err != nil {
		return response, false, err
	}
	defer unlock()
	if earlier, ok := r.kept.find(caller.Name, key); ok && !earlier.expired(r.ledger.Now()) {
		response, err = r.replay(ctx, earlier, request)
		return response, true, err
	}
	if caller.IdempotencyKey, err = r.unusedKey(ctx, key); err != nil {
		return response, false, err
	}
	// A client with a key means to come back for the response, so the work goes on if it disconnects.
	response, err = work(context.WithoutCancel(ctx), caller)
	if errors.Is(err, ledger.ErrDuplicateKey) {
		// Another replica admitted the same request a moment earlier.
		_, done := r.unusedKey(ctx, key)
		err = cmp.Or(done, err)
	} else if err == nil {
		r.keep(context.WithoutCancel(ctx), &reply{principal: caller.Name, key: key, request: request, response: response, at: r.ledger.Now()})
	}
	return response, false, err
}

// keep leaves out the response to work that was cancelled before it began, so that a retry does the work.
func (r *Store) keep(ctx context.Context, entry *reply) {
	id := entry.response.Decision.ID
	if result := entry.response.Result; result != nil && result.Status == string(runner.StatusCancelled) {
		if began, err := r.began(ctx, id); err != nil || !began {
			return
		}
	}
	r.kept.add(entry)
}

// Sweep drops the responses that have expired, or whose decisions any process has erased.
// It must be called every [SweepInterval], from one goroutine.
func (r *Store) Sweep(ctx context.Context) error {
	kept := r.kept.expire(r.ledger.Now())
	if len(kept) == 0 {
		return nil
	}
	erasures, err := r.ledger.List(ctx, audit.Filter{Kind: audit.KindErasure, Limit: 1})
	if err != nil || len(erasures.Records) == 0 {
		return err
	}
	// A decision can be erased while its program still runs, and so before its reply is kept.
	newest := erasures.Records[0].Leaf.ID
	for _, entry := range kept {
		if entry.checked && newest == r.lastErasure {
			continue
		}
		erased, err := r.ledger.Erased(ctx, entry.response.Decision.ID)
		if err != nil {
			return err
		}
		if entry.checked = true; erased {
			r.kept.remove(entry)
		}
	}
	r.lastErasure = newest
	return nil
}

// lockKey waits until no other request with this key is in progress.
func (r *Store) lockKey(ctx context.Context, key digest) (unlock func(), err error) {
	for {
		r.mu.Lock()
		done, busy := r.pending[key]
		if !busy {
			done = make(chan struct{})
			r.pending[key] = done
		}
		r.mu.Unlock()
		if !busy {
			return func() {
				r.mu.Lock()
				defer r.mu.Unlock()
				delete(r.pending, key)
				close(done)
			}, nil
		}
		select {
		case <-done:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *Store) replay(ctx context.Context, earlier *reply, request digest) (client.Response, error) {
	if earlier.request != request {
		return client.Response{}, problem.New(http.StatusUnprocessableEntity, "idempotency_key_reused", "this %s was used for another request; give each request its own", Header)
	}
	id := earlier.response.Decision.ID
	erased, err := r.ledger.Erased(ctx, id)
	if err != nil {
		return client.Response{}, err
	}
	if erased {
		r.kept.remove(earlier)
		return client.Response{}, errAlreadyDone(id)
	}
	return earlier.response, nil
}

// unusedKey returns what to store with the decision, unless the log shows that the work began before.
// An attempt that was admitted and never started does not count, and leads on to the next key.
func (r *Store) unusedKey(ctx context.Context, key digest) ([]byte, error) {
	for {
		id, used, err := r.ledger.FindByIdempotencyKey(ctx, key[:])
		if err != nil || !used {
			return key[:], err
		}
		if began, err := r.began(ctx, id); err != nil {
			return nil, err
		} else if began {
			return nil, &DoneError{errAlreadyDone(id), key}
		}
		key = sha256.Sum256(key[:])
	}
}

// began is false only if a decision's outcome says that its work never began.
func (r *Store) began(ctx context.Context, decision string) (bool, error) {
	outcomes, err := r.ledger.List(ctx, audit.Filter{Kind: audit.KindOutcome, Parent: decision, Limit: 1})
	return len(outcomes.Records) == 0 || outcomes.Records[0].Leaf.Status != audit.StatusNotStarted, err
}

// DoneError refuses a request that was carried out, and whose response this replica does not have.
type DoneError struct {
	error
	// Key is the one that was stored with its decision.
	Key digest
}

func (e *DoneError) Unwrap() error { return e.error }

func errAlreadyDone(id string) error {
	return problem.New(http.StatusConflict, "already_done",
		"a request with this %s was carried out as decision %s, and its answer is no longer kept; the audit log has its outcome", Header, id)
}
