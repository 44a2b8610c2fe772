package gateway

import (
	"context"
	"fmt"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/forward"
)

// startAudit starts retention and the forwarder, if they are configured, and sets c.audit for the doors.
func (c *core) startAudit() error {
	settings := c.config.Audit
	c.audit.Ledger, c.audit.Retention, c.audit.Limits = c.ledger, time.Duration(settings.Retention), access.NewLimits()
	if sink := settings.Forward; sink.URL != "" {
		forwarder, err := forward.New(c.ledger, forward.Options{
			URL: sink.URL, TokenFile: c.optionalPath(sink.TokenFile), CAFile: c.optionalPath(sink.CAFile), Log: c.logger,
		})
		if err != nil {
			return fmt.Errorf("audit.forward: %w", err)
		}
		c.audit.Forwarding = forwarder.Status
		c.onOneReplica(forwarder.Name(), forwarder.Run)
	}
	if keep := c.audit.Retention; keep > 0 {
		c.onOneReplica("retention", func(ctx context.Context) { c.ledger.Retain(ctx, keep) })
	}
	return nil
}

func (s *State) optionalPath(name string) string {
	if name == "" {
		return ""
	}
	return s.path(name)
}
