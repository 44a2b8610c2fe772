// Package replica makes a gateway one of several on a shared log.
//
// A replica owns the work that it admits. It is declared lost only after a whole lease without
// a heartbeat, during which another replica did send one. From that commit on it can record
// nothing. So a live replica's work is left alone, and no decision gets two outcomes.
package replica

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
)

// heartbeatsPerLease is how many heartbeats are due within one lease.
const heartbeatsPerLease = 5

// Options configure a [Replica].
type Options struct {
	Ledger *ledger.Ledger
	Lease  time.Duration
	Logger *slog.Logger
}

// Replica is this process's membership in the group of replicas.
type Replica struct {
	options Options
	id      string
	member  *store.Member
	// transport is set by [Replica.Listen].
	transport *http.Transport
	// awaited holds the duties for which [Replica.ClaimDocker] waits.
	awaited sync.Map

	// ctx ends when the replica leaves, or with [store.ErrLeaseExpired].
	ctx     context.Context
	cancel  context.CancelCauseFunc
	workers sync.WaitGroup
}

// Join registers this process as a replica, and sends heartbeats until [Replica.Leave].
func Join(o Options) (*Replica, error) {
	r := &Replica{options: o, id: "r" + ledger.NewID()}
	var err error
	if r.member, err = o.Ledger.Join(r.id, o.Lease); err != nil {
		return nil, err
	}
	r.ctx, r.cancel = context.WithCancelCause(context.Background())
	// Each task has its own goroutine, so that nothing which waits for the log's lock delays a heartbeat.
	r.repeat("the replica's heartbeat failed", r.heartbeat)
	r.repeat("cannot look for stalled writers", r.endStalledSessions)
	r.repeat("cannot close lost work", r.closeLostWork)
	return r, nil
}

// Interval is the time between two heartbeats.
func (r *Replica) Interval() time.Duration { return r.options.Lease / heartbeatsPerLease }

// repeat runs a task at each interval. It logs only the first of several failures in a row.
func (r *Replica) repeat(failure string, task func(context.Context) error) {
	r.workers.Go(func() {
		for failing := false; r.waitInterval(r.ctx); {
			err := task(r.ctx)
			if errors.Is(err, store.ErrLeaseExpired) {
				r.cancel(store.ErrLeaseExpired)
			} else if err != nil && !failing && r.ctx.Err() == nil {
				r.options.Logger.Error(failure, "replica", r.id, "error", err)
			}
			failing = err != nil
		}
	})
}

// waitInterval waits for one interval, and returns false if ctx ends first.
func (r *Replica) waitInterval(ctx context.Context) bool {
	select {
	case <-ctx.Done():
		return false
	case <-time.After(r.Interval()):
		return true
	}
}

func (r *Replica) heartbeat(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, r.options.Lease/2)
	defer cancel()
	return r.member.Heartbeat(ctx)
}

func (r *Replica) endStalledSessions(ctx context.Context) error {
	ended, err := r.member.TerminateStalledSessions(ctx)
	if ended > 0 {
		r.options.Logger.Warn("ended database sessions that had stalled with a lock", "sessions", ended)
	}
	return err
}

func (r *Replica) closeLostWork(ctx context.Context) error {
	if found, err := r.member.HasLostWork(ctx); err != nil || !found {
		return err
	}
	replicas, outcomes, err := r.options.Ledger.CloseLost(ctx)
	if err == nil && len(replicas)+outcomes > 0 {
		r.options.Logger.Warn("replicas were lost; their unfinished work is recorded as unknown", "replicas", replicas, "outcomes", outcomes)
	}
	return err
}

// Done is closed when the others have declared this replica lost, or it has left. [Replica.Err] then says which.
func (r *Replica) Done() <-chan struct{} { return r.ctx.Done() }

// Err says why the replica ended.
func (r *Replica) Err() error { return context.Cause(r.ctx) }

// Leave releases all that this replica holds. Call it once its work has ended.
func (r *Replica) Leave() error {
	r.cancel(nil)
	r.workers.Wait()
	r.member.Close()
	if r.transport != nil {
		r.transport.CloseIdleConnections()
	}
	if errors.Is(r.Err(), store.ErrLeaseExpired) {
		return nil
	}
	return r.options.Ledger.Leave(context.Background())
}

// unavailable reports a failure of the database as the log being unavailable.
func unavailable(err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	return fmt.Errorf("%w: %w", ledger.ErrUnavailable, err)
}
