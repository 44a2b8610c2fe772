package sandboxes

import (
	"context"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
)

// Renew has one of the caller's sandboxes expire after that much more time, which may be less than it has.
func (s *Service) Renew(ctx context.Context, who admission.Caller, id string, left time.Duration) error {
	_, err := s.change(ctx, who, id, func(c *admission.Container) error { return c.Renew(ctx, who, left) })
	return err
}

// Resume gives a container to one of the caller's sandboxes, if it is suspended, and describes the sandbox. Unless left is 0, one that was paused
// then has that much time, and any other at least that much, both as far as its lifetime can reach. It reports whether the sandbox was suspended.
func (s *Service) Resume(ctx context.Context, who admission.Caller, id string, left time.Duration) (sandbox client.Sandbox, resumed bool, err error) {
	before, err := s.Inspect(ctx, who.Name, id)
	if err != nil {
		return before, false, err
	}
	sandbox, err = s.change(ctx, who, id, func(c *admission.Container) error {
		if left == 0 || before.EndReason != string(admission.EndPaused) && c.Expiry().After(s.Now().Add(left)) {
			return nil
		}
		return c.RenewWithin(ctx, who, left)
	})
	if err == nil && sandbox.State == stateEnded {
		err = unusable(sandbox)
	}
	return sandbox, before.State == stateSuspended, err
}

// change resumes a sandbox, acts on its container, and tells the other replicas if its expiry has moved.
func (s *Service) change(ctx context.Context, who admission.Caller, id string, act func(*admission.Container) error) (client.Sandbox, error) {
	sb, err := s.Sandbox(ctx, who.Name, id)
	if err != nil {
		return client.Sandbox{}, err
	}
	sb.lifecycle.Lock()
	defer sb.lifecycle.Unlock()
	c, err := sb.resume(ctx, who)
	if err != nil {
		return client.Sandbox{}, err
	}
	before := c.Expiry()
	if err = act(c); err == nil && !c.Expiry().Equal(before) {
		err = s.publish(c)
	}
	return describe(c), err
}

// Pause ends the container of one of the caller's sandboxes, and keeps its files. It reports false if the sandbox was suspended already.
func (s *Service) Pause(ctx context.Context, who admission.Caller, id string) (paused bool, err error) {
	sb, err := s.Sandbox(ctx, who.Name, id)
	if err != nil {
		return false, err
	}
	sb.lifecycle.Lock()
	defer sb.lifecycle.Unlock()
	c := sb.State().Container
	if c.Suspended() {
		return false, nil
	}
	if err := c.Pause(ctx, who); err != nil {
		return false, err
	}
	return true, s.publish(c)
}
