package rest

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/jobs"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
)

const (
	idempotencyHeader = "Idempotency-Key"
	maxKeyBytes       = 255
)

type digest = [sha256.Size]byte

// replies makes a request with an idempotency key happen at most once. The log
// remembers that it happened, across restarts; memory remembers what was answered.
type replies struct {
	ledger *ledger.Ledger

	kept *replyCache
	// lastErasure is the id of the newest erasure that has been applied to kept.
	lastErasure string

	mu      sync.Mutex
	pending map[digest]chan struct{}
}

func newReplies(log *ledger.Ledger) *replies {
	return &replies{ledger: log, kept: &replyCache{byPrincipal: map[string]*replyShare{}}, pending: map[digest]chan struct{}{}}
}

// once does the work unless the request's key shows that it was done.
func (r *replies) once(c echo.Context, caller jobs.Caller, body []byte, do func(context.Context, jobs.Caller) (client.Response, error)) (client.Response, error) {
	ctx, given := c.Request().Context(), c.Request().Header.Get(idempotencyHeader)
	if given == "" {
		return do(ctx, caller)
	}
	if len(given) > maxKeyBytes {
		return client.Response{}, problem.New(http.StatusBadRequest, "invalid_idempotency_key", "%s is longer than %d bytes", idempotencyHeader, maxKeyBytes)
	}
	key := sha256.Sum256([]byte(caller.Name + "\x00" + given))
	request := sha256.Sum256(fmt.Appendf(nil, "%s\x00%s", c.Request().URL.Path, body))
	release, err := r.hold(ctx, key)
	if err != nil {
		return client.Response{}, err
	}
	defer release()
	if earlier, ok := r.kept.find(caller.Name, key); ok && !earlier.expired(r.ledger.Now()) {
		c.Response().Header().Set("Idempotent-Replayed", "true")
		return r.replay(ctx, earlier, request)
	}
	if caller.Once, err = r.unusedMark(ctx, key); err != nil {
		return client.Response{}, err
	}
	// A client with a key means to come back for the answer, so the work goes on if it drops.
	response, err := do(context.WithoutCancel(ctx), caller)
	if errors.Is(err, ledger.ErrRepeated) {
		// Another replica admitted the same request a moment earlier.
		_, done := r.unusedMark(ctx, key)
		return client.Response{}, cmp.Or(done, err)
	}
	if err == nil {
		r.keep(context.WithoutCancel(ctx), &reply{principal: caller.Name, key: key, request: request, response: response, at: r.ledger.Now()})
	}
	return response, err
}

// keep leaves out the answer to work that was cancelled before it began, so that a retry does the work.
func (r *replies) keep(ctx context.Context, answer *reply) {
	id := answer.response.Decision.ID
	if result := answer.response.Result; result != nil && result.Status == string(runner.StatusCancelled) {
		if began, err := r.began(ctx, id); err != nil || !began {
			return
		}
	}
	r.kept.add(answer)
}

// SweepReplies drops the kept replies that have expired, or whose decisions any process has
// erased. It must be called every [ReplySweepInterval], from one goroutine.
func (s *Server) SweepReplies(ctx context.Context) {
	if err := s.replies.sweep(ctx); err != nil && ctx.Err() == nil {
		s.options.Logger.Debug("kept replies were not checked for erasure", "error", err)
	}
}

func (r *replies) sweep(ctx context.Context) error {
	r.kept.expire(r.ledger.Now())
	kept := r.kept.list()
	if len(kept) == 0 {
		return nil
	}
	erasures, err := r.ledger.List(ctx, audit.Filter{Kind: audit.KindErasure, Limit: 1})
	if err != nil || len(erasures.Records) == 0 {
		return err
	}
	// A decision can be erased while its program still runs, and so before its reply is kept.
	newest := erasures.Records[0].Leaf.ID
	for _, answer := range kept {
		if answer.checked && newest == r.lastErasure {
			continue
		}
		erased, err := r.ledger.Erased(ctx, answer.response.Decision.ID)
		if err != nil {
			return err
		}
		if answer.checked = true; erased {
			r.kept.remove(answer)
		}
	}
	r.lastErasure = newest
	return nil
}

// hold waits until no other request with this key is in hand.
func (r *replies) hold(ctx context.Context, key digest) (release func(), err error) {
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

func (r *replies) replay(ctx context.Context, earlier *reply, request digest) (client.Response, error) {
	if earlier.request != request {
		return client.Response{}, problem.New(http.StatusUnprocessableEntity, "idempotency_key_reused", "this %s was used for another request; give each request its own", idempotencyHeader)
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

// unusedMark returns what to store with the decision, unless the log shows that the work began before.
// An attempt that was admitted and never started does not count, and leads on to the next mark.
func (r *replies) unusedMark(ctx context.Context, mark digest) ([]byte, error) {
	for {
		id, used, err := r.ledger.Recall(ctx, mark[:])
		if err != nil || !used {
			return mark[:], err
		}
		if began, err := r.began(ctx, id); err != nil {
			return nil, err
		} else if began {
			return nil, &doneError{errAlreadyDone(id), mark}
		}
		mark = sha256.Sum256(mark[:])
	}
}

// began is false only if a decision's outcome says that its work never began.
func (r *replies) began(ctx context.Context, decision string) (bool, error) {
	outcomes, err := r.ledger.List(ctx, audit.Filter{Kind: audit.KindOutcome, Parent: decision, Limit: 1})
	return len(outcomes.Records) == 0 || outcomes.Records[0].Leaf.Status != audit.StatusNotStarted, err
}

// doneError says under which mark a request was carried out.
type doneError struct {
	error
	mark digest
}

func (e *doneError) Unwrap() error { return e.error }

func errAlreadyDone(id string) error {
	return problem.New(http.StatusConflict, "already_done",
		"a request with this %s was carried out as decision %s, and its answer is no longer kept; the audit log has its outcome", idempotencyHeader, id)
}
