package admission

import (
	"cmp"
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

const (
	// warmWait is how long a container may wait in the pool. It is replaced after half of that.
	warmWait = time.Hour
	// maxWarmTTL bounds the deadline of a warm container, however high policy's ceiling is.
	maxWarmTTL = 24 * time.Hour
	// Warm virtual machines and containers with preloaded modules may reserve one part in idleMemoryParts of the memory budget.
	idleMemoryParts = 2
)

// poolPrincipal is the principal that starts warm containers.
const poolPrincipal = "system:pool"

// PoolCaller is who asks for warm containers.
func PoolCaller() Caller {
	return Caller{Principal: auth.Principal{Name: poolPrincipal, Role: auth.RoleAgent}, Door: DoorInternal}
}

// NewWarm asks for a container for the pool, prepared for programs like example.
func NewWarm(example request.Parsed) Request {
	return Request{action: policies.ActionWarm, Parsed: example}
}

// WarmLifetime says how long a sandbox a warm container must be able to serve. A longer one starts cold.
type WarmLifetime int

const (
	// WarmForDefaultTTL covers the ttl of the container's profile.
	WarmForDefaultTTL WarmLifetime = iota
	// WarmForAnyTTL covers policy's ceiling on the ttl, and so the longer default of the Docker door.
	WarmForAnyTTL
)

// AdmitWarm admits one container for the pool, prepared for programs like example.
func (g *Gate) AdmitWarm(ctx context.Context, example request.Parsed, lifetime WarmLifetime) (*pool.WarmGrant, error) {
	who := PoolCaller()
	var ceilingMS int64
	if lifetime == WarmForAnyTTL {
		allowance, err := g.Allowance(ctx, who.Principal)
		if err != nil {
			return nil, err
		}
		ceilingMS = allowance.Ceilings.TTLMS
	}
	grant, err := g.Require(ctx, who, NewWarm(example))
	if err != nil {
		return nil, err
	}
	if err := grant.use(policies.ActionWarm); err != nil {
		return nil, err
	}
	ttl := milliseconds(min(max(grant.Spec().Program.Limits.TTLMS, ceilingMS), maxWarmTTL.Milliseconds()))
	memory := g.capacity.reservation(poolPrincipal)
	release := sync.OnceFunc(func() {
		memory.Release()
		grant.claim.releaseDisk()
	})
	return &pool.WarmGrant{
		Key:     grant.decision.Policy + " " + grant.decision.Image.Manifest,
		Program: grant.Spec().Program,
		Env:     grant.eval.env,
		Serves:  ttl,
		Start: func(ctx context.Context) (runner.Sandbox, runner.Launch, error) {
			if err := cmp.Or(g.reserveIdleMemory(memory, grant.Spec()), grant.claim.reserveDisk(grant.eval)); err != nil {
				return nil, runner.Launch{}, err
			}
			return grant.startCold(ctx, warmWait+ttl, nil, nil)
		},
		Taken: release, // the request has reserved as much
		End: func(how string) {
			release()
			_ = grant.finish(how, outcome{}) // finish logs its own failure
		},
	}, nil
}

// reserveIdleMemory counts a container in the memory budget if it may fill its limit while it is idle: one that preloads modules, or a virtual machine.
// It never queues, so it keeps no request waiting behind it.
func (g *Gate) reserveIdleMemory(memory *Reservation, spec runner.Spec) error {
	if len(spec.Program.Preload) == 0 && spec.Container.VM == nil {
		return nil
	}
	memory.share.bytes = g.options.Capacity.MemoryBytes / idleMemoryParts
	need := spec.Container.Limits.MemoryBytes + spec.Container.Overhead.MemoryBytes
	if !memory.TryGrow(need) {
		return fmt.Errorf("there is no room to reserve %d MiB: virtual machines and containers that preload may have %d MiB together, if requests leave that free; "+
			"lower the entry's size or raise capacity.memory", need>>20, memory.share.bytes>>20)
	}
	return nil
}

// takeWarm takes a container from the pool. On a contended gateway, a principal that also started the
// previous container may not take the last one of its kind, or all other principals would start cold.
func (g *Gate) takeWarm(principal string, want pool.Request) (sandbox runner.Sandbox, warmDecision string, ok bool) {
	g.mu.Lock()
	again := g.lastStarter == principal
	g.lastStarter = principal
	g.mu.Unlock()
	want.LeaveLast = again && g.contended()
	return g.options.Pool.Take(want)
}
