package admission

import (
	"context"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

// warmLifetime is the deadline of a warm container. It covers the wait in the
// pool and then a sandbox with the default ttl; anything longer starts cold.
const warmLifetime = time.Hour

// poolPrincipal is the principal that starts warm containers.
const poolPrincipal = "system:pool"

// AdmitWarm admits one container for the pool, prepared for programs like example.
func (g *Gate) AdmitWarm(ctx context.Context, example request.Parsed) (*pool.WarmGrant, error) {
	who := Caller{Principal: auth.Principal{Name: poolPrincipal, Role: auth.RoleAgent}, Door: DoorInternal}
	grant, err := g.Require(ctx, who, Request{action: policies.ActionWarm, Parsed: example})
	if err != nil {
		return nil, err
	}
	if err := grant.use(policies.ActionWarm); err != nil {
		return nil, err
	}
	return &pool.WarmGrant{
		Key:     grant.decision.Policy + " " + grant.decision.Image.Manifest,
		Program: grant.Spec().Program,
		Env:     grant.eval.env,
		Start: func(ctx context.Context) (runner.Sandbox, runner.Launch, error) {
			return grant.startCold(ctx, warmLifetime, nil)
		},
		End: func(how string) { _ = grant.finish(how, outcome{}) }, // finish logs its own failure
	}, nil
}
