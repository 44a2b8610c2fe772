package admission

import (
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"
)

// amount is a number of things, such as containers, and their bytes.
type amount struct{ count, bytes int64 }

func (a amount) plus(b amount) amount  { return amount{a.count + b.count, a.bytes + b.bytes} }
func (a amount) minus(b amount) amount { return amount{a.count - b.count, a.bytes - b.bytes} }
func (a amount) within(b amount) bool  { return a.count <= b.count && a.bytes <= b.bytes }

// limits says how a scheduler divides a resource.
type limits struct {
	// total is for all principals together, and share is the most for one.
	total, share amount
	// The last headroom of the total goes only to light principals: those who, with it, hold no more than light.
	headroom, light amount
	// queue is how many reservations may wait, each for at most wait.
	queue int
	wait  time.Duration
	// overdrafts is how many principals may each have one reservation that grows past these limits.
	// Reservations that grow step by step need it, or they could all wait for each other.
	overdrafts int
}

// Why a reservation could not grow.
var (
	errOverShare = errors.New("the principal's share is in use")
	errNoRoom    = errors.New("there is no room")
	errReleased  = errors.New("the reservation was released")
)

// scheduler divides one resource among principals. Waiters are served oldest first, but one
// that fits may overtake one that does not. So that a large waiter is not starved, once it has
// waited a quarter of its time it is overtaken only by principals that hold less than its own
// does, and by light ones within the headroom.
type scheduler struct {
	limits
	stopping context.Context

	mu sync.Mutex
	// passed is the part of used that light principals got ahead of an overdue waiter.
	used, passed amount
	overdrawn    int
	// holders has only the principals that hold or wait for something.
	holders map[string]*holder
	waiters []*waiter
}

type holder struct {
	held      amount
	waiting   int
	overdraft *Reservation
}

type waiter struct {
	reservation *Reservation
	holder      *holder
	need        amount
	overdue     time.Time
	granted     chan struct{}
}

// Reservation is what one request or container holds of a shared resource. It is safe for concurrent use.
type Reservation struct {
	scheduler *scheduler
	principal string
	// arrived gives its place in the queue, and share replaces the scheduler's. Set them before it grows.
	arrived time.Time
	share   amount

	// passed is a part of held. overdraft is in addition to held, and counts against no limit.
	held, passed, overdraft amount
	released                bool
}

func newScheduler(stopping context.Context, l limits) *scheduler {
	return &scheduler{limits: l, stopping: stopping, holders: map[string]*holder{}}
}

// reservation returns an empty reservation.
func (s *scheduler) reservation(principal string) *Reservation {
	return &Reservation{scheduler: s, principal: principal, arrived: time.Now(), share: s.share}
}

// load returns what is reserved, and how many wait.
func (s *scheduler) load() (used amount, waiting int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.used, len(s.waiters)
}

// TryGrow adds bytes to the reservation if there is room now.
func (r *Reservation) TryGrow(bytes int64) bool { return r.tryGrow(amount{bytes: bytes}) }

func (r *Reservation) tryGrow(need amount) bool {
	s := r.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.forgetIfIdle(r.principal)
	return !r.released && s.grant(r, s.holder(r.principal), need, s.passLimit())
}

// grow adds to the reservation, and waits for room if it must.
func (r *Reservation) grow(ctx context.Context, need amount) error {
	s := r.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.forgetIfIdle(r.principal)
	h := s.holder(r.principal)
	switch {
	case r.released:
		return errReleased
	case s.grant(r, h, need, s.passLimit()):
		return nil
	case h.waiting < s.queue-len(s.waiters):
		// A principal never gets more places in the queue than it leaves free.
		if s.await(ctx, r, h, need) {
			return nil
		}
	}
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case s.stopping.Err() != nil:
		return errStopping()
	case !h.held.plus(need).within(r.share):
		return errOverShare
	}
	return errNoRoom
}

// await queues a need and reports whether it was granted. It unlocks s.mu while it waits.
func (s *scheduler) await(ctx context.Context, r *Reservation, h *holder, need amount) bool {
	w := &waiter{reservation: r, holder: h, need: need, overdue: time.Now().Add(s.wait / 4), granted: make(chan struct{})}
	place := len(s.waiters)
	for place > 0 && s.waiters[place-1].reservation.arrived.After(r.arrived) {
		place--
	}
	s.waiters = slices.Insert(s.waiters, place, w)
	h.waiting++
	s.mu.Unlock()
	select {
	case <-w.granted:
	case <-ctx.Done():
	case <-s.stopping.Done():
	case <-time.After(s.wait):
	}
	s.mu.Lock()
	h.waiting--
	place = slices.Index(s.waiters, w)
	if place >= 0 {
		s.waiters = slices.Delete(s.waiters, place, place+1)
		s.dispatch()
	}
	return place < 0
}

// Shrink gives back up to that many bytes.
func (r *Reservation) Shrink(bytes int64) {
	s := r.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	s.takeBack(r, amount{bytes: min(bytes, r.held.bytes)})
}

// Release gives everything back, for good. It may be called again, and on nil.
func (r *Reservation) Release() {
	if r == nil {
		return
	}
	s := r.scheduler
	s.mu.Lock()
	defer s.mu.Unlock()
	r.released = true
	if r.held != (amount{}) || r.overdraft != (amount{}) {
		s.takeBack(r, r.held)
	}
}

func (s *scheduler) takeBack(r *Reservation, part amount) {
	h := s.holder(r.principal)
	defer s.forgetIfIdle(r.principal)
	r.held, h.held, s.used = r.held.minus(part), h.held.minus(part), s.used.minus(part)
	s.passed, r.passed = s.passed.minus(r.passed), amount{}
	// An overdraft ends with its reservation, or as soon as it fits within the limits.
	if o := h.overdraft; o != nil && (o.released || s.grantWithinLimits(o, h, o.overdraft, unlimited)) {
		h.overdraft, o.overdraft = nil, amount{}
		s.overdrawn--
	}
	s.dispatch()
}

// dispatch serves every waiter that can be served.
func (s *scheduler) dispatch() {
	now, limit := time.Now(), int64(unlimited)
	s.waiters = slices.DeleteFunc(s.waiters, func(w *waiter) bool {
		if w.reservation.released || !s.grant(w.reservation, w.holder, w.need, limit) {
			limit = min(limit, w.passLimit(now))
			return false
		}
		close(w.granted)
		return true
	})
}

const unlimited = math.MaxInt64

// passLimit is the most bytes that a principal may hold and still pass this waiter.
// One that waits only for its own principal's share holds nobody back.
func (w *waiter) passLimit(now time.Time) int64 {
	if now.Before(w.overdue) || !w.holder.held.plus(w.need).within(w.reservation.share) {
		return unlimited
	}
	return w.holder.held.bytes
}

// passLimit is the lowest of all the waiters'.
func (s *scheduler) passLimit() int64 {
	now, limit := time.Now(), int64(unlimited)
	for _, w := range s.waiters {
		limit = min(limit, w.passLimit(now))
	}
	return limit
}

func (s *scheduler) grant(r *Reservation, h *holder, need amount, passLimit int64) bool {
	if s.grantWithinLimits(r, h, need, passLimit) {
		return true
	}
	if h.overdraft == nil && s.overdrawn < s.overdrafts {
		h.overdraft = r
		s.overdrawn++
	}
	if h.overdraft == r {
		r.overdraft = r.overdraft.plus(need)
	}
	return h.overdraft == r
}

func (s *scheduler) grantWithinLimits(r *Reservation, h *holder, need amount, passLimit int64) bool {
	held, used := h.held.plus(need), s.used.plus(need)
	passes := held.bytes > passLimit
	switch {
	case !held.within(r.share) || !used.within(s.total):
		return false
	case !held.within(s.light):
		// A need that takes most of the total leaves less headroom, or it could never be met.
		headroom := amount{s.headroom.count, min(s.headroom.bytes, (s.total.bytes-need.bytes)/2)}
		if passes || !used.minus(s.passed).plus(headroom).within(s.total) {
			return false
		}
	case passes:
		if !s.passed.plus(need).within(s.headroom) {
			return false
		}
		r.passed, s.passed = r.passed.plus(need), s.passed.plus(need)
	}
	r.held, h.held, s.used = r.held.plus(need), held, used
	return true
}

func (s *scheduler) holder(principal string) *holder {
	if s.holders[principal] == nil {
		s.holders[principal] = &holder{}
	}
	return s.holders[principal]
}

func (s *scheduler) forgetIfIdle(principal string) {
	if *s.holders[principal] == (holder{}) {
		delete(s.holders, principal)
	}
}
