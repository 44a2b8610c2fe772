package admission

import "time"

// diskHold stops a disk's ttl while its owner is suspended, so that it can be inspected, and its owner loses no time.
type diskHold struct {
	// Since is when the ttl stopped, and zero while it runs. Earlier is the length of the holds before.
	Since   time.Time     `json:"since,omitzero"`
	Earlier time.Duration `json:"earlier_ns,omitzero"`
}

func (h diskHold) total(now time.Time) time.Duration {
	if h.Since.IsZero() {
		return h.Earlier
	}
	return h.Earlier + max(now.Sub(h.Since), 0)
}

// Expiry is when the disk's ttl ends. While the disk is held, that moves with the clock.
func (d *Disk) Expiry() time.Time {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.Expires.Add(d.renewal.Added + d.hold.total(d.gate.options.Now()))
}

// Held reports whether the disk's ttl is stopped, because its owner is suspended.
func (d *Disk) Held() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return !d.hold.Since.IsZero()
}

// Expiry is when the sandbox's ttl ends.
func (c *Container) Expiry() time.Time {
	if c.Disk != nil {
		return c.Disk.Expiry()
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.Expires.Add(c.renewed)
}

// setHeld stops the ttl as of since, or lets it run again. A disk in use may have no stored record yet, so it is stopped later, as of the same time.
func (d *Disk) setHeld(held bool, since time.Time) {
	d.mu.Lock()
	before := d.hold
	switch {
	case held && before.Since.IsZero() && !d.inUse:
		if d.hold.Since = since; since.Before(d.Created) {
			d.hold.Since = d.Created
		}
	case !held:
		d.hold = diskHold{Earlier: before.total(d.gate.options.Now())}
	}
	hold := d.hold
	d.mu.Unlock()
	if hold.Since.IsZero() == before.Since.IsZero() {
		return
	}
	if err := d.update(func(record *diskRecord) { record.Hold = hold }); err != nil && d.Ended() == "" {
		d.gate.options.Logger.Error("a restart may lose the time that a suspension has added to a disk's ttl", "disk", d.ID, "error", err)
	}
}

func (g *Gate) isSuspended(principal string) bool {
	since, _ := g.suspendedSince() // if the store is down, the ttl holds
	_, suspended := since[principal]
	return suspended
}
