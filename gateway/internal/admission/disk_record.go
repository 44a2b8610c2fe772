package admission

import (
	"context"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/sallyport-dev/sallyport/gateway/internal/problem"
	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/signing"
)

// DiskStore keeps a record for each disk, from one gateway to the next. See package diskstore.
type DiskStore interface {
	Save(id string, record any) error
	Load(id string, record any) error
	List() (ids []string, err error)
	Remove(id string) error
}

// diskRecord is all that is stored beside a disk. A snapshot has only its description and its secrets.
type diskRecord struct {
	diskDescription
	Spec  runner.Spec      `json:"spec"`
	Image signing.Settings `json:"image"`
	// Secrets are the values to mask in the log, since programs may have left them in the disk's files.
	Secrets [][]byte `json:"secrets"`
	// Settings are those of [Request.Keeping].
	Settings []byte      `json:"settings"`
	Hold     diskHold    `json:"hold,omitzero"`
	Renewal  diskRenewal `json:"renewal,omitzero"`
}

func (r *diskRecord) setSecrets(values []string) {
	r.Secrets = nil
	for _, value := range slices.Compact(slices.Sorted(slices.Values(values))) {
		if len(value) >= minMaskedBytes {
			r.Secrets = append(r.Secrets, []byte(value))
		}
	}
}

func (r *diskRecord) secrets() (values []string) {
	for _, value := range r.Secrets {
		values = append(values, string(value))
	}
	return values
}

func errDiskRecord(cause error) error {
	if cause == nil {
		return nil
	}
	return problem.New(http.StatusServiceUnavailable, "disk_record_unavailable", "the gateway cannot read or write what it keeps about the disk; tell its operator").Because(cause)
}

// save stores the disk's first record. A gate with no store keeps no disk past its container.
func (d *Disk) save(record diskRecord) error {
	if d.gate.options.Disks == nil {
		return nil
	}
	record.diskDescription = d.diskDescription
	return errDiskRecord(d.gate.options.Disks.Save(d.ID, record))
}

func (d *Disk) load() (record diskRecord, err error) {
	if d.gate.options.Disks == nil {
		return record, nil
	}
	if err = d.gate.options.Disks.Load(d.ID, &record); err != nil && d.Ended() != "" {
		return record, d.Ended().Problem()
	}
	return record, errDiskRecord(err)
}

func (d *Disk) update(change func(*diskRecord)) error {
	d.saving.Lock()
	defer d.saving.Unlock()
	record, err := d.load()
	if err != nil {
		return err
	}
	change(&record)
	return d.save(record)
}

func (d *Disk) deleteRecord() error {
	d.saving.Lock()
	defer d.saving.Unlock()
	if d.gate.options.Disks == nil {
		return nil
	}
	return d.gate.options.Disks.Remove(d.ID)
}

// Settings returns what the disk's first request was given with [Request.Keeping].
func (d *Disk) Settings() ([]byte, error) {
	record, err := d.load()
	return record.Settings, err
}

// SetSettings replaces them, durably.
func (d *Disk) SetSettings(settings []byte) error {
	return d.update(func(record *diskRecord) { record.Settings = settings })
}

// keepDisk makes a new container's disk durable, and has the container mask what the disk may already hold.
func (g *Grant) keepDisk(c *Container) error {
	req := g.eval.req
	source := req.snapshot
	if req.resumes != nil {
		source = c.Disk
	}
	var earlier diskRecord
	if source != nil {
		var err error
		if earlier, err = source.load(); err != nil {
			return err
		}
	}
	secrets := c.remember(earlier.secrets())
	if req.resumes != nil {
		return c.Disk.setPaused(false)
	}
	record := diskRecord{Spec: c.Spec, Image: c.settings, Settings: req.settings}
	record.setSecrets(secrets)
	return c.Disk.save(record)
}

// saveSecrets stores the values to mask, if a program brings new ones. That comes before it can write them to the disk.
func (c *Container) saveSecrets(brought []string) error {
	if c.Disk == nil || !slices.ContainsFunc(brought, func(value string) bool { return len(value) >= minMaskedBytes }) {
		return nil
	}
	return c.Disk.update(func(record *diskRecord) {
		if all := c.remember(nil); c.Ended() == "" {
			record.setSecrets(all)
		}
	})
}

const (
	// diskInterval bounds how long a disk outlives its ttl.
	diskInterval = time.Second
	// diskRetryInterval is how often to look for orphans again after a failure.
	diskRetryInterval = 30 * time.Second
)

// RestoreDisks takes over the disks that the last gateway kept, and from then on removes disks when they expire.
// It returns the ended container of each sandbox among them. The process must hold the state folder's lock.
func (g *Gate) RestoreDisks(ctx context.Context) (suspended []*Container, err error) {
	ids, err := g.options.Disks.List()
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		var record diskRecord
		if err := g.options.Disks.Load(id, &record); err != nil {
			g.options.Logger.Error("a kept disk cannot be used, and stays until its record is mended or deleted", "disk", id, "error", err)
			continue
		}
		d := g.addDisk(id, record.diskDescription, false)
		d.mu.Lock()
		d.charge(d.SizeBytes)
		d.hold, d.renewal = record.Hold, record.Renewal
		d.mu.Unlock()
		if !d.IsSnapshot() {
			suspended = append(suspended, d.endedContainer(record))
		}
	}
	// A caller's first request must find the quota as it is, so this does not wait for the interval.
	g.disksUnchecked.Store(true)
	if len(ids) > 0 {
		g.checkDisks(ctx)
	}
	g.work.Go(func() {
		g.checkDisks(g.stopping)
		g.every(diskRetryInterval, func() { g.checkDisks(g.stopping) })
	})
	g.work.Go(func() { g.every(diskInterval, g.expireDisks) })
	return suspended, nil
}

func (d *Disk) endedContainer(record diskRecord) *Container {
	c := &Container{
		ID: d.ID, Owner: d.Owner, Decision: d.Decision, Spec: record.Spec, Created: d.Created, Expires: d.Expires, Disk: d, Options: d.Options,
		gate: d.gate, settings: record.Image, removed: make(chan struct{}),
	}
	c.ctx, c.end = context.WithCancelCause(context.Background())
	if record.Renewal.Paused {
		c.end(EndPaused)
	}
	c.end(EndStopped)
	close(c.removed)
	return c
}

// checkDisks counts each idle disk at what it holds, and removes the back end's disks that have no record.
// A record whose disk is missing is kept, since the back end may only be configured wrongly.
func (g *Gate) checkDisks(ctx context.Context) {
	if !g.disksUnchecked.Swap(false) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, diskRetryInterval)
	defer cancel()
	used, err := g.options.Backend.ListDisks(ctx)
	known := g.listDisks()
	recorded, listErr := g.options.Disks.List()
	if err != nil || listErr != nil {
		g.disksUnchecked.Store(true)
		return
	}
	for id, bytes := range used {
		if d := known[id]; d != nil {
			d.recount(bytes)
		} else if !slices.Contains(recorded, id) && g.options.Backend.RemoveDisk(ctx, id) != nil {
			g.disksUnchecked.Store(true)
		}
	}
}

func (d *Disk) recount(bytes int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if !d.inUse && d.ended == "" {
		d.charge(max(bytes, leastDiskCharge))
	}
}

func (g *Gate) listDisks() map[string]*Disk {
	g.mu.Lock()
	defer g.mu.Unlock()
	return maps.Clone(g.disks)
}

// expireDisks removes none while it cannot tell who is suspended.
func (g *Gate) expireDisks() {
	disks := g.listDisks()
	if len(disks) == 0 {
		return
	}
	suspended, err := g.suspendedSince()
	if err != nil {
		return
	}
	for _, d := range disks {
		since, held := suspended[d.Owner.Name]
		if d.setHeld(held, since); !held && !g.options.Now().Before(d.Expiry()) && d.claimForRemoval(EndExpired) {
			g.work.Go(func() { d.remove(EndExpired) })
		}
	}
}
