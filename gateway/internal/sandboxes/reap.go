package sandboxes

import (
	"context"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
)

// ReapInterval is how often to call [Service.ReapStopped].
const ReapInterval = 100 * time.Millisecond

// How many of one principal's stopped sandboxes are kept, latest first, and for how long.
const (
	// The container, and so the files, while nobody needs its capacity.
	keptContainers     = 8
	containerRetention = 10 * time.Minute
	// The settings, exit code and logs.
	keptRecords     = 256
	recordRetention = time.Hour
)

// ReapStopped enforces the limits on what is kept of stopped sandboxes, notices
// containers that ended unused, and drops the tenants that have nothing left.
func (s *Service) ReapStopped(context.Context) {
	now := s.Now()
	tenants := s.activeTenants(now)
	enforceTotals(tenants)
	for _, t := range tenants {
		for _, sb := range t.Sandboxes() {
			sb.noticeEnd()
		}
		containers := 0
		for i, sb := range t.stopped() {
			age := now.Sub(sb.seen.Finished)
			if sb.seen.hasDisk() {
				// Its files need no container, and it stays until they expire.
				if !sb.AutoRemove && !sb.seen.Interrupted && sb.seen.Container.Ended() == "" {
					sb.ifStillStopped(sb.seen.Container.Release)
				}
			} else if i >= keptRecords || age > recordRetention || sb.seen.Interrupted && sb.AutoRemove {
				sb.ifStillStopped(sb.remove)
			} else if c := sb.seen.Container; c.Ended() == "" {
				if containers++; containers > keptContainers || age > containerRetention || s.Gate.Load().Waiting > 0 {
					sb.ifStillStopped(c.Delete)
				}
			}
		}
	}
}

// noticeEnd stops a sandbox that was never started and whose container has ended.
func (sb *Sandbox) noticeEnd() {
	if s := sb.State(); s.Status != StatusCreated || s.Container.Ended() == "" || !sb.lifecycle.TryLock() {
		return
	}
	defer sb.lifecycle.Unlock()
	if s := sb.State(); s.Status == StatusCreated && !closed(sb.removed) {
		sb.endRun(Exit{Code: exitKilled, Reason: "the sandbox ended, because " + s.Container.Ended().Error()})
		if sb.AutoRemove && !sb.State().Interrupted {
			sb.remove()
		}
	}
}

// stoppedSandbox is a sandbox with the state in which it was seen to have stopped.
type stoppedSandbox struct {
	*Sandbox
	seen State
}

// stopped lists the stopped sandboxes, the latest to stop first.
func (t *Tenant) stopped() (all []stoppedSandbox) {
	for _, sb := range t.Sandboxes() {
		if s := sb.State(); s.Status == StatusExited {
			all = append(all, stoppedSandbox{sb, s})
		}
	}
	slices.SortStableFunc(all, func(a, b stoppedSandbox) int { return b.seen.Finished.Compare(a.seen.Finished) })
	return all
}

// ifStillStopped calls act only if the sandbox has not run again, and nobody is using it.
func (sb stoppedSandbox) ifStillStopped(act func()) {
	if !sb.lifecycle.TryLock() {
		return
	}
	defer sb.lifecycle.Unlock()
	if s := sb.State(); s.Main == sb.seen.Main && s.Status == StatusExited && sb.transfers.Load()+sb.restarts.Load() == 0 {
		act()
	}
}

// makeRoom deletes the containers of the caller's stopped sandboxes, oldest first, until its quota
// has room for this one's. It waits for their lifecycle locks, so the caller must hold none.
func (sb *Sandbox) makeRoom(ctx context.Context, who admission.Caller) {
	gate := sb.tenant.service.Gate
	allowance, err := gate.Allowance(ctx, who.Principal)
	if err != nil {
		return // the gate refuses the request for the same reason
	}
	for _, other := range slices.Backward(sb.tenant.stopped()) {
		if gate.Usage(who.Principal).Containers+int64(max(sb.tenant.countCreating(), 1)) <= allowance.Containers {
			return
		}
		c := other.seen.Container
		if other.seen.Interrupted {
			continue // execs may be running in it
		}
		if !other.AutoRemove {
			other.ifStillStopped(c.Release)
		} else if other.Sandbox != sb {
			other.autoRemove()
		}
		if c.Ended() != "" {
			<-c.Removed()
		}
	}
}
