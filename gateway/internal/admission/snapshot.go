package admission

import (
	"cmp"
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/gateway/internal/request"
	"github.com/sallyport-dev/sallyport/policies"
)

// NewSnapshot asks to copy a container's disk, and to keep the copy for that long.
func NewSnapshot(in *Container, ttlMS int64) (Request, error) {
	r := Request{action: policies.ActionSnapshot, in: in}
	r.Facts.Limits.TTLMS = &ttlMS
	return r, in.requireDisk()
}

// FromSnapshot makes a create start from a copy of a snapshot. That fixes its image and the size of its disk.
func (r Request) FromSnapshot(snapshot *Disk) (Request, error) {
	switch size := r.Facts.Limits.DiskBytes; {
	case r.Facts.Image != "":
		return r, problem.Invalid("/image", "a snapshot has its own image; leave this out")
	case size != nil && *size != snapshot.SizeBytes:
		return r, problem.Invalid("/limits/disk", "the snapshot's disk has %d MiB, which cannot be changed; leave this out", snapshot.SizeBytes>>20)
	}
	r.snapshot = snapshot
	r.Facts.Profile = cmp.Or(r.Facts.Profile, snapshot.Decision.Profile)
	snapshot.fix(&r.Parsed)
	return r, nil
}

// fix sets what a disk decides for each container that uses it, or a copy of it.
func (d *Disk) fix(r *request.Parsed) {
	r.Facts.Image, r.Facts.Limits.DiskBytes = d.Decision.PinnedImage(), &d.SizeBytes
}

// Snapshot copies the admitted container's disk.
func (g *Grant) Snapshot(ctx context.Context) (*Disk, error) {
	if err := g.use(policies.ActionSnapshot); err != nil {
		return nil, err
	}
	d, err := g.copyDisk(ctx)
	if err != nil {
		return nil, g.finishWith(err, outcome{})
	}
	if err := g.finishWith(nil, outcome{detail: map[string]any{"size_bytes": d.Snapshot.SizeBytes, "expires": d.Expires.UTC()}}); err != nil {
		d.Delete() // its owner never learns of it
		return nil, err
	}
	return d, nil
}

func (g *Grant) copyDisk(ctx context.Context) (*Disk, error) {
	gate, r, c := g.gate, g.eval, g.eval.req.in
	ctx, cancel := cancelWith(ctx, c.ctx)
	defer cancel()
	end, err := gate.diskTurn(ctx, r.who.Name)
	if err != nil {
		return nil, err
	}
	defer end()
	// The disk may fill before the copy begins, so the copy needs the whole size until it is measured.
	if err := gate.reserveDisk(r.who.Name, c.Disk.SizeBytes, g.claim.diskQuota); err != nil {
		return nil, err
	}
	g.claim.diskBytes = c.Disk.SizeBytes
	now := gate.options.Now()
	snapshot := &policies.Snapshot{ID: r.id, Sandbox: c.ID, Time: now.UTC().Format(time.RFC3339Nano)}
	d := gate.addDisk(r.id, diskDescription{
		Owner: r.who.Principal, Created: now, Expires: now.Add(milliseconds(g.Spec().Program.Limits.TTLMS)),
		Decision: g.decision, SizeBytes: c.Disk.SizeBytes, Snapshot: snapshot,
	}, true)
	var used map[string]int64
	var source diskRecord
	if err = gate.options.Backend.Snapshot(ctx, c.Disk.ID, d.ID); err == nil {
		used, err = gate.options.Backend.ListDisks(ctx)
	}
	if snapshot.SizeBytes = used[d.ID]; err == nil {
		source, err = c.Disk.load()
	}
	if err == nil {
		err = d.save(diskRecord{Secrets: source.Secrets})
	}
	if err != nil {
		d.destroy(EndDeleted)
		return nil, cmp.Or(c.usableBy(c.Owner), err)
	}
	d.release()
	return d, nil
}

// Disks returns every kept disk, of sandboxes and of snapshots.
func (g *Gate) Disks() []*Disk { return slices.Collect(maps.Values(g.listDisks())) }

// Snapshots returns an owner's snapshots, oldest first.
func (g *Gate) Snapshots(owner string) []*Disk {
	return slices.DeleteFunc(g.AllSnapshots(), func(d *Disk) bool { return d.Owner.Name != owner })
}

// AllSnapshots returns every principal's snapshots, oldest first.
func (g *Gate) AllSnapshots() (all []*Disk) {
	for _, d := range g.listDisks() {
		d.mu.Lock()
		if !d.inUse && d.ended == "" && d.IsSnapshot() {
			all = append(all, d)
		}
		d.mu.Unlock()
	}
	slices.SortFunc(all, func(a, b *Disk) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// FindSnapshot returns one of [Gate.Snapshots]. One that is someone else's looks like one that does not exist.
func (g *Gate) FindSnapshot(owner, id string) (*Disk, error) {
	for _, d := range g.Snapshots(owner) {
		if d.ID == id {
			return d, nil
		}
	}
	return nil, problem.New(http.StatusNotFound, "snapshot_not_found", "you have no snapshot with that id; it may have expired")
}

// diskTurn waits until none of the principal's other disks is being read or copied, which the host does outside any container's limits.
func (g *Gate) diskTurn(ctx context.Context, principal string) (end func(), err error) {
	turn := g.turns.disks.reservation(principal)
	return turn.Release, shareProblem(turn.grow(ctx, amount{count: 1}), principal, "time for reading disks")
}

func (c *Container) requireDisk() error {
	switch {
	case c.Disk != nil:
		return nil
	case c.Spec.Container.Limits.DiskBytes > 0:
		return problem.New(http.StatusConflict, "disk_not_kept", "this gateway's back end cannot read or copy a disk in the %s tier", c.Spec.Container.Isolation)
	}
	return problem.New(http.StatusConflict, "no_disk", "the sandbox has no disk; create one with a profile that has one, such as workspace")
}
