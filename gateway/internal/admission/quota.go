package admission

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/log/store"
	"github.com/sallyport-dev/sallyport/gateway/internal/metrics"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// Capacity bounds the containers of the gateway as a whole.
type Capacity struct {
	Containers  int
	MemoryBytes int64
	// DiskBytes returns the room for all disks together. If it is nil there is none.
	DiskBytes func() int64
	// Queue is how many requests may wait for room, each for at most QueueWait.
	Queue     int
	QueueWait time.Duration
}

const (
	// One part in headroomParts of the capacity is kept for light principals, which use at most these amounts.
	headroomParts    = 8
	lightContainers  = 4
	lightMemoryBytes = 512 << 20
	// leastDefaultQuota holds 32 containers of the default profile, unless they are virtual machines.
	leastDefaultQuota = 4 << 30
)

func (c Capacity) limits() limits {
	total := amount{int64(c.Containers), c.MemoryBytes}
	headroom := amount{total.count / headroomParts, total.bytes / headroomParts}
	return limits{
		total: total, share: total, headroom: headroom, queue: c.Queue, wait: c.QueueWait,
		light: amount{min(max(headroom.count, 1), lightContainers), min(headroom.bytes, lightMemoryBytes)},
	}
}

// defaultQuota is the memory quota of a principal for which policy data sets none.
// The largest container that the principal may ask for always fits in it, also in the back end's virtual machine if it has one.
func (c Capacity) defaultQuota(allowance policies.Allowance, vm *runner.VM) int64 {
	container := runner.Container{
		Limits:   runner.ContainerLimits{MemoryBytes: allowance.Ceilings.MemoryBytes, Millicores: allowance.Ceilings.Millicores},
		Overhead: runner.DefaultOverhead(runner.IsolationGVisor),
	}
	if vm != nil {
		container = container.InVM(*vm)
	}
	largest, _ := container.MemoryLimits()
	return max(c.MemoryBytes/2, leastDefaultQuota, largest)
}

// claim is what one request holds of its principal's quotas and of the gateway's capacity.
// A request that waits counts in its principal's usage.
type claim struct {
	account  *account
	capacity *scheduler
	// quota is the principal's memory quota, and sandbox says that the container stays until it is deleted.
	quota   int64
	sandbox bool
	// diskQuota is the principal's, and diskBytes is what the claim has reserved of it.
	diskQuota, diskBytes int64

	// usage is what it has added to the account, and held says that room has reserved that much capacity.
	usage store.Usage
	room  *Reservation
	held  bool
	// refusal says why the request must not wait for room.
	refusal error
	// turn lasts from the request's evaluation until it is recorded.
	turn *Reservation
}

func (c *claim) othersUsage() store.Usage {
	total := c.account.held()
	return store.Usage{Containers: total.Containers - c.usage.Containers, MemoryBytes: total.MemoryBytes - c.usage.MemoryBytes}
}

func (c *claim) setUsage(usage store.Usage) {
	c.account.mu.Lock()
	defer c.account.mu.Unlock()
	c.account.usage.Containers += usage.Containers - c.usage.Containers
	c.account.usage.MemoryBytes += usage.MemoryBytes - c.usage.MemoryBytes
	if c.sandbox {
		c.account.sandboxBytes += usage.MemoryBytes - c.usage.MemoryBytes
	}
	c.usage = usage
}

// reserve takes the quota for one container, and reports whether it has the capacity as well.
// If not, [Gate.queue] waits for it or says why not. The caller holds the account's starting lock.
func (c *claim) reserve(memory int64) bool {
	if c.held && c.usage.MemoryBytes == memory {
		return true
	}
	c.releaseCapacity()
	c.setUsage(store.Usage{})
	if c.refusal = c.checkSize(memory); c.refusal != nil {
		return false
	}
	c.setUsage(store.Usage{Containers: 1, MemoryBytes: memory})
	c.room = c.capacity.reservation(c.account.name)
	// Other replicas count this claim from now on, so together they never pass the quota.
	c.room.share = amount{unlimited, c.quota - c.account.elsewhere.MemoryBytes}
	c.held = c.room.tryGrow(amount{1, memory})
	return c.held
}

// checkSize refuses a container that would not fit even after every run on this gateway had ended.
func (c *claim) checkSize(memory int64) error {
	c.account.mu.Lock()
	lasting := c.account.sandboxBytes + c.account.elsewhere.MemoryBytes
	c.account.mu.Unlock()
	switch {
	case memory > c.capacity.total.bytes:
		return problem.New(http.StatusServiceUnavailable, "over_budget",
			"the container needs %d MiB and this gateway has %d MiB for all containers together; ask for less",
			memory>>20, c.capacity.total.bytes>>20).At("/limits/memory")
	case memory > c.quota:
		return problem.New(http.StatusForbidden, "memory_quota",
			"the container needs %d MiB and the memory quota of %s is %d MiB; ask for less",
			memory>>20, c.account.name, c.quota>>20).At("/limits/memory")
	case lasting+memory > c.quota:
		return c.errOverQuota(memory)
	}
	return nil
}

func (c *claim) errOverQuota(memory int64) error {
	return problem.New(http.StatusTooManyRequests, "memory_quota",
		"the container needs %d MiB, and the other containers of %s leave less than that of its memory quota of %d MiB; end one, or ask for less",
		memory>>20, c.account.name, c.quota>>20).At("/limits/memory").Retry(5)
}

func (c *claim) releaseCapacity() {
	c.room.Release()
	c.room, c.held = nil, false
}

func (c *claim) release() {
	c.releaseCapacity()
	c.releaseDisk()
	if c.usage != (store.Usage{}) {
		c.setUsage(store.Usage{})
		c.account.publish(false)
	}
}

// queue waits until the claim's capacity is reserved.
func (g *Gate) queue(ctx context.Context, c *claim) error {
	if c.refusal != nil {
		return c.refusal
	}
	defer g.options.Metrics.Stage(metrics.StageQueue, time.Now())
	ctx, stop := g.untilSuspended(ctx, c.account.name)
	defer stop()
	err := c.room.grow(ctx, amount{1, c.usage.MemoryBytes})
	switch c.held = err == nil; {
	case endedBySuspension(ctx):
		return Suspended()
	case errors.Is(err, errOverShare):
		return c.errOverQuota(c.usage.MemoryBytes)
	case errors.Is(err, errNoRoom):
		return errOverloaded()
	}
	return err
}

// Load is how busy a gate is.
type Load struct {
	// Waiting and ReservedBytes are of the capacity for containers.
	Containers, Waiting, ReservedBytes int64
	DiskBytes                          int64
	// These are the bytes that count against principals' shares of the gateway's own memory.
	RequestBytes, ResponseBytes int64
	Accounts                    int64
}

// Load returns the present load.
func (g *Gate) Load() Load {
	reserved, waiting := g.capacity.load()
	requests, _ := g.requests.load()
	responses, _ := g.responses.load()
	g.diskBudget.mu.Lock()
	disk := g.diskBudget.used
	g.diskBudget.mu.Unlock()
	g.mu.Lock()
	defer g.mu.Unlock()
	return Load{
		Containers: int64(len(g.containers)), Waiting: int64(waiting), ReservedBytes: reserved.bytes, DiskBytes: disk,
		RequestBytes: requests.bytes, ResponseBytes: responses.bytes, Accounts: int64(len(g.accounts)),
	}
}
