package admission

import (
	"context"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

// warmLifetime is the deadline of a warm container. It covers the wait in the
// pool and then a sandbox with the default ttl; anything longer starts cold.
const warmLifetime = time.Hour

// poolPrincipal is in whose name warm containers are started.
const poolPrincipal = "system:pool"

// AdmitWarm admits one container for the pool, made ready for programs like example.
func (g *Gate) AdmitWarm(ctx context.Context, example request.Request) (*pool.Order, error) {
	who := auth.Principal{Name: poolPrincipal, Role: auth.RoleAgent}
	decision, grant, err := g.Admit(ctx, who, Request{Request: example, Action: policies.ActionWarm, Door: DoorInternal})
	if err != nil {
		return nil, err
	}
	if grant == nil {
		return nil, problem.Denied(decision)
	}
	if err := grant.use(policies.ActionWarm); err != nil {
		return nil, err
	}
	return &pool.Order{
		Key:     decision.Policy + " " + decision.Image.Manifest,
		Program: grant.Spec().Program,
		Env:     grant.ruling.env,
		Start: func(ctx context.Context) (runner.Sandbox, runner.Launch, error) {
			return grant.startCold(ctx, warmLifetime, nil)
		},
		End: func(how string) { _ = grant.finish(how, outcome{}) }, // finish logs its own failure
	}, nil
}
