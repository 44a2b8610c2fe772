package gateway

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"time"

	"github.com/labstack/echo/v4"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/console"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/docker"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/e2b"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/mcp"
	"github.com/sallyport-dev/sallyport/gateway/internal/doors/rest"
	"github.com/sallyport-dev/sallyport/gateway/internal/idempotency"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/forward"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/witness"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/gateway/internal/webhook"
)

func (c *server) openDoors(ctx context.Context) (http.Handler, error) {
	if err := c.trustIssuers(); err != nil {
		return nil, err
	}
	if err := c.startAudit(); err != nil {
		return nil, err
	}
	if err := c.startApprovals(); err != nil {
		return nil, err
	}
	if err := c.Service.Restore(ctx, docker.DecodeTemplate); err != nil {
		c.Logger.Error("some workspaces cannot be resumed", "error", err)
	}
	validator, err := c.WatchContracts(ctx)
	if err != nil {
		return nil, err
	}
	router, responses := rest.Router{Replica: c.Replica, Sandboxes: c.Service}, idempotency.New(c.Ledger)
	c.Every(idempotency.SweepInterval, func(ctx context.Context) {
		if err := responses.Sweep(ctx); err != nil && ctx.Err() == nil {
			c.Logger.Debug("kept responses were not checked for erasure", "error", err)
		}
	})
	handler := rest.New(rest.Options{
		Service: c.Service, Validator: validator, Idempotency: responses, Router: router, Tokens: c.Tokens, Approvals: c.Approvals, Audit: c.audit,
		Metrics: c.Metrics.Handler(), Ready: c.Ready, Version: Version(), Logger: c.Logger,
	})
	handler.Add(mcp.Routes(mcp.Options{
		Service: c.Service, Approvals: c.Approvals, Router: router, Validator: validator, Version: Version(), Settings: c.Config.MCP, Issuers: c.Config.OIDC,
	})...)
	handler.Add(docker.Route(docker.Options{
		Service: c.Service, Router: router, Version: Version(), Logger: c.Logger, Arch: func() string { return c.BackendState.Facts().Arch },
		Authenticate: func(r *http.Request) (auth.Principal, error) { return rest.Authenticate(r, c.Tokens) },
	}))
	handler.Claim(e2b.New(e2b.Options{Service: c.Service, Router: router, Tokens: c.Tokens, Settings: c.Config.E2B, Logger: c.Logger}))
	handler.Add(c.consoleRoutes(router)...)
	return handler, nil
}

func (c *server) consoleRoutes(router rest.Router) []rest.Route {
	routes := console.Routes(console.Options{
		Log: c.audit, Approvals: c.Approvals, Logger: c.Logger, Now: time.Now,
		Authenticate: func(r *http.Request, token string) (auth.Principal, error) {
			asBearer := &http.Request{Header: http.Header{"Authorization": {"Bearer " + token}}}
			return rest.Authenticate(asBearer.WithContext(r.Context()), c.Tokens)
		},
	})
	// Sessions are kept in memory, so one replica has them all.
	for i, route := range routes {
		routes[i] = route.Before(func(e echo.Context, _ auth.Principal) (bool, error) { return router.ToDuty(e, "console") })
	}
	return routes
}

// trustIssuers makes the doors accept the configured issuers' tokens, and keeps their keys fresh.
func (c *server) trustIssuers() error {
	issuers, err := c.Tokens.Trust(c.Config.OIDC, c.Path, c.Logger)
	if err != nil {
		return fmt.Errorf("%s: %w", c.Path(state.ConfigFile), err)
	}
	c.Go(issuers.Refresh)
	c.Every(auth.KeyInterval, issuers.Refresh)
	return nil
}

// startAudit starts retention, the forwarder and the witnesses, if they are configured, and sets c.audit for the doors.
func (c *server) startAudit() error {
	settings := c.Config.Audit
	c.audit.Ledger, c.audit.Retention, c.audit.Limits = c.Ledger, time.Duration(settings.Retention), access.NewLimits()
	if sink := settings.Forward; sink.URL != "" {
		forwarder, err := forward.New(c.Ledger, forward.Options{
			URL: sink.URL, TokenFile: c.Path(sink.TokenFile), CAFile: c.Path(sink.CAFile), Log: c.Logger,
		})
		if err != nil {
			return fmt.Errorf("audit.forward: %w", err)
		}
		c.audit.Forwarding = forwarder.Status
		c.onOneReplica(forwarder.Name(), forwarder.Run)
	}
	if err := c.startWitnesses(); err != nil {
		return err
	}
	if keep := c.audit.Retention; keep > 0 {
		c.onOneReplica("retention", func(ctx context.Context) { c.Ledger.RunRetention(ctx, keep) })
	}
	return nil
}

func (c *server) startWitnesses() error {
	var all []*witness.Witness
	for i, settings := range c.Config.Audit.Witnesses {
		w, err := witness.New(c.Ledger, settings.URL, settings.Key, c.Path(settings.CAFile), c.Logger)
		if err != nil {
			return fmt.Errorf("audit.witnesses[%d]: %w", i, err)
		}
		all = append(all, w)
		c.onOneReplica("witness "+w.Name(), w.Run)
		c.Metrics.LabeledGauge("log_unwitnessed_records", "Records that a witness has not cosigned yet.", "witness", w.Name(), func() float64 {
			status, err := witness.Status(c.Running, c.Ledger, []*witness.Witness{w})
			if err != nil {
				return math.NaN()
			}
			return float64(status.Unwitnessed)
		})
	}
	if len(all) > 0 {
		c.audit.Witnessing = func(ctx context.Context) (audit.Witnessing, error) { return witness.Status(ctx, c.Ledger, all) }
	}
	return nil
}

// startApprovals prunes approvals, and announces those that wait if there is a webhook.
func (c *server) startApprovals() error {
	c.Every(approvals.PruneInterval, func(ctx context.Context) {
		if err := c.Approvals.Prune(ctx); err != nil && ctx.Err() == nil {
			c.Logger.Warn("approvals were not pruned", "error", err)
		}
	})
	settings := c.Config.Approvals
	if settings.Webhook.URL == "" {
		return nil
	}
	sink, err := webhook.New(settings.Webhook.URL, c.Path(settings.Webhook.TokenFile), c.Path(settings.Webhook.CAFile))
	if err != nil {
		return fmt.Errorf("approvals.webhook: %w", err)
	}
	c.onOneReplica("approvals webhook", func(ctx context.Context) {
		sink.Deliver(ctx, time.Second, func(ctx context.Context) (more bool, err error) {
			if more, err = c.Approvals.Announce(ctx, sink, settings.GatewayURL); err != nil && ctx.Err() == nil {
				c.Logger.Warn("cannot announce a waiting approval; it will be tried again", "error", err)
			}
			return more, err
		})
	})
	return nil
}

// onOneReplica runs a task until the core closes. Only one replica runs it at a time, and another takes over if that one stops.
func (c *server) onOneReplica(duty string, task func(context.Context)) {
	c.Go(func(ctx context.Context) {
		if c.Replica == nil || c.Replica.AwaitDuty(ctx, duty) {
			task(ctx)
		}
	})
}
