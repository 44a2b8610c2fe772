//go:build linux

package launcher

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sallyport-dev/sallyport/runner"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/disk"
	"github.com/sallyport-dev/sallyport/runner/oci/internal/protocol"
)

// openDisks opens the store also on a machine that cannot make disks, so that old ones can be listed and removed.
func (l *launcher) openDisks() (err error) {
	program, lack := disk.FindProgram()
	if lack != nil {
		l.noDisks = lack.Error()
	}
	l.disks, err = disk.Open(l.config.DataDir, disk.Formatter{Program: program, Run: l.runWithFile})
	return err
}

func (l *launcher) runWithFile(args, env []string, file *os.File) error {
	fd, err := unix.MemfdCreate("output", unix.MFD_CLOEXEC)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	output := uintptr(fd)
	process, err := l.children.start(args, &syscall.ProcAttr{Dir: "/", Env: env, Files: []uintptr{output, output, output, file.Fd()}})
	if err != nil {
		return err
	}
	defer time.AfterFunc(runtimeTimeout, func() { l.children.kill(process) }).Stop()
	if status := <-process.exited; status != 0 {
		return fmt.Errorf("%s ended with the status %#x: %s", args[0], uint32(status), readStart(fmt.Sprintf("/proc/self/fd/%d", fd)))
	}
	return nil
}

// mountDisk gives the container its disk, and lays the root's overlay on that.
func (l *launcher) mountDisk(ctx context.Context, b *bundle, c *container, launch runner.Launch, layer map[string]disk.Entry) (err error) {
	record := disk.Record{Image: protocol.ImageOf(launch.Image), SizeBytes: launch.Container.Limits.DiskBytes, Layer: layer}
	switch {
	case launch.Disk == nil:
		c.disk, err = l.disks.Temporary(c.owner, record.SizeBytes)
	case launch.Disk.Resume:
		c.disk, err = l.disks.Resume(ctx, c.owner, launch.Disk.ID, record)
	default:
		c.disk, err = l.disks.Create(c.owner, launch.Disk.ID, record)
	}
	if err != nil {
		return err
	}
	return c.disk.Overlay(func(mount *os.File) (*os.File, error) { return b.mountRootOn(mount, launch.Disk != nil) })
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
func (l *launcher) sendChanges(conn *net.UnixConn, owner disk.Owner, id string) error {
	_ = conn.SetWriteDeadline(time.Now().Add(loadTimeout)) // a closed connection fails the write
	buffered := bufio.NewWriterSize(conn, 32<<10)
	replies := json.NewEncoder(buffered)
	err := l.disks.Changes(whileOpen(conn), owner, id, l.store.Use, func(change runner.Change) error {
		return replies.Encode(protocol.Reply{Change: protocol.ChangeOf(change)})
	})
	return errors.Join(err, buffered.Flush())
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
