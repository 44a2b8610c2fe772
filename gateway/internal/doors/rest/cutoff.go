package rest

import (
	"context"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/connlimit"
)

// A call whose principal is suspended has this long, from when the gate notices, to end by itself and say why. It is then
// cancelled, and at last loses its connection, which also ends a stalled upload, a reader that has paused, and an upgraded connection.
const (
	cancelAfter = 300 * time.Millisecond
	closeAfter  = 600 * time.Millisecond
)

// cutOff ends a call at any door when its principal is suspended.
type cutOff struct {
	gate   *admission.Gate
	ctx    context.Context
	cancel context.CancelCauseFunc

	mu       sync.Mutex
	unwatch  []func()
	finished bool
}

type cutOffKey struct{}

func newCutOff(ctx context.Context, gate *admission.Gate) (context.Context, *cutOff) {
	c := &cutOff{gate: gate}
	c.ctx, c.cancel = context.WithCancelCause(ctx)
	return context.WithValue(c.ctx, cutOffKey{}, c), c
}

// watchForSuspension names the principal of the call with this context.
func watchForSuspension(ctx context.Context, principal string) {
	c, ok := ctx.Value(cutOffKey{}).(*cutOff)
	if !ok {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.unwatch = append(c.unwatch, c.gate.OnSuspension(principal, func() {
		c.after(cancelAfter, func() { c.cancel(auth.ErrSuspended) })
		c.after(closeAfter, func() { connlimit.Close(c.ctx) })
	}))
}

// after does nothing once the call has finished, since its connection may then carry another principal's.
func (c *cutOff) after(delay time.Duration, act func()) {
	time.AfterFunc(delay, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if !c.finished {
			act()
		}
	})
}

func (c *cutOff) finish() {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finished = true
	for _, unwatch := range c.unwatch {
		unwatch()
	}
	c.cancel(nil)
}
