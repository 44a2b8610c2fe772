//go:build linux

package disk

import (
	"context"
	"os"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/store"
)

// RawComparer lists the changes on a raw disk, whose file it may write.
type RawComparer func(file *os.File, record Record, image store.Lease) error

// Changes implements [runner.Disks]. use opens the disk's image. A raw disk is left to compareRaw, if there is one.
func (s *Store) Changes(ctx context.Context, owner Owner, id string, use func(protocol.Image) (store.Lease, error), each func(runner.Change) error,
	compareRaw RawComparer) error {
	v, err := s.acquire(ctx, owner, id)
	if err != nil {
		return err
	}
	defer s.release(v)
	record := s.recordOf(v)
	lease, err := use(record.Image)
	if err != nil {
		return err
	}
	defer lease.Close()
	if record.Raw && compareRaw == nil {
		return protocol.ErrNoBoot
	} else if record.Raw {
		return s.inspectRaw(ctx, owner, v, func(file *os.File) error { return compareRaw(file, record, lease) })
	}
	image, err := os.Open(lease.Root())
	if err != nil {
		return err
	}
	defer image.Close()
	return overlay.Comparison{Disk: v.root, Image: image, Layer: record.Layer, SizeBytes: record.SizeBytes, Writing: v.freezing.RLocker()}.Changes(ctx, each)
}
