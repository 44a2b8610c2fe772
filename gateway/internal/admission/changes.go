package admission

import (
	"context"
	"errors"

	"github.com/sallyport-dev/sallyport/gateway/audit"
	"github.com/sallyport-dev/sallyport/gateway/internal/wire"
	"github.com/sallyport-dev/sallyport/policies"
	"github.com/sallyport-dev/sallyport/runner"
)

// maxChangesBytes bounds one list of changes, as the log stores it. That is about 350,000 ordinary paths.
const maxChangesBytes = 64 << 20

// NewChanges asks how a container's disk differs from its image.
func NewChanges(in *Container) (Request, error) {
	return Request{action: policies.ActionGet, in: in, transfer: &policies.Transfer{Operation: policies.OperationChanges, Path: "/"}}, in.requireDisk()
}

// Changes records the admitted list while it passes it to each. It reports whether the list was cut short.
func (g *Grant) Changes(ctx context.Context, each func(runner.Change) error) (truncated bool, err error) {
	if err := g.useFor(policies.OperationChanges); err != nil {
		return false, err
	}
	c, o := g.eval.req.in, outcome{}
	ctx, cancel := cancelWith(ctx, c.ctx)
	defer cancel()
	secrets, err := g.secrets(ctx)
	if err == nil {
		err = c.Disk.recordChanges(ctx, g.changesWriter(audit.PreviewBytes), secrets, &o, each)
	}
	if truncated = errors.Is(err, runner.ErrChangesCut); truncated {
		err = nil
	} else if err != nil && c.Ended() != "" {
		err = c.usableBy(c.Owner)
	}
	return truncated, g.finishWith(err, o)
}

func (g *Grant) changesWriter(previewLimit int) *chunkWriter {
	return &chunkWriter{grant: g, name: audit.PayloadChanges, previewLimit: previewLimit, spareReserve: true}
}

// recordChanges writes the list to the log, and adds the rest of it and its counts to an outcome. each may be nil.
// A list that is not whole ends with a line that says so.
func (d *Disk) recordChanges(ctx context.Context, list *chunkWriter, secrets *matcher, o *outcome, each func(runner.Change) error) error {
	counts, size := map[string]int{runner.ChangeAdded: 0, runner.ChangeChanged: 0, runner.ChangeDeleted: 0}, 0
	end, err := d.gate.diskTurn(ctx, d.Owner.Name)
	defer end()
	if err == nil {
		err = d.gate.options.Backend.Changes(ctx, d.ID, func(change runner.Change) error {
			masked := change
			masked.Path, masked.Link = secrets.mask(change.Path), secrets.mask(change.Link)
			o.leaveOut(audit.PartialMasked, masked != change)
			line, _ := wire.Marshal(wire.Change(masked)) // a plain struct encodes
			if size += len(line) + 1; size > maxChangesBytes {
				return runner.ErrChangesCut
			}
			counts[change.Kind]++
			if _, err := list.Write(append(line, '\n')); err != nil || each == nil {
				return err
			}
			return each(change)
		})
	}
	if err != nil {
		_ = wire.Encode(list, map[string]bool{"truncated": true}) // what is not committed goes with the outcome
	}
	o.leaveOut(audit.PartialChanges, err != nil)
	o.addPayload(list)
	o.set("changes", counts)
	return err
}

// recordLastChanges adds the list to the outcome of the last container that a disk has.
func (g *Grant) recordLastChanges(d *Disk, secrets []string, o *outcome, previewLimit int) error {
	ctx, cancel := context.WithTimeout(context.Background(), diskTimeout)
	defer cancel()
	if err := d.recordChanges(ctx, g.changesWriter(previewLimit), newMatcher(secrets), o, nil); !errors.Is(err, runner.ErrChangesCut) {
		return err
	}
	return nil
}

// recordLastChangesUnder records the list as chunks that follow a record of the kind [audit.KindDisk].
func (d *Disk) recordLastChangesUnder(leaf audit.Leaf) error {
	ctx, cancel := context.WithTimeout(context.Background(), diskTimeout)
	defer cancel()
	_, err := d.recordChangesUnder(ctx, leaf, nil)
	return err
}

// recordChangesUnder records the list as chunks that follow a record, while it passes it, masked, to each. each may be nil.
func (d *Disk) recordChangesUnder(ctx context.Context, leaf audit.Leaf, each func(runner.Change) error) (truncated bool, err error) {
	record, err := d.load()
	if err != nil {
		return false, err
	}
	// This grant permits nothing. It gives the chunks their parent and their memory.
	g, o := &Grant{gate: d.gate, eval: &evaluation{recorded: leaf}, memory: d.gate.recording.reservation(d.Owner.Name)}, outcome{}
	defer g.memory.Release()
	secrets := newMatcher(record.secrets())
	err = d.recordChanges(ctx, g.changesWriter(0), secrets, &o, func(change runner.Change) error {
		if each == nil {
			return nil
		}
		change.Path, change.Link = secrets.mask(change.Path), secrets.mask(change.Link)
		return each(change)
	})
	for _, chunk := range o.chunks {
		if _, err := d.gate.append(context.Background(), chunk, nil); err != nil {
			return false, err
		}
	}
	if errors.Is(err, runner.ErrChangesCut) {
		return true, nil
	}
	return false, err
}
