package pool

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"time"
)

const (
	startTimeout = 2 * time.Minute
	// Each attempt adds a record to the log, so a lasting denial is retried rarely.
	minBackoff = 100 * time.Millisecond
	maxBackoff = time.Minute
	// A member whose guest ends within this of its deadline has expired, not died.
	clockSlack = 2 * time.Second
)

// backoff spaces out starts that fail, and starts whose members do not last.
type backoff struct {
	delay time.Duration
	until time.Time
	// lastSucceeded says that the last start worked. Until one has, they go one at a time.
	lastSucceeded bool
}

func (b *backoff) fail(now time.Time) {
	if now.Before(b.until) {
		return // the same fault, seen by another member
	}
	if now.Sub(b.until) > maxBackoff {
		b.delay = 0
	}
	b.delay = min(max(2*b.delay, minBackoff), maxBackoff)
	b.until, b.lastSucceeded = now.Add(b.delay), false
}

func (p *Pool) fillLoop() {
	for {
		wait, open := p.fill()
		if !open {
			return
		}
		select {
		case <-p.wake:
		case <-time.After(wait):
		}
	}
}

// fill begins the starts that are due, and returns when to call it again.
func (p *Pool) fill() (wait time.Duration, open bool) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.closed {
		return 0, false
	}
	now := p.o.Now()
	if now.Before(p.retry.until) {
		return p.retry.until.Sub(now), true
	}
	wait, vacant := maxBackoff, p.o.Size-p.stats.Starting-p.leased
	for _, m := range p.ready {
		if now.Before(m.replaceAt) {
			vacant--
			wait = min(wait, m.replaceAt.Sub(now))
		}
	}
	parallel := 1
	if p.retry.lastSucceeded {
		parallel = max(2, runtime.GOMAXPROCS(0))
	}
	// Containers must not be made faster than they are removed.
	for ; vacant > 0 && p.stats.Starting < parallel && p.stats.Removing < maxRemovals; vacant-- {
		p.stats.Starting++
		ctx := p.starts
		p.work.Go(func() {
			m, err := p.start(ctx)
			p.finishStart(ctx, m, err)
		})
	}
	return wait, true
}

// start returns a member whenever there was a grant, even with an error.
func (p *Pool) start(ctx context.Context) (*member, error) {
	ctx, cancel := context.WithTimeout(ctx, startTimeout)
	defer cancel()
	grant, err := p.o.Admit(ctx)
	if err != nil {
		return nil, err
	}
	m := &member{grant: grant, unlisted: make(chan struct{})}
	if err := ctx.Err(); err != nil {
		return m, err
	}
	sandbox, launch, err := grant.Start(ctx)
	if err != nil {
		return m, err
	}
	m.sandbox, m.launch = sandbox, launch
	if len(grant.Program.Args) > 0 {
		// An unprimed member is still far quicker than a cold start.
		if err := sandbox.Prime(ctx, grant.Program, grant.Env); err != nil && ctx.Err() == nil {
			p.o.Log.Warn("a warm sandbox was not primed", "decision", launch.Decision, "error", err)
		}
	}
	now := p.o.Now()
	if !launch.Deadline.After(now) {
		return m, errors.New("its deadline had passed when it was ready")
	}
	m.replaceAt = now.Add(launch.Deadline.Sub(now) / 2)
	return m, nil
}

func (p *Pool) finishStart(ctx context.Context, m *member, err error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.wakeFiller()
	p.stats.Starting--
	switch {
	case ctx.Err() != nil:
		p.remove(m, Drained)
	case err != nil:
		p.recordFailure("a warm sandbox did not start", "error", err)
		p.remove(m, Died)
	case p.key != "" && p.key != m.grant.Key:
		// Starts end in any order, so there is no telling which key is the newer.
		p.drain()
		p.remove(m, Drained)
	default:
		p.key, p.retry.lastSucceeded = m.grant.Key, true
		p.ready = append(p.ready, m)
		if len(p.ready) > p.o.Size {
			p.retire(p.ready[0], Expired)
		}
		p.work.Go(func() { p.watch(m) })
	}
}

func (p *Pool) watch(m *member) {
	select {
	case <-m.unlisted:
		return
	case <-m.sandbox.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case !slices.Contains(p.ready, m):
	case m.launch.Deadline.Sub(p.o.Now()) < clockSlack:
		p.retire(m, Expired)
	default:
		p.recordFailure("a warm sandbox died", "decision", m.launch.Decision, "cause", m.sandbox.EndCause())
		p.retire(m, string(m.sandbox.EndCause()))
	}
	p.wakeFiller()
}

func (p *Pool) recordFailure(message string, details ...any) {
	p.stats.Failures++
	p.retry.fail(p.o.Now())
	p.o.Log.Warn(message, append(details, "retry_in", p.retry.delay)...)
}
