// Package core is a gateway without its doors: the log, the back end, the policy and trust
// that are active, the pool, the gate and the sandbox service. Serving adds the doors; init and doctor use it as it is.
package core

import (
	"cmp"
	"context"
	"maps"
	"net"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/admission"
	"github.com/sallyport-dev/sallyport/gateway/internal/approvals"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/config"
	"github.com/sallyport-dev/sallyport/gateway/internal/diskstore"
	"github.com/sallyport-dev/sallyport/gateway/internal/egress"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/replica"
	"github.com/sallyport-dev/sallyport/gateway/internal/sandboxes"
	"github.com/sallyport-dev/sallyport/gateway/internal/state"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/pool"
)

// gatewayPrincipal is the principal of the gateway's own records.
const gatewayPrincipal = "system:gateway"

// The budgets of memory and disk when none is configured and the back end did not say what it has.
const (
	fallbackBudget     = 4 << 30
	fallbackDiskBudget = 64 << 30
)

// Core is the running parts. Its fields are read-only.
type Core struct {
	*state.Folder
	Ledger *ledger.Ledger
	// Replica is nil unless the log is shared.
	Replica      *replica.Replica
	Tokens       *auth.Tokens
	Approvals    *approvals.Service
	Backend      runner.Backend
	Metrics      *metrics.Metrics
	BackendState *BackendWatch
	settings     *configWatch
	policy       *policyWatch
	Trust        *TrustWatch
	pool         *pool.Pool
	Gate         *admission.Gate
	Service      *sandboxes.Service
	reloaders    []*reloader

	// Running is cancelled at close, which then waits for the background work.
	Running    context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
}

// Open opens the log and the engine, loads and records policy and trust, and opens the gate.
func Open(ctx context.Context, s *state.Folder, poolSize int) (*Core, error) {
	log, err := s.OpenLedger(ctx)
	if err != nil {
		return nil, err
	}
	return OpenOn(ctx, s, log, poolSize)
}

// OpenOn is [Open], but takes over an open log, and closes it on failure.
func OpenOn(ctx context.Context, s *state.Folder, log *ledger.Ledger, poolSize int) (*Core, error) {
	return openOn(ctx, s, log, poolSize, nil)
}

// OpenToServe is [OpenOn] for the process that holds the folder's lock, which alone keeps disks past their containers.
func OpenToServe(ctx context.Context, s *state.Folder, log *ledger.Ledger) (*Core, error) {
	return openOn(ctx, s, log, s.Config.Pool, diskstore.Open(s.Path(state.DisksDir), s.Path(state.DisksKeyFile)))
}

func openOn(ctx context.Context, s *state.Folder, log *ledger.Ledger, poolSize int, disks admission.DiskStore) (_ *Core, err error) {
	c := &Core{Folder: s, Ledger: log, Tokens: auth.New(log), Metrics: metrics.New()}
	c.Approvals = approvals.New(log, c.Tokens, time.Duration(c.Config.Approvals.TTL))
	c.Running, c.stop = context.WithCancel(context.Background())
	defer func() {
		if err != nil {
			c.Close()
		}
	}()
	if log.Shared() {
		// Init and doctor join too, so that no replica records their work as lost.
		if c.Replica, err = replica.Join(replica.Options{Ledger: log, Lease: time.Duration(c.Config.Replica.Lease), Logger: c.Logger}); err != nil {
			return nil, err
		}
	}
	if c.Backend, err = s.OpenBackend(); err != nil {
		return nil, err
	}
	c.BackendState = newBackendWatch(ctx, c)
	if c.settings, err = newConfigWatch(ctx, c); err != nil {
		return nil, err
	}
	if c.policy, err = newPolicyWatch(ctx, c); err != nil {
		return nil, err
	}
	if c.Trust, err = newTrustWatch(ctx, c); err != nil {
		return nil, err
	}
	return c, c.openGate(poolSize, disks)
}

func (c *Core) openGate(poolSize int, disks admission.DiskStore) error {
	c.pool = pool.New(pool.Options{Log: c.Logger, Now: time.Now})
	bounds, proxy := c.Config.Capacity, egress.New(c.Live)
	tunnel := func(gate *admission.Gate, container *admission.Container, listener net.Listener) {
		proxy.Serve(egress.GateOf(gate, container), listener)
	}
	sealTo, err := c.Config.Audit.Recipient()
	if err != nil {
		return err
	}
	options := admission.Options{
		Policy: c.policy.current, Host: c.BackendState.current, Images: c.Trust, Log: c.Ledger, Storage: c.Ledger, Spending: c.Ledger, Backend: c.Backend, Pool: c.pool,
		Tokens: c.Tokens, Approvals: c.Approvals, Settings: c.Live, Tunnel: tunnel, Metrics: c.Metrics, Logger: c.Logger, Now: time.Now,
		SealTo: sealTo, Disks: disks, KeptDisks: func() []string { return c.BackendState.Facts().KeptDisks },
		Capacity: admission.Capacity{
			DiskBytes: func() int64 {
				return cmp.Or(int64(bounds.Disk), c.BackendState.Facts().DiskBytes/2, fallbackDiskBudget)
			},
			Containers: bounds.Containers, Queue: bounds.Queue, QueueWait: time.Duration(bounds.QueueWait),
			MemoryBytes: cmp.Or(int64(bounds.Memory), c.BackendState.Facts().MemoryBytes/2, fallbackBudget),
		},
	}
	var peers sandboxes.Peers
	if c.Replica != nil {
		options.Peers, peers = c.Replica, c.Replica
	}
	c.Gate = admission.New(options)
	c.Service = sandboxes.New(sandboxes.Options{Gate: c.Gate, Languages: c.Config.Languages, Peers: peers, Images: c.SignedImages, Running: c.Running, Now: time.Now})
	return c.keepWarm("pool", config.Pool{Size: poolSize}, admission.WarmForDefaultTTL)
}

// Go runs a task in the background. Its context ends when the core closes, which then waits for it.
func (c *Core) Go(task func(context.Context)) { c.background.Go(func() { task(c.Running) }) }

// Every runs task at an interval until the core closes.
func (c *Core) Every(interval time.Duration, task func(context.Context)) {
	c.Go(func(ctx context.Context) {
		for ticks := time.Tick(interval); ; {
			select {
			case <-ctx.Done():
				return
			case <-ticks:
				task(ctx)
			}
		}
	})
}

// record appends one of the gateway's own records, with its detail and any other payloads.
func (c *Core) record(ctx context.Context, leaf audit.Leaf, detail any, more map[string][]byte) error {
	payloads, err := ledger.Detail(detail)
	if err != nil {
		return err
	}
	maps.Copy(payloads, more)
	leaf.Principal = gatewayPrincipal
	if _, err = c.Ledger.Append(ctx, ledger.Entry{Leaf: leaf, Payloads: payloads}); err != nil {
		c.Metrics.LogFailures.Inc()
	}
	return err
}

// drain replaces the warm containers, which were admitted under something that has changed.
func (c *Core) drain() {
	if c.pool != nil {
		c.pool.Drain()
	}
}

// EndWork ends every container, and waits until each has its outcome. It may be called again.
func (c *Core) EndWork() {
	c.stop()
	if c.Gate != nil {
		// The gate waits for the pool's members, whose outcomes come when the pool closes.
		c.pool.Close()
		c.Gate.Close()
	}
	c.background.Wait()
}

// Close ends all work, and closes the back end and the log.
func (c *Core) Close() {
	c.EndWork()
	if c.Backend != nil {
		if err := c.Backend.Close(); err != nil {
			c.Logger.Warn("closing the engine", "error", err)
		}
	}
	if c.Replica != nil {
		if err := c.Replica.Leave(); err != nil {
			c.Logger.Error("this replica could not sign off; the others will close its work after its lease", "error", err)
		}
	}
	if err := c.Ledger.Close(); err != nil {
		c.Logger.Error("closing the log", "error", err)
	}
}
