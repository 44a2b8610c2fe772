//go:build linux

package launcher

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"time"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/internal/overlay"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/disk"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/store"
)

// openDisks opens the store also on a machine that cannot make disks, so that old ones can be listed and removed.
func (l *launcher) openDisks() (err error) {
	program, lack := disk.FindProgram()
	if lack != nil {
		l.noDisks = lack.Error()
	}
	l.format = disk.Formatter{Program: program, Run: func(args, env []string, file *os.File) error {
		_, err := l.children.output(args, env, file)
		return err
	}}
	l.disks, err = disk.Open(l.config.DataDir, l.format)
	return err
}

// takeDisk gives the container its disk.
func (l *launcher) takeDisk(ctx context.Context, c *container, launch runner.Launch, layer map[string]overlay.Entry) (err error) {
	record := disk.Record{Image: protocol.ImageOf(launch.Image), SizeBytes: launch.Container.Limits.DiskBytes, Layer: layer, Raw: launch.Container.VM != nil}
	switch {
	case launch.Disk == nil:
		c.disk, err = l.disks.Temporary(c.owner, record)
	case launch.Disk.Resume:
		c.disk, err = l.disks.Resume(ctx, c.owner, launch.Disk.ID, record)
	default:
		c.disk, err = l.disks.Create(c.owner, launch.Disk.ID, record)
	}
	return err
}

// factsFor adds the room that a gateway's disks have now.
func (l *launcher) factsFor(owner disk.Owner) *protocol.Facts {
	facts := l.facts
	if l.noDisks == "" {
		facts.DiskBytes, _ = l.disks.Room(owner) // 0 says that it is not known
	}
	return &facts
}

func (l *launcher) listImages() ([]protocol.StoredImage, error) {
	images, err := l.store.List()
	underDisks, diskErr := l.disks.Images()
	for i, image := range images {
		images[i].InUse = image.InUse || underDisks[image.Manifest]
	}
	return images, errors.Join(err, diskErr)
}

func (l *launcher) removeImage(image protocol.Image) (removed []string, err error) {
	if underDisks, err := l.disks.Images(); err != nil || underDisks[image.Manifest] {
		return nil, err
	}
	ok, err := l.store.Remove(image)
	if ok {
		removed = []string{image.Manifest}
	}
	return removed, err
}

// sendChanges writes a reply for each change. The reply that ends the call follows them.
func (l *launcher) sendChanges(conn *net.UnixConn, owner disk.Owner, id string, boot *bootFiles) error {
	_ = conn.SetWriteDeadline(time.Now().Add(loadTimeout)) // a closed connection fails the write
	ctx, buffered := whileOpen(conn), bufio.NewWriterSize(conn, 32<<10)
	replies := json.NewEncoder(buffered)
	each := func(change runner.Change) error { return replies.Encode(protocol.Reply{Change: change.JSON()}) }
	var compareRaw disk.RawComparer
	if boot != nil {
		compareRaw = func(file *os.File, record disk.Record, image store.Lease) error {
			return l.compareInVM(ctx, owner, vmPlan{boot: boot, image: image, disk: file}, record, each)
		}
	}
	return errors.Join(l.disks.Changes(ctx, owner, id, l.store.Use, each, compareRaw), buffered.Flush())
}

// whileOpen returns a context that ends when either side ends the connection.
func whileOpen(conn *net.UnixConn) context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	_ = conn.SetReadDeadline(time.Time{}) // a closed connection fails the read
	go func() {
		defer cancel()
		_, _ = conn.Read(make([]byte, 1))
	}()
	return ctx
}

// cleanUpAfter thaws what a launcher that was killed left frozen.
func cleanUpAfter(config Config) {
	_ = disk.RemoveAbandoned(config.dataDir()) // the next launcher tries again, and reports a failure
}
