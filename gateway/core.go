package gateway

import (
	"cmp"
	"context"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/client"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/jobs"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/access"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

// gatewayPrincipal is in whose name the gateway records what it loads.
const gatewayPrincipal = "system:gateway"

// fallbackBudget is the memory budget when none is configured and the engine did not say what it has.
const fallbackBudget = 4 << 30

// core is a gateway without its doors. Serve adds those; init and doctor use it as it is.
type core struct {
	*State
	ledger *ledger.Ledger
	// replica is nil unless the log is shared.
	replica *replica.Replica
	audit   access.Log
	tokens  *auth.Tokens
	engine  backend
	metrics *metrics.Metrics
	host    *hostWatch
	policy  *policyWatch
	trust   *trustWatch
	pool    *pool.Pool
	gate    *admission.Gate
	desk    *jobs.Desk

	// running ends at close, which then waits for the background work.
	running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// assemble opens the log and the engine, loads and records policy and trust, and opens the gate.
func (s *State) assemble(ctx context.Context, poolSize int) (*core, error) {
	log, err := s.openLedger(ctx)
	if err != nil {
		return nil, err
	}
	return s.assembleOn(ctx, log, poolSize)
}

// assembleOn takes over an open log, and closes it on failure.
func (s *State) assembleOn(ctx context.Context, log *ledger.Ledger, poolSize int) (_ *core, err error) {
	c := &core{State: s, ledger: log, tokens: auth.New(log), metrics: metrics.New()}
	c.running, c.stop = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			c.close()
		}
	}()
	if err := c.join(); err != nil {
		return nil, err
	}
	if c.engine, err = s.openBackend(); err != nil {
		return nil, err
	}
	c.host = newHostWatch(ctx, c)
	if c.policy, err = newPolicyWatch(ctx, c); err != nil {
		return nil, err
	}
	if c.trust, err = newTrustWatch(ctx, c); err != nil {
		return nil, err
	}
	return c, c.openGate(poolSize)
}

func (c *core) openGate(poolSize int) error {
	// The pool is made ready for the commonest request: Python code with no settings.
	example, err := c.parser().Parse(policies.ActionRun, client.Request{Language: "python", Code: "\n"})
	if err != nil {
		return err
	}
	opened := make(chan struct{})
	defer close(opened)
	c.pool = pool.New(pool.Options{Size: poolSize, Log: c.logger, Now: time.Now, Admit: func(ctx context.Context) (*pool.Order, error) {
		<-opened
		if err := c.awaitNode(ctx); err != nil {
			return nil, err
		}
		return c.gate.AdmitWarm(ctx, example)
	}})
	bounds := c.config.Capacity
	options := admission.Options{
		Policy: c.policy.current, Host: c.host.current, Images: c.trust, Log: c.ledger, Storage: c.ledger, Backend: c.engine, Pool: c.pool,
		Tokens: c.tokens, Tunnel: c.tunnel(), Metrics: c.metrics, Logger: c.logger, Now: time.Now,
		LastWarm: func() bool { return poolSize > 1 && c.pool.Stats().Ready == 1 },
		Capacity: admission.Capacity{
			Containers: bounds.Containers, Queue: bounds.Queue, QueueWait: time.Duration(bounds.QueueWait),
			MemoryBytes: cmp.Or(int64(bounds.Memory), c.host.facts().MemoryBytes/2, fallbackBudget),
		},
	}
	var peers sandboxes.Peers
	if c.replica != nil {
		options.Peers, peers = c.replica, c.replica
	}
	c.gate = admission.New(options)
	c.desk = &jobs.Desk{Gate: c.gate, Parser: c.parser(), Sandboxes: sandboxes.New(peers)}
	return nil
}

// every runs task at an interval until the core closes.
func (c *core) every(interval time.Duration, task func(context.Context)) {
	c.background.Go(func() {
		ticker := time.NewTicker(interval)
		defer ticker.Stop()
		for {
			select {
			case <-c.running.Done():
				return
			case <-ticker.C:
				task(c.running)
			}
		}
	})
}

// record appends one of the gateway's own records, with its particulars and any other payloads.
func (c *core) record(ctx context.Context, leaf audit.Leaf, detail any, more map[string][]byte) error {
	payloads, err := ledger.Detail(detail)
	if err != nil {
		return err
	}
	for name, payload := range more {
		payloads[name] = payload
	}
	leaf.Principal = gatewayPrincipal
	if _, err = c.ledger.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: payloads}); err != nil {
		c.metrics.LogFailures.Inc()
	}
	return err
}

// reloaded reports how loading a changed source went, in the metrics and to the operator.
func (c *core) reloaded(source string, err error) {
	if err != nil {
		c.metrics.Reloads.WithLabelValues(source, "failed").Inc()
		c.metrics.ReloadBroken.WithLabelValues(source).Set(1)
		c.logger.Error("a change could not be loaded", "source", source, "error", err)
		return
	}
	c.metrics.Reloads.WithLabelValues(source, "ok").Inc()
	c.metrics.ReloadBroken.WithLabelValues(source).Set(0)
}

// drain replaces the warm containers, which were admitted under something that has changed.
func (c *core) drain() {
	if c.pool != nil {
		c.pool.Drain()
	}
}

// endWork ends every container, and waits until each has its outcome. It may be called again.
func (c *core) endWork() {
	c.stop()
	if c.gate != nil {
		// The gate waits for the pool's members, whose outcomes come when the pool closes.
		c.pool.Close()
		c.gate.Close()
	}
	c.background.Wait()
}

func (c *core) close() {
	c.endWork()
	if c.engine != nil {
		if err := c.engine.Close(); err != nil {
			c.logger.Warn("closing the engine", "error", err)
		}
	}
	if c.replica != nil {
		if err := c.replica.Leave(); err != nil {
			c.logger.Error("this replica could not sign off; the others will close its work after its lease", "error", err)
		}
	}
	if err := c.ledger.Close(); err != nil {
		c.logger.Error("closing the log", "error", err)
	}
}
