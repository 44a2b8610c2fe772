package admission

import (
	"net/http"
	"sync"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
)

// leastDiskCharge is what a disk with no container counts as, at least. It bounds their number.
const leastDiskCharge = 64 << 20

// diskBudget divides the host's disk among principals. A disk's file is sparse, so nothing else reserves its room.
// One that has a container counts at its full size, and any other at what it holds.
type diskBudget struct {
	mu      sync.Mutex
	used    int64
	byOwner map[string]int64
}

// add changes what an owner holds, whatever the limits.
func (b *diskBudget) add(owner string, bytes int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.addLocked(owner, bytes)
}

func (b *diskBudget) addLocked(owner string, bytes int64) {
	if b.byOwner == nil {
		b.byOwner = map[string]int64{}
	}
	b.used += bytes
	if b.byOwner[owner] += bytes; b.byOwner[owner] == 0 {
		delete(b.byOwner, owner)
	}
}

// reserveDisk adds to what an owner holds, or says why that does not fit. It does not wait, since disks last for hours.
func (g *Gate) reserveDisk(owner string, bytes, quota int64) error {
	b, total := &g.diskBudget, g.options.Capacity.diskBytes()
	b.mu.Lock()
	defer b.mu.Unlock()
	const field = "/limits/disk"
	switch need := bytes >> 20; {
	case bytes > total:
		return problem.New(http.StatusServiceUnavailable, "over_budget",
			"the disk needs %d MiB and this gateway has %d MiB for all disks together; ask for less", need, total>>20).At(field)
	case bytes > quota:
		return problem.New(http.StatusForbidden, "disk_quota",
			"the disk needs %d MiB and the disk quota of %s is %d MiB; ask for less", need, owner, quota>>20).At(field)
	case b.byOwner[owner]+bytes > quota:
		return problem.New(http.StatusTooManyRequests, "disk_quota",
			"the disk needs %d MiB, and the sandboxes and snapshots of %s hold %d MiB of its disk quota of %d MiB; delete one, or ask for less",
			need, owner, b.byOwner[owner]>>20, quota>>20).At(field).Retry(5)
	case b.used+bytes > total:
		return problem.New(http.StatusServiceUnavailable, "disk_budget_spent",
			"the disk needs %d MiB, and other disks leave this gateway less than that; ask for less, or try later", need).At(field).Retry(30)
	}
	b.addLocked(owner, bytes)
	return nil
}

func (c Capacity) diskBytes() int64 {
	if c.DiskBytes == nil {
		return 0
	}
	return c.DiskBytes()
}

// defaultDiskQuota is the disk quota of a principal for which policy data sets none. The disk of each of its profiles fits in it.
func (c Capacity) defaultDiskQuota(allowance policies.Allowance) (quota int64) {
	for _, limits := range allowance.Profiles {
		if limits.DiskBytes > 0 {
			quota = max(quota, limits.DiskBytes, c.diskBytes()/2)
		}
	}
	return quota
}

// reserveDisk takes the room that the request's disk needs, beyond what it holds already.
func (c *claim) reserveDisk(r *evaluation) error {
	need := r.input.Spec.Container.Limits.DiskBytes
	if r.req.resumes != nil {
		need = max(need-r.req.resumes.Disk.UsedBytes(), 0)
	}
	if need == c.diskBytes {
		return nil
	}
	c.releaseDisk()
	if err := c.account.gate.reserveDisk(c.account.name, need, c.diskQuota); err != nil {
		return err
	}
	c.diskBytes = need
	return nil
}

func (c *claim) releaseDisk() {
	if c.diskBytes != 0 {
		c.account.gate.diskBudget.add(c.account.name, -c.diskBytes)
		c.diskBytes = 0
	}
}
