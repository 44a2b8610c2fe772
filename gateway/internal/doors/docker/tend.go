package docker

import (
	"context"
	"slices"
	"time"
)

// TendInterval is how often to call [Door.Tend].
const TendInterval = 100 * time.Millisecond

// What the door keeps of one principal's stopped containers. The latest come first.
const (
	// A sandbox, and so the files, while nobody needs its room.
	keptSandboxes = 8
	sandboxKept   = 10 * time.Minute
	// The settings, exit code and logs.
	keptRecords = 256
	recordKept  = time.Hour
)

// Tend notices sandboxes that ended unused, holds what is kept of stopped
// containers to its bounds, and forgets principals that have nothing left.
func (d *Door) Tend(context.Context) {
	now := d.Now()
	spaces := d.activeSpaces(now)
	enforceTotals(spaces)
	for _, s := range spaces {
		for _, c := range s.list() {
			c.noticeEnd(now)
		}
		sandboxes := 0
		for i, c := range s.stopped() {
			age := now.Sub(c.finished)
			if i >= keptRecords || age > recordKept {
				c.whileStopped(c.remove)
			} else if c.sandbox.Ended() == "" {
				if sandboxes++; sandboxes > keptSandboxes || age > sandboxKept || d.Gate.Load().Waiting > 0 {
					c.whileStopped(c.sandbox.Delete)
				}
			}
		}
	}
}

// noticeEnd stops a container that was never started and whose sandbox has ended.
func (c *container) noticeEnd(now time.Time) {
	if s := c.snapshot(); s.status != statusCreated || s.sandbox.Ended() == "" || !c.turn.TryLock() {
		return
	}
	defer c.turn.Unlock()
	if s := c.snapshot(); s.status == statusCreated && !closed(c.removed) {
		c.endRun(exit{code: exitKilled, reason: "the sandbox ended, because " + s.sandbox.Ended().Error()}, now)
		if c.order.autoRemove {
			c.remove()
		}
	}
}

// stoppedContainer is a container as it was when it was seen to have stopped.
type stoppedContainer struct {
	*container
	state
}

// stopped lists the stopped containers, the latest to stop first.
func (s *space) stopped() (all []stoppedContainer) {
	for _, c := range s.list() {
		if now := c.snapshot(); now.status == statusExited {
			all = append(all, stoppedContainer{c, now})
		}
	}
	slices.SortStableFunc(all, func(a, b stoppedContainer) int { return b.finished.Compare(a.finished) })
	return all
}

// whileStopped acts only if the container has not run again, and nobody is using it.
func (c stoppedContainer) whileStopped(act func()) {
	if !c.turn.TryLock() {
		return
	}
	defer c.turn.Unlock()
	c.mu.Lock()
	idle := c.container.main == c.main && c.container.status == statusExited && c.transfers+c.restarts == 0
	c.mu.Unlock()
	if idle {
		act()
	}
}

// makeRoom gives up the sandboxes of the caller's stopped containers, oldest first,
// so that they never stand between it and its quota. It waits for their turns, so the caller holds none.
func (d *Door) makeRoom(k *call) {
	allowance, err := d.Gate.Allowance(k.ctx, k.who)
	if err != nil {
		return // the gate refuses the request for the same reason
	}
	for _, c := range slices.Backward(k.space.stopped()) {
		if d.Gate.Usage(k.who).Containers+int64(max(k.space.creating(), 1)) <= allowance.Containers {
			return
		}
		if !c.order.autoRemove {
			c.whileStopped(c.sandbox.Delete)
		} else if c.container != k.container {
			c.autoRemove()
		}
		if c.sandbox.Ended() != "" {
			<-c.sandbox.Removed()
		}
	}
}
