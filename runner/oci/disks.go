package oci

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

// Changes implements [runner.Disks]. The entries of a folder come in no particular order.
func (b *Backend) Changes(ctx context.Context, disk string, each func(runner.Change) error) error {
	err := b.changes(ctx, disk, nil, each)
	if !errors.Is(err, protocol.ErrNoBoot) {
		return err
	}
	vm, lack := b.o.vm()
	if lack != nil {
		return fmt.Errorf("%w: %w", err, lack)
	}
	return b.changes(ctx, disk, &vm, each)
}

func (b *Backend) changes(ctx context.Context, disk string, vm *runner.VM, each func(runner.Change) error) error {
	conn, err := b.sendWithBoot(protocol.Request{Call: protocol.CallChanges, Disk: disk}, vm)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(loadTimeout))
	reply, _, err := conn.receive()
	for ; err == nil && reply.Change != nil; reply, err = conn.next() {
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := each(reply.Change.Plain()); err != nil {
			return err
		}
	}
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

// Snapshot implements [runner.Disks]. When ctx ends it still waits for the launcher, which says whether there is a copy.
func (b *Backend) Snapshot(ctx context.Context, disk, copyID string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	conn, err := b.send(protocol.Request{Call: protocol.CallSnapshot, Disk: disk, Copy: copyID})
	if err != nil {
		return err
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(loadTimeout))
	defer context.AfterFunc(ctx, func() {
		_, _ = conn.CloseWrite(), conn.SetDeadline(time.Now().Add(callTimeout))
	})()
	if _, _, err := conn.receive(); err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	return nil
}

// ListDisks implements [runner.Disks].
func (b *Backend) ListDisks(ctx context.Context) (map[string]int64, error) {
	reply, err := b.call(ctx, protocol.Request{Call: protocol.CallListDisks}, nil)
	if reply.Disks == nil {
		return map[string]int64{}, err
	}
	return reply.Disks, err
}

// RemoveDisk implements [runner.Disks].
func (b *Backend) RemoveDisk(ctx context.Context, disk string) error {
	_, err := b.call(ctx, protocol.Request{Call: protocol.CallRemoveDisk, Disk: disk}, nil)
	return err
}
