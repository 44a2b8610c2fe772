package admission

import (
	"context"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/auth"
	"github.com/sallyport-dev/sallyport/gateway/internal/decision"
	"github.com/sallyport-dev/sallyport/gateway/internal/log/ledger"
	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// diskTimeout bounds the back end's work on a disk for which no caller waits.
const diskTimeout = 10 * time.Minute

// Disk is one that the back end keeps: a sandbox's, which outlives its containers, or a snapshot. Its fields are read-only.
type Disk struct {
	// ID is that of the decision that made it.
	ID string
	diskDescription

	gate    *Gate
	removed chan struct{}
	// saving is held to change its stored record.
	saving sync.Mutex

	mu sync.Mutex
	// inUse says that a container has it, or that it is being made.
	inUse bool
	ended EndReason
	// charged is what it counts as in the budget, beside the claim of a container that has it.
	charged int64
	hold    diskHold
	renewal diskRenewal
}

// diskDescription is the part of a disk's stored record that is also kept in memory.
type diskDescription struct {
	Owner   auth.Principal `json:"owner"`
	Created time.Time      `json:"created"`
	// Expires is the end of its ttl, before any suspension or renewal has moved it; see [Disk.Expiry].
	Expires time.Time `json:"expires"`
	// Decision is the one that admitted the first container, or the snapshot.
	Decision  decision.Decision `json:"decision"`
	SizeBytes int64             `json:"size_bytes"`
	// Snapshot is the snapshot that it is, or of which it began as a copy.
	Snapshot *policies.Snapshot `json:"snapshot,omitempty"`
	Options  SandboxOptions     `json:"options,omitzero"`
}

// IsSnapshot reports whether the disk is a snapshot, which no container ever uses.
func (d *Disk) IsSnapshot() bool { return d.Snapshot != nil && d.Snapshot.ID == d.ID }

// addDisk makes a disk known. That comes before the back end makes it, so that it is never taken for an orphan.
func (g *Gate) addDisk(id string, description diskDescription, inUse bool) *Disk {
	d := &Disk{ID: id, diskDescription: description, gate: g, removed: make(chan struct{}), inUse: inUse}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.disks[id] = d
	return d
}

// takeDisk returns the kept disk for the admitted container, and how the back end gets it. Both are nil if it has none.
func (g *Grant) takeDisk(lifetime time.Duration) (*Disk, *runner.Disk, error) {
	r, container := g.eval, g.Spec().Container
	kept := r.req.action == policies.ActionCreate && container.Limits.DiskBytes > 0 && slices.Contains(g.gate.options.KeptDisks(), container.Isolation)
	switch {
	case !kept && (r.req.resumes != nil || r.req.snapshot != nil):
		return nil, nil, problem.New(http.StatusConflict, "disk_not_kept", "this gateway's back end cannot use a kept disk in the %s tier; tell its operator", container.Isolation)
	case !kept:
		return nil, nil, nil
	case r.req.resumes != nil:
		d := r.req.resumes.Disk
		return d, &runner.Disk{ID: d.ID, Resume: true}, d.acquire()
	}
	now, order := g.gate.options.Now(), &runner.Disk{ID: r.id}
	if r.req.snapshot != nil {
		order.From = r.req.snapshot.ID
	}
	return g.gate.addDisk(r.id, diskDescription{
		Owner: r.who.Principal, Created: now, Expires: now.Add(lifetime), Decision: g.decision, SizeBytes: container.Limits.DiskBytes, Snapshot: r.input.Snapshot,
		Options: r.req.options,
	}, true), order, nil
}

// giveBackDisk undoes takeDisk, for a container that was never handed to its caller.
func (g *Grant) giveBackDisk(d *Disk) {
	switch {
	case d == nil:
	case g.eval.req.resumes != nil:
		d.release()
	default:
		d.destroy(EndDeleted)
	}
}

func (d *Disk) acquire() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.ended != "":
		return d.ended.Problem()
	case d.inUse:
		return problem.New(http.StatusConflict, "sandbox_busy", "the sandbox's last container has not ended yet; try again").Retry(1)
	}
	d.inUse = true
	return nil
}

// release leaves the disk without a container, and counts it at what it holds.
func (d *Disk) release() {
	charge := d.SizeBytes
	ctx, cancel := context.WithTimeout(d.gate.stopping, diskTimeout)
	defer cancel()
	if used, err := d.gate.options.Backend.ListDisks(ctx); err == nil {
		charge = used[d.ID]
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.inUse = false
	d.charge(max(charge, leastDiskCharge))
}

// charge is called with d.mu held.
func (d *Disk) charge(bytes int64) {
	d.gate.diskBudget.add(d.Owner.Name, bytes-d.charged)
	d.charged = bytes
}

// UsedBytes is what the disk counted as in its owner's quota when it last had no container.
func (d *Disk) UsedBytes() int64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.charged
}

// Ended says why the disk was removed, or "" while it is kept.
func (d *Disk) Ended() EndReason {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.ended
}

// Removed is closed when the disk is gone.
func (d *Disk) Removed() <-chan struct{} { return d.removed }

// Delete removes a disk that has no container, and returns when it is gone.
func (d *Disk) Delete() { d.delete(EndDeleted) }

func (d *Disk) delete(reason EndReason) {
	if d.claimForRemoval(reason) {
		d.remove(reason)
	} else if d.Ended() != "" {
		<-d.removed
	}
}

func (d *Disk) claimForRemoval(reason EndReason) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.inUse || d.ended != "" {
		return false
	}
	d.ended = reason
	return true
}

// remove records the end of a disk that has no container, and so no outcome to come, and then destroys it.
func (d *Disk) remove(reason EndReason) {
	g := d.gate
	leaf := audit.Leaf{Kind: audit.KindDisk, ID: ledger.NewID(), Principal: d.Owner.Name, Parent: d.ID, Status: string(reason), Image: d.Decision.Image.Manifest}
	_, err := g.append(context.Background(), ledger.Entry{Leaf: leaf, UseReserve: true}, nil)
	if err == nil && !d.IsSnapshot() {
		err = d.recordLastChangesUnder(leaf)
	}
	if err != nil {
		g.options.Logger.Error("the removal of a disk was not recorded whole", "disk", d.ID, "error", err)
	}
	d.destroy(reason)
}

// destroy removes the stored record first. A crash after that leaves an orphan, which the next gateway removes.
func (d *Disk) destroy(reason EndReason) {
	g := d.gate
	d.mu.Lock()
	d.ended = reason
	d.mu.Unlock()
	ctx, cancel := context.WithTimeout(context.Background(), diskTimeout)
	defer cancel()
	err := d.deleteRecord()
	if err == nil {
		err = g.options.Backend.RemoveDisk(ctx, d.ID)
	}
	g.mu.Lock()
	delete(g.disks, d.ID)
	g.mu.Unlock()
	if err != nil {
		g.disksUnchecked.Store(true)
		g.options.Logger.Error("a disk was not removed; the gateway will try again", "disk", d.ID, "error", err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.charge(0)
	close(d.removed)
}
